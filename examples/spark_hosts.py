"""Forecast each host from a Spark RDD: `python -m examples.spark_hosts`."""

import os
import sys
from functools import partial
from operator import add

from pyspark import SparkConf, SparkContext

from examples.fleet import make_reading, print_report
from streamfit import Grouped, Trend


def fit_rdd(rdd, make_fit):
    """Fit each partition of an RDD of points with `make_fit(points)`, and return the sum."""
    return rdd.mapPartitions(lambda rows: [make_fit(rows)]).treeAggregate(make_fit(), add, add)


def start_local_spark(worker_count):
    """Start Spark on the loopback interface with `worker_count` threads; return its context."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkContext(
        f"local[{worker_count}]", "host trends", conf=SparkConf().setAll(list(settings.items()))
    )


if __name__ == "__main__":
    with start_local_spark(worker_count=2) as context:
        rdd = context.range(200_000, numSlices=8).map(make_reading)
        print_report(fit_rdd(rdd, partial(Grouped, Trend)))
