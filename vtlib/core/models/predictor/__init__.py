"""TransProtect's predictor of the next location: node2vec, a GCN and a transformer."""
