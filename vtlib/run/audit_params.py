"""The parameters of an audit. docs/commands.md describes each."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
import yaml
from pydantic import BeforeValidator, Discriminator, Field, Tag

from vtlib.core.attacks.base import Attack
from vtlib.core.attacks.kalman import Kalman
from vtlib.core.attacks.spec import DEFAULT_ATTACKS, attack_files, attacks_of
from vtlib.core.checks import listed
from vtlib.core.mechanisms.base import Mechanism
from vtlib.core.mechanisms.spec import files_of, mechanisms_of, spec_of
from vtlib.core.spec_text import split_specs
from vtlib.errors import InputError, one_of
from vtlib.fleet.audit.limits import Limits
from vtlib.fleet.audit.uses import LIVE, SLATE_EPS_PER_KM, USES
from vtlib.fleet.released import Released
from vtlib.fleet.risks.measure import RISKS
from vtlib.readers.traces.read import trace_files
from vtlib.run.params import (
    READER_OPTIONS,
    Count,
    Number,
    ParameterError,
    PathText,
    Positive,
    Positives,
    SceneParams,
    as_list,
)
from vtlib.run.places import locate, locate_code

# It needs no map and next to no history, so it stands where the others are starved.
FLOOR = Kalman
LIMITS = ("min_error_km", "max_loss_km", "max_share")
_NONE_IS_DEFAULT = ("mechanisms", "eps_per_km")
_CELL_SIZE = re.compile(r"(?<=\bcell_nodes=)\d+")
NOTHING = "There is nothing to audit. Give mechanisms (--mechanism) or released (--released)."


def _specs(value: Any) -> Any:
    """Specs as one text or a list. YAML cuts `[a(x=1, y=2)]` at the comma, so a list is recut."""
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return split_specs(",".join(value))
    if isinstance(value, str) and (text := value.strip()).startswith("[") and text.endswith("]"):
        return [spec.strip("'\"") for spec in split_specs(text[1:-1])]
    return split_specs(value) if isinstance(value, str) else [] if value is None else value


def _use(value: Any) -> str:
    return one_of("use", value, USES)


def _mapping(value: Any) -> Any:
    """`--set` and `papermill -p` give a mapping as text."""
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise ValueError("should be like {key: value}") from None


def _risks(value: Any) -> list[str]:
    names = [] if value is None else as_list(value)
    if "none" in names and len(names) > 1:
        raise InputError("Give risks (--risk) either some names, or none alone.")
    return [one_of("risk", name, (*RISKS, "none")) for name in names if name != "none"]


def _shares(value: Any) -> Any:
    """One share for all risks, or some risks' own: a mapping, or `home=0.1,stop=0.2`."""
    if not isinstance(value, str):
        return value
    pairs = [re.split("[=:]", item, maxsplit=1) for item in as_list(value.strip("{} "))]
    if len(pairs) == 1 == len(pairs[0]):
        return pairs[0][0]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("should be one share for all risks, or else RISK=SHARE for each")
    return {risk.strip(" '\""): share for risk, share in pairs}


Limit = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Shares = Annotated[
    Annotated[Share, Tag("one")] | Annotated[dict[str, Share], Tag("each")],
    Discriminator(lambda value: "each" if isinstance(value, dict) else "one"),
]


class AuditParams(SceneParams):
    """The keys of the audit notebook."""

    on_ground: ClassVar[bool] = True

    use: Annotated[str, BeforeValidator(_use)] = LIVE
    mechanisms: Annotated[list[str], BeforeValidator(_specs)] = []  # See `_fill_in`.
    released: PathText | None = None
    key: PathText | None = None
    released_options: Annotated[dict[str, Any] | None, BeforeValidator(_mapping)] = None
    eps_per_km: Positives = [5.0, 7.5, 10.0]
    attacks: Annotated[list[str], Field(min_length=1), BeforeValidator(_specs)] | None = None
    k: Count = 10
    alpha: Positive = 100.0
    risks: Annotated[list[str], BeforeValidator(_risks)] = list(RISKS)
    risk_radius_km: Positive = 0.2
    min_error_km: Limit | None = 0.2
    max_loss_km: Limit | None = None
    max_share: Annotated[Shares | None, BeforeValidator(_shares)] = None
    search: bool = False
    send_parked: bool = False
    with_map: bool = True

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: dict[str, Any]) -> dict[str, Any]:
        """With no mechanism and no released file, the use's slate is tried."""
        values = {k: v for k, v in values.items() if v is not None or k not in _NONE_IS_DEFAULT}
        if "mechanisms" in values or values.get("released"):
            return values
        slate = USES[_use(values.get("use", LIVE))].slate
        return {"eps_per_km": SLATE_EPS_PER_KM} | values | {"mechanisms": slate}

    @pydantic.field_validator("mechanisms", "attacks", "eps_per_km", "risks")
    @classmethod
    def _each_once(cls, values: list[Any] | None) -> list[Any] | None:
        return values and list(dict.fromkeys(values))

    @pydantic.model_validator(mode="after")
    def _check_audit(self) -> Self:
        if self.released and self.traces is None:
            raise ParameterError(
                "A released file is judged against the fixes that it was made from. "
                "Add traces (--traces).",
                "released",
                "traces",
            )
        if self.key and not self.released:
            message = "A key belongs to a protected file. Give that as released (--released)."
            raise ParameterError(message, "key", "released")
        if self.key and not locate(self.key).is_file():
            message = f"{locate(self.key)} is not a file. Check the path of key (--key)."
            raise ParameterError(message, "key")
        for name in self.released_options or {}:
            one_of("key of released_options", name, [*READER_OPTIONS, "lag_s"])
        self.made_attacks(self.attacks)
        self.made_mechanisms(self.mechanisms)
        self.other_inputs()
        return self

    @pydantic.model_validator(mode="after")
    def _check_limits(self) -> Self:
        limits = self.limits
        absent = [risk for risk in limits.named_risks if risk not in self.risks]
        if absent or (limits.max_share is not None and not self.risks):
            raise ParameterError(
                "max_share (--max-share) limits a risk that is not run. Add "
                f"{', '.join(absent) or 'some'} to risks (--risk).",
                "max_share",
                "risks",
            )
        limits.check_judgeable(with_risks=bool(self.risks))
        specs = self.mechanisms
        if self.search and not (self.open_to_search(specs) or self.sized_by_cells(specs)):
            raise InputError(
                "search looks for an ε or a cell size, and no mechanism leaves one open. Add a "
                "spec such as laplace or probe to mechanisms (--mechanism), without eps_per_km."
            )
        return self

    @property
    def limits(self) -> Limits:
        return Limits.checked(self.min_error_km, self.max_loss_km, self.max_share)

    def open_to_search(self, given: Any) -> list[Callable[[float], Mechanism]]:
        """For each setting of these specs that leaves ε open, the function from ε to it."""

        def at(spec: str, index: int, eps_per_km: float) -> Mechanism:
            return self.made_mechanisms(spec, eps_per_km)[index]

        found: list[Callable[[float], Mechanism]] = []
        for spec in listed("mechanisms", given) if given else []:
            if not isinstance(spec, str):
                continue
            # A setting leaves ε open if it follows two different values.
            at_5, at_10 = (self.made_mechanisms(spec, eps) for eps in (5, 10))
            for index, (one, two) in enumerate(zip(at_5, at_10, strict=True)):
                if (one.eps_per_km, two.eps_per_km) == (5, 10):
                    found.append(functools.partial(at, spec, index))
        return found

    def sized_by_cells(self, given: Any) -> list[Callable[[int], Mechanism]]:
        """For each setting that has `cell_nodes`, at any value, the function from that to it."""

        def at(parts: tuple[str, ...], cell_nodes: int) -> Mechanism:
            return self.made_mechanisms(str(cell_nodes).join(parts))[0]

        specs = (spec_of(mechanism) or "" for mechanism in self.made_mechanisms(given))
        around = dict.fromkeys(tuple(_CELL_SIZE.split(spec)) for spec in specs)
        return [functools.partial(at, parts) for parts in around if len(parts) > 1]

    def made_mechanisms(self, given: Any, eps_per_km: Any = None) -> list[Mechanism]:
        """Objects and functions as they are, and specs at each ε that they leave open."""
        if given is None or (isinstance(given, list | tuple) and not given):
            return []
        defaults = {"k": self.k, "alpha": self.alpha, "steps": self.predictor_steps}
        return mechanisms_of(
            given, eps_per_km or self.eps_per_km, defaults=defaults, locate=locate_code
        )

    def made_attacks(self, given: Any) -> list[Attack]:
        """Objects as they are, specs as objects, and the floor attack if it is not among them."""
        given = DEFAULT_ATTACKS if given is None else given
        made = attacks_of(given, steps=self.vehitrack_steps, locate=locate_code)
        return made if any(type(attack) is FLOOR for attack in made) else [*made, FLOOR()]

    def other_inputs(self) -> dict[str, list[Path]]:
        return {
            "released": trace_files(locate(self.released)) if self.released else [],
            "key": [locate(self.key)] if self.key else [],
            "mechanisms": files_of(self.mechanisms, locate_code) if self.mechanisms else [],
            "attacks": attack_files(self.attacks, locate_code) if self.attacks else [],
        }

    @property
    def out_name(self) -> str:
        return "audit"  # Not the study's own folder, even with its parameter file.


def read_released(params: AuditParams) -> Released:
    """The released file, which is laid out as the traces are, or else needs no such options."""
    path = locate(params.released or "")
    if params.key or params.released_options is not None:  # With a key, the layout is protect's.
        return Released(
            path, key=params.key and locate(params.key), **params.released_options or {}
        )
    shared = {key: value for key, value in params.reader_options.items() if value is not None}
    shared.pop("fare_column", None)
    if shared.get("vehicle_column") in ("file", "folder", "sheet", "path") and path.is_file():
        del shared["vehicle_column"]
    try:
        return Released(path, **shared)
    except InputError as error:
        if shared.keys() <= {"timezone"}:
            raise
        with contextlib.suppress(InputError):
            return Released(path, timezone=params.timezone)
        raise InputError(
            f"{error} The released file was read with the options of the traces. "
            "Give it its own in released_options."
        ) from None
