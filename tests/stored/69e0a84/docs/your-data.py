import vtlib as vt

roads = vt.read_roads("roads")
fixes = vt.read_traces("gps.csv")
print(roads.dropped, fixes.dropped)  # what was repaired or left out, by cause

import pandas as pd

table = pd.read_csv("gps.csv", dtype={"vehicle": str}).rename(columns={"vehicle": "wagen"})
fixes = vt.read_traces(table, vehicle_column="wagen", timezone="Europe/Berlin")

trips = vt.match(fixes, roads, on_ground=True)
print(trips.dropped, trips.notes)
