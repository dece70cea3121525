"""Mechanisms beyond the paper."""
