"""Files inside folders and archives, as streams. Nothing is unpacked to disk."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from vtlib.core import limits
from vtlib.errors import InputError

_PACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".tgz")
ARCHIVE_SUFFIXES = (*_PACKED_SUFFIXES, ".zip", ".tar")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
JSON_SUFFIXES = (".json", ".geojson", ".jsonl", ".ndjson")
_WHOLE_SUFFIXES = (".graphml", ".pbf", ".gpkg", ".shp", ".dbf", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
_TAR_MARK = slice(257, 262)
_NOTE = "(readme(?![a-z]).*|notice|licen[cs]e|copying|citation)"
_NEVER_DATA = re.compile(rf"(?i)(\.|~\$).*|{_NOTE}(\.\w+)?(?<!\.csv)|_cabs\.txt|_[^.]*")
_SET_ASIDE = re.compile(rf"(?i)_.*|{_NOTE}(\.csv|[-_ ][a-z]+(\.txt|\.md)?)")


@dataclass
class Member:
    """One unpacked file. Its stream is valid until the next member is asked for."""

    label: str  # where it is, for messages
    name: str  # its own name, less any compression suffix
    stream: io.BufferedReader[Any]
    n_bytes: int = 0  # if that is known before reading
    encoding: str | None = None  # of text: as given, or as found once it is not plain ASCII

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def read_whole(self) -> bytes:
        """The content, for the formats that cannot be read piece by piece."""
        whole = io.BytesIO()
        self.check_fits(self.n_bytes)
        while block := self.stream.read(2**22):
            self.check_fits(whole.tell() + len(block))
            whole.write(block)
        return whole.getvalue()

    def check_fits(self, n_bytes: int) -> None:
        limits.check(f"{self.label} is", n_bytes, limits.MAX_DOCUMENT_BYTES, "bytes")


@contextmanager
def parsing(label: str, what: str, mend: str = "Export it again") -> Iterator[None]:
    """Refuse a file that a library cannot parse. Those raise errors of every kind."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"{label} is not valid {what} ({error}). {mend}.") from error


def is_clutter(relative_path: str, aside: list[str] | None = None) -> bool:
    """Whether a folder or archive is read without this file.

    Hidden files, lock files and a data set's notes are nothing lost. The others, such as
    `_old.csv`, are added to `aside`, so that they can be counted.
    """
    *folders, name = PurePosixPath(relative_path).parts or ("",)
    hidden = any(part == "__MACOSX" or re.match(r"\.[^.]", part) for part in folders)
    if hidden or _NEVER_DATA.fullmatch(name):
        return True
    if aside is not None and _SET_ASIDE.fullmatch(name):
        aside.append(relative_path)
    return bool(_SET_ASIDE.fullmatch(name))


def files_under(folder: Path, aside: list[str] | None = None) -> list[Path]:
    """Every file below a folder that is not clutter, in a fixed order."""
    found = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return sorted(p for p in found if not is_clutter(p.relative_to(folder).as_posix(), aside))


def check_file(path: Path) -> None:
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    whole = path.suffix.lower() in _WHOLE_SUFFIXES
    limit_bytes = limits.MAX_DOCUMENT_BYTES if whole else limits.MAX_FILE_BYTES
    limits.check(f"{path} is", path.stat().st_size, limit_bytes, "bytes")


def check_unpacked(label: str, unpacked_bytes: int, packed_bytes: int) -> None:
    limits.check(f"{label} unpacks to", unpacked_bytes, limits.MAX_UNPACKED_BYTES, "bytes")
    if unpacked_bytes > max(limits.UNPACK_ALLOWANCE_BYTES, limits.MAX_UNPACK_RATIO * packed_bytes):
        raise InputError(
            f"{label} unpacks to more than the limit of {limits.MAX_UNPACK_RATIO} times its size. "
            "If you trust it, unpack it yourself and name the result."
        )


def members(path: Path, aside: list[str] | None = None) -> Iterator[Member]:
    """The file itself, or the files packed in it. Packing is recognised by content."""
    check_file(path)
    with _reading(str(path)), path.open("rb") as stream:
        budget = _Budget(str(path), stream, path.stat().st_size, aside)
        yield from _unpack(Member(str(path), path.name, stream, budget.packed_bytes), budget, 0)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{label} may not be read. Check its permissions.") from error
    except _DAMAGE as error:
        raise InputError(f"{label} is damaged or cut short ({error}). Copy it again.") from error


@dataclass
class _Budget:
    """What one file on disk has unpacked to so far."""

    label: str
    file: io.BufferedReader[Any]
    packed_bytes: int
    aside: list[str] | None
    n_files: int = 0
    bytes_read: int = 0  # How far into the file the reading has come.

    def __post_init__(self) -> None:
        self.bytes_at_depth = [0] * (limits.MAX_ARCHIVE_DEPTH + 1)

    def spend(self, n_bytes: int, depth: int) -> None:
        """Judged by the part read so far, a bomb is refused at its start and not near its end."""
        self.bytes_at_depth[depth] += n_bytes
        self.bytes_read = max(self.bytes_read, self.file.tell())
        check_unpacked(self.label, self.bytes_at_depth[depth], self.bytes_read)

    def count_file(self) -> None:
        self.n_files += 1
        limits.check(f"{self.label} holds", self.n_files, limits.MAX_FILES, "files")


class _Metered(io.RawIOBase):
    """Counts bytes as they are unpacked, since a declared size may be false."""

    def __init__(self, source: Any, label: str, budget: _Budget, depth: int) -> None:
        self.source, self.label, self.budget, self.depth = source, label, budget, depth

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reading(self.label):
            data = self.source.read(min(len(buffer), 2**20))
        self.budget.spend(len(data), self.depth)
        buffer[: len(data)] = data
        return len(data)


def _unpack(member: Member, budget: _Budget, depth: int) -> Iterator[Member]:
    def inside(source: Any, label: str, name: str, n_bytes: int = 0) -> Iterator[Member]:
        if depth == limits.MAX_ARCHIVE_DEPTH:
            raise InputError(
                f"{label} lies under more than the limit of {depth} layers of packing. "
                "Unpack the outer layers."
            )
        stream = io.BufferedReader(_Metered(source, label, budget, depth + 1), 2**16)
        return _unpack(Member(label, PurePosixPath(name).name, stream, n_bytes), budget, depth + 1)

    start = member.stream.peek(512)[:512]
    unpacker = next((f for magic, f in _PACKERS.items() if re.match(magic, start)), None)
    if unpacker:
        name = member.stem if member.suffix in _PACKED_SUFFIXES else member.name
        with unpacker(member.stream) as source:
            yield from inside(source, member.label, name)
    elif start[_TAR_MARK] == b"ustar":
        with tarfile.open(fileobj=member.stream, mode="r|", bufsize=2**16) as tar:
            for entry in tar:
                budget.count_file()
                check_unpacked(budget.label, entry.size, budget.packed_bytes)
                if entry.isfile() and not is_clutter(entry.name, budget.aside):
                    label = f"{member.label}/{entry.name}"
                    yield from inside(tar.extractfile(entry), label, entry.name, entry.size)
        while member.stream.read(2**20):  # the checksum is verified only at the very end
            pass
    elif start[:4] in (b"PK\3\4", b"PK\5\6") and member.suffix not in WORKBOOK_SUFFIXES:
        whole = member.stream if depth == 0 else io.BytesIO(member.read_whole())
        budget.bytes_read = budget.packed_bytes  # Its files are read in any order.
        with zipfile.ZipFile(whole) as archive:
            items = sorted(archive.infolist(), key=lambda item: item.filename)
            check_unpacked(budget.label, sum(i.file_size for i in items), budget.packed_bytes)
            for item in items:
                budget.count_file()
                if not item.is_dir() and not is_clutter(item.filename, budget.aside):
                    label = f"{member.label}/{item.filename}"
                    with _open_zipped(archive, item, label) as source:
                        yield from inside(source, label, item.filename, item.file_size)
    else:
        yield member


def _open_zipped(archive: zipfile.ZipFile, item: zipfile.ZipInfo, label: str) -> Any:
    try:
        return archive.open(item)
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"{label} is encrypted or packed in an unusual way. Unpack it and name the result."
        ) from error
