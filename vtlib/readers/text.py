"""Bytes to text, in one encoding a file."""

import codecs
import math
from collections.abc import Iterator

import charset_normalizer

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers.archives import Member
from vtlib.readers.cells import shown

BLOCK_BYTES = 4 * 2**20
WINDOWS_1252 = "cp1252"
UNDECODED = "\ufffd"  # Stands for bytes that are not valid in the file's encoding.
# Left free to choose, the library reads Müller as M³ller.
_DETECTED = ["utf_8", "utf_16", "utf_32", WINDOWS_1252]


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"encoding (--encoding) is {shown(encoding)}. Give a name such as utf-8, cp1251 or gbk."
        ) from None


def not_text(label: str) -> InputError:
    return InputError(
        f"{label} is not text in Unicode or Windows-1252, nor a format that vtlib reads. Save it "
        "as CSV in UTF-8 or, for traces, set encoding (--encoding), as in shift_jis."
    )


def read_text(member: Member) -> str:
    """The whole text of a file."""
    member.check_fits(member.n_bytes)
    text = bytearray()
    for block in utf8_blocks(member):
        member.check_fits(len(text) + len(block))
        text += block
    return text.decode()


def utf8_blocks(member: Member) -> Iterator[bytes]:
    """A file's text as UTF-8, less padding and the byte-order marks of files that were joined.

    Unless `member.encoding` is given, the first block that is not plain ASCII settles it.
    """
    decoder = None
    while data := member.stream.read(BLOCK_BYTES):
        if member.encoding is None and not data.isascii():
            data = _to_end_of_character(data, member)
            member.encoding = _detect(data, member.label)
        if member.encoding is not None:
            decoder = decoder or codecs.getincrementaldecoder(member.encoding)("replace")
            try:
                text = decoder.decode(data, final=not member.stream.peek(1))
            except UnicodeError as error:  # UTF-16 without its byte-order mark
                raise InputError(
                    f"{member.label} is not in {member.encoding} ({error}). "
                    "Correct encoding (--encoding), or leave it out."
                ) from error
            data = text.replace("\ufeff", "").encode(errors="replace")
        yield data.replace(b"\0", b"").rstrip(b"\x1a")  # DOS ends a file with 1A.


def _to_end_of_character(data: bytes, member: Member) -> bytes:
    """Read on to where no character is cut in two, whatever the encoding."""
    extended = bytearray(data)
    for _ in range(limits.MAX_LINE_BYTES // 4):
        if extended[-2:].isascii() or not (more := member.stream.read(4)):
            break
        extended += more
    return bytes(extended)


def _detect(data: bytes, label: str) -> str:
    # Judged as prose, a table in UTF-8 can pass for Windows-1252. So next to nothing is judged.
    found = charset_normalizer.from_bytes(
        data,
        cp_isolation=_DETECTED,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise not_text(label)
    return found.encoding
