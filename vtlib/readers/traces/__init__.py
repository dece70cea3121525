"""Tables of GPS fixes: which column is which, and what its values mean."""
