"""The parameters of an audit. docs/commands.md describes each."""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
import yaml
from pydantic import BeforeValidator

from vtlib.attacks.base import Attack
from vtlib.attacks.names import ATTACKS, attacks_of, make_attack
from vtlib.errors import InputError, one_of
from vtlib.mechanisms.base import Mechanism
from vtlib.mechanisms.spec import files_of, mechanisms_of
from vtlib.mechanisms.spec_text import split_specs
from vtlib.models.configured import listed
from vtlib.run import manifest
from vtlib.run.params import (
    READER_OPTIONS,
    Count,
    Names,
    PathText,
    Positive,
    Positives,
    SceneParams,
)
from vtlib.run.places import locate, locate_code
from vtlib.traces.read import trace_files

NOTHING = "There is nothing to audit. Give mechanisms (--mechanism) or released (--released)."


def _specs(value: Any) -> Any:
    """Specs as one text or a list. YAML cuts `[a(x=1, y=2)]` at the comma, so a list is recut."""
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return split_specs(",".join(value))
    if isinstance(value, str) and (text := value.strip()).startswith("[") and text.endswith("]"):
        return [spec.strip("'\"") for spec in split_specs(text[1:-1])]
    return split_specs(value) if isinstance(value, str) else [] if value is None else value


def _mapping(value: Any) -> Any:
    """`--set` and `papermill -p` give a mapping as text."""
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise ValueError("should be like {key: value}") from None


class AuditParams(SceneParams):
    """The keys of the audit notebook."""

    on_ground: ClassVar[bool] = True

    mechanisms: Annotated[list[str], BeforeValidator(_specs)] = ["laplace"]
    released: PathText | None = None
    key: PathText | None = None
    released_options: Annotated[dict[str, Any] | None, BeforeValidator(_mapping)] = None
    eps_per_km: Positives = [5.0, 7.5, 10.0]
    attacks: Names = list(ATTACKS)
    k: Count = 10
    alpha: Positive = 100.0
    min_error_km: Positive = 0.2
    with_map: bool = True

    @pydantic.field_validator("mechanisms", "attacks", "eps_per_km")
    @classmethod
    def _each_once(cls, values: list[Any]) -> list[Any]:
        return list(dict.fromkeys(values))

    @pydantic.model_validator(mode="after")
    def _check_audit(self) -> Self:
        if self.released and self.traces is None:
            raise InputError(
                "A released file is judged against the fixes that it was made from. "
                "Add traces (--traces)."
            )
        if self.key and not self.released:
            raise InputError(
                "A key belongs to a protected file. Give that as released (--released)."
            )
        if self.key and not locate(self.key).is_file():
            raise InputError(f"{locate(self.key)} is not a file. Check the path of key (--key).")
        for name in self.released_options or {}:
            one_of("key of released_options", name, [*READER_OPTIONS, "lag_s"])
        self.made_attacks(self.attacks)
        self.made_mechanisms(self.mechanisms)
        self.other_inputs()
        return self

    def made_mechanisms(self, given: Any, eps_per_km: Any = None) -> list[Mechanism]:
        """Objects and functions as they are, and specs at each ε that they leave open."""
        if given is None or (isinstance(given, list | tuple) and not given):
            return []
        defaults = {"k": self.k, "alpha": self.alpha, "steps": self.predictor_steps}
        return mechanisms_of(
            given, eps_per_km or self.eps_per_km, defaults=defaults, locate=locate_code
        )

    def made_attacks(self, given: Any) -> list[Attack]:
        steps = self.vehitrack_steps
        items = listed("attacks", given)
        return attacks_of([make_attack(a, steps=steps) if isinstance(a, str) else a for a in items])

    def other_inputs(self) -> dict[str, list[Path]]:
        return {
            "released": trace_files(locate(self.released)) if self.released else [],
            "key": [locate(self.key)] if self.key else [],
            "mechanisms": files_of(self.mechanisms, locate_code) if self.mechanisms else [],
        }

    @property
    def out_name(self) -> str:
        return "audit"  # Not the study's own folder, even with its parameter file.

    @classmethod
    def foreign_keys(cls) -> set[str]:
        from vtlib.run.study_params import StudyParams

        return set(StudyParams.model_fields) - set(cls.model_fields)

    @classmethod
    def from_notebook(cls, namespace: MutableMapping[str, Any]) -> Self:
        params = super().from_notebook(namespace)
        manifest.check_folder(params.out_dir, is_audit=True)
        return params
