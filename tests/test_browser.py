"""The notebooks in a real browser, served by `make lab` from a folder that `vtlib init` made."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner

from vtlib.run.cli import main

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and shutil.which("make")), reason="needs chromium and make on the PATH"
)

OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
TINY = {"blocks": 10, "n_vehicles": 14, "trips_per_vehicle": 8, "n_targets": 6}
PATIENCE_MS = 600_000  # The first run compiles the kernels.
PANEL = "jupyterapp.shell.currentWidget"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab") / "my project"
    said = CliRunner().invoke(main, ["init", str(folder)]).stdout
    assert said.endswith(f'jupyter lab "{folder}"\n')  # Which serves what `make lab` does.
    shutil.copy(Path(__file__).parents[1] / "Makefile", folder)
    return folder


@pytest.fixture(scope="module")
def address(project):
    """JupyterLab on loopback, with none of this user's settings."""
    own = {f"JUPYTER_{kind}_DIR": str(project.parent / kind) for kind in ("CONFIG", "DATA")}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    serving = {"ip": "127.0.0.1", "port": port, "port_retries": 0, "allow_root": True}
    lab = {"open_browser": False, "expose_app_in_browser": True, "news_url": None}
    lab["extension_manager"] = "readonly"
    lab["check_for_updates_class"] = "jupyterlab.NeverCheckForUpdate"
    (project.parent / "CONFIG").mkdir()
    config = {"ServerApp": serving | {"open_browser": False}, "LabApp": lab}
    (project.parent / "CONFIG" / "jupyter_server_config.json").write_text(json.dumps(config))
    server = subprocess.Popen(
        ["make", "lab", f"VENV={sys.prefix}", "READY="],  # With nothing to install.
        cwd=project,
        env=os.environ | own | {"JUPYTER_TOKEN": token, "VTLIB_QUIET": "0"},
        start_new_session=True,
    )
    try:
        while not list(project.parent.glob("DATA/runtime/jpserver-*.json")):
            assert server.poll() is None
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/lab/tree/notebooks/{{}}?reset&token={token}"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


class Lab:
    """A notebook in the browser, worked through the commands behind JupyterLab's menus."""

    def __init__(self, page, address):
        self.page, self.address = page, address

    def open(self, name):
        self.page.goto(self.address.format(name))
        self.wait()

    def wait(self):
        status = f"window.jupyterapp && {PANEL}?.sessionContext?.kernelDisplayStatus"
        self.page.wait_for_function(f"({status}) == 'idle'", polling=500)

    def do(self, command):
        self.page.evaluate(f"jupyterapp.commands.execute('{command}').then(() => null)")

    def cells(self):
        return self.page.evaluate(f"{PANEL}.model.toJSON().cells")

    def outputs(self):
        return [output for cell in self.cells() for output in cell.get("outputs", [])]

    def errors(self):
        return [output["evalue"] for output in self.outputs() if "evalue" in output]

    def edit(self, index, source):
        self.page.evaluate(
            f"s => {PANEL}.model.cells.get({index}).sharedModel.setSource(s)", source
        )

    def select(self, index):
        self.page.evaluate(
            f"{PANEL}.content.deselectAll(); {PANEL}.content.activeCellIndex={index}"
        )

    def start(self, index):
        self.select(index)
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def run(self, *indexes):
        """Run these cells in turn, and return what the last one shows."""
        for index in indexes:
            self.select(index)
            self.do("notebook:run-cell")
        shown = self.page.locator(".jp-Cell.jp-mod-active .jp-OutputArea-output")
        shown.first.wait_for()
        return "".join(shown.all_inner_texts()).strip()


@pytest.fixture(scope="module")
def lab(address):
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE.split())
        context = browser.new_context(viewport={"width": 1200, "height": 1400})
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())  # "Leave this page?"
        yield Lab(page, address)
        browser.close()


def run_whole(lab, name, values):
    """Add these lines to the parameters cell, as a user would, and run all the cells."""
    lab.open(name)
    for index, cell in enumerate(lab.cells()):
        if "parameters" in cell["metadata"].get("tags", []):
            lab.edit(index, cell["source"] + "".join(f"\n{k} = {v!r}" for k, v in values.items()))
    lab.do("notebook:run-all-cells")
    assert lab.errors() == []
    assert all(cell["execution_count"] for cell in lab.cells() if cell["cell_type"] == "code")
    assert "jupyter.widget" not in json.dumps(lab.outputs())


def test_the_tour_runs(lab):
    run_whole(lab, "00_tour.ipynb", TINY)
    assert sum("image/png" in output.get("data", {}) for output in lab.outputs()) >= 4


def test_the_audit_runs_and_its_report_opens_with_one_click(lab, project):
    values = {"eps_per_km": [5], "attacks": ["bayes", "smoother"], "risks": ["singled_out"]}
    run_whole(lab, "audit.ipynb", TINY | values | {"mechanisms": ["laplace"]})
    with lab.page.context.expect_page(timeout=120_000) as opened:
        lab.page.get_by_role("link", name="Open the report").click()
    report = opened.value
    report.wait_for_load_state()
    assert "/files/outputs/audit/report.html" in report.url
    assert "laplace" in report.locator("body").inner_text()
    report.close()
    with lab.page.context.expect_page(timeout=120_000) as opened:
        lab.page.get_by_role("link", name="the map").click()
    opened.value.locator("canvas").first.wait_for(state="attached", timeout=120_000)  # It runs.
    opened.value.close()
    assert (project / "outputs" / "audit" / "results.csv").exists()

    last = len(lab.cells()) - 1
    outside = project.parent / "outside"
    lab.edit(last, f"out = {str(outside)!r}\naudit.write(results, findings)")
    assert lab.run(last) == f"The report is {outside / 'report.html'}. Open it in a browser."

    opening = "jupyterapp.commands.execute('docmanager:open', {path: 'outputs/audit/map.html'})"
    lab.page.evaluate(f"{opening}.then(() => null)")
    viewer = lab.page.frame_locator(".jp-HTMLViewer iframe")
    viewer.locator("img").wait_for(timeout=120_000)
    lab.page.get_by_text("Trust HTML").click()
    viewer.locator("canvas").first.wait_for(state="attached", timeout=120_000)


@pytest.fixture(scope="module")
def scratch(lab, project):
    """A notebook of a parameters cell, a user's own line, the check, and one cell to type in."""
    check = "import vtlib as vt\np = vt.Audit.from_notebook(globals()).params\n"
    check += "print(p.seed, p.n_targets, p.place, p.columns)"
    cells = [nbformat.v4.new_code_cell(source) for source in ("seed = 0", "x = 3", check, "")]
    cells[0].metadata["tags"] = ["parameters"]
    kernel = nbformat.read(project / "notebooks" / "audit.ipynb", 4).metadata
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=kernel)
    nbformat.write(notebook, project / "notebooks" / "scratch.ipynb")
    lab.open("scratch.ipynb")
    assert lab.run(0, 1, 2).endswith("0 100 None None")
    return lab


def test_a_misspelt_parameter_is_refused_until_it_is_mended(scratch):
    scratch.edit(0, "seed = 3\nn_target = 7")
    wanted = "InputError: Unknown parameter 'n_target'. Did you mean 'n_targets'?"
    assert scratch.run(0, 1, 2).startswith(wanted)
    scratch.edit(0, "seed = 3\nn_targets = 7")
    assert scratch.run(0, 2) == "3 7 None None"


def test_stop_during_the_first_import_of_torch_keeps_the_kernel(scratch, project):
    halfway = project / "notebooks" / "halfway"
    # The hook holds the import for a while, so that Stop surely comes in the middle of it.
    code = """
import sys, time
assert "torch" not in sys.modules
def pause(event, arguments):
    if event == "import" and arguments[0] == "torch.nn":
        open("halfway", "w").close()
        time.sleep(5)
sys.addaudithook(pause)
import torch
while True: time.sleep(0.01)
"""
    scratch.edit(3, code)
    scratch.start(3)
    while not halfway.exists():
        assert scratch.errors() == []
        time.sleep(0.1)
    scratch.do("notebook:interrupt-kernel")
    scratch.page.locator(".jp-OutputArea-output").get_by_text("KeyboardInterrupt").first.wait_for()
    scratch.edit(3, "import torch\nprint(torch.nn.ReLU()(torch.ones(2)).sum().item())")
    assert scratch.run(3) == "2.0"


def test_a_bar_shows_while_one_step_lasts_and_is_gone_after_a_reload(scratch, project):
    code = """
import os, time, vtlib.core.progress
for _ in vtlib.core.progress.bar([1, 2], "Working"):
    while not os.path.exists("seen"): time.sleep(0.05)
    break  # As training does, when it stops early.
print("Done")
"""
    scratch.edit(3, code)
    scratch.start(3)
    shown = scratch.page.locator(".jp-OutputArea-output")
    shown.get_by_text("Working").wait_for()
    (project / "notebooks" / "seen").touch()
    shown.get_by_text("Done").wait_for()
    scratch.do("docmanager:save")
    scratch.page.reload()
    shown.get_by_text("Done").wait_for()
    assert "".join(shown.all_inner_texts()[1:]).strip() == "Done"
