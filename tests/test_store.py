import numpy as np
import pytest

from vtlib import store
from vtlib.errors import InputError
from vtlib.store import atomic, load_arrays, pack, save_arrays, unpack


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
