"""The types, the paper's mechanisms and attacks, and `evaluate`."""
