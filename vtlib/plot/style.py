"""One colour-blind-safe style, in which each attack and mechanism keeps its colour and marker."""

import contextlib
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from vtlib.store import atomic

PALETTE = sns.color_palette("colorblind").as_hex()
BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, _, SKY = PALETTE
INK, STREET = "#222222", "#d0d0d0"

_LOOKS = {
    "report": (GREY, "X"),
    "kalman": (BROWN, "P"),
    "bayes": (BLUE, "o"),
    "hmm": (GREEN, "s"),
    "vehitrack-1": (ORANGE, "^"),
    "vehitrack": (RED, "D"),
    "smoother": (PURPLE, "v"),
    "smoother-live": (PINK, "<"),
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
}
RC: dict[Any, Any] = {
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


def colour(name: str) -> str:
    """The colour of an attack or a mechanism."""
    return _LOOKS[name][0] if name in _LOOKS else PALETTE[zlib.crc32(name.encode()) % len(PALETTE)]


def marker(name: str) -> str:
    return _LOOKS[name][1] if name in _LOOKS else "h"


def plain(text: str) -> str:
    """A user's text, such as a city's name, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in vtlib's style, as `with styled():` or `@styled()`."""
    with mpl.rc_context(RC):
        yield


def subplots(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6.4, 4), **options: Any
) -> tuple[Figure, Any]:
    """Like `pyplot.subplots`, with `size` in inches. Call it, and draw, under `styled`."""
    figure = Picture(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


@styled()
def png(figure: Figure, dpi: int = 150) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


@styled()
def save(figure: Figure, stem: str | os.PathLike[str]) -> list[Path]:
    """Write `stem`.png and `stem`.pdf. The same figure gives the same bytes."""
    paths = [Path(f"{stem}.png"), Path(f"{stem}.pdf")]
    with atomic(paths[0]) as scratch:
        scratch.write_bytes(png(figure))
    with atomic(paths[1]) as scratch:
        figure.savefig(scratch, dpi=200, metadata={"CreationDate": None})
    return paths
