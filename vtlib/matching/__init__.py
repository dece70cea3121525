"""Fixes to trips on the roads; the simulated city and fleet."""
