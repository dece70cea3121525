import csv
import io
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vtlib.core import limits
from vtlib.errors import InputError
from vtlib.readers import text
from vtlib.readers.archives import Member
from vtlib.readers.cells import to_floats, to_pairs
from vtlib.readers.delimited import read_delimited


def rows_of(content):
    member = Member("t.csv", "t.csv", io.BufferedReader(io.BytesIO(content)))
    table = read_delimited(member, lambda row: list(row) == ["a", "b", "c"])
    chunks = [[column.to_pylist() for column in chunk.columns] for chunk in table.chunks]
    return [[cell.strip() for cell in row] for c in chunks for row in zip(*c, strict=True)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.lists(st.text('x1é ,;"', max_size=5), min_size=3, max_size=3), max_size=30),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    block_bytes=st.integers(10, 50).map(lambda words: 4 * words),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, newline, encoding, block_bytes):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=newline).writerows([list("abc"), *rows])
    with mock.patch.object(text, "BLOCK_BYTES", block_bytes):
        assert rows_of(out.getvalue().encode(encoding)) == [[c.strip() for c in r] for r in rows]


@pytest.mark.parametrize("block_bytes", [16, 23, 1000])
def test_a_cell_may_hold_a_line_break(monkeypatch, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    assert rows_of(b"a,b,c\n" + b'1,"x\ny",3\n' * 5) == [["1", "x\ny", "3"]] * 5


def test_a_quote_that_is_never_closed_takes_no_other_row_with_it():
    assert rows_of(b'a,b,c\n1,2,"x\n4,5,6\n7,8,9\n')[1:] == [list("456"), list("789")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["Zoë", "Åsa–1 €", "°", "ÉÉ", "京A123", "Łódź", "🚕🚕"])
def test_a_name_is_the_same_wherever_it_first_appears(monkeypatch, encoding, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    name = name.encode(encoding, "replace").decode(encoding)
    rows = [list("123")] * 20 + [[name, name, "°"]] * 20
    assert rows_of("\n".join(map(",".join, ["abc", *rows])).encode(encoding)) == rows


def test_a_stray_nul_is_ignored_but_a_picture_is_not_text():
    assert rows_of(b"a,b,c\n1,x\0y,3\n") == [["1", "xy", "3"]]
    with pytest.raises(InputError, match="not text"):
        rows_of(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0\0\0\1\1")


def test_endless_lines_and_rows_are_refused(monkeypatch):
    with pytest.raises(InputError, match="columns"):
        rows_of(b"1," * 3000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="line longer"):
        rows_of(b"1" * 1000)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["41,5", "-8,612", ""], [41.5, -8.612, np.nan]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "1\u00a0234,5", "0,5"], [1234.5, 1234.5, 0.5]),
        (["8.6° W", "N 41.1", "\u22123", " 1e2 "], [-8.6, 41.1, -3, 100]),
        (["４６．５", "8.6º"], [46.5, 8.6]),
        (["inf", "nan", "1.2.3", "about 4"], [np.nan] * 4),
    ],
)
def test_numbers_as_typed(cells, numbers):
    np.testing.assert_array_equal(to_floats(pa.array(cells)), numbers)


def test_points_as_text():
    cells = ["POINT(1.5 2)", "Point Z (1.5 2 9)", "1.5, 2", "POINT(1.5 2", "POINT EMPTY"]
    a, b = to_pairs(pa.array(cells))
    np.testing.assert_array_equal(np.c_[a, b], [[1.5, 2]] * 3 + [[np.nan] * 2] * 2)
