"""The road network, and geometry on it."""
