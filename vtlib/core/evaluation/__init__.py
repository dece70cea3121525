"""Make reports, attack them and score them."""
