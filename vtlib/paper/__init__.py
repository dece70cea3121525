"""The paper's published values and claims, and its numbered tables and figures."""
