"""A file has one encoding, and a guess at it is told."""

from pathlib import Path

import pytest

import vtlib as vt
from vtlib.errors import AuditWarning, InputError
from vtlib.readers import text

pytestmark = pytest.mark.filterwarnings("error::vtlib.errors.AuditWarning")

EXPORTS = Path(__file__).parent / "exports"
HEADER = b"vehicle,time,lat,lon,note\n"


def rows(name, encoding, note=""):
    return "".join(f"{name},{1715760000 + i},46.5,11,{note}\n" for i in range(20)).encode(encoding)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 128)
    return tmp_path / "gps.csv"


@pytest.mark.parametrize(
    ("encoding", "plates"),
    [("gbk", "京A00001 沪B00002 粤C00003"), ("cp1251", "А001ВС00 М002ОР00 Т003УХ00")],
)
def test_plates_that_are_not_latin(encoding, plates):
    source = EXPORTS / f"plates_{encoding}.csv"
    with pytest.warns(AuditWarning, match="read as Windows-1252.*--encoding"):
        vt.read_traces(source)
    assert list(vt.read_traces(source, encoding=encoding).vehicle_ids) == plates.split()


def test_a_mix_of_encodings_never_splits_a_vehicle_in_silence(path):
    path.write_bytes(HEADER + rows("Müller", "utf-8") + rows("José", "cp1252"))
    with pytest.raises(InputError, match="mixes encodings"):
        vt.read_traces(path)
    path.write_bytes(HEADER + rows("Müller", "cp1252") + rows("Müller", "utf-8"))
    with pytest.warns(AuditWarning, match="mixes encodings"):
        vt.read_traces(path)


def test_a_mix_outside_the_ids_does_no_harm(path):
    path.write_bytes(HEADER + rows("Müller", "utf-8") + rows("Meier", "cp1252", note="Straße"))
    assert list(vt.read_traces(path).vehicle_ids) == ["Meier", "Müller"]


def test_an_encoding_that_is_not_detected_or_is_wrong(path):
    path.write_bytes(HEADER + rows("品川　あ1", "shift_jis"))
    with pytest.raises(InputError, match="--encoding"):
        vt.read_traces(path)
    assert list(vt.read_traces(path, encoding="shift_jis").vehicle_ids) == ["品川　あ1"]
    for wrong in ("utf-8", "utf-16", "klingon", "base64", ""):
        with pytest.raises(InputError, match="--encoding"):
            vt.read_traces(path, encoding=wrong)
