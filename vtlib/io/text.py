"""Text in any common encoding, as UTF-8 blocks of whole lines."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from typing import Any

from vtlib import limits
from vtlib.errors import InputError
from vtlib.io.archives import Member

BLOCK_BYTES = 4 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def text_blocks(member: Member) -> Iterator[bytes]:
    """UTF-8 with plain line feeds, cut only between lines and outside quotes."""
    encoding = _wide_encoding(member.stream.peek(64)[:64])
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    rest = b""
    while block := member.stream.read(BLOCK_BYTES):
        last = len(block) < BLOCK_BYTES
        block = rest + (decoder.decode(block).encode() if decoder else block)
        cut = len(block) if last else _last_break(block)
        block, rest = block[:cut], block[cut:]
        if len(rest) > limits.MAX_LINE_BYTES:
            raise InputError(
                f"{member.label} has a line longer than the limit of {limits.MAX_LINE_BYTES:,} "
                "bytes. Give a table with one record a line."
            )
        if block:
            yield _tidy(block, member.label)
    if rest:
        yield _tidy(rest, member.label)


def read_json(member: Member) -> Any:
    """A JSON document, or the list of those in a file that has one a line."""
    data = member.read_whole()
    encoding = _wide_encoding(data[:64])
    text = data.decode(encoding, "replace") if encoding else _tidy(data, member.label).decode()
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            return [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{member.label} is not valid JSON ({error}). Export it again.") from error


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and not min(even, odd):
        return "utf-16-be" if even else "utf-16-le"
    return None


def _last_break(block: bytes) -> int:
    # A final CR is left over, as its LF may be in the next block.
    end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
    cut, quotes = end, block.count(b'"', 0, end)
    for _ in range(100):
        if quotes % 2 == 0:
            return cut
        earlier = block.rfind(b"\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - block.count(b'"', earlier, cut)
    return end  # a stray quote, not a cell with line breaks


def _tidy(block: bytes, label: str) -> bytes:
    block = block.rstrip(b"\0\x1a")  # padding, and the end mark of DOS
    if block.count(b"\0", 0, 1024) > 3:
        raise InputError(f"{label} is not text, nor a format that vtlib reads. Save it as CSV.")
    block = block.replace(b"\0", b"")
    if not block.isascii():
        block = block.replace(codecs.BOM_UTF8, b"")  # joined files have one each
        try:
            block.decode()
        except UnicodeDecodeError:
            block = b"".join(map(_as_utf8, block.splitlines(keepends=True)))
    if b"\r" in block:
        block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block


def _as_utf8(line: bytes) -> bytes:
    # Latin-1 comes last as it decodes anything, and keeps different ids different.
    for encoding in ("utf-8", "cp1252"):
        try:
            return line.decode(encoding).encode()
        except UnicodeDecodeError:
            continue
    return line.decode("latin-1").encode()
