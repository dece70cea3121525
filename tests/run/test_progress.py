import sys
import time

import pytest

from vtlib.core import progress


@pytest.mark.parametrize("on_screen", [True, False])
def test_a_bar_is_seldom_redrawn_into_a_file(on_screen, monkeypatch, capsys):
    monkeypatch.setenv("VTLIB_QUIET", "0")
    monkeypatch.setattr(progress, "DELAY_S", 0.001)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_screen)
    for _ in progress.bar(range(20), "Working"):
        time.sleep(0.002)
    assert (capsys.readouterr().err.count("Working") >= 10) == on_screen
