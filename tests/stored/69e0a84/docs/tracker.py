import vtlib as vt

history = vt.match(vt.read_traces("gps.csv"), vt.read_roads("roads"), on_ground=True)
mechanism = vt.mechanisms_of("offset(km=0.3)")[0].fit(history)
print(vt.Smoother().fit(history, mechanism).noise_model)  # Such as "shifted, map-matched".
