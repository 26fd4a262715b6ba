"""Grids of cells over x, buckets of exact sums, and the assignment of readings to buckets.

A cell is one day times 2 ** level wide, and is aligned to a multiple of its width. Its key is
exactly ⌊x / width⌋. It lies inside one cell of every coarser level, whose key is its own key
shifted right.

The top level is the finest at which at most `MAX_TOP_CELLS` cells are occupied. At each level, the
last `SPLIT_CELL_COUNT` occupied cells are split into halves, down to `MAX_TIER_DEPTH` levels below
the top. A reading is summed in the one cell that contains it and is not split. A tier holds the
buckets of those cells at one level.

Adding readings can move a cell out of the last `SPLIT_CELL_COUNT`, but never back in. The tiers
therefore depend only on the set of readings, and the tiers of two shards merge exactly.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import inf, nextafter
from typing import NamedTuple, cast

from streamfit.core.exact.layout import ExactSums, LineState
from streamfit.core.inputs.times import get_ticks_per_unit
from streamfit.core.serialization.encoding import create_invalid_state_error
from streamfit.core.summary import make_named_tuple
from streamfit.regression.line import LINE_SUMMARY

# At this level, no two floats share a cell.
FINEST_LEVEL = -1121
# Occupied cells at the top level.
MAX_TOP_CELLS = 32
# Cells that are split at each level, so that the next level has its last 16 cells. Forecasts scored
# no better with more.
SPLIT_CELL_COUNT = 8
# Levels below the top. This many resolve the last readings of a stream of a hundred million.
MAX_TIER_DEPTH = 20

type Reading = tuple[float, float, float]  # x, y, weight
# A cell's key, and the start and stop indices of the sorted xs that lie in it.
type CellRun = tuple[int, int, int]


def get_day_length(axis: str) -> int:
    """Return a day in units of x for the kind `axis`: nanoseconds for times, else seconds."""
    return 86_400 * get_ticks_per_unit(axis)


class Grid(NamedTuple):
    """A partition of x into cells of width `day_length * 2 ** level`."""

    day_length: int  # in internal units of x
    level: int = FINEST_LEVEL

    def get_key(self, x: float) -> int:
        """Return the index of the grid cell that contains `x`, which is exactly ⌊x / width⌋."""
        day_length, level = self
        numerator, denominator = x.as_integer_ratio()
        if level < 0:
            return (numerator << -level) // (denominator * day_length)
        return numerator // (denominator * day_length << level)

    def get_cell_start(self, key: int) -> float:
        """Return the least x, as a float or an integer, in or after the cell with index `key`."""
        day_length, level = self
        if level >= 0:
            return key * day_length << level
        numerator, denominator = key * day_length, 1 << -level
        if abs(numerator) >> 52 >= denominator:  # every float of this magnitude is an integer
            return -(-numerator // denominator)
        nearest = numerator / denominator
        return nearest if self.get_key(nearest) >= key else nextafter(nearest, inf)

    def partition_xs(self, xs: Sequence[float], max_cells: int) -> tuple[Grid, list[CellRun]]:
        """Return the finest grid on which sorted `xs` occupy at most `max_cells`, and those cells.

        The grid is never finer than this one. Each cell is (cell index, start, stop), where
        `xs[start:stop]` lie in it.
        """
        grid = self
        while True:
            runs = grid.find_last_runs(xs, max_cells)
            _, uncovered_count, _ = runs[0]
            if not uncovered_count:
                return grid, runs
            # A sample of the keys gives a lower bound on the level, which skips most levels.
            stride = len(xs) // (2 * max_cells) + 1
            sample_keys = map(grid.get_key, [*xs[::stride], xs[uncovered_count - 1]])
            grid = grid.coarsen_to_fit([*sample_keys, *[key for key, _, _ in runs]], max_cells)

    def coarsen_to_fit(self, keys: Iterable[int], max_cells: int) -> Grid:
        """Return the finest grid on which this grid's cells `keys` merge into at most `max_cells`.

        `keys` are cell indices. The result is this grid if there are few enough already.
        """
        distinct_keys = set(keys)
        if len(distinct_keys) <= max_cells:
            return self
        # Adjacent keys merge once their differing bits are shifted out; across zero they never do.
        merge_shifts = sorted(
            (a ^ b).bit_length() for a, b in pairwise(sorted(distinct_keys)) if a ^ b > 0
        )
        excess_count = len(distinct_keys) - max_cells
        return Grid(self.day_length, self.level + merge_shifts[excess_count - 1])

    def find_last_runs(self, xs: Sequence[float], max_cells: int) -> list[CellRun]:
        """Return (cell index, start, stop) for the last `max_cells` cells that sorted `xs` occupy.

        `xs[start:stop]` lie in that cell. The cells are in ascending order.
        """
        runs: list[CellRun] = []
        stop = len(xs)
        while stop and len(runs) < max_cells:
            key = self.get_key(xs[stop - 1])
            start = bisect_left(xs, self.get_cell_start(key), 0, stop)
            runs.append((key, start, stop))
            stop = start
        return runs[::-1]


class Bucket(NamedTuple):
    """The exact line sums of the readings in one cell, with the extremes of their x and y."""

    key: int  # of the cell
    first: float  # the minimum x
    last: float  # the maximum x
    low: float  # the minimum y
    high: float  # the maximum y
    sums: ExactSums

    @property
    def n(self) -> int:
        """The number of readings."""
        return self.sums[0]

    def merge_with(self, other: Bucket, key: int) -> Bucket:
        """Return a bucket with the combined sums and extremes of this one and `other`.

        `key` is the index of the grid cell that the result belongs to.
        """
        _, first, last, low, high, sums = self
        _, other_first, other_last, other_low, other_high, other_sums = other
        # The comparisons are inlined, because `min` and `max` would cost more than all the rest.
        return make_named_tuple(Bucket, (
            key,
            first if first < other_first else other_first,
            last if last > other_last else other_last,
            low if low < other_low else other_low,
            high if high > other_high else other_high,
            LINE_SUMMARY.merge_states(sums, other_sums),
        ))  # fmt: skip

    def validate_sums(self) -> None:
        """Raise `StateError` if the sums are invalid, empty, or contradict the x and y extremes."""
        sums = cast(LineState, self.sums)
        LINE_SUMMARY.validate_state(sums)
        n, (x_scale, y_scale, _), weight, sum_x, sum_y, sum_xx, _, sum_yy = sums
        if not (
            n > 0
            and _are_sums_within(self.first, self.last, weight, sum_x, sum_xx, x_scale)
            and _are_sums_within(self.low, self.high, weight, sum_y, sum_yy, y_scale)
        ):
            raise create_invalid_state_error(
                f"a bucket must have n > 0, and sums that lie between its extremes; got n={n}, "
                f"x from {self.first} to {self.last}, and y from {self.low} to {self.high}"
            )


class Tier(NamedTuple):
    """The buckets of the cells at one level that are not split."""

    level: int
    split_from: float  # the key of the first cell that is split; -inf if all are
    buckets: tuple[Bucket, ...]  # in key order


def merge_buckets_by_cell(buckets: Iterable[Bucket], shift: int = 0) -> list[Bucket]:
    """Merge the `buckets` (sums of readings) that share a grid cell, and sort them by cell index.

    The cells are first made 2 ** `shift` times as wide.
    """
    bucket_by_key: dict[int, Bucket] = {}
    for bucket in buckets:
        key = bucket.key >> shift
        if key in bucket_by_key:
            bucket_by_key[key] = bucket_by_key[key].merge_with(bucket, key)
        elif shift:  # `_replace(key=key)`, inlined for speed
            bucket_by_key[key] = make_named_tuple(Bucket, (key, *bucket[1:]))
        else:
            bucket_by_key[key] = bucket
    return sorted(bucket_by_key.values())


def build_tiers(
    buckets_by_level: Mapping[int, Sequence[Bucket]], recent_xs: Sequence[float], top_grid: Grid
) -> list[Tier]:
    """Merge buckets into tiers, and return the tiers from the coarsest to the finest.

    A bucket holds the sums of the readings in one grid cell, and a tier holds the buckets of one
    level (log2 of the cell width). Finer tiers cover more recent x. The result depends only on the
    set of readings.

    Args:
        buckets_by_level: At least one bucket. They may share a cell, or be finer than necessary.
        recent_xs: The x of the readings that are in no bucket, since they occupy cells too.
        top_grid: The finest grid that the coarsest tier may have.
    """
    day_length = top_grid.day_length
    coarsest_level = max(top_grid.level, *buckets_by_level)
    finest_level = max(min(buckets_by_level), coarsest_level - MAX_TIER_DEPTH)
    recent_keys = set(map(Grid(day_length, finest_level).get_key, recent_xs))

    coarse_keys = [
        bucket.key >> (coarsest_level - level)
        for level, buckets in buckets_by_level.items()
        for bucket in buckets
    ]
    coarse_keys += [key >> (coarsest_level - finest_level) for key in recent_keys]
    top_level = Grid(day_length, coarsest_level).coarsen_to_fit(coarse_keys, MAX_TOP_CELLS).level
    bottom_level = max(finest_level, get_bottom_level(top_level))

    # Work upwards. A bucket stays at its level if its parent cell is split, and is promoted if not.
    occupied_keys = {key >> (bottom_level - finest_level) for key in recent_keys}
    promoted: list[Bucket] = []
    for level, unmerged in buckets_by_level.items():
        if level < bottom_level:
            promoted += merge_buckets_by_cell(unmerged, bottom_level - level)
    split_from = _find_first_split_key(occupied_keys)
    tiers = []
    for level in range(bottom_level, top_level + 1):
        buckets = merge_buckets_by_cell([*promoted, *buckets_by_level.get(level, ())])
        keys = [bucket.key for bucket in buckets]
        occupied_keys = {key >> 1 for key in (*occupied_keys, *keys)}  # now of the parent level
        parent_split_from = _find_first_split_key(occupied_keys) if level < top_level else -inf
        promoted_count = bisect_left(keys, 2 * parent_split_from)
        tiers.append(Tier(level, split_from, tuple(buckets[promoted_count:])))
        promoted = merge_buckets_by_cell(buckets[:promoted_count], 1)
        split_from = parent_split_from
    return tiers[::-1]


def group_buckets_by_level(tiers: Iterable[Tier]) -> dict[int, list[Bucket]]:
    """Return new lists of the buckets of `tiers`, by grid level (log2 of the cell width in days).

    A tier holds the buckets, or per-cell sums, of one level. Levels without buckets are omitted.
    """
    buckets_by_level: dict[int, list[Bucket]] = {}
    for level, _, buckets in tiers:
        if buckets:
            buckets_by_level.setdefault(level, []).extend(buckets)
    return buckets_by_level


def get_bottom_level(top_level: int) -> int:
    """Return the finest grid level that a history may use if its coarsest is `top_level`.

    A level is log2 of the cell width in days.
    """
    return max(top_level - MAX_TIER_DEPTH, FINEST_LEVEL)


def _find_first_split_key(occupied_keys: Iterable[int]) -> float:
    """Return the index of the first grid cell to split in two, of the cells `occupied_keys`.

    The last `SPLIT_CELL_COUNT` occupied cells are split. If there are fewer, return -inf.
    """
    keys = sorted(occupied_keys)
    return keys[-SPLIT_CELL_COUNT] if len(keys) >= SPLIT_CELL_COUNT else -inf


def _are_sums_within(
    low: float, high: float, weight: int, sum_v: int, sum_vv: int, scale: int
) -> bool:
    """Return whether low ≤ high and Σw(v − low)(high − v) ≥ 0, as for values v in that range.

    `weight`, `sum_v` and `sum_vv` are Σw, Σwv and Σwv², with each v multiplied by 2 ** `scale`.
    """
    low_numerator, low_denominator = low.as_integer_ratio()
    high_numerator, high_denominator = high.as_integer_ratio()
    # The terms of (low + high)·Σwv − Σwv² − low·high·Σw, over one positive denominator.
    linear = (low_numerator * high_denominator + high_numerator * low_denominator) * sum_v << scale
    quadratic = low_denominator * high_denominator * sum_vv
    constant = low_numerator * high_numerator * weight << 2 * scale
    return low <= high and linear - quadratic - constant >= 0
