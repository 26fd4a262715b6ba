"""Forecast each host from a Spark data frame: `python -m examples.spark_frames`."""

import pickle
from functools import partial, reduce
from operator import iadd

import pyarrow
from pyspark.sql import SparkSession, functions

from examples.fleet import HOSTS, compute_timestamp_microseconds, compute_used_gb, print_report
from examples.spark_hosts import start_local_spark
from streamfit import Grouped, Trend


def fit_frame(frame, make_fit, *column_names):
    """Fit the named columns of each Spark partition with a new `make_fit()`, and return the sum."""

    def fit_partition(batches):
        """Fit a partition's Arrow batches, and yield one row with the pickled accumulator."""
        fit = make_fit()
        for batch in batches:
            fit.add_columns(*batch.columns)
        yield pyarrow.RecordBatch.from_pydict({"fit": [pickle.dumps(fit)]})

    # Arrow keeps timestamps as instants. `mapInPandas` and `rdd` convert them to local times.
    rows = frame.select(*column_names).mapInArrow(fit_partition, "fit binary").collect()
    return reduce(iadd, (pickle.loads(row.fit) for row in rows), make_fit())


def create_session(context):
    """Return a `SparkSession` on `context` that sends large Arrow batches to Python."""
    spark = SparkSession(context)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 200_000)
    # With any lower limit, the JVM measures the batch after each row, at several times the cost.
    spark.conf.set("spark.sql.execution.arrow.maxBytesPerBatch", 2**31 - 1)
    return spark


def create_fleet_frame(spark, row_count, partition_count):
    """Return a Spark frame of `row_count` synthetic readings, which the JVM generates."""
    index = functions.col("id")
    return spark.range(row_count, numPartitions=partition_count).select(
        functions.lit(HOSTS)[index % len(HOSTS)].alias("host"),
        functions.timestamp_micros(compute_timestamp_microseconds(index)).alias("time"),
        compute_used_gb(index).alias("used_gb"),
    )


if __name__ == "__main__":
    with start_local_spark(worker_count=2) as context:
        frame = create_fleet_frame(create_session(context), 200_000, partition_count=8)
        print_report(fit_frame(frame, partial(Grouped, Trend), "host", "time", "used_gb"))
