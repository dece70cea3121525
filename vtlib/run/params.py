"""The parameters of a notebook: flat keys, checked before any work."""

import difflib
import os
import re
import time
from collections.abc import Collection, Mapping, MutableMapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
import yaml
from pydantic import BeforeValidator, Field

from vtlib.core.progress import show_warnings_plainly
from vtlib.errors import InputError
from vtlib.run.parameters_cell import read_parameters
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


def as_list(value: Any) -> Any:
    """One value, or the text `5,7.5` or `[5, 7.5]` as `papermill -p` passes it, as a list."""
    if isinstance(value, str):
        text, parts, depth = value.strip(), [""], 0
        for letter in text[1:-1] if text.startswith("[") and text.endswith("]") else text:
            depth += (letter in "([") - (letter in ")]")  # A spec has commas of its own.
            if letter == "," and not depth:
                parts.append("")
            else:
                parts[-1] += letter
        return [part.strip(" '\"") for part in parts if part.strip()]
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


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

    takes_own_keys: ClassVar[bool] = False  # Whether the parameters cell may declare more.
    on_ground: ClassVar[bool] = False  # Whether trips keep true positions and real fixes.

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
    commuters: bool = False
    weeks: Count = 3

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
        if self.commuters and self.traces is not None:
            raise InputError("Commuters are simulated. Leave out either commuters or traces.")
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

    def other_inputs(self) -> dict[str, list[Path]]:
        """The files that results depend on beside roads and traces, by kind."""
        return {}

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
            _check_known(key, cls.model_fields)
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
        """Check a notebook's `globals()`: its parameters cell, and what papermill injected.

        The checked values are put back, so `eps_per_km` is a list even if it came as `5,7.5`.
        """
        show_warnings_plainly()
        declared, injected = read_parameters(namespace, cls.model_fields)
        values = declared | injected
        own = {
            key: _like(key, default, values[key])
            for key, default in declared.items()
            if cls.takes_own_keys and key not in cls.model_fields
        }
        foreign = cls.foreign_keys() if values.keys() - cls.model_fields.keys() else set()
        if cls.takes_own_keys and "study" not in injected:  # No study's file was given.
            foreign = set()
        ours = {key: value for key, value in values.items() if key not in {*own, *foreign}}
        for key in ours:
            _check_known(key, [*cls.model_fields, *own])
        params = cls.checked(ours)
        namespace.update(own | params.model_dump(include=set(ours)))
        return params


class OpenParams(SceneParams):
    """The keys of a notebook that declares more of its own, as the tour does."""

    takes_own_keys: ClassVar[bool] = True

    @classmethod
    def foreign_keys(cls) -> set[str]:
        from vtlib.run.study_params import StudyParams

        return set(StudyParams.model_fields) - set(cls.model_fields)


def _check_known(key: str, known: Collection[str]) -> None:
    if key not in known:
        near = difflib.get_close_matches(str(key).lower(), known, 1, cutoff=0)
        raise InputError(f"Unknown parameter {key!r}. Did you mean {near[0]!r}?")


def _like(key: str, default: Any, value: Any) -> Any:
    """An injected value as the kind of thing that its default is. papermill passes much as text."""
    if value is default or value is None:
        return value
    if isinstance(default, list | tuple):
        return [_like(key, default[0] if default else None, item) for item in as_list(value)]
    if not isinstance(default, int | float) or not isinstance(value, str):
        return value
    try:
        kind: Any = bool if isinstance(default, bool) else int | Number
        return pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.ValidationError:
        raise InputError(
            f"Parameter {key} cannot be {value!r}: it should be like {default!r}."
        ) from None


def read_params(path: Path) -> dict[str, Any]:
    """The keys of a YAML file, not yet checked."""
    try:
        text = path.read_bytes()
        values, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        raise InputError(f"{path}{where} is not valid YAML. Write `key: value` lines.") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} holds no parameters. Write `key: value` lines.")
    keys = [key.value for key, _ in tree.value] if values and tree else []
    if twice := [key for key in keys if keys.count(key) > 1]:  # YAML would keep the last.
        raise InputError(f"{path} gives {twice[0]} more than once. Keep one of those lines.")
    return values or {}


def study_name(path: Path) -> str:
    """The study that a parameter file stands for, unless it names one itself."""
    return re.sub(r"[^\w .-]|^\W", "_", path.stem)
