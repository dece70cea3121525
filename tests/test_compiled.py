"""Machine code on disk follows every edit, and is optional."""

import errno
import subprocess
import sys

import numba.core.caching

from vtlib.compiled import kernel

CALLEE = "from vtlib.compiled import kernel\nSCALE = {}\n@kernel()\ndef inner():\n    return {}\n"
CALLER = """from callee import SCALE, inner
from vtlib.compiled import kernel
@kernel()
def outer():
    return SCALE * inner()
print(outer(), sum(outer.stats.cache_hits.values()))
"""


def test_an_edit_to_a_callee_reaches_its_caller(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run(scale, value):
        (tmp_path / "callee.py").write_text(CALLEE.format(scale, value))
        command = [sys.executable, "-B", "-c", "import caller"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run(1, 2), run(1, 2), run(1, 3)] == [["2", "0"], ["2", "1"], ["3", "0"]]


def test_a_kernel_runs_with_nowhere_to_keep_it(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    double = kernel()(lambda x: 2 * x)
    assert double(4) == 8 and double.stats.cache_path is None


def test_a_kernel_runs_when_the_disk_is_full(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert kernel()(lambda x: 3 * x)(4) == 12
