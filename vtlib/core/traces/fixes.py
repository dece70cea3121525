"""Raw GPS fixes, as read and before any cleaning."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fixes:
    """One array element a fix, in any order."""

    vehicle: np.ndarray  # Positions in `vehicle_ids`.
    vehicle_ids: np.ndarray  # Text, as typed.
    time_s: np.ndarray  # Since 1970, UTC.
    lat: np.ndarray
    lon: np.ndarray
    fare: np.ndarray  # Any change ends a trip.
    dropped: dict[str, int] = field(default_factory=dict)  # Rows not read, by cause.
    simulated: bool = False
    notes: tuple[str, ...] = ()  # Sentences for a report: where the ids came from, and warnings.
    pseudonym: np.ndarray | None = None  # Integer codes, if the source has a column of that name.

    def __len__(self) -> int:
        return len(self.time_s)

    def to_frame(self) -> pd.DataFrame:
        """A table that `read_traces` takes back."""
        frame = pd.DataFrame(
            {
                "vehicle": self.vehicle_ids[self.vehicle],
                "time": pd.to_datetime(np.round(self.time_s * 1000), unit="ms", utc=True),
                "lat": self.lat,
                "lon": self.lon,
                "fare": self.fare,
            }
        )
        return frame if self.pseudonym is None else frame.assign(pseudonym=self.pseudonym)

    def __repr__(self) -> str:
        return (
            f"<Fixes{' (simulated)' * self.simulated}: {len(self):,} from "
            f"{len(self.vehicle_ids):,} vehicles, {sum(self.dropped.values()):,} dropped>"
        )
