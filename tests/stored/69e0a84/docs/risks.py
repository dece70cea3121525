import vtlib as vt

city = vt.simulate_city(blocks=10, seed=0)
fixes = vt.simulate_fleet(city, n_vehicles=12, commuters=True, weeks=1, seed=0)
history, targets = vt.match(fixes, city, on_ground=True).split(20, seed=0)
risks = vt.risks(history, targets, "trim(ends_km=0.2)", ["trip_start", "home"], seed=0)
print(risks[["risk", "share", "share_low", "share_high", "control", "error_km"]])
