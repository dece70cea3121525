import numpy as np
import pytest

from vtlib.errors import InputError
from vtlib.run import places
from vtlib.run.params import Positives, SceneParams, as_list, read_params
from vtlib.run.runner import copy_shipped


class Sweep(SceneParams):
    eps: Positives = [5.0]


def test_numbers_that_yaml_and_papermill_pass_as_text_are_numbers(tmp_path):
    (tmp_path / "p.yaml").write_text("interval_s: 1e-3\nn_targets: 1e2\neps: [1e1, 2]\ncrs: 32633")
    params = Sweep.checked(read_params(tmp_path / "p.yaml"))
    assert (params.interval_s, params.n_targets, params.eps) == (0.001, 100, [10, 2])
    assert params.crs == "32633"
    assert [Sweep.checked({"eps": v}).eps for v in (5, "5,7.5", "[5]")] == [[5], [5, 7.5], [5]]
    assert Sweep.checked({"eps": np.arange(1, 3)}).eps == [1, 2]


def test_a_list_of_specs_splits_between_them():
    specs = ['offset(km=0.3, per="trip")', "none", "cell(size_km=[1, 2])"]
    assert as_list(", ".join(specs)) == as_list(str(specs)) == specs


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n_target": 5}, "Unknown parameter 'n_target'. Did you mean 'n_targets'"),
        *(({"eps": bad}, "Parameter eps") for bad in (0, -1, "nan", [5, "inf"], "five", [], True)),
        ({"seed": 1.5}, "Parameter seed cannot be 1.5"),
        ({"study": "../elsewhere"}, "Parameter study"),
        ({"centre_lat": 41}, "both centre_lat and centre_lon"),
        ({"traces": "gps.csv"}, "Traces need their roads"),
    ],
)
def test_a_bad_parameter_is_named(values, message):
    with pytest.raises(InputError, match=message):
        Sweep.checked(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [", "line 2"),
        ("- 1", "no parameters"),
        ("seed: 1\nk: 2\n'seed': 3", "seed more than once"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"p\.yaml.*{message}"):
        read_params(tmp_path / "p.yaml")


def test_data_and_outputs_lie_beside_the_notebooks_wherever_the_kernel_starts(
    tmp_path, monkeypatch
):
    home = tmp_path / "mine"
    copy_shipped(home)
    monkeypatch.delenv("VTLIB_DATA", raising=False)
    for folder, notebook in ((home, ""), (home / "notebooks", ""), (tmp_path, "audit.ipynb")):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("JPY_SESSION_NAME", str(home / "notebooks" / notebook))
        assert places.locate("sf/roads") == home / "data" / "sf" / "roads"
        assert SceneParams(study="sf").out_dir == home / "outputs" / "sf"
    monkeypatch.setenv("VTLIB_DATA", str(tmp_path / "other"))
    assert places.locate("sf/roads") == tmp_path / "other" / "sf" / "roads"
