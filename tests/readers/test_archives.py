import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers.archives import check_file, members

TEXT = b"a,b\n1,2\n" * 100


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


@pytest.fixture
def unpack(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content)
        return {member.name: member.read_whole() for member in members(tmp_path / name)}

    return read


PACKED = {
    "t.csv": TEXT,
    "t.csv.gz": gzip.compress(TEXT),
    "t.csv.bz2": bz2.compress(TEXT),
    "t.csv.xz": lzma.compress(TEXT),
    "x.zip": zipped({"d/t.csv": TEXT, "__MACOSX/d/x.csv": b"?", "d/README.txt": b"?"}),
    "x.tgz": gzip.compress(tarred({"./d/t.csv": TEXT, "./d/_cabs.txt": b"?"})),
    "y.zip": zipped({"x.tar.gz": gzip.compress(tarred({"t.csv": TEXT}))}),
}


@pytest.mark.parametrize("name", PACKED)
def test_every_packing_gives_the_same_file(unpack, name):
    assert unpack(name, PACKED[name]) == {"t.csv": TEXT}


@pytest.mark.parametrize("name", list(PACKED)[1:])
def test_a_download_that_was_cut_short_is_refused(unpack, name):
    with pytest.raises(InputError, match=f"{name}.*damaged"):
        unpack(name, PACKED[name][:-6])


def test_nothing_is_written_and_links_are_not_followed(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "other.csv").write_text("other")
    path = tmp_path / "in/x.tar"
    path.write_bytes(tarred({"../up.csv": TEXT}, [("link.csv", str(tmp_path / "other.csv"))]))
    assert [member.read_whole() for member in members(path)] == [TEXT]
    assert {p.name for p in tmp_path.rglob("*")} == {"in", "other.csv", "x.tar"}


@pytest.mark.parametrize(
    ("limit", "value", "name", "message"),
    [
        ("MAX_FILE_BYTES", 799, "t.csv", "is more than the limit"),
        ("MAX_DOCUMENT_BYTES", 799, "t.csv", "is more than the limit"),
        ("MAX_UNPACKED_BYTES", 799, "t.csv.gz", "unpacks to more"),
        ("MAX_UNPACKED_BYTES", 799, "x.zip", "unpacks to more"),
        ("MAX_FILES", 2, "x.zip", "2 files"),
        ("MAX_ARCHIVE_DEPTH", 2, "y.zip", "layers"),
    ],
)
def test_limits(unpack, monkeypatch, limit, value, name, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=message):
        unpack(name, PACKED[name])


@pytest.mark.parametrize("name", ["t.csv", "x.zip", "x.tgz"])
def test_a_file_too_large_to_hold_is_refused_unread(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 799)
    (tmp_path / name).write_bytes(PACKED[name])
    for member in members(tmp_path / name):
        with pytest.raises(InputError, match="more than the limit"):
            member.read_whole()
        assert member.stream.read() == TEXT
    for whole in (tmp_path / "t.json", tmp_path / "t.gpkg"):
        whole.write_bytes(TEXT)
        with pytest.raises(InputError, match="more than the limit"):
            check_file(whole)


def test_a_small_file_that_unpacks_hugely_is_stopped_early(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACK_ALLOWANCE_BYTES", 2**20)
    (tmp_path / "x.gz").write_bytes(gzip.compress(b"0" * 2**23))
    n_bytes = 0
    with pytest.raises(InputError, match="250 times its size"):
        for member in members(tmp_path / "x.gz"):
            while block := member.stream.read(2**16):
                n_bytes += len(block)
    assert n_bytes < 2**22
