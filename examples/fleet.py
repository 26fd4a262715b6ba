"""Synthetic disk usage of four hosts, and the report that the Dask and Spark examples print.

Each reading is a function of its index, so a worker can generate any partition independently.
"""

from datetime import timedelta

from streamfit import Alert

HOSTS = ["db-1", "db-2", "web-1", "web-2"]
ALERT = Alert(above=200, within=timedelta(days=30))  # the threshold is in GB
READINGS_PER_DAY = 4 * 86_400  # of all hosts together


def compute_timestamp_microseconds(index):
    """Return the Unix time of reading number `index` in microseconds, at four readings a second."""
    return 1_760_000_000_000_000 + index * 250_000


def compute_used_gb(index):
    """Return the disk usage in GB of reading number `index`. Host k grows by k + 1 GB a day.

    `index` may be an integer, an array or a Spark column, with bit-identical results.
    """
    growth = (index % len(HOSTS) + 1) * index / READINGS_PER_DAY
    pseudorandom_noise = (index * 7919 % 1009 - 504) / 25_000
    return 100 + growth + pseudorandom_noise


def make_reading(index):
    """Return reading number `index` as (host, Unix seconds, GB used)."""
    host = HOSTS[index % len(HOSTS)]
    return host, compute_timestamp_microseconds(index) / 1e6, compute_used_gb(index)


def print_report(trends):
    """Print the alert status of each host in the `Grouped` `trends`, the most urgent first."""
    for host, status in ALERT.rank(trends):
        detail = status.crossing.describe("day") if status.crossing else status.reason
        print(f"{host}, from {trends[host].n:,} readings, is {status.state}: {detail}")
