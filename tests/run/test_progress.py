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


def test_a_log_gets_whole_lines_and_no_cursor_code(monkeypatch, capsys):
    monkeypatch.setenv("VTLIB_QUIET", "0")
    monkeypatch.setattr(progress, "DELAY_S", 0.001)
    monkeypatch.setattr(progress, "LOG_EVERY_S", 0.001)
    for _ in progress.bar(range(2), "Outer"):
        for _ in progress.bar(range(3), "Inner"):
            time.sleep(0.01)
            with progress.tqdm.external_write_mode(sys.stderr):
                print("Warning: between", file=sys.stderr)
    log = capsys.readouterr().err
    assert "Outer" in log and "Inner" in log and not {"\r", "\x1b"} & set(log)
    assert all(line.startswith((progress.PROGRESS, progress.WARNING)) for line in log.splitlines())
