"""One colour-blind-safe style, in which each attack and mechanism keeps its colour and marker."""

import contextlib
import io
import os
import textwrap
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from PIL import Image

from vtlib.core.checks import check_type
from vtlib.core.store import atomic

PALETTE = sns.color_palette("colorblind").as_hex()
BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, _, SKY = PALETTE
INK, STREET = "#222222", "#d0d0d0"
# For deployed mechanisms and other names. These are from Paul Tol's muted scheme.
_OTHERS = ("#332288", "#117733", "#882255", "#999933", "#44aa99", "#aa4499", "#cc6677")

_LOOKS = {  # Each name's colour and marker.
    "report": (GREY, "X"),
    "kalman": (BROWN, "P"),
    "bayes": (BLUE, "o"),
    "hmm": (GREEN, "s"),
    "vehitrack-1": (ORANGE, "^"),
    "vehitrack": (RED, "D"),
    "smoother": (PURPLE, "v"),
    "smoother-live": (PINK, "<"),
    "similar-trips": (SKY, ">"),
    "given-candidates": (INK, "*"),
    "laplace": (BLUE, "o"),
    "laplace+transprotect": (RED, "D"),
    "paper-laplace": (SKY, "p"),
    "paper-laplace+transprotect": (BROWN, "P"),
    "lp": (GREEN, "s"),
    "lp+transprotect": (ORANGE, "^"),
    "remapped-laplace": (INK, "*"),
    "decoy": (PURPLE, "v"),
    "less-often": (GREY, "X"),
    "laplace+filter": (SKY, "s"),
    "drift": (RED, "^"),
    "drift+filter": (ORANGE, "D"),
    "clustering": (GREEN, "P"),
    "predictive": (BROWN, ">"),
    "graph-exponential": (PINK, "d"),
    "delta-set": (INK, "<"),
    "none": (INK, "X"),
    "released": (INK, "D"),
    "round": (_OTHERS[0], "s"),
    "cell": (_OTHERS[1], "s"),
    "h3": (_OTHERS[4], "h"),
    "coarse": (_OTHERS[3], "D"),
    "offset": (_OTHERS[2], ">"),
    "trim": (_OTHERS[6], "d"),
    "split": (_OTHERS[5], "p"),
    "pseudonym": (_OTHERS[4], "v"),
}
STYLE: dict[Any, Any] = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper", font_scale=1.1),
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.sans-serif": ["DejaVu Sans"],  # It comes with matplotlib, and has ε and α.
    "grid.color": "#e8e8e8",
    "image.cmap": "viridis",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


class Picture(Figure):
    """A figure that shows itself in a notebook, without pyplot or its global state."""

    def _repr_png_(self) -> bytes:
        return png(self, dpi=110)

    def savefig(self, *args: Any, **options: Any) -> None:
        with styled():  # Ticks and fonts are settled only when it is drawn.
            super().savefig(*args, **options)


class _ShownAxes(Axes):
    """The only axes of a `Picture`, which show it in a notebook."""

    def _repr_png_(self) -> bytes:
        return png(figure_of(self), dpi=110)


def figure_of(ax: Axes) -> Figure:
    """The whole figure that these axes are in."""
    return ax.figure.figure  # A subfigure's is the whole figure, and a figure's is itself.


def colour(name: str) -> str:
    """The colour of an attack or a mechanism."""
    return _LOOKS[name][0] if name in _LOOKS else _OTHERS[zlib.crc32(name.encode()) % len(_OTHERS)]


def palette(names: Iterable[str]) -> dict[str, str]:
    """The colour of each of these attacks or mechanisms, for seaborn's `palette=`.

    A name keeps its colour from figure to figure, unless an earlier one of these has taken it.
    """
    colours: dict[str, str] = {}
    for name in dict.fromkeys(names):
        usual = colour(name.partition(" (")[0])
        free = (each for each in (usual, *_OTHERS, *PALETTE) if each not in colours.values())
        colours[name] = next(free, usual)
    return colours


def marker(name: str) -> str:
    """The marker of an attack or a mechanism."""
    return _LOOKS[name][1] if name in _LOOKS else "hpsD^v<>"[zlib.crc32(name.encode()) % 8]


def plain(text: str) -> str:
    """A user's text, such as a city's name, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in vtlib's style, as `with styled():` or `@styled()`."""
    with mpl.rc_context(STYLE):
        yield


def subplots(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6.4, 4), **options: Any
) -> tuple[Figure, Any]:
    """Like `pyplot.subplots`, with `size` in inches. Call it, and draw, under `styled`."""
    figure = Picture(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


@contextlib.contextmanager
def drawing(ax: Axes | None, *, size: tuple[float, float]) -> Iterator[Axes]:
    """The user's axes in the user's style, or else new ones in vtlib's."""
    if ax is not None:
        check_type("ax", ax, Axes, "Give one of those that matplotlib.pyplot.subplots returns.")
        yield ax
    else:
        with styled():
            yield Picture(figsize=size, layout="constrained").add_subplot(axes_class=_ShownAxes)


def legend(ax: Axes, keys: Sequence[Line2D], title: str | None = None, loc: str = "best") -> None:
    """Beside a chart of our own. At `loc` in a map, or in a user's axes, which have neighbours."""
    place: dict[str, Any] = {"loc": loc, "frameon": True}
    place |= {"fontsize": "small", "title_fontsize": "small"}
    if isinstance(ax, _ShownAxes) and ax.get_aspect() == "auto":
        place = {"loc": "center left", "bbox_to_anchor": (1.01, 0.5)}
    labels = [plain(textwrap.fill(str(key.get_label()), 38)) for key in keys]
    ax.legend(keys, labels, title=title, alignment="left", **place)


def from_zero(ax: Axes, *, x: bool = False) -> None:
    """Start at zero without fixing the limits, so that shared axes still grow to hold all data."""
    ax.update_datalim([(0, 0)], updatex=x)
    ax.lines[0].sticky_edges.y.append(0)
    if x:
        ax.lines[0].sticky_edges.x.append(0)
    ax.autoscale_view()


def ring_overconfident(ax: Axes, x: pd.Series, rows: pd.DataFrame) -> list[Line2D]:
    """Ring the overconfident ones among these results. Returns the key, if there are any."""
    wrong = rows.reindex(columns=["attack_fit"])["attack_fit"] == "overconfident"
    if not wrong.any():
        return []
    look: dict[str, Any] = {"ms": 11, "mfc": "none", "mec": INK, "mew": 0.9, "ls": "None"}
    label = "overconfident attacker: its error may overstate privacy"
    return ax.plot(x[wrong], rows["eie_km"][wrong], marker="o", label=label, **look)


def png(figure: Figure, dpi: int = 150, **options: Any) -> bytes:
    """A figure as a PNG file's bytes. The options are those of `savefig`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, **options)
    return buffer.getvalue()


def save(figure: Figure, stem: str | os.PathLike[str]) -> list[Path]:
    """Write `stem`.png and `stem`.pdf, with all that sticks out of the figure, such as a legend.

    The same figure gives the same bytes.
    """
    paths = [Path(f"{stem}.png"), Path(f"{stem}.pdf")]
    with atomic(paths[0]) as scratch:
        # Our figures are opaque, and are an eighth smaller with no alpha channel.
        image = Image.open(io.BytesIO(png(figure, bbox_inches="tight")))
        image.convert("RGB").save(scratch, "png", optimize=True, dpi=image.info["dpi"])
    engine = figure.get_layout_engine()
    figure.set_layout_engine(None)  # Laying it out again would take as long as drawing it.
    try:
        with atomic(paths[1]) as scratch:
            box = figure.get_tightbbox().padded(mpl.rcParams["savefig.pad_inches"])
            figure.savefig(scratch, dpi=200, bbox_inches=box, metadata={"CreationDate": None})
    finally:
        figure.set_layout_engine(engine)
    return paths
