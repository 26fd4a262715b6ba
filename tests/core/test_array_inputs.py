"""Arrays and data frames give the same states, counts and errors as the same values in lists."""

import math
import tracemalloc
from datetime import date, datetime, timedelta
from functools import partial

import numpy
import pandas
import polars
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import approx_digits, run_python

from streamfit import (
    BadPointError,
    DecayFit,
    Diagnostics,
    Grouped,
    LineFit,
    MultiFit,
    OutlierGate,
    PolyFit,
    RollingFit,
    Sample,
    Trend,
    WelfordFit,
)
from streamfit.core.inputs import keys as keys_module
from streamfit.core.inputs import points as points_module

pytestmark = pytest.mark.filterwarnings("error")

ROW_COUNT = 700  # three chunks of the length that `use_short_chunks` sets
DTYPES = [
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip
SPECIAL_FLOATS = [0.0, -0.0, 1.0, 5e-324, 1.7e308, math.nan, math.inf, -math.inf]
EXACT_FIT_FACTORIES = {
    "line": LineFit,
    "cubic": partial(PolyFit, 3),
    "one feature": partial(MultiFit, 1),
    "diagnostics": Diagnostics,
    "size window": partial(RollingFit, size=350),
    "span window": partial(RollingFit, span=90),
    "trend": Trend,
    "sample": partial(Sample, 20, seed=1),
}
DISTINCT_KEYS = {
    "8-bit range": [7, -3, 200],
    "equal low bytes": [0, 256, 512],
    "64-bit range": [2**62, 0, -(2**16), 2**16],
    "many integers": list(range(300)),
    "floats": [0.5, 1.0, math.nan],
    "strings": ["b", "a", "é", ""],
    "strings and None": ["b", "a", "é", "", None],
    "dates": [date(2026, 1, 1), date(1969, 1, 1)],
    "datetimes": [datetime(2026, 1, 1, hour) for hour in range(3)],
}


def to_chunked_array(values):
    """Return an Arrow chunked array of `values` in four uneven chunks, one of them empty."""
    array = pyarrow.array(values)
    return pyarrow.chunked_array([array[:3], array[3:3], array[3:450], array[450:]])


# Functions that convert a NumPy array to each container.
CONTAINER_CONVERTERS = {
    "numpy": lambda array: array,
    "strided": lambda array: numpy.repeat(array[::-1], 3)[::-3],
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "masked": numpy.ma.array,
    "pandas": lambda array: pandas.Series(array, index=-numpy.arange(len(array)) / 2),
    "pandas on arrow": lambda array: pandas.Series(
        pandas.arrays.ArrowExtensionArray(to_chunked_array(array))
    ),
    "polars": polars.Series,
    "arrow": pyarrow.array,
    "arrow chunks": to_chunked_array,
}


@pytest.fixture(autouse=True)
def use_short_chunks(monkeypatch):
    """Make short test data cross the boundaries of chunks and blocks."""
    monkeypatch.setattr(points_module, "_MAX_ARRAY_CHUNK_ROWS", 300)
    monkeypatch.setattr(keys_module, "_MAX_BLOCK_VALUES", 1000)


@pytest.fixture(autouse=True)
def raise_numpy_errors():
    with numpy.errstate(all="raise"):
        yield


def generate_array(dtype, seed=0, count=ROW_COUNT):
    """Return a random array of `dtype`. An integer array ends with the type's two extremes."""
    rng = numpy.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(count) < 0.5
    if numpy.dtype(dtype).kind == "f":
        return rng.normal(0, 100, count).astype(dtype)
    extremes = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
    return numpy.append(rng.integers(*extremes, count - 2, dtype), numpy.array(extremes, dtype))


@st.composite
def generate_edge_case_array(draw, count):
    """Draw an array of any dtype, possibly sorted. A float64 one may have extreme or NaN values."""
    dtype = draw(st.sampled_from([*DTYPES, *["float64"] * 8]))
    array = generate_array(dtype, draw(st.integers(0, 99)), count)
    if dtype == "float64":
        array = array * draw(st.sampled_from([1, 1, 1e-3, 1e-200, 1e200]))
        replacement = st.tuples(st.integers(0, count - 1), st.sampled_from(SPECIAL_FLOATS))
        for index, value in draw(st.lists(replacement, max_size=3)):
            array[index] = value
    return numpy.sort(array) if draw(st.booleans()) else array


def run_add_columns(create_fit, *columns, **options):
    """Add `columns` to a new fit, and return its `to_dict()`, or the position of a `BadPointError`.

    After an error, asserts that the fit is still empty.
    """
    fit = create_fit()
    try:
        fit.add_columns(*columns, **options)
    except BadPointError as error:
        assert fit.to_dict() == create_fit().to_dict()
        return error.position
    return fit.to_dict()


def to_lists(*arrays):
    return [array.tolist() for array in arrays]


def to_tables(columns):
    """Return a dict of arrays as a pandas and a polars frame, an Arrow table and a record batch."""
    return [
        pandas.DataFrame(columns),
        polars.DataFrame(columns),
        pyarrow.table({name: to_chunked_array(values) for name, values in columns.items()}),
        pyarrow.RecordBatch.from_pydict(columns),
    ]


@pytest.mark.parametrize("container", CONTAINER_CONVERTERS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_container_uses_the_array_path(dtype, container, monkeypatch):
    xs, ys, weights = (generate_array(dtype, seed, 600) for seed in range(3))
    arrays = xs, ys, numpy.maximum(weights, weights.dtype.type(1))
    original_values = to_lists(*arrays)
    expected = run_add_columns(LineFit, *to_lists(*arrays))
    columns = list(map(CONTAINER_CONVERTERS[container], arrays))
    # Any conversion to Python objects now raises TypeError.
    monkeypatch.setattr("streamfit.core.exact.kernels.to_python_sequence", None)
    monkeypatch.setattr(points_module.ColumnBatch, "_validate_lists", None)
    assert run_add_columns(LineFit, *columns) == expected
    assert to_lists(*arrays) == original_values


@pytest.mark.parametrize("model", EXACT_FIT_FACTORIES)
@given(st.data(), st.sampled_from([3, 101, 303, ROW_COUNT + 2]), st.booleans())
def test_arrays_match_lists(model, data, row_count, skip_bad):
    column_count = data.draw(st.integers(2, 3))
    arrays = [data.draw(generate_edge_case_array(row_count)) for _ in range(column_count)]
    if column_count == 3 and data.draw(st.booleans()):
        arrays[2] = abs(arrays[2])  # valid weights
    create_fit = partial(EXACT_FIT_FACTORIES[model], skip_bad=skip_bad)
    container = data.draw(st.sampled_from(list(CONTAINER_CONVERTERS)))
    actual = run_add_columns(create_fit, *map(CONTAINER_CONVERTERS[container], arrays))
    assert actual == run_add_columns(create_fit, *to_lists(*arrays))


@pytest.mark.parametrize(
    "xs",
    [
        range(5, 5 - 3 * ROW_COUNT, -3),
        range(2**70, 2**70 + ROW_COUNT),
        generate_array("int8").tolist(),
    ],
)
def test_range_or_list_can_be_combined_with_an_array(xs):
    ys = generate_array("float64")
    assert run_add_columns(LineFit, xs, ys) == run_add_columns(LineFit, list(xs), ys.tolist())


def test_window_keeps_no_view_of_the_input_array():
    ys = generate_array("float64")
    fit = RollingFit(size=500)
    fit.add_columns(numpy.arange(ROW_COUNT), ys)
    state_before = fit.to_dict()
    ys[:] = 0
    assert fit.to_dict() == state_before


@pytest.mark.parametrize(
    "dtype", ["Int64", "Float64", "boolean", "int64[pyarrow]", "bool[pyarrow]"]
)
@pytest.mark.parametrize("column_index", range(3))
def test_missing_values_in_arrays_match_none_in_lists(dtype, column_index):
    if "bool" in dtype:
        values = generate_array("bool").tolist()
    else:
        shift = 31 if "int" in dtype.lower() else 0  # makes integers too long for a float
        values = [abs(value) << shift | 1 for value in generate_array("int32").tolist()]
    values[301] = values[650] = None
    masked_array = numpy.ma.array(
        [value or False for value in values], mask=[value is None for value in values]
    )
    valid_arrays = [abs(generate_array("float64", seed)) for seed in range(3)]
    keys = generate_array("bool")
    create_line, create_grouped = partial(LineFit, skip_bad=True), partial(Grouped, skip_bad=True)
    for column in (
        pandas.Series(values, dtype=dtype),
        polars.Series(values),
        to_chunked_array(values),
        masked_array,
    ):
        arrays, lists = list(valid_arrays), to_lists(*valid_arrays)
        arrays[column_index] = column
        lists[column_index] = values
        assert run_add_columns(LineFit, *arrays) == 301
        assert run_add_columns(create_line, *arrays) == run_add_columns(create_line, *lists)
        expected = run_add_columns(create_grouped, keys.tolist(), *lists)
        assert run_add_columns(create_grouped, keys, *arrays) == expected


@pytest.mark.parametrize("start", [datetime(2026, 3, 1), datetime(1500, 1, 1), timedelta(-9)])
@pytest.mark.parametrize("unit", ["ms", "us"])
def test_time_arrays_match_lists(start, unit):
    times = [start + timedelta(milliseconds=61_001 * i) for i in range(ROW_COUNT)]
    times[400] = None
    time_type = "datetime64" if isinstance(start, datetime) else "timedelta64"
    time_array = numpy.array(times, f"{time_type}[{unit}]")
    ys = generate_array("float64")
    create_window = partial(EXACT_FIT_FACTORIES["span window"], skip_bad=True)
    factories = partial(LineFit, skip_bad=True), partial(PolyFit, 3, skip_bad=True), create_window
    expected_states = [run_add_columns(factory, times, ys.tolist()) for factory in factories]
    expected_window = run_add_columns(create_window, *to_lists(ys, ys), at=times)
    for to_container in CONTAINER_CONVERTERS.values():
        column = to_container(time_array)
        assert [run_add_columns(factory, column, ys) for factory in factories] == expected_states
        assert run_add_columns(LineFit, column, ys) == 400
        assert run_add_columns(create_window, ys, ys, at=column) == expected_window
        with pytest.raises(BadPointError, match="y holds"):
            LineFit().add_columns(ys, column)


def test_aware_nanosecond_and_date_columns_match_lists():
    ys = generate_array("float64")
    create_fit = partial(LineFit, skip_bad=True)
    nanoseconds = 1_774_000_000 * 10**9 + numpy.arange(ROW_COUNT) * (3600 * 10**9 + 1)
    times = pandas.to_datetime(pandas.Series(nanoseconds), utc=True).dt.tz_convert("Europe/Berlin")
    dates = [None, *[date(2026, 1, 1) + timedelta(days) for days in range(ROW_COUNT - 1)]]
    for values, column in [
        (list(times), pandas.Series(times)),
        (list(times), pandas.Index(times)),
        (list(times), polars.Series(times)),
        (list(times), to_chunked_array(times)),
        (dates, polars.Series(dates)),
        (dates, to_chunked_array(dates)),
        (dates, pyarrow.array(dates, "date64")),
    ]:
        expected = run_add_columns(create_fit, values, ys.tolist())
        assert run_add_columns(create_fit, column, ys) == expected
        line = create_fit(zip(values, ys)).result()
        assert line.predict(column[1:]) == line.predict(values[1:])


@pytest.mark.parametrize(("features", "names"), [(3, "abc"), (["c", "a"], "ca")])
def test_feature_tables_match_rows(features, names):
    columns = {
        "a": generate_array("float64"),
        "b": generate_array("int64"),
        "c": generate_array("float32", 1),
    }
    ys, weights = generate_array("float64", 2), abs(generate_array("float64", 3))
    rows = list(zip(*[columns[name].tolist() for name in names]))
    expected = MultiFit(features, zip(rows, ys, weights))
    for table in to_tables(columns):
        actual = run_add_columns(partial(MultiFit, features), table, ys, weights)
        assert actual == expected.to_dict()
        assert expected.predict(table) == expected.predict(rows)
        with pytest.raises(BadPointError, match="'d' is missing"):
            MultiFit(["d"]).add_columns(table, ys)


def test_feature_matrix_in_any_memory_layout_matches_rows():
    matrix = generate_array("float64", 4, 6 * ROW_COUNT).reshape(-1, 6)
    ys = generate_array("float64", 2)
    create_fit = partial(MultiFit, 6)
    for table in matrix, numpy.asfortranarray(matrix), matrix[::-1, ::-1]:
        expected = run_add_columns(create_fit, *to_lists(table, ys))
        assert run_add_columns(create_fit, table, ys) == expected


@pytest.mark.parametrize("row_count", [0, 2, 3, ROW_COUNT])
@pytest.mark.parametrize("column_count", [2, 3])
def test_table_of_points_is_read_by_rows(row_count, column_count):
    values = abs(generate_array("float64", 0, row_count * column_count))
    matrix = values.reshape(row_count, column_count)
    rows = matrix.tolist()
    line = LineFit([(0, 1), (3, 2)]).result()
    factories = LineFit, partial(PolyFit, 2), partial(MultiFit, 1), partial(RollingFit, size=9)
    for table in matrix, *to_tables(dict(zip("xyw", matrix.T.copy()))):
        for create_fit in factories:
            assert create_fit(table) == create_fit(rows)
        assert line.residuals(table) == line.residuals(rows)
        for create_fit in lambda: OutlierGate(LineFit()), partial(RollingFit, span=50):
            table_fit, row_fit = create_fit(), create_fit()
            table_fit.extend(table, at=range(row_count))
            row_fit.extend(rows, at=range(row_count))
            assert table_fit == row_fit


def test_extend_with_a_table_keeps_the_rows_before_an_invalid_one():
    columns = {
        "key": generate_array("bool"),
        "x": generate_array("float64"),
        "y": generate_array("float64", 1),
    }
    columns["y"][650] = math.nan
    rows = list(zip(*to_lists(*columns.values())))
    for table in to_tables(columns):
        grouped = Grouped()
        with pytest.raises(BadPointError, match="index 650: y is nan"):
            grouped.extend(table)
        assert grouped == Grouped(points=rows[:650])


def test_table_of_points_with_the_wrong_column_count_is_rejected():
    for table in numpy.ones((2, 5)), *to_tables({"x": numpy.ones(2)}):
        with pytest.raises(BadPointError, match="a table of points has.*add_columns"):
            LineFit(table, skip_bad=True)
    with pytest.raises(BadPointError, match="2 features; use add_columns"):
        MultiFit(2, numpy.ones((4, 3)))


@pytest.mark.parametrize("key_set", DISTINCT_KEYS)
@pytest.mark.parametrize("factory", [LineFit, partial(RollingFit, size=30)])
def test_keys_in_every_container_give_the_same_groups_in_order(key_set, factory):
    distinct_keys = DISTINCT_KEYS[key_set]
    keys = [distinct_keys[i % len(distinct_keys)] for i in generate_array("uint16").tolist()]
    xs, ys = generate_array("float64", 1), generate_array("float64", 2)
    expected = Grouped(factory, zip(keys, xs, ys), skip_bad=True)
    key_columns = [
        keys,
        numpy.array(keys),
        pandas.Series(keys, dtype=object),
        polars.Series(keys),
        to_chunked_array(keys),
    ]
    if None not in distinct_keys:  # pandas would convert None to NaN
        key_columns += [pandas.Series(keys), pandas.Series(keys, dtype="category")]
    if key_set.startswith("strings"):
        key_columns += [
            polars.Series(keys, dtype=polars.Categorical),
            to_chunked_array(keys).dictionary_encode(),
        ]
    for key_column in key_columns:
        grouped = Grouped(factory, skip_bad=True)
        grouped.add_columns(key_column, xs, ys)
        assert grouped.to_dict() == expected.to_dict()
        assert list(grouped) == list(expected)


@pytest.mark.parametrize(
    ("distinct_keys", "dtype"),
    [
        ([1, True, 1.0, 2], object),
        ([0.0, -0.0, 1.0], "float64[pyarrow]"),
        (["a\0b", "a\0c", "a"], object),
        (["a\0b", "a\0c", "a"], "string[python]"),
        (["\ud800", "\ud801"], object),
        ([("a", 1), ("a", True), ("b", 1)], object),
    ],
)
def test_pandas_keys_are_grouped_by_python_equality(distinct_keys, dtype):
    keys = distinct_keys * 100
    values = generate_array("float64")[: len(keys)]
    expected = run_add_columns(Grouped, keys, values, values)
    assert run_add_columns(Grouped, pandas.Series(keys, dtype=dtype), values, values) == expected


def test_polars_categorical_keys_in_an_arrow_table_are_grouped():
    frame = polars.DataFrame({"key": ["a", "b"] * 300, "x": range(600), "y": range(600)})
    table = pyarrow.table(frame.cast({"key": polars.Categorical}))
    assert Grouped(points=table) == Grouped(points=frame)


@pytest.mark.parametrize("factory", [LineFit, lambda: OutlierGate(LineFit())])
def test_grouped_add_columns_is_atomic_across_blocks(factory):
    keys = generate_array("uint8") % 3
    xs, ys = generate_array("float64", 1), generate_array("float64", 2)
    invalid_ys = ys.copy()
    invalid_ys[690:694] = math.inf
    invalid_keys = pandas.Series(keys, dtype="Int8").mask(invalid_ys == math.inf)
    grouped = Grouped(factory, [(0, 1, 2)])
    state_before = grouped.to_dict()
    with pytest.raises(BadPointError, match="index 690: y is inf"):
        grouped.add_columns(keys, xs, invalid_ys)
    with pytest.raises(BadPointError, match="index 690: key is"):
        grouped.add_columns(invalid_keys, xs, ys)
    assert grouped.to_dict() == state_before
    grouped.add_columns(keys, xs, ys)
    expected = Grouped(factory, [(0, 1, 2), *zip(*to_lists(keys, xs, ys))])
    assert grouped.to_dict() == expected.to_dict()


def test_grouped_add_columns_keeps_the_points_of_a_concurrent_writer():
    grouped = Grouped(points=[("old", 0, 0)])
    concurrent_points = [("old", 1, 5), ("new", 2, 7)]

    class ReentrantFloat(float):
        """Adds `concurrent_points` when it is first converted, in the middle of `add_columns`."""

        def __float__(self):
            grouped.extend(concurrent_points.pop() for _ in range(len(concurrent_points)))
            return 9.0

    grouped.add_columns(["old", "new", "last"], [3, 4, 5], [1, 2, ReentrantFloat()])
    rows = [("old", 0, 0), ("old", 1, 5), ("new", 2, 7), ("old", 3, 1), ("new", 4, 2)]
    assert grouped == Grouped(points=[*rows, ("last", 5, 9.0)])


@pytest.mark.parametrize(
    "xs",
    [
        1_760_000_000 + numpy.arange(ROW_COUNT) / 100,
        1_760_000_000 * 10**9 + numpy.arange(ROW_COUNT) * 7,
        numpy.sort(generate_array("uint64")),
        numpy.sort(generate_array("int64")),
        numpy.sort(generate_array("float64")) * 1e-100,
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_floating_point_models_are_accurate_to_ten_digits_on_arrays(xs, is_weighted):
    arrays = [xs, 1e6 + numpy.arange(ROW_COUNT) + generate_array("float64") / 100]
    if is_weighted:
        arrays.append(abs(generate_array("float64", 1)))
    create_decay_fit = partial(DecayFit, (xs[-1].item() - xs[0].item()) / 3)
    for create_fit, create_reference in (WelfordFit, LineFit), (create_decay_fit, create_decay_fit):
        fit = create_fit()
        fit.add_columns(*arrays)
        actual = fit.result()
        expected = create_reference(zip(*to_lists(*arrays))).result()
        for name in "slope", "intercept", "sse", "slope_stderr":
            assert getattr(actual, name) == approx_digits(getattr(expected, name), 10)


def test_welford_fit_detects_a_constant_x_array():
    fit = WelfordFit()
    ys = generate_array("float64")
    fit.add_columns(numpy.full(ROW_COUNT, 0.1), ys, abs(ys))
    assert (fit.n, fit.ready) == (ROW_COUNT, False)


def test_welford_fit_rejects_an_array_value_above_its_limit():
    xs = numpy.append(generate_array("float64"), 1e121)
    assert run_add_columns(WelfordFit, xs, range(ROW_COUNT + 1)) == ROW_COUNT


@pytest.mark.parametrize(
    ("fit_class", "row_count", "max_bytes"), [(LineFit, 2**18, 10e6), (Grouped, 2**21, 60e6)]
)
def test_peak_memory_does_not_grow_with_the_input(fit_class, row_count, max_bytes, monkeypatch):
    def measure_peak_bytes(count):
        columns = [
            numpy.arange(count).view("M8[ms]"),
            pandas.Series(generate_array("float32", count=count), dtype="Float32"),
        ]
        if fit_class is Grouped:
            columns.insert(0, pandas.Series(numpy.arange(count) % 5))
        tracemalloc.start()
        fit_class().add_columns(*columns)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    monkeypatch.undo()  # restores the default chunk lengths
    short_input_peak = measure_peak_bytes(row_count)
    assert measure_peak_bytes(3 * row_count) < 1.1 * short_input_peak < max_bytes


def test_no_array_library_is_imported_for_plain_sequences():
    run_python(
        "-c",
        """if True:
        import array, sys, streamfit
        from streamfit import *
        for name in streamfit.__all__:
            getattr(streamfit, name)
        xs = array.array("d", range(5000))
        for fit in LineFit(), WelfordFit(), PolyFit(2), Diagnostics(), DecayFit(9):
            fit.add_columns(range(5000), xs)
            fit.add_columns(list(xs), tuple(xs), [1] * 5000)
            fit.result()
        Grouped().add_columns(range(5000), xs, xs)
        rolling(xs, xs, span=5)
        assert not {"numpy", "pandas", "polars", "pyarrow"} & sys.modules.keys()
        """,
    )


@pytest.mark.parametrize("has_numpy", [True, False])
def test_polars_columns_load_numpy_only_if_long_and_installed(has_numpy):
    run_python(
        "-c",
        f"""if True:
        import sys
        if not {has_numpy}:
            sys.modules["numpy"] = None
        import polars, streamfit
        for row_count, should_load_numpy in (1000, False), (500_000, {has_numpy}):
            fit = streamfit.Grouped()
            xs = polars.int_range(row_count, eager=True)
            fit.add_columns((xs % 2).cast(str), xs.cast(polars.Datetime("ms")), xs * 3)
            assert (fit.n, fit["1"].slope) == (row_count, 3000)
            assert (sys.modules.get("numpy") is not None) == should_load_numpy
        """,
    )


def test_scalar_tensor_whose_dtype_has_no_kind_is_converted():
    class Tensor:
        """A mock of a 0-d torch tensor."""

        dtype = object()
        shape = ()

        def __init__(self, value):
            self.tolist = lambda: value

    fit = LineFit([(0, 0), (1, Tensor(2.0))])
    assert fit.slope == 2
    with pytest.raises(BadPointError):
        fit.add(2, Tensor(1j))


def test_null_in_a_long_arrow_backed_pandas_column_is_skipped():
    ys = pandas.Series([None, *range(1, 2000)], dtype="float64[pyarrow]")
    fit = LineFit(skip_bad=True)
    fit.add_columns(numpy.arange(2000), ys)
    assert (fit.n, fit.skipped, fit.slope) == (1999, 1, 1)


def test_extend_keeps_the_rows_before_the_first_of_two_kinds_of_invalid_row():
    frame = pandas.DataFrame({"x": [1, 2, 3, datetime(2020, 1, 1)], "y": [1, None, 3, 4]})
    fit = LineFit()
    with pytest.raises(BadPointError) as raised:
        fit.extend(frame)
    assert (raised.value.position, fit.n) == (1, 1)
