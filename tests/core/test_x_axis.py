"""`XAxis` decides whether x is a time, and converts, measures and formats x accordingly."""

from datetime import UTC, date, datetime, timedelta

import pytest

from streamfit import BadPointError
from streamfit.core import x_axis
from streamfit.core.inputs.times import AWARE, DURATION, NAIVE, NUMBER
from streamfit.core.x_axis import (
    SECONDS,
    XAxis,
    format_duration,
    infer_epoch_resolution,
    measure_distance,
    shift_x,
    subtract_x,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
NOW_SECONDS = 1_767_225_600
YEAR_SECONDS = 365 * 86_400
UNIX_SECONDS_AXIS = XAxis(NUMBER, SECONDS, SECONDS)


@pytest.fixture(autouse=True)
def freeze_clock(monkeypatch):
    monkeypatch.setattr(x_axis, "time", lambda: NOW_SECONDS)


@pytest.mark.parametrize("kind", [NAIVE, AWARE, DURATION])
def test_time_kinds_are_times_whatever_the_column_name(kind):
    axis = XAxis.resolve(kind, column_name="frequency")
    assert axis == XAxis(kind, SECONDS)
    assert (axis.counts_seconds, axis.may_be_time, axis.is_time) == (True, True, True)


@pytest.mark.parametrize("last_x", [None, 0, 42.5, -NOW_SECONDS])
def test_ordinary_numbers_are_not_times_whatever_the_column_name(last_x):
    axis = XAxis.resolve(NUMBER, last_x, "time")
    assert axis == XAxis()
    assert (axis.counts_seconds, axis.may_be_time, axis.is_time) == (False, False, False)


@pytest.mark.parametrize("last_x", [None, 42])
def test_elapsed_seconds_have_a_unit_but_are_not_times(last_x):
    axis = XAxis.resolve(NUMBER, last_x, counts_seconds=True)
    assert (axis.counts_seconds, axis.may_be_time, axis.is_time) == (True, False, False)


@pytest.mark.parametrize(
    "column_name", ["time", "Timestamp", "created_at", "ts", "epoch", "unix", "t_sec", "x", ""]
)
def test_unix_seconds_with_a_time_column_name_are_times(column_name):
    axis = XAxis.resolve(NUMBER, NOW_SECONDS, column_name)
    assert axis == UNIX_SECONDS_AXIS
    assert axis.is_time


@pytest.mark.parametrize("column_name", ["frequency", "bytes", "counts", "rate", None])
def test_unix_seconds_without_a_time_column_name_only_may_be_times(column_name):
    axis = XAxis.resolve(NUMBER, NOW_SECONDS, column_name)
    assert (axis.counts_seconds, axis.may_be_time, axis.is_time) == (False, True, False)


@pytest.mark.parametrize(("years_ahead", "is_time"), [(-20, True), (3, True), (4, False)])
def test_time_column_name_is_not_enough_for_a_date_far_in_the_future(years_ahead, is_time):
    axis = XAxis.resolve(NUMBER, NOW_SECONDS + years_ahead * YEAR_SECONDS, "time")
    assert (axis.may_be_time, axis.is_time) == (True, is_time)


def test_counts_seconds_overrides_the_column_name_and_the_clock():
    last_x = NOW_SECONDS + 10 * YEAR_SECONDS
    assert XAxis.resolve(NUMBER, last_x, "frequency", counts_seconds=True) == UNIX_SECONDS_AXIS


def test_unix_milliseconds_have_an_epoch_but_are_not_seconds():
    axis = XAxis.resolve(NUMBER, NOW_SECONDS * 1000, "time")
    assert axis == XAxis(epoch="ms")
    assert (axis.counts_seconds, axis.may_be_time, axis.is_time) == (False, False, False)


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (NOW_SECONDS, "s"),
        (NOW_SECONDS + 0.5, "s"),
        (NOW_SECONDS * 10**3, "ms"),
        (NOW_SECONDS * 10**6, "us"),
        (NOW_SECONDS * 10**9, "ns"),
        (9 * 10**8, ""),
        (9 * 10**8 + 1, "s"),
        (5 * 10**9 - 1, "s"),
        (5 * 10**9, ""),
        (0, ""),
        (float("nan"), ""),
    ],
)
def test_infer_epoch_resolution(number, expected):
    assert infer_epoch_resolution(number) == expected


@pytest.mark.parametrize(
    ("kind", "x", "expected"),
    [
        (NUMBER, 2.5, 2.5),
        (NUMBER, 2**70 + 1, 2**70 + 1),
        (NAIVE, datetime(2026, 1, 1), NOW_SECONDS * 10**9),
        (NAIVE, date(2026, 1, 1), NOW_SECONDS * 10**9),
        (AWARE, NOW, NOW_SECONDS * 10**9),
        (DURATION, timedelta(milliseconds=-1), -(10**6)),
    ],
)
def test_to_internal_returns_a_number_or_nanoseconds(kind, x, expected):
    assert XAxis(kind).to_internal(x) == expected


@pytest.mark.parametrize(("kind", "x"), [(NUMBER, NOW), (NAIVE, NOW), (AWARE, 5), (DURATION, 5)])
def test_to_internal_rejects_another_kind(kind, x):
    with pytest.raises(BadPointError, match=f"x holds {kind}"):
        XAxis(kind).to_internal(x)


def test_to_internal_error_names_the_parameter():
    with pytest.raises(BadPointError, match="now is 'soon'"):
        XAxis().to_internal("soon", "now")


def test_to_datetime_rounds_unix_seconds_to_a_utc_datetime():
    assert UNIX_SECONDS_AXIS.to_datetime(NOW_SECONDS + 0.6) == NOW + timedelta(seconds=1)


@pytest.mark.parametrize(
    ("axis", "x"),
    [
        (UNIX_SECONDS_AXIS, None),
        (UNIX_SECONDS_AXIS, 1e30),
        (XAxis(), NOW_SECONDS),
        (XAxis(epoch="ms"), NOW_SECONDS * 1000),
        (XAxis(AWARE, SECONDS), NOW),
    ],
)
def test_to_datetime_returns_none_for_other_values_and_axes(axis, x):
    assert axis.to_datetime(x) is None


def test_format_distance_gives_a_duration_only_for_seconds():
    assert XAxis().format_distance(7260) == "7300"
    assert XAxis(unit=SECONDS).format_distance(7260) == "2 hours"


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (0.25, "0.25 seconds"),
        (1, "1 second"),
        (119, "120 seconds"),
        (120, "2 minutes"),
        (86_400, "24 hours"),
        (3.5 * 86_400, "3.5 days"),
        (3 * YEAR_SECONDS, "3 years"),
    ],
)
def test_format_duration_chooses_a_unit_that_fits_twice(seconds, expected):
    assert format_duration(seconds) == expected


@pytest.mark.parametrize(
    ("start", "end", "difference"),
    [
        (10, 100, 90),
        (NOW, NOW + timedelta(seconds=90), timedelta(seconds=90)),
        (timedelta(seconds=30), timedelta(minutes=2), timedelta(seconds=90)),
    ],
)
def test_distances_are_in_x_units_or_seconds(start, end, difference):
    assert subtract_x(start, end) == difference
    assert (measure_distance(start, end), measure_distance(end, start)) == (90, -90)
    assert (shift_x(start, 90), shift_x(end, -90)) == (end, start)
