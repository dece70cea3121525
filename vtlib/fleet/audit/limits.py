"""What a setting must achieve to be recommended."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from vtlib.errors import InputError, one_of
from vtlib.fleet.risks.measure import RISKS

DEFAULT_MAX_SHARE = 0.2
MaxShare = float | Mapping[str, float] | None


@dataclass(frozen=True)
class Limits:
    """The limits as a user gave them.

    Attributes
    ----------
    min_error_km
        The least mean error of the strongest attack.
    max_loss_km
        The most that the service may lose.
    max_share
        The highest share of every risk, or of some by name. Any other harm has the default.
    """

    min_error_km: float | None = None
    max_loss_km: float | None = None
    max_share: float | dict[str, float] | None = None

    @classmethod
    def checked(cls, min_error_km: Any, max_loss_km: Any, max_share: Any) -> Self:
        """These limits, or an `InputError` about the first that is no fit number."""
        if isinstance(max_share, Mapping):
            max_share = {
                one_of("risk", risk, RISKS): _number(f"max_share of {risk}", share, most=1)
                for risk, share in max_share.items()
            } or None
        elif max_share is not None:
            max_share = _number("max_share", max_share, most=1)
        return cls(
            None if min_error_km is None else _number("min_error_km", min_error_km),
            None if max_loss_km is None else _number("max_loss_km", max_loss_km),
            max_share,
        )

    @property
    def given(self) -> dict[str, Any]:
        """Those that are set, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def named_risks(self) -> list[str]:
        """The risks that were given a limit of their own."""
        return list(self.max_share) if isinstance(self.max_share, dict) else []

    def share(self, risk: str) -> float:
        """The highest share of one risk."""
        if isinstance(self.max_share, dict):
            return self.max_share.get(risk, DEFAULT_MAX_SHARE)
        return DEFAULT_MAX_SHARE if self.max_share is None else self.max_share

    def check_judgeable(self, *, with_risks: bool) -> None:
        """Refuse limits that leave nothing to judge when no risk is measured."""
        if with_risks:
            return
        if self.max_share is not None:
            raise InputError(
                "max_share (--max-share) needs the risks. Measure them, or leave it out."
            )
        if not self.given:
            raise InputError(
                "There is no limit to meet. Give min_error_km, max_loss_km or max_share."
            )


def _number(name: str, value: Any, most: float = math.inf) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_real or not 0 <= value <= most or math.isinf(value):
        span = "a share from 0 to 1" if most == 1 else "a finite number of 0 or more"
        raise InputError(f"{name} must be {span}, not {value!r}.")
    return float(value)
