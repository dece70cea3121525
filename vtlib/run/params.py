"""The parameters of a run: flat keys, checked before any work.

They come from a YAML file, the command line or a notebook's variables, and all pass through
`checked`. The study and the audit each add their own keys to the one model here.
"""

import difflib
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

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
    "encoding",
)
_EXPECTED = {  # By the type of pydantic's error.
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "greater_than": "greater than {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than_equal": "at most {le:g}",
    "too_short": "one value or more",
    "literal_error": "{expected}",
    "string_pattern_mismatch": "a plain name, with no folders",
}


class ParameterError(InputError):
    """Parameters that cannot be used. `keys` names those at fault, as far as they are known."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


def as_list(value: Any) -> Any:
    """One value, or the text `5,7.5` or `[5, 7.5]` as `papermill -p` passes it, as a list."""
    if isinstance(value, str):
        text = value.strip()
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1]
        parts = [""]
        depth = 0  # Of brackets, within which a spec has commas of its own.
        for letter in text:
            depth += (letter in "([") - (letter in ")]")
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
    encoding: str | None = None

    blocks: Annotated[Count, Field(ge=4, le=1000)] = 30
    n_vehicles: Annotated[Count, Field(ge=3)] = 100
    trips_per_vehicle: Count = 40
    commuters: bool = False
    irregular: bool = False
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
    def _check_scene(self) -> Self:
        if (self.centre_lat is None) != (self.centre_lon is None):
            message = "Give both centre_lat and centre_lon, or neither."
            raise ParameterError(message, "centre_lat", "centre_lon")
        if self.download_radius_km and self.centre_lat is None and not self.place:
            message = "download_radius_km needs a place, or centre_lat and centre_lon."
            raise ParameterError(message, "download_radius_km", "place")
        if self.traces is not None and not (self.roads or self.place or self.download_radius_km):
            message = "Traces need their roads. Add roads (--roads) or place (--place)."
            raise ParameterError(message, "traces", "roads")
        if self.commuters and self.traces is not None:
            message = "Commuters are simulated. Leave out either commuters or traces."
            raise ParameterError(message, "commuters", "traces")
        return self

    def __eq__(self, other: object) -> bool:
        """Whether the values are the same, whenever each was made."""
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
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """These parameters, or a `ParameterError` about the first that is wrong."""
        for key in values:
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else "docs/commands.md lists the keys."
                raise ParameterError(f"Unknown parameter {key!r}. {hint}", key)
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            raise _in_plain_words(error.errors()[0]) from None


def _in_plain_words(problem: Mapping[str, Any]) -> InputError:
    """One of pydantic's errors as ours."""
    context = problem.get("ctx", {})
    keys = problem["loc"][:1]
    cause = context.get("error")  # What one of our own validators raised.
    if isinstance(cause, ParameterError):
        return cause
    if isinstance(cause, InputError) or not keys:
        return ParameterError(str(cause), *keys)
    if cause:
        reason = f"it {cause}"
    elif problem["type"] in _EXPECTED:
        reason = "it should be " + _EXPECTED[problem["type"]].format(**context)
    else:
        reason = problem["msg"]
    return ParameterError(f"Parameter {keys[0]} cannot be {problem['input']!r}: {reason}.", *keys)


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
