"""The tables in shapefiles and GeoPackages, through geopandas."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vtlib.errors import InputError
from vtlib.readers.archives import Member, parsing
from vtlib.readers.formats import frame_table
from vtlib.readers.roads.tables import NODE_FILE
from vtlib.readers.table import Table

SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
LAYER_SUFFIXES = (*SHAPEFILE_PARTS, ".gpkg")
_STARTS = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3\0"}


@dataclass
class Layers:
    """A shapefile is several files, so they are gathered before any is read."""

    files: dict[str, dict[str, bytes]] = field(default_factory=dict)  # By label, then by suffix.

    def add(self, member: Member) -> None:
        stem = member.label[: member.label.lower().rfind(member.suffix)]
        self.files.setdefault(stem, {})[member.suffix] = member.read_whole()

    def loose_crs(self) -> str | None:
        """That of a .prj which belongs to no shapefile, and so to the tables beside it."""
        stated = (p[".prj"] for p in self.files.values() if ".prj" in p and ".shp" not in p)
        return next(stated, b"").decode("utf-8-sig", "replace").strip() or None

    def tables(self) -> Iterator[Table]:
        for stem, parts in self.files.items():
            for suffix in _STARTS.keys() & parts.keys():
                # GDAL goes by content, and some of its formats point at other files or servers.
                if not parts[suffix].startswith(_STARTS[suffix]):
                    raise InputError(f"{stem}{suffix} is not what its name says. Export it again.")
            if ".gpkg" in parts:
                yield from _read(f"{stem}.gpkg", parts[".gpkg"])
            if ".shp" in parts:
                yield from _read(f"{stem}.shp", _zipped(stem, parts))


def _zipped(stem: str, parts: dict[str, bytes]) -> bytes:
    """A shapefile's parts as one archive, which GDAL can read from memory."""
    for suffix in (".shx", ".dbf"):
        if suffix not in parts:
            raise InputError(f"{stem}.shp needs its {suffix} file beside it. Copy all its parts.")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for suffix in parts.keys() & SHAPEFILE_PARTS:
            archive.writestr(f"layer{suffix}", parts[suffix])
    return packed.getvalue()


def _read(label: str, data: bytes) -> list[Table]:
    """The layers of lines, and those of points that are named as nodes."""
    import geopandas

    frames = {}
    # The warnings are about the name of GDAL's file in memory.
    with parsing(label, "GIS data, or is damaged"), warnings.catch_warnings(action="ignore"):
        layers = geopandas.list_layers(io.BytesIO(data)).fillna("Polygon").to_numpy()
        for name, kind in layers:
            title = f"{label}, layer {name!r}" if label.endswith(".gpkg") else label
            is_nodes = NODE_FILE.search(Path(title).name.lower())
            if "Polygon" not in kind and ("Point" not in kind or is_nodes):
                frames[title] = geopandas.read_file(
                    io.BytesIO(data), layer=name, on_invalid="ignore"
                )
    if not layers.size:  # GDAL passes over a shapefile that it cannot open.
        raise InputError(f"{label} is damaged, or has no layers. Export it again.")
    return [frame_table(frame, title) for title, frame in frames.items()]
