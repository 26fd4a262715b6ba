"""Forecast each host from a Dask data frame: `python -m examples.dask_frames`."""

from functools import partial, reduce
from operator import iadd

import dask.dataframe
import numpy
import pandas
from dask.distributed import Client

from examples.dask_hosts import start_local_cluster
from examples.fleet import HOSTS, compute_timestamp_microseconds, compute_used_gb, print_report
from streamfit import Grouped, Trend


def fit_frame(frame, make_fit, *column_names):
    """Fit the named columns of each Dask partition with a new `make_fit()`, and return the sum."""

    def fit_partition(rows):
        """Fit one pandas partition, and return a series that holds only its accumulator."""
        fit = make_fit()
        fit.add_columns(*[rows[name] for name in column_names])
        return pandas.Series([fit], dtype=object)

    # Selecting first lets Dask read only these columns.
    fits = frame[list(column_names)].map_partitions(fit_partition, meta=(None, object))
    return reduce(iadd, fits.compute(), make_fit())


def create_partition(index_range):
    """Return a pandas frame of the synthetic readings whose indices are in `index_range`."""
    indices = numpy.arange(index_range.start, index_range.stop)
    timestamps = compute_timestamp_microseconds(indices).view("datetime64[us]")
    return pandas.DataFrame(
        {
            "host": pandas.array(HOSTS, "string[pyarrow]").take(indices % len(HOSTS)),
            "time": pandas.DatetimeIndex(timestamps, tz="UTC"),
            "used_gb": compute_used_gb(indices),
        }
    )


def create_fleet_frame(row_count, partition_count):
    """Return a lazy Dask frame of `row_count` synthetic readings, in nearly equal partitions."""
    index_ranges = [
        range(row_count * i // partition_count, row_count * (i + 1) // partition_count)
        for i in range(partition_count)
    ]
    return dask.dataframe.from_map(create_partition, index_ranges, meta=create_partition(range(0)))


if __name__ == "__main__":
    with start_local_cluster(worker_count=2) as cluster, Client(cluster):
        frame = create_fleet_frame(200_000, partition_count=8)
        print_report(fit_frame(frame, partial(Grouped, Trend), "host", "time", "used_gb"))
