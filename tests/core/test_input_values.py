"""Numbers, times and points are validated and converted alike in every container."""

import array
import pickle
import time
from collections import deque, namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import MappingProxyType
from zoneinfo import ZoneInfo

import numpy
import pandas
import polars
import pytest
from support import approx_digits

import streamfit
from streamfit import BadPointError, LineFit, MergeError, MultiFit, ReadError, WelfordFit

YS = [1, 3, 4, 8]
EPOCH_NANOSECONDS = numpy.array([1_760_000_000_000_000_001 + 100 * i for i in range(4)])
NUMPY_TIMES = EPOCH_NANOSECONDS.astype("datetime64[ns]")
NAIVE_TIMES = [datetime(2026, 3, 29) + timedelta(hours=i) for i in range(4)]

for_each_line_class = pytest.mark.parametrize("fit_class", [LineFit, WelfordFit])


def fit_columns(xs, ys=YS, fit_class=LineFit, **options):
    """Return a new `fit_class(**options)` to which the columns were passed with `add_columns`."""
    fit = fit_class(**options)
    fit.add_columns(xs, ys)
    return fit


@for_each_line_class
@pytest.mark.parametrize(
    "to_container",
    [
        tuple, iter, deque, numpy.array, pandas.Series, pandas.Index, polars.Series,
        lambda values: array.array("q", values),
        lambda values: pandas.Series(values, index=[9, 2, 5, 1], dtype="Int64"),
        lambda values: numpy.array(values, dtype=object),
        lambda values: list(numpy.array(values, dtype="uint64")),
        lambda values: [values[0], *numpy.array(values[1:])],
    ],
)  # fmt: skip
def test_large_integers_stay_exact_in_any_container(fit_class, to_container):
    fit = fit_columns(to_container(EPOCH_NANOSECONDS.tolist()), to_container(YS), fit_class)
    assert fit.slope == approx_digits(0.022, 14)


@for_each_line_class
@pytest.mark.parametrize(
    "real_type", [Decimal, Fraction, numpy.float32, numpy.float64, numpy.longdouble, numpy.array]
)
def test_other_real_types_are_converted_to_float(fit_class, real_type):
    xs = [0.5, *[real_type(1000 + i / 7) for i in range(99)]]
    ys = [float(i % 5) for i in range(100)]
    expected_slope = approx_digits(LineFit(zip(map(float, xs), ys)).slope, 13)
    assert fit_class(zip(xs, ys)).slope == expected_slope
    assert fit_columns(xs, ys, fit_class).slope == expected_slope


@pytest.mark.parametrize(
    "xs",
    [
        NUMPY_TIMES,
        list(NUMPY_TIMES),
        pandas.Series(NUMPY_TIMES),
        pandas.DatetimeIndex(NUMPY_TIMES),
        list(pandas.DatetimeIndex(NUMPY_TIMES)),
        polars.Series(NUMPY_TIMES),
    ],
)
def test_times_are_exact_to_the_nanosecond(xs):
    fit = fit_columns(xs)
    assert fit.slope == 2.2e7
    assert fit.to_dict() == LineFit(zip(NUMPY_TIMES, YS)).to_dict()
    assert fit.predict(xs) == [0.7, 2.9, 5.1, 7.3]


def test_equal_instants_give_equal_fits_in_any_unit_or_time_zone():
    naive_fit = LineFit(zip(NAIVE_TIMES, YS))
    for unit in "h", "s", "10ms", "us":
        assert fit_columns(numpy.array(NAIVE_TIMES, dtype=f"datetime64[{unit}]")) == naive_fit
    assert fit_columns(NAIVE_TIMES) == fit_columns(polars.Series(NAIVE_TIMES)) == naive_fit
    # Daylight saving time starts in Berlin within these four hours.
    berlin_times = [
        x.replace(tzinfo=UTC).astimezone(ZoneInfo("Europe/Berlin")) for x in NAIVE_TIMES
    ]
    aware_fit = LineFit(zip(berlin_times, YS))
    assert aware_fit.slope == naive_fit.slope == 22 / 36000
    pandas_times = pandas.Series(berlin_times)
    for xs in berlin_times, pandas_times, pandas_times.array, polars.Series(berlin_times):
        assert fit_columns(xs) == aware_fit != naive_fit


def test_dates_give_equal_fits_in_any_container():
    dates = [date(2026, month, 1) for month in (1, 2, 3, 4)]
    for xs in numpy.array(dates, dtype="datetime64[M]"), polars.Series(dates):
        assert fit_columns(xs) == LineFit(zip(dates, YS))


def test_durations_give_equal_fits_in_any_container():
    durations = [timedelta(minutes=i) for i in range(4)]
    expected = LineFit(zip(durations, YS))
    for xs in (
        numpy.array(durations, "m8[m]"),
        pandas.Series(durations),
        polars.Series(durations),
        list(numpy.array(durations, "m8[ns]")),
    ):
        assert fit_columns(xs) == expected
    assert (expected.slope, expected.x_at(4)) == (22 / 600, timedelta(seconds=90))


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs time.tzset")
def test_naive_times_ignore_the_local_time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Berlin")
    time.tzset()
    try:
        assert LineFit(zip(NAIVE_TIMES, YS)).mean_x == 1774747800
    finally:
        monkeypatch.undo()
        time.tzset()


@for_each_line_class
def test_fit_over_times_returns_times(fit_class):
    fit = fit_class(zip(NAIVE_TIMES, YS))
    low, high = fit.result().x_interval(4)
    assert low < fit.x_at(4) == datetime(2026, 3, 29, 1, 30) < high
    assert fit.x_at(1e30) is None
    aware_times = [x.replace(tzinfo=timezone(timedelta(hours=2))) for x in NAIVE_TIMES]
    assert fit_class(zip(aware_times, YS)).x_at(4) == datetime(2026, 3, 28, 23, 30, tzinfo=UTC)


@pytest.mark.parametrize("other_x", [5.0, timedelta(1), NAIVE_TIMES[0].replace(tzinfo=UTC)])
def test_mixed_axes_are_rejected_even_with_skip_bad(other_x):
    fit = LineFit(zip(NAIVE_TIMES, YS), skip_bad=True)
    for mix_axes in (
        lambda: fit.add(other_x, 1),
        lambda: fit.extend([(other_x, 1)]),
        lambda: fit.add_columns([other_x], [1]),
        lambda: fit.predict(other_x),
        lambda: fit_columns([NAIVE_TIMES[0], other_x], [1, 2]),
        lambda: fit_columns([other_x, NAIVE_TIMES[0]], [1, 2]),
        lambda: LineFit([(other_x, 1)] * 3 + [(NAIVE_TIMES[0], 2)]),
    ):
        with pytest.raises(BadPointError, match="cannot be mixed"):
            mix_axes()
    with pytest.raises(MergeError, match="cannot be mixed"):
        fit += LineFit([(other_x, 1)])
    assert fit == LineFit(zip(NAIVE_TIMES, YS))
    fit.clear()  # an empty fit accepts any axis
    fit.add(other_x, 1)
    assert fit == LineFit([(other_x, 1)])


@for_each_line_class
@pytest.mark.parametrize(
    "xs",
    [
        numpy.ma.array([1.0, 2, 3, 4], mask=[0, 0, 1, 0]),
        numpy.ma.array(NUMPY_TIMES, mask=[0, 0, 1, 0]),
        numpy.array([*NAIVE_TIMES[:2], "NaT", NAIVE_TIMES[3]], dtype="datetime64[s]"),
        numpy.array([1, 2, 10**15, 4], dtype="datetime64[s]"),
        numpy.array([1, 2, "NaT", 4], dtype="timedelta64[s]"),
        [*NAIVE_TIMES[:2], pandas.NaT, NAIVE_TIMES[3]],
        pandas.Series([*NAIVE_TIMES[:2], None, NAIVE_TIMES[3]]).dt.tz_localize("UTC"),
        pandas.Series([1, 2, None, 4], dtype="Int64"),
        polars.Series([1, 2, None, 4]),
        polars.Series([*NAIVE_TIMES[:2], None, NAIVE_TIMES[3]]),
        [1.0, 2.0, numpy.complex128(3), 4.0],
    ],
)
def test_missing_or_invalid_x_is_detected_in_any_container(fit_class, xs):
    with pytest.raises(BadPointError, match="index 2: x is"):
        fit_columns(xs, YS, fit_class)
    with pytest.raises(BadPointError, match="index 2: x is"):
        fit_class(zip(xs, YS))
    fit = fit_columns(xs, YS, fit_class, skip_bad=True)
    assert (fit.n, fit.skipped, fit.mean_y) == (3, 1, 4)


@pytest.mark.parametrize("y", [numpy.timedelta64(5, "ns"), NUMPY_TIMES[0], NAIVE_TIMES[0]])
def test_time_as_y_is_rejected(y):
    with pytest.raises(BadPointError, match=r"y (is|holds)"):
        LineFit([(1, y)])
    with pytest.raises(BadPointError, match=r"y (is|holds)"):
        fit_columns([1], numpy.array([y]))


@pytest.mark.parametrize("time_zone", [None, "UTC"])
@pytest.mark.parametrize("year", ["12000", "-0100"])
def test_timestamp_outside_the_datetime_range_is_rejected(year, time_zone):
    timestamp = pandas.Timestamp(numpy.datetime64(f"{year}-01-01", "s"), tz=time_zone)
    fit = LineFit([(pandas.Timestamp("2026-01-01", tz=time_zone), 1)])
    with pytest.raises(BadPointError, match="beyond the range"):
        fit.add(timestamp, 1)
    with pytest.raises(BadPointError, match="beyond the range"):
        fit.add_columns([timestamp], [1])


@pytest.mark.parametrize("point", [5, "12", (1,), (1, 2, 3, 4), {"x": 1, "y": 2}, None])
def test_malformed_point_raises_a_picklable_error_with_its_index(point):
    with pytest.raises(BadPointError, match="index 2") as caught:
        LineFit([(1, 2), (2, 3), point])
    assert pickle.loads(pickle.dumps(caught.value)).position == 2


@pytest.mark.parametrize("xs", [[1, 2, 3], "1234", 5, {1, 2, 3, 4}, numpy.ones((4, 2))])
def test_malformed_column_is_rejected(xs):
    with pytest.raises(BadPointError, match=r"x (has 3 values but y has 4|must be)"):
        fit_columns(xs)


def test_generator_may_yield_the_same_mutable_row_repeatedly():
    def generate_rows():
        row = [0, 0]
        for point in enumerate(YS):
            row[:] = point
            yield row

    assert LineFit(generate_rows()) == LineFit(enumerate(YS))


def test_point_may_be_an_iterator():
    lines = ["1 2", "2 3", "3 5 2", "1 2 3 4 5"]
    fit = LineFit((map(float, line.split()) for line in lines), skip_bad=True)
    assert (fit, fit.skipped) == (LineFit([(1, 2), (2, 3), (3, 5, 2)]), 1)


def test_extend_keeps_earlier_points_and_reports_the_index_across_chunks():
    points = [(i, i % 7) for i in range(5000)]
    fit = LineFit()
    with pytest.raises(BadPointError) as caught:
        fit.extend([*points[:4500], (1, None), *points])
    assert caught.value.position == 4500
    assert fit == LineFit(iter(points[:4500])) == LineFit(points[:4500])


@pytest.mark.parametrize(
    "create_fit",
    [
        LineFit,
        WelfordFit,
        streamfit.Diagnostics,
        partial(streamfit.RollingFit, size=3),
        partial(streamfit.DecayFit, 5),
        partial(streamfit.PolyFit, 2),
        partial(MultiFit, 1),
        partial(streamfit.Sample, 5),
        partial(streamfit.Grouped, LineFit),
    ],
)
def test_constructor_rejects_two_positional_columns(create_fit):
    with pytest.raises(TypeError, match="positional"):
        create_fit([1, 2, 3], [3, 4, 5])


@pytest.mark.parametrize("valid_count", [0, 1, 5, 200])
@pytest.mark.parametrize("point_type", [tuple, list])
def test_validation_of_a_point_does_not_depend_on_earlier_points(valid_count, point_type):
    valid_points = [point_type((i, 2.0)) for i in range(valid_count)]
    # Each of these unpacks to two values, which the inlined check in `extend` must not accept.
    for invalid_point in (
        {7: "a", 8: "b"},
        {7, 8},
        b"ab",
        bytearray(b"ab"),
        "12",
        MappingProxyType({7: 1, 8: 2}),
    ):
        for to_container in list, iter:
            with pytest.raises(BadPointError) as caught:
                LineFit(to_container([*valid_points, invalid_point]))
            assert caught.value.position == valid_count
    fit = LineFit(iter([*valid_points, iter((1, 2, 3)), iter((4, 5))]))
    assert fit == LineFit([*valid_points, (1, 2, 3), (4, 5)])


def test_named_tuple_is_read_by_name_only_if_it_has_a_feature_name():
    NamedRow = namedtuple("NamedRow", "host age load")
    UnrelatedRow = namedtuple("UnrelatedRow", "p q")
    MisspelledRow = namedtuple("MisspelledRow", "age lod")
    plain_rows, ys = [(1, 0), (2, 1), (3, 5)], [3, 4, 2]
    expected = MultiFit(["load", "age"], zip(plain_rows, ys))
    for rows in (
        [NamedRow("a", age, load) for load, age in plain_rows],
        [UnrelatedRow(*row) for row in plain_rows],
    ):
        column_fit = MultiFit(["load", "age"])
        column_fit.add_columns(rows, ys)
        assert MultiFit(["load", "age"], zip(rows, ys)) == column_fit == expected
        assert expected.predict(rows[0]) == expected.predict(plain_rows[0])
    with pytest.raises(BadPointError, match="'load' is missing"):
        expected.add(MisspelledRow(1, 2), 3)


@pytest.mark.parametrize(
    ("name", "cause", "expected_message"),
    [
        ("a.csv", "no rows", "a.csv: no rows"),
        ("a.csv", "line 3: no y", "a.csv, line 3: no y"),
        ("no rows", "no rows: empty", "no rows: no rows: empty"),
    ],
)
def test_read_error_is_prefixed_with_its_source_name_once(name, cause, expected_message):
    error = ReadError(cause)
    error.prefix_source_name(name)
    error.prefix_source_name(name)
    assert str(error) == expected_message
    assert pickle.dumps(error) == pickle.dumps(ReadError(expected_message))
