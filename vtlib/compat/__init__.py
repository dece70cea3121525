"""KEPT FOR OLD NOTEBOOKS. Nothing in vtlib uses this package, and no new code should.

The notebooks that `vtlib init` handed out at 82c4a9e import modules by paths that have since
changed. Each such path is forwarded here to the modules that now hold its names.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

FORWARDED: dict[str, tuple[str, ...]] = {
    "cli": ("run.cli",),  # The `vtlib` script of an editable install.
    "plots": (),
    "plots.paper_charts": ("paper.charts", "compat.summaries"),
    "plots.paper_maps": ("paper.maps",),
    "study": (),
    "study.audit": ("run.audit_params", "compat.audit"),
    "study.evaluate": ("compat.evaluate",),
    "study.frontier": ("evaluation.frontier",),
    "study.report": ("run.report",),
    "study.results": ("evaluation.results",),
    "study.scene": ("run.scene",),
    "study.paper": (),
    "study.paper.cells": ("compat.cells",),
    "study.paper.examples": ("compat.study",),
    "study.paper.exhibits": ("paper.exhibits",),
    "study.paper.measured": ("compat.summaries", "paper.measured"),
    "study.paper.params": ("run.study_params",),
    "study.paper.scorecard": ("paper.scorecard",),
    "study.paper.study": ("compat.study",),
    "study.paper.summaries": ("paper.summaries", "compat.summaries"),
    "study.paper.typeset": ("paper.typeset",),
}


class _Forwarder:
    """Finds and loads the modules of `FORWARDED`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "vtlib" or old not in FORWARDED:
            return None
        return ModuleSpec(name, self, is_package=not FORWARDED[old])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in FORWARDED[module.__name__.removeprefix("vtlib.")]:
            names = vars(importlib.import_module(f"vtlib.{home}"))
            vars(module).update({name: names[name] for name in names if name[0] != "_"})


def install() -> None:
    sys.meta_path.append(_Forwarder())
