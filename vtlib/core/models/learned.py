# TEMPORARY: use history.models.get and history.models.cached.
from typing import Any


def remembered(history: Any, label: str, build: Any) -> Any:
    return history.models.get(label, build)


def learned(history: Any, name: str, settings: Any, modules: Any, build: Any, wrap: Any) -> Any:
    return history.models.cached(name, build, wrap, modules=modules, settings=settings)
