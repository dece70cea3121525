"""The manual's code runs, its links lead somewhere, and its API page is true."""

import inspect
import re
from pathlib import Path

import osmnx
import pytest

import vtlib as vt
from vtlib.core.names import ATTACKS, MECHANISMS
from vtlib.run.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, city, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    osmnx.save_graphml(city.to_graph(), "roads/roads.graphml")
    fixes = vt.simulate_fleet(city, n_vehicles=12, trips_per_vehicle=10, seed=0)
    fixes.to_frame().to_csv("gps.csv", index=False)
    exec(code_of(page), {"__name__": "manual"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_api_page_has_every_public_name_with_real_arguments():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in vt.__all__ if not re.search(rf"`{name}\b", page)] == []
    for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", page):
        if name in vt.__all__:
            real = inspect.signature(getattr(vt, name)).parameters
            assert set(re.findall(r"\w+", arguments)) <= set(real), name


def test_the_api_page_has_every_column(fleet):
    page = (ROOT / "docs/api.md").read_text()
    results = vt.evaluate(*fleet, [vt.LessOften()], [vt.Report()])
    assert [column for column in results if f"`{column}`" not in page] == ["every"]  # A setting.


@pytest.mark.parametrize(("page", "names"), [("mechanisms", MECHANISMS), ("methods", ATTACKS)])
def test_every_mechanism_and_attack_is_described(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if not re.search(rf"`\+?{name}[`(]", text)] == []


def test_every_option_is_named():
    """The options for reading traces are listed once, under their names in Python."""
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("commands", "protect"))
    reading = inspect.signature(vt.read_traces).parameters
    options = {p.opts[0] for c in main.commands.values() for p in c.params if p.name not in reading}
    assert {name for name in options if name.startswith("--") and f"`{name}" not in text} == set()
