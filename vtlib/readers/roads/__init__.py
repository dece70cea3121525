"""Users' road files and downloads to a `RoadNetwork`."""
