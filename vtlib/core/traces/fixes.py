"""Raw GPS fixes, as read and before any cleaning."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fixes:
    """GPS fixes: which vehicle was where, and when. They are in no particular order.

    Attributes
    ----------
    vehicle : (n,) int array
        Each fix's vehicle, as a position in `vehicle_ids`.
    vehicle_ids : (n_vehicles,) str array
        The ids as they were typed.
    time_s : (n,) float array
        Seconds since 1970, in UTC.
    lat, lon : (n,) float array
        Degrees.
    fare : (n,) int array
        A code for the trip or the taxi's meter. Any change ends a trip.
    dropped : dict
        The number of rows and files that were not read, by cause.
    simulated : bool
        Whether vtlib made the fixes up.
    notes : tuple of str
        Sentences for a report: the warnings, and any choice that was made in reading.
    pseudonym : (n,) int array or None
        A code for the name that a recipient sees, if the source has a column `pseudonym`.
    zoneless : bool
        Whether the source named no time zone, so that its times were taken as UTC.
    columns : dict
        What each column of the source was read as, by its name.
    """

    vehicle: np.ndarray
    vehicle_ids: np.ndarray
    time_s: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    fare: np.ndarray
    dropped: dict[str, int] = field(default_factory=dict)
    simulated: bool = False
    notes: tuple[str, ...] = ()
    pseudonym: np.ndarray | None = None
    zoneless: bool = False
    columns: dict[str, str] = field(default_factory=dict)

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
