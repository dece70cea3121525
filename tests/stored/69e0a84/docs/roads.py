import vtlib as vt

roads = vt.read_roads("roads")
print(roads.dropped)  # what was repaired or left out, by cause
print(roads.notes)  # the warnings, as sentences
lines = roads.to_geodataframe()  # one row an edge; read_roads takes it back
