"""The results kept in outputs/ are whole and still open."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.paper.folder import Folder
from vtlib.paper.redraw import redraw

OUTPUTS, CITIES = Path(__file__).parents[1] / "outputs", ("sf", "rome")
pytestmark = pytest.mark.skipif(not (OUTPUTS / "sf").is_dir(), reason="needs a checkout")


@pytest.mark.parametrize("city", CITIES)
def test_every_published_value_and_claim_has_a_verdict(city):
    card = pd.read_csv(OUTPUTS / city / "scorecard.csv")
    assert card.query("kind == 'value'")[["published", "ours"]].count().tolist() == [120, 120]
    assert set(card["verdict"]) <= {"holds", "does not hold", "unclear"}
    assert not card["simulated"].any()


@pytest.fixture(scope="module")
def redrawn(tmp_path_factory):
    """A folder with both cities' parts, the files that come of them, and the figures by name."""
    folder, figures = tmp_path_factory.mktemp("redrawn"), {}
    for city in CITIES:
        shutil.copytree(OUTPUTS / city / "parts", folder / city / "parts")

    def note(figure, stem):  # Saving is slow, and the notebooks' test does it.
        figures[f"{stem.parts[-3]}/{stem.name}"] = figure
        return [stem.with_suffix(".png")]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vtlib.paper.folder.save", note)
        written = redraw([folder / city for city in CITIES])
    return folder, {path.relative_to(folder) for path in written}, figures


def test_the_stored_parts_give_the_stored_tables_and_every_figure(redrawn):
    again, written, _ = redrawn
    for city in CITIES:
        folder = OUTPUTS / city
        for path in (*folder.glob("**/*.csv"), *folder.glob("**/*.md"), *folder.glob("**/*.png")):
            assert (name := path.relative_to(OUTPUTS)) in written
            if path.suffix == ".csv":
                pd.testing.assert_frame_equal(pd.read_csv(again / name), pd.read_csv(path))
            elif path.suffix == ".md":
                assert (again / name).read_bytes() == path.read_bytes()


def test_figure_9s_bars_are_the_stored_values_and_intervals(redrawn):
    rows = pd.read_parquet(OUTPUTS / "sf/parts/03_vehitrack.parquet")
    rows = rows.query("subset == 'long' and interval_s == 20 and attack != 'smoother-live'")
    for ax in redrawn[2]["sf/figure_10"].axes:
        own = rows[rows["mechanism"] == ax.get_title()]
        heights = [bar.get_height() for bars in ax.containers for bar in bars]
        assert len(own) == 21 and sorted(heights) == pytest.approx(sorted(own["eie_km"]))
        ends = sorted(tuple(line.get_ydata()) for line in ax.lines)
        np.testing.assert_allclose(ends, sorted(own[["eie_low_km", "eie_high_km"]].values.tolist()))


def test_no_panel_is_empty(redrawn):
    for name, figure in redrawn[2].items():
        assert all(ax.has_data() for ax in figure.axes), name


@pytest.mark.parametrize("city", CITIES)
@pytest.mark.parametrize("number", [1, 2, 3, 15])
def test_a_maps_title_and_legend_stay_clear_of_its_panels(redrawn, city, number):
    figure = redrawn[2][f"{city}/figure_{number}"]
    figure.draw_without_rendering()
    panels = [ax.get_tightbbox() for ax in figure.axes]
    for artist in (*figure.texts, *figure.legends):
        assert not any(artist.get_window_extent().overlaps(panel) for panel in panels)


@pytest.mark.parametrize("kept", [True, False])
def test_figure_3_says_why_phase_1_lost_the_truth(kept, tmp_path, monkeypatch):
    monkeypatch.setattr("vtlib.paper.folder.save", lambda *_: [])
    sketch = dict(vt.paper.load(OUTPUTS / "rome", "03_vehitrack")._sketches[3])
    for name in [name for name in sketch if name.startswith("surviving_")]:
        sketch[name] = sketch[name.replace("surviving", "true")].reshape(1, 2) + (not kept)
    title = Folder(tmp_path, "03_vehitrack").figure(3, sketch).get_suptitle()
    assert ("discard the truth" in title) != kept


def test_what_is_published_is_small_and_names_no_machine():
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=OUTPUTS, capture_output=True, text=True)
    if not listed.stdout:
        pytest.skip("needs git")
    paths = [OUTPUTS / name for name in listed.stdout.split("\0") if name]
    assert sum(path.stat().st_size for path in paths) < 25e6
    for path in paths:
        if path.suffix in (".ipynb", ".html", ".json", ".md", ".csv"):
            found = re.search(r"(?<![\w/+.])/(tmp|home|Users|root|work)/", path.read_text("utf-8"))
            assert not found, path
