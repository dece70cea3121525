"""Figures of roads, trips, beliefs and results."""
