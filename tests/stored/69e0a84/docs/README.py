import vtlib as vt

trips = vt.match(vt.read_traces("gps.csv"), vt.read_roads("roads"), interval_s=20)
history, targets = trips.split(n_targets=20, seed=0)
mechanisms = vt.mechanisms_of(["laplace", "drift"], eps_per_km=5)
results = vt.evaluate(history, targets, mechanisms, ["bayes", "smoother"], seed=0)
print(results[["mechanism", "attack", "eie_km", "utility_loss_km", "attack_fit"]])
