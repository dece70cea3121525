"""Mechanisms from whatever users give: objects, functions and specs."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from vtlib.core import user_files
from vtlib.core.checks import listed
from vtlib.core.configured import Configured
from vtlib.core.mechanisms.anonymiser import FromFunction
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.chain import Chain, as_mechanism, joined, links_of
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.core.names import MECHANISMS
from vtlib.core.spec_text import Link, Locate, limited, parse, written
from vtlib.errors import InputError, one_of, positive

EPS = "eps_per_km"


def mechanisms_of(
    given: Any,
    eps_per_km: Any = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    locate: Locate = Path,
) -> list[Mechanism]:
    """Specs, mechanisms or functions of fixes, one or several, as a list of mechanisms.

    A spec is `NAME`, `NAME(key=value, ...)` or `file.py:Name(key=value, ...)`, and `A+B` applies A
    and then B. A list of values is a sweep. Values are never run as code, but a named file is.

    Parameters
    ----------
    given : str, Mechanism, function, or a list of them
    eps_per_km : float or list of float, optional
        For each spec that takes an ε and leaves it out.
    defaults : mapping, optional
        The values of `transprotect`'s keys where a spec leaves them out.
    locate : function, optional
        Finds a file from its name in a spec.
    """
    sweep = [] if eps_per_km is None else [positive(EPS, e) for e in listed(EPS, eps_per_km)]
    load = functools.cache(user_files.load)
    found: list[Mechanism] = []
    for item in listed("mechanisms", given):
        if isinstance(item, str):
            found += _made(parse(item, MECHANISMS, locate), load, sweep, defaults or {}, [])
        else:
            found.append(as_mechanism(item))
    return found


def files_of(given: Any, locate: Locate = Path) -> list[Path]:
    """The files that these specs would run."""
    specs = [item for item in listed("mechanisms", given) if isinstance(item, str)]
    files = (link.file for spec in specs for link in parse(spec, MECHANISMS, locate))
    return list(dict.fromkeys(file for file in files if file))


def chained(first: Any, second: Any) -> Mechanism:
    """`first`, then `second`. Each is a mechanism, a function of fixes, or a spec of one."""
    earlier = links_of(_only_one(first, []) if isinstance(first, str) else as_mechanism(first))
    if isinstance(second, str):
        return _only_one(second, earlier)
    return joined([*earlier, *links_of(as_mechanism(second))])


def _only_one(spec: str, earlier: list[Mechanism]) -> Mechanism:
    """The mechanism of a spec that sweeps nothing, chained to the `earlier` links."""
    found = list(_made(parse(spec, MECHANISMS, Path), user_files.load, [], {}, earlier))
    if len(found) > 1:
        raise InputError(f"{spec!r} is a sweep, and + takes one mechanism. Use vt.mechanisms_of.")
    return found[0]


def spec_of(mechanism: Mechanism) -> str:
    """The spec that makes this one setting again. It is empty if no spec can."""
    specs = []
    if isinstance(mechanism, Chain):
        specs = list(map(spec_of, mechanism._shown_links()))
    elif isinstance(mechanism, TransProtect):
        specs = [spec_of(mechanism.base)]
    name = type(mechanism).name
    if mechanism._file_spec:
        specs = [mechanism._file_spec]
    elif name in MECHANISMS and MECHANISMS[name] is type(mechanism):
        settings = Configured.settings(mechanism)  # Its constructor's own arguments.
        settings.pop("base", None)
        specs.append(written(name, settings))
    elif not isinstance(mechanism, Chain):
        return ""
    return "+".join(specs) if all(specs) else ""


def _made(
    links: list[Link],
    load: Callable[[Path], ModuleType],
    sweep: list[float],
    defaults: Mapping[str, Any],
    earlier: list[Mechanism],
) -> Iterator[Mechanism]:
    """A mechanism for each setting that the links sweep, chained to the `earlier` ones."""
    makers = [_maker(link, load) for link in links]
    keys = list(map(_keys, makers))
    keys_by_name = {link.name: own for link, own in zip(links, keys, strict=True)}
    open_eps = [
        EPS in own and EPS not in link.values for link, own in zip(links, keys, strict=True)
    ]
    # All links that leave it out share one ε, so a chain sweeps it once.
    for eps in dict.fromkeys(sweep) if sweep and any(open_eps) else [None]:
        grids = []
        for link, maker, own, is_open in zip(links, makers, keys, open_eps, strict=True):
            filled = dict(defaults) if maker is TransProtect else {}
            filled |= {EPS: eps} if is_open and eps else {}
            _check_keys(link, own, filled, keys_by_name)
            grids.append([filled | values for values in link.settings()])
        for settings in limited(itertools.product(*grids)):
            chain = list(earlier)
            for link, maker, values in zip(links, makers, settings, strict=True):
                chain = _extended(chain, link.name, maker, values)
                if link.file and not _wraps(maker):
                    chain[-1]._file_spec = written(f"{link.file}:{link.name}", values)
            yield joined(chain)


def _extended(chain: list[Mechanism], name: str, maker: Any, values: Any) -> list[Mechanism]:
    """The chain with one more link. TransProtect takes in the last one, and a filter all."""
    if not isinstance(maker, type):
        return [*chain, FromFunction(maker, **values)]
    if not _wraps(maker):
        return [*chain, maker(**values)]
    if not chain:
        raise InputError(f"{name} works on another mechanism, as in laplace+{name}.")
    wrap: Any = maker
    if issubclass(maker, TransProtect):
        return [*chain[:-1], wrap(chain[-1], **values)]
    return [wrap(joined(chain), **values)]


def _wraps(maker: Any) -> bool:
    """Whether it is a class whose first argument is the mechanism that comes before it."""
    if not isinstance(maker, type):
        return False
    first = next(iter(inspect.signature(maker).parameters.values()), None)
    return first is not None and first.name == "base" and first.default is first.empty


def _keys(maker: Any) -> dict[str, bool]:
    """The keys that a class or function takes, and whether each must be given. `**` is any."""
    arguments = list(inspect.signature(maker).parameters.values())
    is_class = isinstance(maker, type)
    keys = {}
    for argument in arguments[not is_class or _wraps(maker) :]:
        if argument.kind is argument.VAR_KEYWORD:
            inherited = maker._arguments() if is_class else {}
            keys["**"] = False
            keys |= {EPS: inherited[EPS] is argument.empty} if EPS in inherited else {}
        elif argument.kind is not argument.VAR_POSITIONAL and (is_class or argument.name != "rng"):
            keys[argument.name] = argument.default is argument.empty
    if maker is TransProtect:
        del keys["predictor"]  # It is an object, which no text can give.
    return keys


def _check_keys(
    link: Link, own: dict[str, bool], filled: dict[str, Any], all_keys: dict[str, dict[str, bool]]
) -> None:
    for key in link.values if "**" not in own else ():
        if key not in own and (owners := [name for name in all_keys if key in all_keys[name]]):
            raise InputError(f"{key} is not {link.name}'s key. Write {owners[0]}({key}=...).")
        if not own:
            raise InputError(f"{link.name} takes no keys, so leave out {key}.")
        one_of(f"key of {link.name}", key, own)
    for key, needed in own.items():
        if needed and key not in link.values | filled:
            mend = ", or give eps_per_km (--eps)" if key == EPS else ""
            raise InputError(f"{link.name} needs {key}. Write {link.name}({key}=...){mend}.")


def _maker(link: Link, load: Callable[[Path], ModuleType]) -> Any:
    """The class or function that a link names."""
    if link.file is None:
        return MECHANISMS[link.name]
    return user_files.member_of(load(link.file.resolve()), link.name, Mechanism, or_function=True)
