"""Positions over time: fixes, tracks, trips and reports."""
