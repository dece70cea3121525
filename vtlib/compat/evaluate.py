"""`run_cells`, as the old audit notebook calls it."""

from types import SimpleNamespace
from typing import Any

from vtlib.evaluation.evaluate import evaluate_cells
from vtlib.evaluation.frame import SUBSETS, with_draws


def run_cells(*arguments: Any, **options: Any) -> SimpleNamespace:
    results = evaluate_cells(*arguments, **options)
    return SimpleNamespace(results=with_draws(results, SUBSETS), tracks=results.tracks)
