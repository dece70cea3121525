import vtlib as vt

history, targets = vt.match(vt.read_traces("gps.csv"), vt.read_roads("roads")).split(20, seed=0)
rivals = ["laplace(eps_per_km=[3, 20])", "drift(eps_per_km=[3, 20])"]
results = vt.evaluate(history, targets, rivals, ["kalman", "smoother"], seed=[0, 1, 2])
print(vt.compare(results, at_loss_km=0.2)[["mechanism", "gain", "gain_low", "gain_high"]])
vt.plot.frontier(results)
