"""Forecast each host from a Dask bag: `python -m examples.dask_hosts`."""

from functools import partial

import dask.bag
from dask.distributed import Client, LocalCluster

from examples.fleet import make_reading, print_report
from streamfit import Grouped, Trend


def fit_bag(bag, make_fit):
    """Fit each partition of a Dask bag of points with `make_fit(points)`, and return the sum."""
    # Each partition needs its own accumulator. `fold` would share its initial accumulator between
    # partitions, and count points several times.
    return bag.reduction(make_fit, lambda fits: sum(fits, make_fit())).compute()


def start_local_cluster(worker_count):
    """Start and return a Dask cluster of single-threaded workers on the loopback interface."""
    return LocalCluster(
        n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )


if __name__ == "__main__":
    with start_local_cluster(worker_count=2) as cluster, Client(cluster):
        bag = dask.bag.range(200_000, npartitions=8).map(make_reading)
        print_report(fit_bag(bag, partial(Grouped, Trend)))
