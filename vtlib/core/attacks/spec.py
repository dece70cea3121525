"""Attacks from whatever users give: objects, names and specs."""

import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vtlib.core import user_files
from vtlib.core.attacks.base import Attack
from vtlib.core.checks import check_type, listed
from vtlib.core.names import ATTACKS
from vtlib.core.spec_text import Link, Locate, parse
from vtlib.errors import InputError

# Those that an audit runs by default. The others use less than all the reports, or more.
_NOT_DEFAULT = ("smoother-live", "similar-trips", "given-candidates")
DEFAULT_ATTACKS = tuple(name for name in ATTACKS if name not in _NOT_DEFAULT)


def attacks_of(given: Any, *, steps: int | None = None, locate: Locate = Path) -> list[Attack]:
    """One attack or several, as a list.

    Parameters
    ----------
    given : str, Attack, or a list of them
        A spec is `NAME`, `NAME(key=value, ...)` or `file.py:Name(key=value, ...)`, as for a
        mechanism. A list of values is a sweep, and a named file is run.
    steps : int, optional
        Of VehiTrack's training, where its spec leaves them out.
    locate : function, optional
        Finds a file from its name in a spec.
    """
    load = functools.cache(user_files.load)
    attacks: list[Attack] = []
    for item in listed("attacks", given):
        if isinstance(item, str):
            attacks += _made(_link(item, locate), load, steps)
        else:
            check_type("An attack", item, Attack, 'Give one such as vt.Smoother() or "smoother".')
            attacks.append(item)
    return attacks


def attack_files(given: Any, locate: Locate = Path) -> list[Path]:
    """The files that these specs would run. It checks their form, and runs nothing."""
    links = [_link(item, locate) for item in listed("attacks", given) if isinstance(item, str)]
    return list(dict.fromkeys(link.file for link in links if link.file))


def _link(spec: str, locate: Locate) -> Link:
    link, *others = parse(spec, ATTACKS, locate, "attack")
    if others:
        raise InputError(f"Attacks do not chain, so {spec!r} can have no +. Name them one by one.")
    return link


def _made(link: Link, load: Any, steps: int | None) -> Iterator[Attack]:
    implied: dict[str, Any] = {}
    if link.file:
        kind = user_files.member_of(load(link.file.resolve()), link.name, Attack, or_function=False)
    else:
        kind = ATTACKS[link.name]
        if link.name == "smoother-live":
            implied["live"] = True
        if link.name == "vehitrack":
            implied["steps"] = steps
    for values in link.settings():
        try:
            inspect.signature(kind).bind(**implied | values)
        except TypeError as error:
            keys = ", ".join(inspect.signature(kind).parameters) or "none"
            raise InputError(f"The attack {link.name}: {error}. Its keys are: {keys}.") from None
        yield kind(**implied | values)
