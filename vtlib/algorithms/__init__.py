"""The paper's six algorithms, on arrays and tensors."""
