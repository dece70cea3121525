"""TEMPORARY: import vtlib.algorithms.heap_filter instead."""

from vtlib.algorithms.heap_filter import Ranking, candidates, cheapest_reports, ranking  # noqa: F401
