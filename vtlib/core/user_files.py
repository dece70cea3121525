"""The class or function that a spec names in a user's own Python file."""

import sys
import traceback
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from vtlib.errors import InputError, one_of


def member_of(module: ModuleType, name: str, parent: type, *, or_function: bool) -> Any:
    """The subclass of `parent`, or if allowed the function, that a loaded file gives this name."""
    file_name = Path(str(module.__file__)).name

    def suits(value: Any) -> bool:
        is_class = isinstance(value, type)
        return issubclass(value, parent) if is_class else or_function and callable(value)

    suited = {key: value for key, value in vars(module).items() if suits(value)}
    if name in suited:
        return suited[name]
    own = [key for key in suited if getattr(suited[key], "__module__", "") == module.__name__]
    if name in vars(module) or not own:
        other = " or vt.Anonymiser, or as a function of one vehicle's fixes" if or_function else ""
        raise InputError(
            f"{file_name} must define {name} as a subclass of vt.{parent.__name__}{other}."
        )
    return one_of(f"{parent.__name__.lower()} in {file_name}", name, own)


def load(path: Path) -> ModuleType:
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
