import vtlib as vt

roads = vt.read_roads("roads")
trips = vt.match(vt.read_traces("gps.csv"), roads, interval_s=20)
history, targets = trips.split(n_targets=100, seed=0)
mechanisms, attacks = [vt.Laplace(eps_per_km=5)], [vt.Bayes(), vt.Smoother()]
results = vt.evaluate(history, targets, mechanisms, attacks, seed=0)
print(results[["attack", "eie_km", "utility_loss_km"]])
