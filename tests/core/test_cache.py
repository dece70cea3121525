import errno
import os
import shutil
import threading

import numpy as np
import pytest

from vtlib.core import cache
from vtlib.core.cache import Entry, digest, stream
from vtlib.errors import InputError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Rewrite the modules of a stand-in package, in which `a` imports `b` but not `c`."""
    package = tmp_path / "vtlib"
    package.mkdir()
    monkeypatch.setattr(cache, "PACKAGE", package)

    def write(**modules):
        for name, code in modules.items():
            (package / f"{name}.py").write_text(code)
        cache._read_module.cache_clear()

    write(a="def f():\n    from vtlib.b import x\n", b="x = 1\n", c="y = 1\n")
    yield write
    cache._read_module.cache_clear()


class Builder:
    calls = 0

    def __call__(self):
        self.calls += 1
        return {"x": np.arange(1000)}


def test_an_entry_is_built_once_for_each_key():
    build = Builder()
    for key in (1, 1, 2, 1):
        assert Entry("thing", [key], []).get(build)["x"].sum() == 499_500
    assert build.calls == 2


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:4000] + b"\xff" + b[4001:]],
    ids=["emptied", "cut short", "one byte changed"],
)
def test_a_damaged_entry_is_recomputed(damage):
    build, entry = Builder(), Entry("thing", [], [])
    entry.get(build)
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(entry.get(build)["x"], np.arange(1000))
    assert build.calls == 2


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({"a": "z = 3\n"}, 2),
        ({"b": "x = 2\n"}, 2),
        ({"b": "x = 1  # A comment.\n"}, 1),
        ({"c": "y = 2\n"}, 1),
    ],
)
def test_only_a_change_in_the_code_behind_an_entry_makes_it_stale(edit, change, calls):
    build = Builder()
    Entry("thing", [], ["vtlib.a"]).get(build)
    edit(**change)
    Entry("thing", [], ["vtlib.a"]).get(build)
    assert build.calls == calls


def test_a_second_user_of_the_cache_waits_instead_of_repeating_the_work():
    build, found = Builder(), []
    second = threading.Thread(target=lambda: found.append(Entry("thing", [], []).get(build)))

    def slow_build():
        second.start()
        second.join(0.3)
        return build()

    Entry("thing", [], []).get(slow_build)
    second.join()
    assert (build.calls, len(found[0]["x"])) == (1, 1000)


def test_a_failed_build_leaves_no_entry_and_a_deleted_cache_comes_back():
    entry = Entry("thing", [], [])
    with pytest.raises(ZeroDivisionError):
        entry.get(lambda: 1 / 0)
    assert entry.read() is None
    shutil.rmtree(cache.cache_dir())
    entry.get(Builder())
    assert entry.read() is not None


def test_an_unusable_cache_folder_names_the_mend(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VTLIB_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="Set VTLIB_CACHE"):
        Entry("thing", [], []).get(Builder())


def test_keys_tell_apart_what_has_the_same_bytes():
    zeros = np.zeros(4, np.int32)
    parts = [[zeros], [zeros.reshape(2, 2)], [zeros.view(np.float32)], [1, 23], [12, 3], ["123"]]
    assert len({digest(*p) for p in parts}) == len(parts)


def test_streams_follow_their_seed_and_labels():
    assert stream(1, "a").random() == stream(1, "a").random()
    keys = [(1, "a"), (1, "b"), (2, "a"), (None, "a"), (None, "a")]
    assert len({stream(*key).random() for key in keys}) == len(keys)


def test_a_full_cache_names_its_folder(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(InputError, match="no room left in .*cache: .*VTLIB_CACHE"):
        Entry("thing", [], []).get(Builder())


@pytest.mark.skipif(os.name != "posix", reason="needs user ids")
def test_with_no_writable_home_the_cache_is_a_private_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("VTLIB_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    build = Builder()
    for _ in range(2):
        Entry("thing", [], []).get(build)
    assert build.calls == 1
    assert (cache.cache_dir().parent, cache.cache_dir().stat().st_mode & 0o777) == (tmp_path, 0o700)
    other = os.getuid() + 1  # The folder of that name then belongs to someone else.
    monkeypatch.setattr(os, "getuid", lambda: other)
    with pytest.raises(InputError, match="Set VTLIB_CACHE"):
        cache.cache_dir()
