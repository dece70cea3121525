"""Where vtlib's own notebooks and parameter files lie."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped(folder: str) -> Path:
    """vtlib's own `notebooks` or `params`: inside an installed package, or beside a checkout's."""
    inside = _PACKAGE / "shipped" / folder
    return inside if inside.is_dir() else _PACKAGE.parent / folder
