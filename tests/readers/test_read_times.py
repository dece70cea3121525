from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vtlib.errors import InputError
from vtlib.readers.traces.read import read_traces

pytestmark = pytest.mark.filterwarnings("ignore:.*dropped while reading")

MOMENT = datetime(2014, 2, 13, 15, 4, 5, tzinfo=UTC).timestamp()


def read(times, name="time", **options):
    frame = pd.DataFrame({"vehicle": "a", name: times, "lat": 41.9, "lon": 12.5})
    return read_traces(frame, **options)


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("2014-02-13 15:04:05", {}),
        ("2014-02-13T15:04:05Z", {}),
        ("2014-02-13 16:04:05.000+01", {}),
        ("2014-02-13 11:34:05 -0330", {}),
        ("2014-02-13 15:04:05 UTC", {"timezone": "Asia/Tokyo"}),
        ("2014-02-13 16:04:05", {"timezone": "Europe/Rome"}),
        ("2014/2/13 15:04:05,0", {}),
        ("20140213T150405Z", {}),
        ("13.02.2014 15.04.05", {}),
        ("2/13/2014 3:04:05\u202fPM", {}),
        ("13 Feb 2014 15:04:05", {}),
        ("Thu, 13 Feb 2014 16:04:05 +0100", {}),
        ("February 13, 2014 3:04:05 pm", {}),
        ("13/02/14 15:04:05", {"time_format": "%d/%m/%y %H:%M:%S"}),
        ("1392303845", {"timezone": "Europe/Rome"}),
        ("1392303845,0", {}),
        (1392303845000, {}),
        (1392303845000000, {}),
        (1392303845000000000, {}),
        (20140213150405, {}),
        (41683 + 54245 / 86400, {"time_format": "excel"}),
        (pd.Timestamp("2014-02-13 16:04:05", tz="Europe/Rome"), {}),
    ],
)
def test_spellings_of_one_moment(cell, options):
    assert list(read([cell], **options).time_s) == [MOMENT]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(400_000_000, 4_000_000_000), st.integers(-47, 56)),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %I:%M:%S %p %z", "%d %b %Y %H:%M:%S %z"]),
)
def test_what_datetime_writes_is_read_back(moments, pattern):
    zoned = [datetime.fromtimestamp(s, timezone(timedelta(minutes=15 * q))) for s, q in moments]
    fixes = read([moment.strftime(pattern) for moment in zoned], time_format="day-first")
    assert list(fixes.time_s) == [seconds for seconds, _ in moments]


def test_day_or_month_first_is_never_guessed():
    unclear = ["01/02/2014 10:00", "03/02/2014 10:00"]
    with pytest.raises(InputError, match="row 0.*01/02/2014.*--time-format"):
        read(unclear)
    with pytest.raises(InputError, match="disagree"):
        read([*unclear, "13/02/2014 10:00", "02/13/2014 10:00"])
    february, january = (datetime(2014, *md, 10, tzinfo=UTC).timestamp() for md in [(2, 1), (1, 2)])
    assert read(unclear, time_format="day-first").time_s[0] == february
    assert read(unclear, time_format="month-first").time_s[0] == january
    assert read([*unclear, "13/02/2014 10:00"]).time_s[0] == february
    assert read([*unclear, "02/13/2014 10:00"]).time_s[0] == january


def test_one_file_settles_the_order_for_all(tmp_path):
    (tmp_path / "a.csv").write_text("time,lat,lon\n02/12/2014 15:04:05,1,2\n")
    (tmp_path / "b.csv").write_text("time,lat,lon\n02/13/2014 15:04:05,1,2\n")
    assert list(read_traces(tmp_path).time_s) == [MOMENT - 86400, MOMENT]


@pytest.mark.parametrize("day", [(3, 30), (10, 26)])
@pytest.mark.parametrize("step", [1, -1])
def test_local_times_across_a_change_of_clocks(day, step):
    start = int(datetime(2014, *day, tzinfo=UTC).timestamp())
    truth = list(range(start - 3600, start + 3 * 3600, 300))[::step]
    local = [datetime.fromtimestamp(s, ZoneInfo("Europe/Rome")) for s in truth]
    assert (
        list(read([f"{t:%Y-%m-%d %H:%M}" for t in local], timezone="Europe/Rome").time_s) == truth
    )
    assert list(read([t.isoformat() for t in local]).time_s) == truth


def test_local_times_that_cannot_be_placed_are_counted():
    times = ["2014-03-30 02:30", "2014-10-26 02:30", "2014-10-27 02:30"]
    fixes = read(times, timezone="Europe/Rome")
    assert len(fixes) == 1
    assert fixes.dropped == {"fixes in the hour that a change of clocks skips or repeats": 2}


def test_counts_from_the_users_own_start():
    assert list(read([0, 15], time_format="s").time_s) == [0, 15]
    assert list(read([0, 1500], name="time_ms").time_s) == [0, 1.5]


@pytest.mark.parametrize(
    ("times", "options", "mend"),
    [
        ([0, 15, 30], {}, "--time-format"),
        ([41683.5], {}, "excel"),
        (["15:04:05"], {}, "--time-format"),
        (["2014-02-13"], {}, "--time-column"),
        (["14-02-13 15:04:05"], {}, "--time-format"),
        (["2014-02-13 15:04:05 EST"], {}, "'EST'.*--timezone"),
        (["2014-02-13 15:04:05", "2014-02-13 15:04:06+01"], {}, "--timezone"),
        (["2014-02-13 15:04:05"], {"timezone": "Rome"}, "--timezone"),
        (["2014-02-13 15:04:05"], {"time_format": "yyyy-MM-dd"}, "--time-format"),
        (["2014-02-13 15:04:05"], {"time_format": "%Q"}, "--time-format"),
    ],
)
def test_unclear_times_name_the_option(times, options, mend):
    with pytest.raises(InputError, match=mend):
        read(times, **options)
