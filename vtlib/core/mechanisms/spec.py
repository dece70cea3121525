"""Mechanisms from whatever users give: objects, functions and specs."""

import functools
import inspect
import itertools
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from vtlib.core.mechanisms.anonymiser import FromFunction
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.chain import as_mechanism, joined, links_of
from vtlib.core.mechanisms.names import KINDS
from vtlib.core.mechanisms.spec_text import Link, Locate, parse
from vtlib.core.mechanisms.transprotect import TransProtect
from vtlib.core.models.configured import listed
from vtlib.errors import InputError, one_of, positive

EPS = "eps_per_km"
MOST_SETTINGS = 10_000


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

    Args:
        eps_per_km: One or several, for each spec that takes one and leaves it out.
        defaults: The values of `transprotect`'s keys where a spec leaves them out.
        locate: Finds a file from its name in a spec.
    """
    sweep = [] if eps_per_km is None else [positive(EPS, e) for e in listed(EPS, eps_per_km)]
    load = functools.cache(_load)
    found: list[Mechanism] = []
    for item in listed("mechanisms", given):
        if isinstance(item, str):
            found += _made(parse(item, KINDS, locate), load, sweep, defaults or {}, [])
        else:
            found.append(as_mechanism(item))
    return found


def files_of(given: Any, locate: Locate = Path) -> list[Path]:
    """The files that these specs would run."""
    specs = [item for item in listed("mechanisms", given) if isinstance(item, str)]
    files = (link.file for spec in specs for link in parse(spec, KINDS, locate))
    return list(dict.fromkeys(file for file in files if file))


def only_one(spec: str, after: Mechanism | None = None) -> Mechanism:
    """The mechanism of a spec that sweeps nothing, chained to the one that it comes `after`."""
    found = list(_made(parse(spec, KINDS, Path), _load, [], {}, links_of(after) if after else []))
    if len(found) > 1:
        raise InputError(f"{spec!r} is a sweep, and + takes one mechanism. Use vt.mechanisms_of.")
    return found[0]


def _made(
    links: list[Link],
    load: Callable[[Path], ModuleType],
    sweep: list[float],
    defaults: Mapping[str, Any],
    earlier: list[Mechanism],
) -> Iterator[Mechanism]:
    makers = [_maker(link, load) if link.file else KINDS[link.name] for link in links]
    keys = list(map(_keys, makers))
    open_eps = [
        EPS in own and EPS not in link.values for link, own in zip(links, keys, strict=True)
    ]
    # All links that leave it out share one ε, so a chain sweeps it once.
    for eps in dict.fromkeys(sweep) if sweep and any(open_eps) else [None]:
        grids = []
        for link, maker, own, is_open in zip(links, makers, keys, open_eps, strict=True):
            filled = dict(defaults) if maker is TransProtect else {}
            filled |= {EPS: eps} if is_open and eps else {}
            _check_keys(link, own, filled, dict(zip((x.name for x in links), keys, strict=True)))
            grids.append([filled | values for values in _grid(link)])
        for settings in _limited(itertools.product(*grids)):
            chain = list(earlier)
            for link, maker, values in zip(links, makers, settings, strict=True):
                chain = _extended(chain, link.name, maker, values)
            yield joined(chain)


def _extended(chain: list[Mechanism], name: str, maker: Any, values: Any) -> list[Mechanism]:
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


def _wraps(kind: type) -> bool:
    """Whether its first argument is the mechanism that comes before it."""
    first = next(iter(inspect.signature(kind).parameters.values()), None)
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
    return {
        key: needed
        for key, needed in keys.items()
        if maker is not TransProtect or key != "predictor"
    }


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


def _grid(link: Link) -> list[dict[str, Any]]:
    axes = []
    for key, value in link.values.items():
        if value == []:
            raise InputError(f"{link.name}'s {key} is an empty list. Give one or more values.")
        values = value if isinstance(value, list) else [value]
        axes.append([v for i, v in enumerate(values) if v not in values[:i]])
    return [dict(zip(link.values, row, strict=True)) for row in _limited(itertools.product(*axes))]


def _limited(settings: Iterator[Any]) -> list[Any]:
    if len(found := list(itertools.islice(settings, MOST_SETTINGS + 1))) > MOST_SETTINGS:
        raise InputError(f"A spec sweeps over {MOST_SETTINGS:,} settings. Shorten its lists.")
    return found


def _maker(link: Link, load: Callable[[Path], ModuleType]) -> Any:
    assert link.file
    module = load(link.file.resolve())
    fit = {
        name: value
        for name, value in vars(module).items()
        if (issubclass(value, Mechanism) if isinstance(value, type) else callable(value))
    }
    if link.name in fit:
        return fit[link.name]
    own = [name for name in fit if getattr(fit[name], "__module__", "") == module.__name__]
    if link.name in vars(module) or not own:
        raise InputError(
            f"{link.file.name} must define {link.name} as a subclass of vt.Mechanism or "
            "vt.Anonymiser, or as a function of one vehicle's fixes."
        )
    return one_of(f"mechanism in {link.file.name}", link.name, own)


def _load(path: Path) -> ModuleType:
    """Run a user's file. Neither it nor the modules beside it are left importable.

    So cloudpickle sends their code by value, to workers that lack the files.
    """
    module = ModuleType(f"user_file_{uuid.uuid4().hex}")
    module.__file__, before = str(path), set(sys.modules)
    sys.modules[module.__name__] = module  # A dataclass looks its module up while it is defined.
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = "".join(lines[-1:])
        raise InputError(
            f"Running {path} failed{where}: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(path.parent)))
        for name in set(sys.modules) - before:
            top, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None) or ""
            beside = (
                Path(file) == path.with_name(f"{top}.py") or path.parent / top in Path(file).parents
            )
            if name == module.__name__ or (beside and top not in before):
                del sys.modules[name]
    return module
