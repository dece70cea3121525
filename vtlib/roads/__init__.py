"""Road networks: the graph, its readers and bounded searches on it."""
