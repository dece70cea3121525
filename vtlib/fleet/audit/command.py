"""The `vtlib protect` command that sends what a setting was audited on."""

import shlex
from typing import NamedTuple

from vtlib.fleet.audit.facts import Facts
from vtlib.fleet.audit.judge import SettingVerdict

OUT, FITTED = "protected.csv", "fitted.npz"
LATER = "later.csv"
STAND_INS = {"traces": "gps.csv", "roads": "roads"}  # For an input whose path is not known.


class Step(NamedTuple):
    """One command, and the sentence that leads up to it."""

    words: str
    command: str


def protect_steps(setting: SettingVerdict, facts: Facts) -> list[Step]:
    """One command, or two for a mechanism that learns: it may not protect what it learned from."""
    if not setting.spec:
        return []
    needs, paths = facts.needs.get(setting.name, []), STAND_INS | facts.paths
    options = ["--mechanism", setting.spec, "--interval", f"{setting.row['interval_s']:g}"]
    options += ["--send-parked"] if facts.send_parked else []
    options += ["--roads", paths["roads"]] if "roads" in needs else []
    used = ["traces", "roads"] if "roads" in needs else ["traces"]
    unknown = [f"your {kind} in place of {paths[kind]}" for kind in used if kind not in facts.paths]
    note = f", with {' and '.join(unknown)}" if unknown else ""
    if "roads" in needs and facts.region != "whole":
        note += f" (the audit saw only a {facts.region} of the roads, so audit this output too)"

    def command(*words: str) -> str:
        return shlex.join(["vtlib", "protect", *words, *facts.reading])

    if "history" not in needs:
        apply = command(*options, "--traces", paths["traces"], "--out", OUT)
        return [Step(f"To apply it, run this{note}:", apply)]
    return [
        Step(
            f"To apply it, first fit it on the audited traces{note}:",
            command(*options, "--history", paths["traces"], "--save", FITTED),
        ),
        Step(
            f"It must not protect what it learned from, so put later traces in place of {LATER}:",
            command("--mechanism", FITTED, "--traces", LATER, "--out", OUT),
        ),
    ]
