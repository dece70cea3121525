"""The runner, on small notebooks written here."""

import json
import os
import subprocess
import sys

import nbformat
import pandas as pd
import psutil
import pytest

from vtlib.core.shipped import shipped
from vtlib.errors import InputError
from vtlib.run.kernel import NotebookError
from vtlib.run.manifest import read_manifest
from vtlib.run.params import SceneParams
from vtlib.run.runner import copy_shipped, run_notebooks, study_file, study_notebooks

CHECK = """
from vtlib.run.parameters_cell import read_parameters
from vtlib.run.params import SceneParams
p = read_parameters(SceneParams, globals())
"""
WRITE = """
import pandas as pd
from vtlib.core.evaluation.stored import write_part
write_part(p.out_dir, {0!r}, pd.DataFrame({{"mechanism": [{0!r}], "eie_km": [p.seed]}}))
"""


def notebook(folder, name, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in ("seed = 0", *sources)]
    cells[0].metadata["tags"] = ["parameters"]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}),
        path := folder / f"{name}.ipynb",
    )
    return path


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "failed" not in path.name)
    return {path: path.read_bytes() for path in files}


def test_runs_add_up_and_a_failed_one_changes_nothing(tmp_path):
    out = tmp_path / "out {here}"
    one = notebook(tmp_path, "01_a", CHECK, WRITE.format("01_a"))
    two = notebook(tmp_path, "02_b", CHECK, WRITE.format("02_b"), "1 / (1 - p.seed)")
    run_notebooks([one], SceneParams(out=out))
    run_notebooks([two], SceneParams(out=out))
    assert list(pd.read_csv(out / "results.csv")["mechanism"]) == ["01_a", "02_b"]
    assert list(read_manifest(out)["notebooks"]) == ["01_a", "02_b"]
    ran = nbformat.read(out / "notebooks" / "01_a.ipynb", 4)
    assert tmp_path.name not in str([ran.metadata, *(cell.source for cell in ran.cells)])

    before = contents(out)  # The executed notebooks there may be replaced.
    with pytest.raises(NotebookError, match=r"02_b.ipynb failed in cell \[5\] \(1 / .*ZeroDiv"):
        run_notebooks([one, two], SceneParams(out=out, seed=1))
    assert contents(out) == before
    assert "ZeroDivisionError" in (out / "notebooks" / "02_b.failed.ipynb").read_text()


def test_notebooks_run_in_this_interpreter_with_bars_on_the_terminal(tmp_path, monkeypatch, capfd):
    other = tmp_path / "kernels" / "python3"
    other.mkdir(parents=True)
    spec = {"argv": ["false"], "display_name": "Another Python", "language": "python"}
    (other / "kernel.json").write_text(json.dumps(spec))
    (tmp_path / "tqdm.py").write_text("raise SystemExit")  # A user's file must not be imported.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("VTLIB_QUIET")
    code = "import sys\nfrom tqdm.auto import tqdm\nlist(tqdm([1], 'Working'))\nprint(sys.prefix)"
    run_notebooks([notebook(tmp_path, "01_a", code)], SceneParams(out=tmp_path / "out"))
    outputs = nbformat.read(tmp_path / "out/notebooks/01_a.ipynb", 4).cells[-1].outputs
    assert "".join(output.text for output in outputs).strip() == sys.prefix
    assert not [p for p in psutil.Process().children() if "ipykernel" in " ".join(p.cmdline())]
    terminal = capfd.readouterr().err
    assert "[1/1] 01_a" in terminal and "Working: 100%" in terminal


def test_the_kernels_own_log_stays_off_the_terminal(tmp_path, capfd):
    path = notebook(tmp_path, "01_a", "get_ipython().kernel.log.error('Interrupt caught')")
    run_notebooks([path], SceneParams(out=tmp_path / "out"))
    assert "Interrupt caught" not in capfd.readouterr().err


def test_a_kernel_that_dies_is_reported_with_its_cell(tmp_path):
    path = notebook(tmp_path, "01_a", "import os", "os._exit(1)", "pass")
    with pytest.raises(NotebookError, match=r"cell \[4\] \(os._exit\(1\)\). The kernel died"):
        run_notebooks([path], SceneParams(out=tmp_path / "out"))


def test_plain_papermill_fails_on_a_misspelt_key(tmp_path):
    path = notebook(tmp_path, "extra", CHECK)
    path_variable = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-m", "papermill", path, tmp_path / "ran.ipynb", "-p", "sead", "1"],
        env=os.environ | {"PATH": path_variable},
        capture_output=True,
        text=True,
    )
    assert done.returncode and "Did you mean 'seed'" in done.stderr


def test_a_warning_reaches_the_terminal_once_without_its_source(tmp_path, capfd):
    warn = "import warnings, vtlib.errors as e\nwarnings.warn('Check crs (--crs).', e.AuditWarning)"
    paths = [notebook(tmp_path, name, CHECK, warn, warn) for name in ("01_a", "02_b")]
    run_notebooks(paths, SceneParams(out=tmp_path / "out"))
    assert capfd.readouterr().err == "Warning: Check crs (--crs).\n"


def test_studies_and_notebooks_are_found_by_name():
    assert study_file("demo") == shipped("params") / "demo.yaml"
    chosen = study_notebooks(["frontier", "3", "notebooks/01_data.ipynb", "03"])
    assert [path.stem for path in chosen] == ["01_data", "03_vehitrack", "06_frontier"]
    with pytest.raises(InputError, match="Did you mean 'rome'"):
        study_file("roma")
    with pytest.raises(InputError, match="Did you mean '03_vehitrack'"):
        study_notebooks(["vehitrak"])


def test_init_never_overwrites_a_changed_file(tmp_path):
    assert copy_shipped(tmp_path) == copy_shipped(tmp_path)
    (tmp_path / "notebooks" / "audit.ipynb").write_text("mine")
    with pytest.raises(InputError, match=r"audit\.ipynb exists and differs"):
        copy_shipped(tmp_path)
    assert (tmp_path / "notebooks" / "audit.ipynb").read_text() == "mine"


def test_a_run_never_overwrites_a_notebook_that_is_worked_on(tmp_path):
    copy_shipped(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"01_data\.ipynb would be overwritten"):
        run_notebooks(study_notebooks(), SceneParams(out=tmp_path))
    assert contents(tmp_path) == before


def test_notebooks_are_kept_without_outputs():
    for path in shipped("notebooks").glob("*.ipynb"):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert not any(cell.outputs or cell.execution_count for cell in cells), path
