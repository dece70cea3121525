"""The results kept in outputs/ are whole and still open. They stand for users' stored ones too."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from vtlib.study.paper.redraw import redraw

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
        for path in (*folder.glob("**/*.csv"), *folder.glob("figures/*.png")):
            assert (name := path.relative_to(OUTPUTS)) in written
            if path.suffix == ".csv":
                pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(path))
