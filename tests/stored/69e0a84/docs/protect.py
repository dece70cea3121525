import vtlib as vt

made = vt.protect("gps.csv", "drift", eps_per_km=5.5, out="sent.csv", key="key.csv")
print(made)  # The rows sent, their mean shift, what was withheld, and the guarantee.
print(made.rows.head())
released = vt.Released("sent.csv", key="key.csv")  # For vt.evaluate.

ready = vt.Protector("drift", eps_per_km=5.5)
report = ready.reporter()  # One for each vehicle.
for time_s, lat, lon in [(1.7e9, 48.137, 11.575), (1.7e9 + 20, 48.138, 11.576)]:
    if sent := report(time_s, lat, lon):  # None means: send nothing.
        print(sent.vehicle, sent.time, sent.lat, sent.lon)
print(report.withheld)

fitted = vt.Protector("drift+filter", eps_per_km=5.5, roads="roads", history="gps.csv")
fitted.save("filter.npz")
report = vt.Protector("filter.npz").reporter()  # It needs neither roads nor history now.
