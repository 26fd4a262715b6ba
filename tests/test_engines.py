"""The Dask and Spark examples, on real local clusters that use only the loopback interface.

The tests of an engine that is not installed are skipped. With STREAMFIT_ENGINES=required, as in CI,
they fail instead. The engines are imported inside the tests, so that collection does not need them.
"""

import importlib.util
import os
import shutil
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import pytest
from support import ROOT, run_python

from examples import shards
from examples.fleet import compute_timestamp_microseconds, make_reading
from streamfit import BadPointError, Grouped, LineFit, Trend

ROW_COUNT = 30_001
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
XY_COLUMNS = "time", "used_gb"
KEYED_COLUMNS = "host", *XY_COLUMNS
REQUIRED_MODULES = {"dask": ["distributed", "pyarrow"], "spark": ["pyspark", "pyarrow", "pandas"]}
# Daylight saving time ends in New York at 06:00 UTC, so an hour of these local times is ambiguous.
DST_ZONE = "America/New_York"
DST_END_POINTS = [
    (datetime(2025, 11, 2, 4, tzinfo=UTC) + timedelta(minutes=10 * i, microseconds=i), i * i / 7)
    for i in range(24)
]
ROWS_WITH_NULLS = [
    ("a", 1, 1.5),
    ("a", None, 2.0),
    ("a", 2**53 + 1, 4.0),  # changes if the nullable integer column is converted to floats
    ("b", 5, None),
    ("b", 6, 0.1),
]

parametrize_fit_class = pytest.mark.parametrize("fit_class", [LineFit, Trend])


def require_engine(engine):
    """Skip the test if "dask" or "spark" cannot run; fail it if STREAMFIT_ENGINES=required."""
    missing = [name for name in REQUIRED_MODULES[engine] if not importlib.util.find_spec(name)]
    if engine == "spark" and not shutil.which("java"):
        missing.append("java")
    if not missing:
        return
    message = f"{engine} requires {', '.join(missing)}: see the 'engines' extra"
    if os.environ.get("STREAMFIT_ENGINES") == "required":
        pytest.fail(message)
    pytest.skip(message)


@cache
def list_tuple_rows():
    """Return the rows of the examples' bags and RDDs, as (host, Unix seconds, GB used)."""
    return [make_reading(index) for index in range(ROW_COUNT)]


@cache
def list_frame_rows():
    """Return the rows of the examples' data frames, as (host, UTC datetime, GB used)."""
    return [
        (host, UNIX_EPOCH + timedelta(microseconds=compute_timestamp_microseconds(index)), y)
        for index, (host, _, y) in enumerate(list_tuple_rows())
    ]


def drop_keys(rows):
    """Return (x, y) for each (key, x, y) of `rows`."""
    return [(x, y) for _, x, y in rows]


def assert_same_state(actual, expected):
    """Assert that two accumulators have the same class and bit-identical serialized states."""
    assert type(actual) is type(expected)
    assert actual.to_dict() == expected.to_dict()


@pytest.fixture(scope="module", autouse=True)
def worker_environment():
    """Let workers import this checkout, and give them a time zone that exposes local times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("TZ", "Australia/Lord_Howe")
        yield


def test_pool_without_shards_returns_empty_fit():
    assert_same_state(shards.fit_shards([]), LineFit())


@pytest.mark.parametrize("engine", REQUIRED_MODULES)
@pytest.mark.parametrize("example", ["hosts", "frames"])
def test_example_prints_hosts_by_urgency(engine, example):
    require_engine(engine)
    output = run_python("-m", f"examples.{engine}_{example}", timeout=300).stdout
    assert output.startswith("web-2, from 50,000 readings, is due: reaches 200 in 2")
    hosts = [line.split(",")[0] for line in output.splitlines()]
    assert hosts == ["web-2", "web-1", "db-2", "db-1"]


class TestDask:
    """`fit_bag` and `fit_frame`, on a local Dask cluster of two workers."""

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def dask_cluster():
        """Run a local cluster as the default scheduler, for all tests of the class."""
        require_engine("dask")
        from dask.distributed import Client

        from examples.dask_hosts import start_local_cluster

        with start_local_cluster(worker_count=2) as cluster, Client(cluster):
            yield

    @pytest.mark.parametrize("scheduler", ["synchronous", "threads", "processes"])
    @pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
    def test_single_machine_schedulers_count_each_point_once(self, scheduler):
        import dask.bag

        from examples.dask_frames import create_fleet_frame, fit_frame
        from examples.dask_hosts import fit_bag

        with dask.config.set(scheduler=scheduler):
            bag = dask.bag.range(ROW_COUNT, npartitions=11).map(make_reading)
            bag_fit = fit_bag(bag, partial(Grouped, LineFit))
            assert_same_state(bag_fit, Grouped(LineFit, list_tuple_rows()))
            frame_fit = fit_frame(create_fleet_frame(ROW_COUNT, 11), Grouped, *KEYED_COLUMNS)
            assert_same_state(frame_fit, Grouped(LineFit, list_frame_rows()))

    @parametrize_fit_class
    def test_bag_fit_equals_single_process_fit(self, fit_class):
        import dask.bag

        from examples.dask_hosts import fit_bag

        expected = Grouped(fit_class, list_tuple_rows())
        for partition_count in 1, 40:
            bag = dask.bag.range(ROW_COUNT, npartitions=partition_count).map(make_reading)
            assert_same_state(fit_bag(bag, partial(Grouped, fit_class)), expected)
        ungrouped_fit = fit_bag(bag.map(lambda row: row[1:]), fit_class)
        assert_same_state(ungrouped_fit, fit_class(drop_keys(list_tuple_rows())))

    @parametrize_fit_class
    def test_frame_fit_equals_single_process_fit(self, fit_class):
        from examples.dask_frames import create_fleet_frame, fit_frame

        expected = Grouped(fit_class, list_frame_rows())
        frame = create_fleet_frame(ROW_COUNT, 7)
        shuffled_frame = frame.shuffle("used_gb", npartitions=13)
        for variant in frame, shuffled_frame, frame.astype({"host": "category"}):
            grouped_fit = fit_frame(variant, partial(Grouped, fit_class), *KEYED_COLUMNS)
            assert_same_state(grouped_fit, expected)
        ungrouped_fit = fit_frame(frame, fit_class, *XY_COLUMNS)
        assert_same_state(ungrouped_fit, fit_class(drop_keys(list_frame_rows())))

    @parametrize_fit_class
    def test_empty_inputs_and_partitions_add_no_points(self, fit_class):
        import dask.bag

        from examples.dask_frames import create_fleet_frame, fit_frame
        from examples.dask_hosts import fit_bag

        bag = dask.bag.range(40, npartitions=20)
        frame = create_fleet_frame(40, 20)
        make_grouped = partial(Grouped, fit_class)
        for make_fit, column_names in (fit_class, XY_COLUMNS), (make_grouped, KEYED_COLUMNS):
            for empty_bag in dask.bag.from_sequence([]), bag.filter(lambda _: False):
                assert_same_state(fit_bag(empty_bag, make_fit), make_fit())
            for empty_frame in create_fleet_frame(0, 1), frame[frame.used_gb < 0]:
                assert_same_state(fit_frame(empty_frame, make_fit, *column_names), make_fit())
        sparse_bag = bag.filter(lambda index: index < 3).map(make_reading)
        assert_same_state(fit_bag(sparse_bag, make_grouped), make_grouped(list_tuple_rows()[:3]))
        sparse_frame_fit = fit_frame(create_fleet_frame(3, 20), make_grouped, *KEYED_COLUMNS)
        assert_same_state(sparse_frame_fit, make_grouped(list_frame_rows()[:3]))

    def test_timestamps_keep_nanoseconds_across_dst_transition(self, tmp_path):
        import dask.dataframe
        import pandas

        from examples.dask_frames import fit_frame

        points = [(pandas.Timestamp(x) + pandas.Timedelta(7, "ns"), y) for x, y in DST_END_POINTS]
        table = pandas.DataFrame(points, columns=["x", "y"])
        table["x"] = table["x"].dt.tz_convert(DST_ZONE)
        dask.dataframe.from_pandas(table, npartitions=3).to_parquet(tmp_path)
        fit = fit_frame(dask.dataframe.read_parquet(tmp_path), LineFit, "x", "y")
        assert_same_state(fit, LineFit(points))
        assert fit != LineFit(DST_END_POINTS)

    def test_nulls_are_counted_with_skip_bad_and_otherwise_rejected(self):
        import dask.dataframe
        import pandas

        from examples.dask_frames import fit_frame

        nullable_columns = map(pandas.array, zip(*ROWS_WITH_NULLS))
        table = pandas.DataFrame(dict(zip(KEYED_COLUMNS, nullable_columns)))
        frame = dask.dataframe.from_pandas(table, 2)
        make_skipping_fit = partial(Grouped, skip_bad=True)
        fit = fit_frame(frame, make_skipping_fit, *KEYED_COLUMNS)
        assert_same_state(fit, make_skipping_fit(points=ROWS_WITH_NULLS))
        with pytest.raises(BadPointError, match="[xy] is"):
            fit_frame(frame, Grouped, *KEYED_COLUMNS)


class TestSpark:
    """`fit_rdd` and `fit_frame`, on local Spark with two worker threads."""

    @pytest.fixture(scope="class")
    @staticmethod
    def spark():
        """Yield a `SparkSession` in `DST_ZONE`, with several Arrow batches per partition."""
        require_engine("spark")
        from examples.spark_frames import create_session
        from examples.spark_hosts import start_local_spark

        with start_local_spark(worker_count=2) as context:
            spark = create_session(context)
            spark.conf.set("spark.sql.session.timeZone", DST_ZONE)
            spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 3000)
            yield spark

    @parametrize_fit_class
    def test_rdd_fit_equals_single_process_fit(self, spark, fit_class):
        from examples.spark_hosts import fit_rdd

        expected = Grouped(fit_class, list_tuple_rows())
        rdd = spark.sparkContext.range(ROW_COUNT, numSlices=7).map(make_reading)
        for variant in rdd.coalesce(1), rdd.repartition(13):
            assert_same_state(fit_rdd(variant, partial(Grouped, fit_class)), expected)
        ungrouped_fit = fit_rdd(rdd.map(lambda row: row[1:]), fit_class)
        assert_same_state(ungrouped_fit, fit_class(drop_keys(list_tuple_rows())))

    @parametrize_fit_class
    def test_frame_fit_equals_single_process_fit(self, spark, fit_class):
        from examples.spark_frames import create_fleet_frame, fit_frame

        expected = Grouped(fit_class, list_frame_rows())
        frame = create_fleet_frame(spark, ROW_COUNT, 3)
        for variant in frame, frame.repartition(13):
            grouped_fit = fit_frame(variant, partial(Grouped, fit_class), *KEYED_COLUMNS)
            assert_same_state(grouped_fit, expected)
        ungrouped_fit = fit_frame(frame, fit_class, *XY_COLUMNS)
        assert_same_state(ungrouped_fit, fit_class(drop_keys(list_frame_rows())))

    @parametrize_fit_class
    def test_empty_inputs_and_partitions_add_no_points(self, spark, fit_class):
        from examples.spark_frames import create_fleet_frame, fit_frame
        from examples.spark_hosts import fit_rdd

        context = spark.sparkContext
        frame = create_fleet_frame(spark, 40, 4)
        make_grouped = partial(Grouped, fit_class)
        for make_fit, column_names in (fit_class, XY_COLUMNS), (make_grouped, KEYED_COLUMNS):
            for empty_rdd in context.emptyRDD(), context.parallelize([], 4):
                assert_same_state(fit_rdd(empty_rdd, make_fit), make_fit())
            for empty_frame in frame.limit(0), frame.where("used_gb < 0"):
                assert_same_state(fit_frame(empty_frame, make_fit, *column_names), make_fit())
        sparse_rdd = context.range(3, numSlices=6).map(make_reading)
        assert_same_state(fit_rdd(sparse_rdd, make_grouped), make_grouped(list_tuple_rows()[:3]))
        sparse_frame_fit = fit_frame(create_fleet_frame(spark, 3, 6), make_grouped, *KEYED_COLUMNS)
        assert_same_state(sparse_frame_fit, make_grouped(list_frame_rows()[:3]))

    def test_timestamps_keep_microseconds_across_dst_transition(self, spark):
        from examples.spark_frames import fit_frame

        naive_points = [(x.replace(tzinfo=None), y) for x, y in DST_END_POINTS]
        for points, sql_type in (DST_END_POINTS, "timestamp"), (naive_points, "timestamp_ntz"):
            text_rows = [(str(x), y) for x, y in points]
            text_frame = spark.createDataFrame(text_rows, "x string, y double")
            frame = text_frame.withColumn("x", text_frame.x.cast(sql_type))
            assert_same_state(fit_frame(frame, LineFit, "x", "y"), LineFit(points))

    def test_nulls_are_counted_with_skip_bad_and_otherwise_rejected(self, spark):
        from pyspark.errors import PythonException

        from examples.spark_frames import fit_frame

        frame = spark.createDataFrame(ROWS_WITH_NULLS, "host string, time long, used_gb double")
        make_skipping_fit = partial(Grouped, skip_bad=True)
        fit = fit_frame(frame, make_skipping_fit, *KEYED_COLUMNS)
        assert_same_state(fit, make_skipping_fit(points=ROWS_WITH_NULLS))
        with pytest.raises(PythonException, match="BadPointError.* [xy] is None"):
            fit_frame(frame, Grouped, *KEYED_COLUMNS)
