"""Files that hold true positions are their owner's alone, whatever the umask."""

import errno
import os

import numpy as np
import pytest

import vtlib as vt
from vtlib.core.store import atomic

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")


@pytest.fixture(autouse=True)
def _open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def trips(city):
    return vt.Trips.from_nodes(city, [[0, 1], [1, 2], [2, 3]])


def mode_of(path):
    return path.stat().st_mode & 0o777


def test_a_private_file_is_so_before_anything_is_written(tmp_path):
    with atomic(tmp_path / "map.html", private=True) as scratch:
        assert mode_of(scratch) == 0o600
        scratch.write_text("a true position")
    assert mode_of(tmp_path / "map.html") == 0o600


def test_saved_trips_are_private_even_over_a_public_file(trips, tmp_path):
    (tmp_path / "trips.npz").touch()
    trips.save(tmp_path / "trips.npz")
    assert mode_of(tmp_path / "trips.npz") == 0o600


def test_an_old_cache_is_mended_and_other_files_are_left_alone(trips, tmp_path, monkeypatch):
    old, link, other = (tmp_path / n for n in (f"a-{'0' * 32}.npz", f"b-{'0' * 32}.npz", "my.npz"))
    old.touch()
    other.touch()
    link.symlink_to(other)
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path))
    vt.Service.of(trips)
    own = set(tmp_path.iterdir()) - {link, other}
    assert len(own) > 1 and {mode_of(path) for path in own} == {0o600}
    assert mode_of(other) == 0o666


def test_a_full_disk_is_one_message_and_leaves_nothing(trips, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(np, "savez", full)
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path))
    for write in (lambda: trips.save(tmp_path / "trips.npz"), lambda: vt.Service.of(trips)):
        with pytest.raises(vt.InputError, match="no room left"):
            write()
    assert not list(tmp_path.glob("*.npz"))
