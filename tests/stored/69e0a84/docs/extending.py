import numpy as np

import vtlib as vt

roads = vt.simulate_city(blocks=16, seed=0)
fixes = vt.simulate_fleet(roads, n_vehicles=30, trips_per_vehicle=20, seed=0)
history, targets = vt.match(fixes, roads).split(n_targets=30, seed=0)

class GridCloaking(vt.Mechanism):
    def __init__(self, cell_km):
        self.cell_km = cell_km

    def report(self, node, rng):
        cell = np.floor(self.roads.xy_km[node] / self.cell_km)
        return self.roads.snap((cell + 0.5) * self.cell_km)


results = vt.evaluate(history, targets, [GridCloaking(0.6)], [vt.Report(), vt.Smoother()], seed=0)
print(results[["setting", "attack", "eie_km", "utility_loss_km", "likelihood", "guarantee"]])

class ExactCloaking(GridCloaking):
    def report_probability(self, report):
        """The chance of this report from each true node."""
        return self.report(np.arange(self.roads.n_nodes), None) == report


results = vt.evaluate(
    history, targets, [ExactCloaking(km) for km in (0.3, 0.6)], "smoother", seed=[0, 1]
)
print(results[["cell_km", "eie_km", "likelihood", "attack_fit"]])

def blur_and_thin(fixes, rng):
    driving = fixes[fixes["trip"] >= 0][::2]
    return driving.assign(lat=driving["lat"] + rng.normal(0, 0.001, len(driving)))


on_ground = vt.match(fixes, roads, on_ground=True).split(n_targets=10, seed=0)
results = vt.evaluate(*on_ground, blur_and_thin, ["report", "smoother"], seed=0)
print(results[["mechanism", "attack", "eie_km", "sent_share"]])

for service in vt.Service.to(roads, [0, 7]), lambda true, reported: true.distance_km(reported):
    results = vt.evaluate(history, targets, "laplace(eps_per_km=5)", "report", service=service)
    print(results["utility_loss_km"].item())

class MovingAverage(vt.Attack):
    def locate(self, reports):
        nodes = []
        for trip in reports:
            xy_km = np.pad(trip.roads.xy_km[trip.node], ((1, 1), (0, 0)), mode="edge")
            nodes.append(trip.roads.snap((xy_km[:-2] + xy_km[1:-1] + xy_km[2:]) / 3))
        return np.concatenate(nodes)


attacks = [vt.Bayes(), MovingAverage(), vt.Smoother()]
results = vt.evaluate(history, targets, [vt.Laplace(eps_per_km=5)], attacks, seed=0)
print(results[["attack", "eie_km", "eie_low_km", "eie_high_km"]])

laplace = vt.Laplace(eps_per_km=5).fit(history)
reporter = laplace.start()  # As a vehicle would, with the system's entropy.
print([reporter(node) for node in targets[0].node])

reports = laplace.obfuscate(targets, 0)
smoother = vt.Smoother().fit(history, laplace)
print(smoother.estimate(reports).to_frame().head())
nodes, probabilities = smoother.beliefs(reports).at(0)
