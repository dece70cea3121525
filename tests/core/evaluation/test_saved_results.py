"""Saved results come back as plain data that can still be compared and plotted."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import vtlib as vt
from vtlib.core.evaluation.results import SUBSETS, with_draws
from vtlib.core.evaluation.stored import write_parquet


@pytest.fixture(scope="module")
def results(fleet):
    mechanisms = vt.mechanisms_of(["laplace", "paper-laplace"], eps_per_km=[4, 8, 16])
    return vt.evaluate(*fleet, mechanisms, ["report", "bayes"], seed=0)


@pytest.fixture
def loaded(results, tmp_path):
    results.save(tmp_path / "results.parquet")
    return vt.load_results(tmp_path / "results.parquet")


def test_every_row_subset_and_draw_comes_back(results, loaded):
    pd.testing.assert_frame_equal(loaded, results)
    pd.testing.assert_frame_equal(with_draws(loaded, SUBSETS), with_draws(results, SUBSETS))


def test_loaded_rows_are_compared_with_fresh_ones_and_plotted(results, loaded):
    ours = results["mechanism"] == "laplace"
    mixed = pd.concat([loaded[ours], results[~ours]])
    at_km = results["utility_loss_km"].median()
    expected = vt.compare(results, at_km)
    assert expected["gain_low"].notna().any()
    pd.testing.assert_frame_equal(vt.compare(mixed, at_km), expected)
    for draw in (vt.plot.frontier, vt.plot.errors):
        assert draw(loaded, ax=Figure().subplots()).has_data()
    with pytest.raises(vt.InputError, match="keeps no trips"):
        loaded.trial(0)


def test_the_file_has_only_the_tables_own_columns_and_draws(results, loaded, tmp_path):
    further = set(pd.read_parquet(tmp_path / "results.parquet")) - set(results)
    assert further == {"eie_draws_km", "loss_draws_km", "filtered_draws_km"}


def test_a_column_of_ones_own_is_kept_even_with_words_among_numbers(results, tmp_path):
    one = results.iloc[:1]
    pd.concat([one.assign(city="Rome"), one.assign(city=7)]).save(tmp_path / "two.parquet")
    again = with_draws(vt.load_results(tmp_path / "two.parquet"), ["near_fix"])
    assert again["city"].tolist() == ["Rome", "7"]


def test_the_folder_of_an_earlier_release_opens(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "stored" / "format_1.zip", tmp_path)
    loaded = vt.load_results(tmp_path / "audit")
    shown = pd.read_csv(tmp_path / "audit" / "results.csv")
    assert sorted(with_draws(loaded, SUBSETS)["eie_km"]) == pytest.approx(sorted(shown["eie_km"]))
    assert loaded["row_id"].is_unique and len(vt.strongest(loaded))


def test_other_files_are_refused(results, tmp_path):
    with pytest.raises(vt.InputError, match="saved as .parquet"):
        results.save(tmp_path / "results.csv")
    write_parquet(tmp_path / "tracks.parquet", pd.DataFrame({"lat": [1.0]}))
    for name, message in [("tracks.parquet", "no results"), ("", "no results"), ("x", "missing")]:
        with pytest.raises(vt.InputError, match=message):
            vt.load_results(tmp_path / name)
