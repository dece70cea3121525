"""The results kept in outputs/ are whole and still open. They stand for users' stored ones too."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from vtlib.paper import maps as paper_maps
from vtlib.paper.folder import read_sketch
from vtlib.paper.redraw import redraw
from vtlib.plot import maps, style

OUTPUTS, CITIES = Path(__file__).parents[1] / "outputs", ("sf", "rome")
pytestmark = pytest.mark.skipif(not (OUTPUTS / "sf").is_dir(), reason="needs a checkout")


@pytest.mark.parametrize("city", CITIES)
def test_every_published_value_and_claim_has_a_verdict(city):
    card = pd.read_csv(OUTPUTS / city / "scorecard.csv")
    assert card.query("kind == 'value'")[["published", "ours"]].count().tolist() == [120, 120]
    assert set(card["verdict"]) <= {"holds", "does not hold", "unclear"}
    assert not card["simulated"].any()


def test_the_stored_parts_give_the_stored_tables_and_every_figure(tmp_path):
    for city in CITIES:
        shutil.copytree(OUTPUTS / city / "parts", tmp_path / city / "parts")
    written = {path.relative_to(tmp_path) for path in redraw([tmp_path / c for c in CITIES])}
    for city in CITIES:
        folder = OUTPUTS / city
        for path in (*folder.glob("**/*.csv"), *folder.glob("**/*.md"), *folder.glob("**/*.png")):
            assert (name := path.relative_to(OUTPUTS)) in written
            if path.suffix == ".csv":
                pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(path))
            elif path.suffix == ".md":
                assert (tmp_path / name).read_bytes() == path.read_bytes()


def trip_map(sketch):
    points = (sketch[name] for name in ("streets", "true", "reported_0", "estimated_0"))
    return maps.trip_map(*points, title="One trip")


MAPS = [
    (1, paper_maps.attack_and_defence),
    (1, trip_map),
    (2, paper_maps.limit_of_geo_ind),
    (3, paper_maps.phase_1_steps),
    (15, paper_maps.candidate_sets),
]


@pytest.mark.parametrize("city", CITIES)
@pytest.mark.parametrize(("number", "draw"), MAPS)
def test_a_maps_title_and_legend_stay_clear_of_its_panels(city, number, draw):
    figure = draw(read_sketch(OUTPUTS / city, number))
    FigureCanvasAgg(figure)
    style.png(figure, figure.dpi)
    panels = [ax.get_tightbbox() for ax in figure.axes]
    for artist in (*figure.texts, *figure.legends):
        assert not any(artist.get_window_extent().overlaps(panel) for panel in panels)


@pytest.mark.parametrize("kept", [True, False])
def test_figure_3_says_why_phase_1_lost_the_truth(kept):
    sketch = dict(read_sketch(OUTPUTS / "rome", 3))
    for name in [name for name in sketch if name.startswith("surviving_")]:
        sketch[name] = sketch[name.replace("surviving", "true")].reshape(1, 2) + (not kept)
    title = paper_maps.phase_1_steps(sketch).get_suptitle()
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
