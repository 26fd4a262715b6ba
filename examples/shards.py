"""Fit shards in worker processes, and merge them into a result bit-identical to a single pass."""

import random
from itertools import chain
from multiprocessing import Pool

from streamfit import LineFit

SHARD_SIZE = 25_000  # points


def read_shard(shard_index):
    """Yield the synthetic (x, y) of one shard. A real job would read a file or a partition."""
    rng = random.Random(shard_index)
    for i in range(shard_index * SHARD_SIZE, (shard_index + 1) * SHARD_SIZE):
        yield 1_760_000_000 + i / 100, 20 + i * 1e-5 + rng.gauss(0, 0.5)


def fit_shard(shard_index):
    """Return a `LineFit` of the points of one shard."""
    return LineFit(read_shard(shard_index))


def fit_shards(shard_indices):
    """Fit the shards in two worker processes, and return their merged `LineFit`."""
    with Pool(2) as pool:
        return sum(pool.imap_unordered(fit_shard, shard_indices), LineFit())


if __name__ == "__main__":
    merged_fit = fit_shards(range(8))
    single_pass_fit = LineFit(chain.from_iterable(map(read_shard, range(8))))
    print(merged_fit.result())
    print("same as one pass:", merged_fit == single_pass_fit)
