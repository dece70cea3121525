"""What `make` installs, seen through a pip that only takes notes, and the lists of dependencies."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
NEEDED = [Requirement(text) for text in (*PROJECT["dependencies"], *EXTRAS["test"])]
PIP = """#!/bin/sh
test "$1" = config && { echo "$CONFIG"; exit; }
echo "$*" >> log
case "$*" in *--index-url*) exit "$INDEX_FAILS";; esac
"""


@pytest.fixture
def make(tmp_path):
    if sys.platform != "linux" or not shutil.which("make"):
        pytest.skip("needs make on Linux")
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, tmp_path)
    (tools := tmp_path / ".venv/bin").mkdir(parents=True)
    scripts = dict.fromkeys(("vtlib", "python"), "#!/bin/sh\n")
    for name, script in (scripts | {"pip": PIP, "nvidia-smi": "#!/bin/sh\nexit $NO_CARD"}).items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)

    def installs(target, **variables):
        usual = {"PATH": f"{tools}:{os.environ['PATH']}", "NO_CARD": "1", "INDEX_FAILS": "0"}
        subprocess.run(["make", target], cwd=tmp_path, env=usual | variables, check=True)
        return [line.split()[-1] for line in (tmp_path / "log").read_text().splitlines()]

    return installs


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["torch", "."]),
        ({"INDEX_FAILS": "1"}, ["torch", "."]),
        ({"NO_CARD": "0"}, ["."]),
        ({"CONFIG": "global.find-links='wheels'"}, ["."]),
        ({"TORCH_INDEX": ""}, ["."]),
    ],
)
def test_the_demo_installs_no_test_tools_and_cpu_torch_where_it_may(make, variables, expected):
    assert make("demo", **variables) == expected


def test_the_tests_set_themselves_up_once(make):
    assert make("test") == make("demo") == ["torch", ".", ".[test]"]


def test_the_lock_pins_every_dependency_within_its_bounds():
    lines = (ROOT / "requirements.lock").read_text().splitlines()[1:]
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    assert [r.name for r in NEEDED if pins[canonicalize_name(r.name)] not in r.specifier] == []


def test_the_conda_environment_has_the_same_bounds():
    ours = {"pytorch-cpu": "torch", "pytorch-geometric": "torch-geometric", "h3-py": "h3"}
    ours |= {"python-tzdata": "tzdata", "matplotlib-base": "matplotlib", "seaborn-base": "seaborn"}
    ours |= {"playwright-python": "playwright"}
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    conda = {canonicalize_name(r.name): r.specifier for r in map(Requirement, listed[1:])}
    conda = {ours.get(name, name): bounds for name, bounds in conda.items()}
    left = {r.name for r in NEEDED if conda.get(canonicalize_name(r.name)) != r.specifier}
    assert left == {"osmium", "qif"}  # pip adds the first, and tests skip without the second.
