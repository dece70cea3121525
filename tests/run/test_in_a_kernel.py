"""Notebooks as a person runs them: cells out of order, edited, and stopped."""

import os
import re
import sys
import warnings

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from vtlib.errors import AuditWarning, InputError, in_notebook_terms
from vtlib.run.parameters_cell import read_parameters, reread
from vtlib.run.params import SceneParams
from vtlib.run.study_params import StudyParams

CELL = "roads = None  # A file.\nseed = 3\nn_targets = 7\njobs = 1"
CHECK = "p = read_parameters(Params, globals())"


class Notebook:
    """Cells that run one after another, with no kernel."""

    def __init__(self):
        self.variables = {"Params": SceneParams, "read_parameters": read_parameters}

    def run(self, *cells):
        for cell in cells:
            exec(cell, self.variables)
        return self.variables.get("p")


def test_the_parameters_are_the_variables_as_they_are_now():
    notebook = Notebook()
    with warnings.catch_warnings(action="error"):
        assert notebook.run(CELL, CHECK) == SceneParams(seed=3, n_targets=7)
        later = "eps, sizes, seeds, targets = 5, [1], [0, 1], object()\nseed = 9"
        assert notebook.run(later, CHECK) == SceneParams(seed=9, n_targets=7)
    with pytest.raises(InputError, match="Parameter roads cannot be <object"):
        notebook.run("roads = object()", CHECK)


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize(
    ("typo", "key"), [("intervals", "interval_s"), ("sead", "seed"), ("N_target", "n_targets")]
)
def test_a_misspelt_key_is_refused_until_it_is_mended(typo, key, has_run):
    notebook = Notebook()
    notebook.run(*[CELL, CHECK] * has_run)
    with pytest.raises(InputError, match=f"Did you mean '{key}'") as refusal:
        notebook.run(f"{CELL}\n{typo} = 5", CHECK)
    assert refusal.value.keys == (typo,)
    assert getattr(notebook.run(f"{CELL}\n{key} = 5", CHECK), key) == 5


def test_a_commands_flag_is_no_parameter():
    with pytest.raises(InputError, match="Did you mean 'eps_per_km'"):
        read_parameters(StudyParams, {"eps": 3})


def test_a_variable_of_ones_own_is_named_and_left_alone():
    variables = {"my_radius_km": 0.3, "k": 4}
    with pytest.warns(AuditWarning, match="no parameter my_radius_km"):
        assert read_parameters(StudyParams, variables).k == 4
    assert variables["my_radius_km"] == 0.3


def test_the_cell_may_compute_its_values():
    cell = "from pathlib import Path\nroads = Path('a') / 'b'\nseed = 1\nif seed:\n    jobs = 2"
    wanted = SceneParams(roads=os.path.join("a", "b"), seed=1, jobs=2)
    assert Notebook().run(cell, CHECK) == wanted


def test_a_notebook_may_declare_keys_of_its_own():
    own = {"seeds": list[int], "radius_km": float, "show": bool}
    given = {"seeds": "2,3", "radius_km": "1e-1", "show": "false", "blocks": 8}
    study_file = {"study": "sf", "paper_city": "sf", "sweep_predictor_steps": 9}
    variables = given | study_file
    assert read_parameters(SceneParams, variables, **own).blocks == 8
    assert [variables[key] for key in own] == [[2, 3], 0.1, False]
    for wrong, message in ({"radius": 2}, "mean 'radius_km'"), ({"seeds": "a"}, "whole number"):
        with pytest.raises(InputError, match=message):
            read_parameters(SceneParams, given | wrong, **own)


def test_a_step_that_is_run_again_sees_the_edit():
    variables = {"seed": 1, "jobs": 1}
    params = read_parameters(SceneParams, variables)
    assert reread(params, {"seed": 2, "jobs": "3"}, ["jobs"]) == SceneParams(seed=1, jobs=3)
    with pytest.raises(InputError, match="Parameter jobs cannot be 0: it should be at least 1"):
        reread(params, {"jobs": 0}, ["jobs"])


def test_flags_become_parameters():
    message = "Shorten interval_s (--interval), or name another folder (--out)."
    wanted = "Shorten interval_s, or name another folder (the parameter `out`)."
    assert in_notebook_terms(message) == wanted


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Runs a cell in a real kernel, and returns what came back."""
    folder = tmp_path_factory.mktemp("kernel")

    class Manager(KernelManager):
        argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
        kernel_spec = KernelSpec(argv=argv)

    manager = Manager()
    manager.start_kernel(cwd=folder, env=os.environ | {"VTLIB_QUIET": "0"})
    client = manager.client()
    client.wait_for_ready(120)

    def run(code):
        content = {"code": code, "silent": False, "stop_on_error": False}
        request = client.session.msg("execute_request", content)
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

    run(CELL)
    run("from vtlib.run.params import SceneParams as Params")
    run(f"from vtlib.run.parameters_cell import read_parameters\n{CHECK}")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_kernels_own_variables_are_no_parameters(lab):
    (output,) = lab(f"del _vtlib_parameters_read\n{CHECK}\nprint(p.seed, p.n_targets)")
    assert output["text"] == "3 7\n"


def test_bad_input_and_warnings_show_as_their_message(lab):
    (error,) = lab("Params.checked({'traces': 'gps.csv'})")
    (line,) = error["traceback"]
    assert error["type"] == "error"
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


def test_stop_inside_a_compiled_loop_is_a_plain_interrupt(lab):
    lab("""
import os, signal, sys, threading, numba, numpy as np, vtlib.core.progress

@numba.njit(nogil=True)
def sines(n):
    return np.sin(np.arange(n))

sines(1)
""")
    stop = "threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()"
    outputs = lab(f"{stop}\nwhile True:\n    sines(3_000_000)")
    assert [output["ename"] for output in outputs] == ["KeyboardInterrupt"]
    assert lab("print(len(sines(2)), sys.gettrace())")[0]["text"] == "2 None\n"
