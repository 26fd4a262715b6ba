"""Time Dask and Spark on two local workers: `python -m benchmarks.engines [ROW_COUNT]`.

Times are wall-clock times. They include generating the synthetic rows, and exclude starting the
cluster and a warm-up job. Bags and RDDs get a twentieth of the rows. The run fails unless every
result is bit-identical to that of a single process.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # set before NumPy is imported; the workers inherit it

import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import dask.bag
from dask.distributed import Client

from benchmarks.timing import describe_machine, print_table_row
from examples import dask_frames, dask_hosts, spark_frames, spark_hosts
from examples.fleet import HOSTS, make_reading
from streamfit import Grouped, LineFit, Trend

DEFAULT_ROW_COUNT = 100_000_000
WORKER_COUNT = 2
PARTITION_COUNT = 16
FRAME_ROWS_PER_TUPLE = 20  # tuples are slower than frames, so they get fewer rows
MIN_ROW_COUNT = FRAME_ROWS_PER_TUPLE * PARTITION_COUNT  # one tuple per partition
TARGET_SPEEDUP = 10  # rows per second of a frame, divided by those of a bag or an RDD
DASK_PARTITION_SIZE = 10**6  # approximate rows; a pandas partition is held in memory whole
# Rows per call in one process. It is prime, so its chunks differ from every engine's partitions.
REFERENCE_CHUNK_SIZE = 999_983


class Job(NamedTuple):
    """A factory of empty accumulators, and the names of the columns to add to them."""

    make_fit: Callable
    column_names: tuple[str, ...]


class Engine(NamedTuple):
    """A cluster's functions for creating the synthetic rows and fitting them.

    Attributes:
        name: The label in the table.
        create_tuples: A function of a row count that returns a bag or an RDD of readings.
        fit_tuples: A function of (bag or RDD, make_fit) that returns the merged accumulator.
        create_frame: A function of a row count that returns a data frame of readings.
        fit_frame: A function of (frame, make_fit, *column_names) that returns the same.
    """

    name: str
    create_tuples: Callable
    fit_tuples: Callable
    create_frame: Callable
    fit_frame: Callable


TUPLE_JOB_NAME = "A line for each host"  # the only job that also runs on tuples
JOBS = {
    "One line": Job(LineFit, ("time", "used_gb")),
    TUPLE_JOB_NAME: Job(partial(Grouped, LineFit), ("host", "time", "used_gb")),
    "A `Trend` for each host": Job(partial(Grouped, Trend), ("host", "time", "used_gb")),
}


def fit_in_one_process(row_count, job):
    """Return the accumulator of `job` for `row_count` synthetic rows, added as pandas chunks."""
    fit = job.make_fit()
    for start in range(0, row_count, REFERENCE_CHUNK_SIZE):
        stop = min(start + REFERENCE_CHUNK_SIZE, row_count)
        rows = dask_frames.create_partition(range(start, stop))
        fit.add_columns(*[rows[name] for name in job.column_names])
    return fit


def benchmark_job(label, job_name, row_count, action, expected_fit=None, baseline_rate=None):
    """Time `action`, print a table row, and return (its accumulator, rows per second).

    Exits the program unless the accumulator has `row_count` points and the state of `expected_fit`,
    if given. With `baseline_rate`, in rows per second, the row also shows the speedup over it.
    """
    start = time.perf_counter()
    fit = action()
    seconds = time.perf_counter() - start
    if fit.n != row_count:
        sys.exit(f"{label}, {job_name}: n must equal row_count={row_count}; got {fit.n}")
    if expected_fit is not None and fit.to_dict() != expected_fit.to_dict():
        sys.exit(f"{label}, {job_name}: the state differs from that of a single process")
    rate = row_count / seconds
    speedup = f"{rate / baseline_rate:.1f}" if baseline_rate else ""
    print_table_row(
        label, job_name, f"{row_count:,}", f"{seconds:.1f}", f"{rate / 1e6:.2f}", speedup
    )
    return fit, rate


def benchmark_one_process(row_count):
    """Time every job without a cluster. Return (the fit of the tuples, {job name: frame fit})."""
    tuple_count = row_count // FRAME_ROWS_PER_TUPLE
    make_fit = JOBS[TUPLE_JOB_NAME].make_fit
    tuple_fit, _ = benchmark_job(
        "One process, tuples",
        TUPLE_JOB_NAME,
        tuple_count,
        lambda: make_fit(map(make_reading, range(tuple_count))),
    )
    frame_fits = {}
    for job_name, job in JOBS.items():
        action = partial(fit_in_one_process, row_count, job)
        frame_fits[job_name], _ = benchmark_job("One process, frames", job_name, row_count, action)
    return tuple_fit, frame_fits


def benchmark_engine(engine, row_count, expected_tuple_fit, expected_frame_fits):
    """Time the tuple job and each frame job on `engine`, and verify them against expected fits."""
    tuple_count = row_count // FRAME_ROWS_PER_TUPLE
    make_fit = JOBS[TUPLE_JOB_NAME].make_fit
    engine.fit_tuples(engine.create_tuples(PARTITION_COUNT), make_fit)  # warm-up
    _, tuple_rate = benchmark_job(
        f"{engine.name}, tuples",
        TUPLE_JOB_NAME,
        tuple_count,
        lambda: engine.fit_tuples(engine.create_tuples(tuple_count), make_fit),
        expected_fit=expected_tuple_fit,
    )
    for job_name, job in JOBS.items():
        warm_up_frame = engine.create_frame(row_count // 100)
        engine.fit_frame(warm_up_frame, job.make_fit, *job.column_names)
        frame = engine.create_frame(row_count)
        benchmark_job(
            f"{engine.name}, frame",
            job_name,
            row_count,
            partial(engine.fit_frame, frame, job.make_fit, *job.column_names),
            expected_fit=expected_frame_fits[job_name],
            baseline_rate=tuple_rate,
        )


def build_dask_engine():
    """Return the `Engine` that runs on the current Dask client."""
    return Engine(
        name="Dask",
        create_tuples=lambda row_count: dask.bag.range(row_count, npartitions=PARTITION_COUNT).map(
            make_reading
        ),
        fit_tuples=dask_hosts.fit_bag,
        create_frame=lambda row_count: dask_frames.create_fleet_frame(
            row_count, max(row_count // DASK_PARTITION_SIZE, PARTITION_COUNT)
        ),
        fit_frame=dask_frames.fit_frame,
    )


def build_spark_engine(context):
    """Return the `Engine` that runs on the `SparkContext` `context`."""
    spark = spark_frames.create_session(context)
    return Engine(
        name="Spark",
        create_tuples=lambda row_count: context.range(row_count, numSlices=PARTITION_COUNT).map(
            make_reading
        ),
        fit_tuples=spark_hosts.fit_rdd,
        create_frame=lambda row_count: spark_frames.create_fleet_frame(
            spark, row_count, PARTITION_COUNT
        ),
        fit_frame=spark_frames.fit_frame,
    )


def main(row_count):
    """Print the throughput of one process, Dask and Spark on `row_count` rows, and state sizes."""
    if row_count < MIN_ROW_COUNT:
        sys.exit(
            f"ROW_COUNT must be at least {MIN_ROW_COUNT}, to fill every partition; got {row_count}"
        )
    print(f"{describe_machine()}; {len(HOSTS)} hosts, {WORKER_COUNT} workers\n")
    speedup_title = f"Over tuples (aim {TARGET_SPEEDUP})"
    print_table_row("Where", "Job", "Rows", "Seconds", "Million rows a second", speedup_title)
    print("|---|---|--:|--:|--:|--:|")
    tuple_fit, frame_fits = benchmark_one_process(row_count)
    with dask_hosts.start_local_cluster(WORKER_COUNT) as cluster, Client(cluster):
        benchmark_engine(build_dask_engine(), row_count, tuple_fit, frame_fits)
    with spark_hosts.start_local_spark(WORKER_COUNT) as context:
        benchmark_engine(build_spark_engine(context), row_count, tuple_fit, frame_fits)
    print("\nEvery run gave the bits of one process. Pickled state, in bytes:")
    for job_name, fit in frame_fits.items():
        print(f"{job_name}: {len(pickle.dumps(fit)):,}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_ROW_COUNT)
