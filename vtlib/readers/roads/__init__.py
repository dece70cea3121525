"""Users' road files and downloads to a `RoadNetwork`.

read.py finds what a source holds. graphs.py (after osm.py), tables.py or lines.py turns that into
nodes and edges. assemble.py then settles access, directions, lengths and speeds for all alike.
"""
