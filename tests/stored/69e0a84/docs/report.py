import vtlib as vt

city = vt.simulate_city(blocks=10, seed=0)
fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=10, seed=0)
history, targets = vt.match(fixes, city).split(10, seed=0)
results = vt.evaluate(history, targets, "laplace(eps_per_km=[5, 10])", "smoother", seed=0)
explorer = vt.plot.explore(results)  # As a cell's last value, it shows in a trusted notebook.
print(explorer.save("map.html"))
