"""The interactive map as HTML that loads nothing from anywhere."""

import base64
import functools
import hashlib
import html
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from vtlib.core.store import FORMAT_VERSION, atomic
from vtlib.plot.explorer.data import PICTURE_SLOTS, points_km, street_pieces_km
from vtlib.plot.maps import trip_map
from vtlib.plot.style import png


def templates(folder: Path) -> jinja2.Environment:
    """A folder's templates, in which all text is escaped."""
    found = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    found.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    found.globals |= {"format_version": FORMAT_VERSION, "policy": _policy}
    return found


@functools.cache
def _scripts() -> tuple[str, ...]:
    """BokehJS, and the map's own script."""
    from bokeh.resources import Resources

    bokeh = Resources(mode="inline", components=["bokeh", "bokeh-api"], log_level="warn").js_raw
    return *bokeh, Path(__file__).with_name("map.js").read_text("utf-8")


def _policy(allowed: tuple[str, ...]) -> str:
    """A content security policy under which these scripts alone run, and nothing is fetched."""
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in allowed)
    sources = " ".join(f"'sha256-{each.decode()}'" for each in hashes) or "'none'"
    return f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {sources}"


def image_address(kind: str, content: bytes) -> str:
    """An image as a `data:` address, so that a page holds it itself."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def write_page(path: Path, page: str, *, private: bool = False) -> Path:
    with atomic(path, private=private) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace", newline="\n")
    return path


@dataclass(frozen=True, eq=False, repr=False)
class Explorer:
    """An interactive map. It holds true positions."""

    data: dict[str, Any]

    def picture(self) -> Figure:
        """The start of the first trip under the first setting, as a still figure."""
        setting = self.data["settings"][0]
        true, shown = self.data["trips"][0]["true"], setting["trips"][0]
        layers = [true, shown["reported"], shown["estimated"]]
        return trip_map(
            street_pieces_km(self.data["streets"]),
            *(points_km(layer[:PICTURE_SLOTS]) for layer in layers),
            title=f"{setting['name']}, against {setting['attack']}",
        )

    def html(self) -> str:
        """The page. Where scripts cannot run, as in JupyterLab's viewer, it shows `picture`."""
        picture = image_address("png", png(self.picture(), dpi=110))
        page = templates(Path(__file__).parent).get_template("map.html.jinja")
        return page.render(map=self.data, picture=picture, scripts=_scripts())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it as one HTML file, which only its owner may read."""
        return write_page(Path(path), self.html(), private=True)

    def _repr_html_(self) -> str:
        # In a frame, it needs no extension and cannot meet the notebook's own scripts or styles.
        return (
            '<div><iframe title="Map of trips and attacks" sandbox="allow-scripts" '
            f'style="width:100%;height:720px;border:0" srcdoc="{html.escape(self.html())}">'
            "</iframe></div>"
        )

    def __repr__(self) -> str:
        n_trips, n_settings = len(self.data["trips"]), len(self.data["settings"])
        return f"<Map of {n_trips} trip(s) under {n_settings} setting(s): show it, or save(path)>"
