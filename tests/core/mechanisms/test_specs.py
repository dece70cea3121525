import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import vtlib as vt
from vtlib.core.mechanisms.spec import files_of, mechanisms_of, spec_of
from vtlib.core.names import MECHANISMS
from vtlib.core.spec_text import parse, split_specs
from vtlib.errors import InputError

MINE = """
from __future__ import annotations
from dataclasses import dataclass
import vtlib as vt
from beside_mine import north

@dataclass
class Step:
    by: float

class Mine(vt.Anonymiser):
    def __init__(self, by, label="a", eps_per_km=1.0):
        self.by, self.label, self.eps_per_km = by, label, eps_per_km

    def send(self, fixes, rng):
        return north(fixes, Step(self.by).by)

def shifted(fixes, rng, by=1.0):
    return north(fixes, by)

class Noisier(vt.Laplace):
    def __init__(self, extra=1, **others):
        super().__init__(**others)

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture
def mine(tmp_path):
    folder = tmp_path / "trim+my code (c++)"
    folder.mkdir()
    (folder / "beside_mine.py").write_text("def north(f, by): return f.assign(lat=f.lat + by)")
    (folder / "mine.py").write_text(MINE)
    return folder / "mine.py"


@pytest.mark.parametrize(
    "spec",
    [
        *(name for name in MECHANISMS if name not in ("filter", "transprotect")),
        *("lp+transprotect(k=7, predict=False)", "trim+drift(rho=0.25)+filter+offset(per=vehicle)"),
    ],
)
def test_a_setting_s_own_spec_makes_it_again(spec):
    [first] = mechanisms_of(spec, 5.5)
    [again] = mechanisms_of(spec_of(first))
    assert type(again) is type(first) and again.identity() == first.identity()


def test_lists_and_eps_sweep_and_a_mechanism_without_eps_is_made_once():
    specs = ["cell(size_km=[1, 2, 2])+laplace", "less-often", "laplace(eps_per_km=1e+1)"]
    found = mechanisms_of(specs, np.array([5, 7]))
    assert [(m.name, *m.settings().values()) for m in found] == [
        *(("cell+laplace", size, eps) for eps in (5, 7) for size in (1, 2)),
        ("less-often", 3),
        ("laplace", 10),
    ]
    assert [m.per for m in mechanisms_of(" offset( per = [trip, 'vehicle'] ) ")] == [
        "trip",
        "vehicle",
    ]
    [wrapped] = mechanisms_of("trim + lp + transprotect(k=4)", 5, defaults={"k": 9, "alpha": 3})
    assert wrapped.name == "trim+lp+transprotect"
    assert (wrapped.links[1].k, wrapped.links[1].alpha) == (4, 3)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("lapalce", "Did you mean 'laplace'"),
        ("laplace", "needs eps_per_km"),
        ("round(decimal=2)", "Did you mean 'decimals'"),
        ("round(2)", "by its key"),
        ("round(decimals=2, decimals=3)", "once"),
        ("round(**{'decimals': 2})", "by its key"),
        ("round(decimals=[])", "empty list"),
        ("round(decimals=1+1)", "never run as code"),
        ("round(decimals=print('x'))", "never run as code"),
        ("round(decimals=2", "brackets"),
        ("round(decimals=2)(x=1)", "brackets"),
        ("round+", "Cannot read"),
        ("", "Cannot read"),
        ("trim round", "Cannot read"),
        ("none(a=1)", "takes no keys"),
        ("transprotect", "laplace.transprotect"),
        ("round+transprotect", "wraps a Laplace"),
        ("laplace(eps_per_km=1)+transprotect(eps_per_km=5)", r"Write laplace\(eps_per_km"),
        ("offset(per='trips')", "Did you mean 'trip'"),
        ("cell(size_km=nan)", "positive"),
        ("mine.py", "Name the class"),
        ("c++/absent.py:Mine", "does not exist: c../absent.py"),
        ("trimm+absent.py:Mine", "Did you mean 'trim'"),
    ],
)
def test_a_bad_spec_names_its_mend(spec, message):
    with pytest.raises(InputError, match=message):
        mechanisms_of(spec)


def test_a_file_gives_classes_and_functions_that_are_not_taken_for_ours(mine):
    spec = f"trim+{mine}:Mine(by=[1, 2], label='a)+b')+{mine}:shifted(by=3)"
    found = mechanisms_of(spec, 4)
    assert [m.settings()["Mine_by"] for m in found] == [1, 2]
    assert found[0].name == "trim+Mine+shifted" and found[0].eps_per_km == 4
    assert found[0].settings()["label"] == "a)+b"
    assert found[0].modules() is None and not found[0].links[1].built_in()
    assert files_of([spec, "round", found[0]]) == [mine]
    assert mechanisms_of(f"{mine}:Noisier", 3)[0].eps_per_km == 3
    assert mechanisms_of("mine.py:shifted", locate=mine.parent.joinpath)[0].name == "shifted"
    for name, message in (
        ("Mines", "Did you mean 'Mine'"),
        ("Step", "subclass"),
        ("Mine", "needs by"),
    ):
        with pytest.raises(InputError, match=message):
            mechanisms_of(f"{mine}:{name}")
    mine.write_text("x = 1\n1 / 0")
    with pytest.raises(InputError, match="line 2: ZeroDivisionError"):
        mechanisms_of(f"{mine}:Mine")


def test_a_file_reaches_a_worker_that_lacks_it(mine):
    fixes = pd.DataFrame({"time": pd.to_datetime([0], utc=True), "lat": 1.0, "lon": 2.0, "trip": 0})
    sent = cloudpickle.dumps((mechanisms_of(f"{mine}:Mine(by=1)+{mine}:shifted(by=3)")[0], fixes))
    mine.parent.rename(mine.parent.with_name("gone"))
    code = "import pickle, sys; m, f = pickle.load(sys.stdin.buffer); print(m.send(f, None).lat[0])"
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True)
    assert done.stdout.strip() == b"5.0", done.stderr


def test_a_windows_path_is_one_file(mine):
    asked = []
    links = parse(
        r"C:\new (x86)\a+b.py:Mine(by=1)+none", ["none"], lambda p: asked.append(p) or mine
    )
    assert asked == [r"C:\new (x86)\a+b.py"]
    assert [(link.name, link.values) for link in links] == [("Mine", {"by": 1}), ("none", {})]


def test_commas_split_specs_only_outside_brackets():
    text = "none, cell(size_km=[1, 2])+a.py:B(c='),', d=1),round"
    assert split_specs(text) == ["none", "cell(size_km=[1, 2])+a.py:B(c='),', d=1)", "round"]


def test_evaluate_takes_specs(fleet):
    results = vt.evaluate(*fleet, ["none", "trim(ends_km=0.1)+round(decimals=[2, 3])"], "report")
    assert results["mechanism"].tolist() == ["none", "trim+round", "trim+round"]
    assert results["setting"].tolist()[:2] == ["", "ends_km=0.1, decimals=2"]
    assert results["utility_loss_km"].iloc[0] == 0
    assert results["eie_km"].iloc[0] < results["eie_km"].iloc[2] < results["eie_km"].iloc[1]
