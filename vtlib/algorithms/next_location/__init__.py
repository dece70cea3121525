"""TransProtect's model of the next location: node2vec, a GCN and a transformer (section 4)."""
