"""The parameters of a notebook: flat keys, checked before any work."""

import ast
import contextlib
import difflib
import os
import re
import time
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
import yaml
from pydantic import BeforeValidator, Field

from vtlib.errors import InputError
from vtlib.run.places import home

READER_OPTIONS = (
    "vehicle_column",
    "time_column",
    "lat_column",
    "lon_column",
    "fare_column",
    "columns",
    "time_format",
    "timezone",
    "crs",
)
_PLAIN = (type(None), bool, int, float, str, list, tuple, dict, os.PathLike)


def as_list(value: Any) -> Any:
    """One value, or the text `5,7.5` or `[5, 7.5]` as `papermill -p` passes it, as a list."""
    if isinstance(value, str):
        return [part.strip(" '\"") for part in value.strip("[] ").split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and "e" in value.lower():  # YAML reads 1e3 as text.
        try:
            return float(value)
        except ValueError:
            return value
    return value


def _path(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_path(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Positives = Annotated[list[Positive], Field(min_length=1), BeforeValidator(as_list)]
Counts = Annotated[list[Count], Field(min_length=1), BeforeValidator(as_list)]
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]
PathText = Annotated[str, Field(min_length=1), BeforeValidator(_path)]


class SceneParams(pydantic.BaseModel):
    """The keys that every notebook takes. docs/commands.md describes each."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    study: Annotated[str, Field(pattern=r"^\w[\w .-]*$")] = "demo"  # Names the default `out`.
    city: str | None = None  # The name in titles.
    out: PathText | None = None

    roads: PathText | None = None
    traces: PathText | list[PathText] | None = None
    traces_source: str | None = None  # Where to get the traces, for when they are missing.
    place: str | None = None
    centre_lat: Annotated[Number, Field(ge=-90, le=90)] | None = None
    centre_lon: Annotated[Number, Field(ge=-180, le=180)] | None = None
    download_radius_km: Positive | None = None
    region_radius_km: Positive | None = None

    vehicle_column: str | None = None
    time_column: str | None = None
    lat_column: str | None = None
    lon_column: str | None = None
    fare_column: str | None = None
    columns: str | list[str] | None = None
    time_format: str | None = None
    timezone: str | None = None
    crs: str | None = None

    blocks: Annotated[Count, Field(ge=4, le=1000)] = 30
    n_vehicles: Annotated[Count, Field(ge=3)] = 100
    trips_per_vehicle: Count = 40

    interval_s: Positive = 20.0
    n_targets: Count = 100
    seed: Whole = 0
    vehitrack_steps: Count | None = None
    predictor_steps: Count | None = None
    jobs: Count = 1
    scheduler: str | None = None

    _started_s: float = pydantic.PrivateAttr(default_factory=time.monotonic)

    @pydantic.model_validator(mode="after")
    def _check_centre(self) -> Self:
        if (self.centre_lat is None) != (self.centre_lon is None):
            raise InputError("Give both centre_lat and centre_lon, or neither.")
        if self.download_radius_km and self.centre_lat is None and not self.place:
            raise InputError("download_radius_km needs a place, or centre_lat and centre_lon.")
        if self.traces is not None and not (self.roads or self.place or self.download_radius_km):
            raise InputError("Traces need their roads. Add roads (--roads) or place (--place).")
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @property
    def centre(self) -> tuple[float, float] | None:
        if self.centre_lat is None or self.centre_lon is None:
            return None
        return self.centre_lat, self.centre_lon

    @property
    def out_name(self) -> str:
        return self.study

    @property
    def out_dir(self) -> Path:
        """The output folder: `out`, or else outputs/`study` beside the notebooks."""
        return Path(os.path.expanduser(self.out or home() / "outputs" / self.out_name)).absolute()

    @property
    def reader_options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in READER_OPTIONS}

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started_s

    @classmethod
    def foreign_keys(cls) -> set[str]:
        """Keys meant for other notebooks, which may come in a shared parameter file."""
        return set()

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """These parameters, or an `InputError` about the first that is wrong."""
        for key in values:
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, cutoff=0)
                raise InputError(f"Unknown parameter {key!r}. Did you mean {near[0]!r}?")
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, InputError) or not first["loc"]:
            raise InputError(str(cause))
        problem = str(cause or first["msg"]).removeprefix("Input ").removeprefix("Value ")
        problem = problem.split(", unable to")[0].removesuffix(" after validation, not 0")
        raise InputError(
            f"Parameter {first['loc'][0]} cannot be {first['input']!r}: "
            f"{problem[0].lower()}{problem[1:]}."
        )

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any]) -> Self:
        """Check a notebook's `globals()`. Call it right after the parameters cell.

        Every plain value assigned so far counts as a parameter, so a misspelt one cannot hide.
        """
        shell = namespace.get("get_ipython", lambda: None)()
        cells = _parsed(namespace.get("In", []))
        preset = {*getattr(shell, "user_ns_hidden", ()), *_imported(cells)} - set(cls.model_fields)
        values = {
            key: value
            for key, value in namespace.items()
            if isinstance(value, _PLAIN)
            and key not in {"In", "Out", *preset}
            and not key.startswith(("_", "PAPERMILL_"))
        }
        if (earlier := namespace.get("_parameters")) is not None:
            # The cell is being run again, and later cells have defined variables of their own.
            keys = set(cls.model_fields) | _last_parameter_cell(cells, earlier)
            values = earlier | {key: value for key, value in values.items() if key in keys}
        foreign = cls.foreign_keys() if values.keys() - cls.model_fields.keys() else set()
        params = cls.checked({key: value for key, value in values.items() if key not in foreign})
        namespace["_parameters"] = values
        return params


def _parsed(sources: list[str]) -> list[ast.Module]:
    cells = []
    for source in sources:
        with contextlib.suppress(SyntaxError):
            cells.append(ast.parse(source))
    return cells


def _imported(cells: list[ast.Module]) -> set[str]:
    nodes = (node for cell in cells for node in ast.walk(cell))
    return {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}


def _last_parameter_cell(cells: list[ast.Module], known: Mapping[str, Any]) -> set[str]:
    """The names in the latest cell that only assigns, and assigns at least two parameters."""
    for cell in reversed(cells):
        lines = cell.body
        names = [ast.unparse(line.targets[0]) for line in lines if isinstance(line, ast.Assign)]
        if len(names) == len(lines) and len(known.keys() & names) > 1:
            return set(names)
    return set()


def read_params(path: Path) -> dict[str, Any]:
    """The keys of a YAML file, not yet checked."""
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        raise InputError(f"{path}{where} is not valid YAML. Write `key: value` lines.") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} holds no parameters. Write `key: value` lines.")
    return values or {}


def study_name(path: Path) -> str:
    """The study that a parameter file stands for, unless it names one itself."""
    return re.sub(r"[^\w .-]|^\W", "_", path.stem)
