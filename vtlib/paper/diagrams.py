"""Block diagrams of VehiTrack and TransProtect as built here: Figures 4 to 7."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from vtlib.plot.style import BLUE, GREY, INK, ORANGE, styled, subplots

DATA, STEP, LEARNED = "data", "fixed step", "learned"
_COLOURS = {DATA: GREY, STEP: BLUE, LEARNED: ORANGE}
_HALF = np.array([0.41, 0.33])  # Of a box, on a grid of unit cells.
Box = tuple[int, int, str, str]  # Column, row, kind and text.


@styled()
def _diagram(
    title: str, boxes: Mapping[str, Box], paths: Sequence[str], lanes: Sequence[str] = ()
) -> Figure:
    """Each path names boxes that arrows join in turn. `lanes` names the rows."""
    columns, rows = (1 + max(int(box[i]) for box in boxes.values()) for i in (0, 1))
    figure, ax = subplots(size=(2.25 * columns, 1.35 * rows + 0.8))
    centre = {name: np.array([box[0], -box[1]], float) for name, box in boxes.items()}
    handles = {}
    for name, (_, _, kind, text) in boxes.items():
        shade = _COLOURS[kind]
        corner, (width, height) = tuple(centre[name] - _HALF), 2 * _HALF
        outline = "round,pad=0,rounding_size=0.04"
        box = FancyBboxPatch(corner, width, height, outline, ec=shade, fc=to_rgba(shade, 0.18))
        handles[kind] = ax.add_patch(box)
        ax.text(*centre[name], text, ha="center", va="center", size=9)
    for names in map(str.split, paths):
        for start, end in zip(names, names[1:], strict=False):
            along = centre[end] - centre[start]
            to_rim = along / np.max(np.abs(along) / _HALF)
            arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 1, "shrinkB": 1}
            ax.annotate("", centre[end] - to_rim, centre[start] + to_rim, arrowprops=arrow)
    for row, lane in enumerate(lanes):
        ax.text(-0.5, -row, lane, rotation=90, ha="center", va="center", weight="bold")
    ax.set(xlim=(-0.56, columns - 0.55), ylim=(0.6 - rows, 0.4), title=title)
    ax.set_axis_off()
    kinds = [kind for kind in _COLOURS if kind in handles]
    figure.legend([handles[kind] for kind in kinds], kinds, loc="outside lower center", ncols=3)
    return figure


def training_data() -> Figure:
    boxes = {
        "trips": (0, 0, DATA, "History trips, topped up\nwith simulated drives"),
        "noise": (1, 0, STEP, "The mechanism under\nattack, several draws\na trip"),
        "phase": (2, 0, STEP, "Phase 1 on each\nrun of reports"),
        "input": (3, 0, DATA, "Input: a sequence\nof posteriors"),
        "label": (0, 1, DATA, "Label: the true node\nof each slot"),
        "pairs": (3, 1, DATA, "Training pairs"),
    }
    paths = ["trips noise phase input pairs", "trips label pairs"]
    return _diagram("How the attacker makes training data for Phase 2", boxes, paths)


def phase_2() -> Figure:
    boxes = {
        "input": (0, 0, DATA, "Phase 1's posteriors\n$p(x \\mid y_n)$, $n = 1 \\ldots N$"),
        "embed": (1, 0, LEARNED, "Posterior-weighted\nnode embedding"),
        "lstm": (2, 0, LEARNED, "Five bidirectional\nLSTM layers, with\nresidual links"),
        "score": (3, 0, LEARNED, "Scores of the nodes\nnear each report"),
        "best": (4, 0, DATA, "Argmax: the\nestimate $\\hat x_n$"),
        "where": (1, 1, STEP, "Centroids of Phase 1\nand of plain Bayes"),
        "loss": (3, 1, STEP, "In training:\ncross-entropy with\nthe true node"),
    }
    paths = ["input embed lstm score best", "input where lstm", "score loss"]
    return _diagram("VehiTrack's Phase 2", boxes, paths)


def integration() -> Figure:
    boxes = {
        "data": (0, 0, DATA, "History trips and the\nservice's destinations"),
        "train": (1, 0, LEARNED, "1. Train the model"),
        "lp": (2, 0, STEP, "3b. Solve the LP\non the candidates"),
        "service": (4, 0, STEP, "The service, and\nwhoever attacks it"),
        "past": (0, 1, DATA, "The true trip so far"),
        "model": (1, 1, LEARNED, "2. Download the\nmodel and run it"),
        "set": (2, 1, DATA, "K candidate\nlocations"),
        "draw": (3, 1, STEP, "Draw one candidate:\n3a. by Laplace, or\n3b. by the LP's matrix"),
        "report": (4, 1, DATA, "The report"),
    }
    paths = ["data train model", "past model set draw report service", "set lp draw"]
    return _diagram("TransProtect within geo-obfuscation", boxes, paths, ["Server", "Vehicle"])


def transprotect() -> Figure:
    boxes = {
        "roads": (0, 0, DATA, "Road network"),
        "walks": (1, 0, LEARNED, "node2vec"),
        "gcn": (2, 0, LEARNED, "Graph convolution,\nwith edge weights"),
        "past": (0, 1, DATA, "Earlier slots\n$x_1 \\ldots x_{n-1}$"),
        "embed": (2, 1, STEP, "Embeddings plus\nsinusoidal positions"),
        "encoder": (3, 1, LEARNED, "Causal transformer:\na score $h$ for\neach location"),
        "here": (0, 2, DATA, "True location $x_n$"),
        "loss": (2, 2, STEP, "Utility loss $\\Delta c$\nof each location"),
        "rank": (3, 2, STEP, "Rank by $h + \\alpha / \\Delta c$\nthrough a min-heap"),
        "set": (4, 2, DATA, "The top K:\nthe candidates"),
    }
    paths = ["roads walks gcn embed encoder rank set", "past embed", "here loss rank"]
    return _diagram("Inside TransProtect", boxes, paths, ["Embed", "Assess", "Rank"])
