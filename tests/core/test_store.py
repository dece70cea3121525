import errno
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from vtlib.core import store
from vtlib.core.store import atomic, load_arrays, pack, save_arrays, unpack
from vtlib.errors import InputError
from vtlib.run.staging import staged


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    (tmp_path / "a.txt").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a.txt") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a.txt": "earlier"}


def test_arrays_and_notes_come_back_as_saved(tmp_path):
    save_arrays(tmp_path / "a", "thing", {"ids": np.array(["007", "é"]), "notes": pack({"k": [1]})})
    arrays = load_arrays(tmp_path / "a", "thing")
    assert (arrays["ids"].tolist(), unpack(arrays["notes"])) == (["007", "é"], {"k": [1]})


def test_pickles_are_neither_written_nor_read(tmp_path):
    objects = np.array([{}], object)
    with pytest.raises(ValueError, match="pickle"):
        save_arrays(tmp_path / "a.npz", "thing", {"x": objects})
    np.savez(tmp_path / "a.npz", _header=pack({"kind": "thing", "version": 1}), x=objects)
    with pytest.raises(InputError, match="damaged"):
        load_arrays(tmp_path / "a.npz", "thing")


def test_absent_other_and_newer_files_are_told_apart(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        load_arrays(tmp_path / "a", "thing")
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", store.FORMAT_VERSION + 1)
        save_arrays(tmp_path / "a", "thing", {})
    with pytest.raises(InputError, match="holds a thing, not a model"):
        load_arrays(tmp_path / "a", "model")
    with pytest.raises(InputError, match="Upgrade vtlib"):
        load_arrays(tmp_path / "a", "thing")


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_names_the_folder_that_the_user_gave(tmp_path, number):
    full = OSError(number, os.strerror(number))
    message = f"no room left in {re.escape(str(tmp_path))}:"
    with pytest.raises(InputError, match=message), atomic(tmp_path / "a.txt"):
        raise full
    with pytest.raises(InputError, match=message), staged(tmp_path):
        raise full
    with pytest.raises(InputError, match=message), staged(tmp_path) as stage:  # noqa: SIM117
        with atomic(stage.folder / "parts" / "a.txt"):
            raise full
    assert not list(tmp_path.iterdir())


WRITER = """
import sys
from pathlib import Path
from vtlib.run.staging import staged
from vtlib.run.staging import staged
from vtlib.core.store import atomic
with staged(Path(sys.argv[1])) as stage, atomic(stage.out / "a.txt") as scratch:
    for path in (scratch, stage.folder / "b.txt"):
        path.write_text("half")
    print(flush=True)
    input()
"""


def test_scratch_is_cleared_once_its_run_is_killed_and_not_before(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        live = set(tmp_path.rglob("*"))
        save_arrays(tmp_path / "c", "thing", {})
        kept = set(tmp_path.rglob("*"))
        writer.kill()
    assert len(live) >= 3 and kept == live | {tmp_path / "c"}
    with staged(tmp_path) as stage:
        save_arrays(tmp_path / "c", "thing", {})
        assert stage.folder.is_dir()
    assert os.listdir(tmp_path) == ["c"]


def test_scratch_of_another_machine_is_kept_for_a_week(tmp_path):
    recent, old = (tmp_path / f".vtlib-99999999-elsewhere{n}" for n in (1, 2))
    recent.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))
    with staged(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == [recent]
