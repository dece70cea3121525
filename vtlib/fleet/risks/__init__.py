"""Attacks on places and identity. They learn from history, and then see reports alone."""
