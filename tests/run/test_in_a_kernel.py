"""Notebooks as a person runs them: cells out of order, edited, and stopped."""

import os
import re
import sys
import warnings

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from vtlib.errors import AuditWarning, InputError, in_notebook_terms
from vtlib.run.params import OpenParams, SceneParams

CELL = "roads = None  # A file.\nseed = 3\nn_targets = 7\njobs = 1"
CHECK = "p = Params.from_notebook(globals())"


class Session:
    """A kernel's history, with nothing of the front end."""

    def __init__(self, kind=SceneParams):
        self.namespace = {"In": [""], "Params": kind}

    def run(self, *cells):
        for cell in cells:
            self.namespace["In"].append(cell)
            exec(cell, self.namespace)
        return self.namespace.get("p")


def test_only_the_parameters_cell_holds_parameters():
    session, wanted = Session(), SceneParams(seed=3, n_targets=7)
    assert session.run("y = 1", CELL, "x = 3", f"z = 4\nimport os\n{CHECK}") == wanted
    later = ["columns = ['a', 'b']\nplace = 'Rome'", "roads = object()", "seed = 9"]
    with warnings.catch_warnings(action="error"):
        assert session.run(*later, CHECK) == wanted
        assert session.run(CELL, CHECK) == wanted


@pytest.mark.parametrize("head", ["", "# Parameters\n"])
def test_a_deleted_line_and_a_mended_typo_are_gone(head):
    session = Session()
    with pytest.raises(InputError, match="Did you mean 'interval_s'"):
        session.run(f"{head}{CELL}\nintervals = 5", CHECK)
    assert session.run(f"{head}{CELL}\ninterval_s = 5", CHECK).interval_s == 5
    assert session.run(head + CELL.replace("seed = 3", ""), CHECK) == SceneParams(n_targets=7)


@pytest.mark.parametrize("cells", [["seed = 5", CHECK], [f"seed = 5\n{CHECK}"]])
def test_a_key_set_just_below_the_cell_is_not_ignored_silently(cells):
    with pytest.warns(AuditWarning, match="seed set below it has no effect"):
        assert Session().run(CELL, *cells).seed == 3


def test_the_cell_may_compute_its_values():
    cell = "from pathlib import Path\nroads = Path('a') / 'b'\nseed = 1\nif seed:\n    jobs = 2"
    assert Session().run(cell, CHECK) == SceneParams(roads=os.path.join("a", "b"), seed=1, jobs=2)
    assert Session().run(f"{CELL}\nprint(seed)\n{CHECK}").seed == 3


def test_injected_values_count_and_need_the_tag():
    assert Session().run(CELL, "# Parameters\nseed = 4\n", CHECK).seed == 4
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        Session().run(CELL, "# Parameters\nsead = 4\n", CHECK)
    for key in ("seed", "blocks", "sead"):
        with pytest.raises(InputError, match=f"No cell is tagged `parameters`, so {key} would"):
            Session().run(f"# Parameters\n{key} = 4\n", CELL, CHECK)


def test_a_notebook_may_declare_keys_of_its_own():
    cell = "seeds = [0, 1]\nradius_km = 1\nshow = True"
    given = '# Parameters\nseeds = "2,3"\nradius_km = "1e-1"\nshow = "false"\nblocks = 8\n'
    session = Session(OpenParams)
    assert session.run(cell, given, CHECK).blocks == 8
    own = [session.namespace[key] for key in ("seeds", "radius_km", "show")]
    assert own == [[2, 3], 0.1, False]
    for line, message in ("radius = 2", "mean 'radius_km'"), ("k = 2", "Unknown parameter 'k'"):
        with pytest.raises(InputError, match=message):
            Session(OpenParams).run(cell, f"# Parameters\n{line}\n", CHECK)
    shared = "# Parameters\nstudy = 'sf'\npaper_city = 'sf'\n"
    assert Session(OpenParams).run(cell, shared, CHECK).study == "sf"


def test_flags_become_parameters():
    message = "Shorten interval_s (--interval), or name another folder (--out)."
    wanted = "Shorten interval_s, or name another folder (the parameter `out`)."
    assert in_notebook_terms(message) == wanted


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Runs a cell in a real kernel with JupyterLab's messages, and returns what came back."""
    folder = tmp_path_factory.mktemp("kernel")

    class Manager(KernelManager):
        argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
        kernel_spec = KernelSpec(argv=argv)

    manager = Manager()
    manager.start_kernel(cwd=folder, env=os.environ | {"VTLIB_QUIET": "0"})
    client = manager.client()
    client.wait_for_ready(120)

    def run(code, *tags):
        metadata = {"cellId": "id", "deletedCells": []} | ({"tags": tags} if tags else {})
        content = {"code": code, "silent": False, "stop_on_error": False}
        request = client.session.msg("execute_request", content, metadata=metadata)
        client.shell_channel.send(request)
        outputs = []
        while True:
            message = client.get_iopub_msg(timeout=120)
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append(message["content"] | {"type": message["msg_type"]})
            is_ours = message["parent_header"].get("msg_id") == request["msg_id"]
            if is_ours and message["content"].get("execution_state") == "idle":
                break
        return outputs

    run(CELL, "parameters")
    run(f"from vtlib.run.params import SceneParams as Params\n{CHECK}")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_in_jupyterlab_the_tag_decides_however_much_the_cell_changes(lab):
    def seed():
        return lab(f"{CHECK}\nprint(p.seed, p.n_targets)")[-1]["text"].split()

    assert seed() == ["3", "7"]
    lab("seed = 4", "parameters")
    assert seed() == ["4", "100"]
    lab("seed = 5\nn_targets = 2\ncolumns = 'a'")
    assert seed() == ["4", "100"]


def test_bad_input_and_warnings_show_as_their_message(lab):
    (error,) = lab("Params.checked({'traces': 'gps.csv'})")
    (line,) = error["traceback"]
    assert (error["type"], error["ename"]) == ("error", "InputError")
    wanted = "InputError: Traces need their roads. Add roads or place."
    assert re.sub(r"\x1b\[\d+m", "", line) == wanted
    code = "import warnings, vtlib.errors as e\nwarnings.warn('Use crs (--crs).', e.AuditWarning)"
    assert [output["text"] for output in lab(code)] == ["Warning: Use crs.\n"]


@pytest.mark.parametrize("end", ["pass", "break", "1 / 0"])
def test_a_bar_shows_during_one_long_step_and_leaves_nothing(lab, end):
    lab("import time, vtlib.core.progress as progress\nprogress.DELAY_S = 0.1")
    outputs = lab(f"for _ in progress.bar([1], 'Working'):\n    time.sleep(1)\n    {end}")
    first, *updates = (output for output in outputs if output["type"] != "error")
    assert first["type"] == "display_data" and "Working" in first["data"]["text/plain"]
    assert {output["type"] for output in updates} == {"update_display_data"}
    assert updates[-1]["data"] == {}


def test_stop_waits_for_an_import(lab):
    # A stand-in for torch, which is stopped halfway through its import.
    code = "import signal, time; signal.raise_signal(signal.SIGINT); time.sleep(0.3); whole = 42"
    lab(f"import importlib\nwith open('torch.py', 'w') as file: file.write({code!r})")
    lab("import sys; sys.path.insert(0, '.'); importlib.invalidate_caches()")
    outputs = lab("import time, torch\nwhile True: time.sleep(0.01)")
    assert [output["ename"] for output in outputs] == ["KeyboardInterrupt"]
    assert lab("print(sys.modules['torch'].whole)")[0]["text"] == "42\n"
