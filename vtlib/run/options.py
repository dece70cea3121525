"""Options that several commands take, and what is typed for them as parameters."""

import os
from collections.abc import Callable
from typing import Any

import click

from vtlib.errors import InputError

Command = Callable[..., None]


def _with(command: Command, *options: tuple[str, str, str | None]) -> Command:
    """Add options that take text. Each is its flag, its value's name and its help."""
    for name, metavar, text in reversed(options):
        command = click.option(name, metavar=metavar, help=text)(command)
    return command


def input_options(command: Command) -> Command:
    """The files of an audit, which `vtlib check` takes too."""
    options = [
        click.option("--roads", metavar="PATH", help="Roads: GraphML, OSM, or a folder of tables."),
        click.option("--place", metavar="NAME", help="Download its roads from OpenStreetMap."),
        click.option(
            "--traces", metavar="PATH", multiple=True, help="GPS: file, folder, archive or glob."
        ),
        click.option("--released", metavar="PATH", help="An anonymiser's output for these traces."),
        click.option("--key", metavar="FILE", help="The key that protect wrote for that output."),
        click.option(
            "--interval", "interval_s", metavar="SECONDS", help="Between reports.  [default: 20]"
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def reader_options(command: Command) -> Command:
    """The options of `read_traces`, under the names of its arguments."""
    return _with(
        command,
        ("--vehicle-column", "NAME", "A column, A+B for two, or file, folder or sheet."),
        ("--time-column", "NAME", None),
        ("--lat-column", "NAME", None),
        ("--lon-column", "NAME", None),
        ("--fare-column", "NAME", "Each change in it starts a new trip. Or none."),
        ("--columns", "NAME,...", "Names for a file without a header."),
        ("--time-format", "FORMAT", "day-first, month-first, s, ms or strptime's."),
        ("--timezone", "ZONE", "Of times without an offset.  [default: UTC]"),
        ("--crs", "CRS", "Of projected coordinates, such as EPSG:32633."),
        ("--encoding", "NAME", "Of text that is not Unicode, such as gbk or cp1251."),
    )


def running_options(command: Command) -> Command:
    """The options of every command that runs a notebook."""
    command = _with(
        command,
        ("--out", "DIR", "The output folder.  [default: outputs/STUDY, or outputs/audit]"),
        ("--jobs", "N", "Local processes to share the work.  [default: 1]"),
        ("--scheduler", "ADDRESS", "Share the work on this Dask cluster."),
    )
    return click.option(
        "--set",
        "pairs",
        metavar="KEY=VALUE",
        multiple=True,
        help="Set any parameter.",
    )(command)


def given(pairs: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    """The parameters typed on the command line. Their paths start from the working folder."""
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as seed=1, not {pair!r}.")
        values[key.strip()] = None if text in ("", "null", "None") else text
    for key, value in options.items():
        if value not in (None, ()):
            values[key] = list(value) if isinstance(value, tuple) else value
    for key in ("roads", "released", "key"):
        if options.get(key):
            values[key] = input_path(options[key])
    if options.get("traces"):
        values["traces"] = [input_path(path) for path in options["traces"]]
    return values


def input_path(typed: str) -> str:
    """A path from the working folder, unless only the data folder has it."""
    from vtlib.run.places import data_dir

    path = os.path.expanduser(typed)
    in_data = not os.path.exists(path) and os.path.exists(data_dir() / path)
    return typed if in_data or not typed else os.path.abspath(path)
