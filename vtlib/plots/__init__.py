"""Figures, drawn from finished tables and arrays."""
