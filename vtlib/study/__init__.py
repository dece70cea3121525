"""Experiments: parameters, evaluation, notebooks, tables and figures."""
