"""The usual names of trace columns. They are plain: in lower case, with no punctuation."""

import re
from collections.abc import Sequence

from vtlib.readers.cells import LAT_NAMES, LON_NAMES, X_NAMES, Y_NAMES, plain

# Each group lists its names in order of preference.
_OWNERS = ("vehicle", "veh", "taxi", "cab", "car", "truck", "bus", "driver", "drive", "device")
_ID_ENDINGS = ("id", "", "no", "number", "name", "num", "nr")
OTHER_OWNERS = ("van", "bike", "scooter", "agent", "courier", "rider", "person", "participant")
VEHICLE = (
    *(owner + ending for owner in _OWNERS for ending in _ID_ENDINGS),
    *("plate", "licenseplate", "vin", "imei", "unitid", "trackerid", "assetid", "userid", "user"),
    *(owner + "id" for owner in OTHER_OWNERS),
    *("licenceplate", "numberplate", "platenumber", "registration", "vehiclelabel"),
)
ROW_OR_VEHICLE = ("uid", "objectid", "id", "parentid")
TRIP_OR_VEHICLE = ("trajid", "trajectoryid", "trackid")
MAYBE_VEHICLE = ("uid", "objectid", *TRIP_OR_VEHICLE, "id", "parentid", "pseudonym")
TIME = (
    *("timestamp", "datetime", "dateandtime", "time", "gpstime", "gpstimestamp", "fixtime"),
    *("timeutc", "utctime", "timestamputc", "datetimeutc", "utc", "localtime", "recordedat"),
    *("unixtime", "unixtimestamp", "epoch", "epochs", "epochms", "times", "timems"),
    *("timestamps", "timestampms", "ts", "t", "trackedat", "timesteptime", "devicetime", "tst"),
)
DATE = ("date", "day", "gpsdate", "dateutc", "utcdate")
METER = ("occupied", "occupancy", "hired", "fare")
TRIP = ("tripid", "trip")
LAT_FIRST = ("latlon", "latlng", "latlong")
POINT = (*LAT_FIRST, "lonlat", "geometry", "geom", "wkt", "point")
_ANGLE_UNITS = ("e5", "e6", "e7", "rad", "ddmm")
LAT = (
    *(*LAT_NAMES, *Y_NAMES, "positionlatitude", "vehicley"),
    *(name + unit for name in ("lat", "latitude") for unit in _ANGLE_UNITS),
)
LON = (
    *(*LON_NAMES, *X_NAMES, "positionlongitude", "vehiclex"),
    *(name + unit for name in ("lon", "lng", "longitude") for unit in _ANGLE_UNITS),
)

# Patterns that are searched for in a plain name.
PERSON = re.compile("driver|user|agent|courier|rider|person|participant")
ORGANISATION = re.compile(
    "agency|operator|company|carrier|fleet|depot|feed|tenant|organi[sz]ation|providerid|^org(id)?$"
)
NOT_A_VEHICLE = re.compile(
    "trip|route|link|edge|seg|road|street|way|node|zone|stop|lane|point|event|status"
    "|valid|fix|quality"
)
MEASUREMENT = re.compile(
    "alt|ele|height|speed|head|bear|course|angle|sat|dop|acc|batt|year|month|day|hour|min"
)
_OF_FIX = "gps|gnss|fix|vehicle|veh|device|pos|position|loc|location|recorded|measured|observed"
_MOMENT = "time|timestamp|datetime|date|ts|at|epoch"
TIME_OF_FIX = re.compile(f"({_OF_FIX})({_MOMENT})(utc|ms)?$|^({_MOMENT})(of)?({_OF_FIX})$|^tst$")
TIME_OF_ARRIVAL = re.compile("server|receiv|poll|insert|creat|upload|fetch|ingest|header|feed")

# Patterns that are searched for in the words of a name, for tables with a row a trip.
_TRIP_ENDS = (
    r"start|begin|pick ?up|\borig|depart|\b(from|pu|o)\b",
    r"\bend|\bstop|finish|drop ?off|\bdest|arriv|\b(to|do|d)\b",
)
_FIELDS_OF_AN_END = {
    "lat": r"(lat|latitude|\by)\b",
    "lon": r"(lon|lng|long|longitude|\bx)\b",
    "point": r"(geom|geometry|point|location|wkt)$",
    "time": r"time|\b(at|ts)$",
    "date": r"date$",
}


def find_columns(header: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """The columns that have these names, best first. Those that are equally good are grouped.

    The end of a nested name counts too, as `lat` in `location.lat`, but after all whole names.
    """
    by_rank: dict[tuple[bool, int], list[int]] = {}
    for column, title in enumerate(header):
        parts = title.split(".")
        for n_skipped in range(len(parts)):
            if (name := plain(".".join(parts[n_skipped:]))) in names:
                by_rank.setdefault((n_skipped > 0, names.index(name)), []).append(column)
                break
    return [by_rank[rank] for rank in sorted(by_rank)]


def is_named(title: str, names: Sequence[str]) -> bool:
    return bool(find_columns([title], names))


def like_id(title: str) -> bool:
    """Whether a column's name may stand for a vehicle's id."""
    ending = r"(?i:(^|[^a-z])(id|no|nr|num|number|name|code|key|plate))$|[a-z](Id|ID|No|Num)$"
    return bool(re.search(ending, title)) and not NOT_A_VEHICLE.search(plain(title))


def trip_ends(header: Sequence[str]) -> list[dict[str, int]] | None:
    """The columns of a trip's start and of its end, by field, if the header has both places."""
    words = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", title[:200]).lower() for title in header]
    ends = []
    for side in _TRIP_ENDS:
        fields: dict[str, int] = {}
        for column, name in enumerate(words):
            for field, pattern in _FIELDS_OF_AN_END.items():
                if re.search(side, name) and re.search(pattern, name):
                    fields.setdefault(field, column)
        if "lat" in fields and "lon" in fields:
            fields.pop("point", None)
        elif "point" not in fields:
            return None
        ends.append(fields)
    return ends
