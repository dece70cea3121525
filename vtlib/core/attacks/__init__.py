"""Ways to recover true locations from reports."""
