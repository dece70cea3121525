import subprocess
import sys
from pathlib import Path

from vtlib import algorithms

NETWORKS = {"BiLSTM", "GCN", "Transformer", "positional_encoding"}


def test_only_the_networks_load_torch():
    names = ", ".join(sorted(set(algorithms.__all__) - NETWORKS))
    code = f"import sys; from vtlib.algorithms import {names}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_manual_has_every_public_name():
    page = (Path(__file__).parents[2] / "docs/algorithms.md").read_text("utf-8")
    assert [name for name in algorithms.__all__ if f"`{name}" not in page] == []
