"""`History`, the state of a `Trend`, and the compaction of readings into buckets and slots.

A history keeps its last readings unchanged, and the exact sums of all earlier ones in buckets. For
seasonality, it also keeps the sums of x and y over the last three weeks in three-hour slots.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

from streamfit.core.exact.kernels import sum_line_terms_by_slice
from streamfit.core.exact.layout import LINE_LAYOUT, ExactSums
from streamfit.core.exact.vector import (
    get_min_max,
    get_sort_indices,
    is_ascending,
    take_indices,
    to_searchable_view,
)
from streamfit.core.summary import Chunk, make_named_tuple
from streamfit.forecasting.history.buckets import (
    MAX_TOP_CELLS,
    SPLIT_CELL_COUNT,
    Bucket,
    CellRun,
    Grid,
    Reading,
    Tier,
    build_tiers,
    get_bottom_level,
    group_buckets_by_level,
)
from streamfit.regression.line import LINE_SUMMARY

# Readings that a compacted history keeps unchanged. A reading takes a tenth of the memory of a
# bucket, so they replace the finest tiers.
RECENT_READING_COUNT = 64
# The grid level of a slot, which is an eighth of a day wide.
SLOT_LEVEL = -3
# Occupied slots that are kept: three weeks, if none is empty.
MAX_SLOT_COUNT = 168
# Readings in a cell from which a separate call of the summation kernel repays its set-up.
_MIN_LONG_RUN_LENGTH = 256

type SlotRow = tuple[int, int, int, int]  # a slot's key, and its Σw, Σwx and Σwy


class Slots(NamedTuple):
    """The exact sums of the last occupied slots, as columns, which take a third less memory."""

    scales: tuple[int, ...] = (0, 0, 0)  # of x, y and weight, as in `ExactSums`
    keys: Sequence[int] = ()  # ascending
    totals: Sequence[int] = ()  # Σw
    sums_x: Sequence[int] = ()  # Σwx
    sums_y: Sequence[int] = ()  # Σwy

    def iter_rows(self) -> Iterator[SlotRow]:
        """Return an iterator of (index, Σw, Σwx, Σwy) for each three-hour slot, oldest first."""
        return zip(self.keys, self.totals, self.sums_x, self.sums_y)

    def list_keyed_sums(self) -> list[tuple[int, ExactSums]]:
        """Return (index, sums) for each three-hour slot, in the form that `add_keyed_sums` takes.

        The sums have a count of 0 and no second-order terms, since slots do not store those.
        """
        return [(key, (0, self.scales, *totals)) for key, *totals in self.iter_rows()]

    def add_keyed_sums(self, keyed_sums: Iterable[tuple[int, ExactSums]]) -> Slots:
        """Return new three-hour slots, with each (slot index, regression sums) added to its slot.

        Only the last `MAX_SLOT_COUNT` slots are kept.
        """
        keyed_sums = list(keyed_sums)
        if not keyed_sums:
            return self
        scales = tuple(map(max, self.scales, *{sums[1] for _, sums in keyed_sums}))
        row_by_key = dict(zip(self.keys, self._rescale_sums(scales).iter_rows()))
        for key, (_, added_scales, *totals) in keyed_sums:
            if added_scales == scales:
                weight, sum_x, sum_y = totals[:3]
            else:
                weight, sum_x, sum_y = _rescale_totals(totals, added_scales, scales)
            if key in row_by_key:
                _, old_weight, old_sum_x, old_sum_y = row_by_key[key]
                weight += old_weight
                sum_x += old_sum_x
                sum_y += old_sum_y
            row_by_key[key] = key, weight, sum_x, sum_y
        last_rows = sorted(row_by_key.values())[-MAX_SLOT_COUNT:]
        return Slots(scales, *zip(*last_rows))

    def _rescale_sums(self, scales: tuple[int, ...]) -> Slots:
        """Return the same fixed-point sums with `scales` fraction bits for x, y and weight.

        No number of bits may be smaller than it is now.
        """
        if scales == self.scales:
            return self
        rows = [_rescale_totals(totals, self.scales, scales) for _, *totals in self.iter_rows()]
        return Slots(scales, self.keys, *zip(*rows))


class History(NamedTuple):
    """All readings of a `Trend`. Each is either in `recent`, or in a bucket and perhaps a slot.

    A *compacted* history depends only on the set of readings. So that adding a reading is cheap,
    `recent` may grow to twice `RECENT_READING_COUNT` before the history is compacted again.
    """

    line_sums: ExactSums = LINE_LAYOUT.empty  # of all readings
    tiers: tuple[Tier, ...] = ()  # from the coarsest to the finest
    slots: Slots = Slots()
    recent: tuple[Reading, ...] = ()  # sorted

    @property
    def n(self) -> int:
        """The number of readings."""
        return self.line_sums[0]

    def list_buckets(self) -> list[Bucket]:
        """Return every bucket (the sums of the readings in a range of x), widest ranges first."""
        return [bucket for tier in self.tiers for bucket in tier.buckets]

    def compact_readings(self, day_length: int) -> History:
        """Return this history with all but its last readings summed into buckets (ranges of x).

        The result is `self` if no reading has to move. `day_length` is a day in units of x.
        """
        if len(self.recent) > RECENT_READING_COUNT:
            return self._rebuild_tiers(day_length)
        return self.compact_if_out_of_order(day_length)

    def compact_if_out_of_order(self, day_length: int) -> History:
        """Return a history in which no singly stored reading precedes an already summed one.

        That is `self` if none does, and otherwise the compacted history, in which such readings are
        summed too. `day_length` is a day in units of x.
        """
        tier_last_xs = [buckets[-1].last for _, _, buckets in self.tiers if buckets]
        if not tier_last_xs:
            return self
        first_recent_x, _, _ = self.recent[0]
        return self._rebuild_tiers(day_length) if first_recent_x < max(tier_last_xs) else self

    def replace_latest_readings(self, readings: Sequence[Reading]) -> History:
        """Return a history in which `readings` replace everything from the first one's x onwards.

        Buckets (sums over a range of x) that reach that x are dropped whole. `line_sums` and
        `slots` are unchanged, so the result is only for forecasting.
        """
        start_x, _, _ = readings[0]
        tiers = [
            tier._replace(buckets=tuple(bucket for bucket in tier.buckets if bucket.last < start_x))
            for tier in self.tiers
        ]
        earlier_readings = [(x, y, weight) for x, y, weight in self.recent if x < start_x]
        return self._replace(tiers=tuple(tiers), recent=(*earlier_readings, *sorted(readings)))

    def _rebuild_tiers(self, day_length: int) -> History:
        """Return this history with all but its last readings summed into buckets (ranges of x).

        It does not check whether that is needed. `day_length` is a day in units of x.
        """
        builder = BucketBuilder(day_length, self.tiers, self.slots)
        return compact_history(self.line_sums, builder, self.recent)


class BucketBuilder:
    """Collects the buckets and slots of existing tiers and of further readings.

    Sorted readings are summed by the cell that they will end in, so that a chunk makes few buckets.
    Any cell that is no coarser than the final one is correct, because `build_tiers` merges them.

    Attributes:
        buckets_by_level: The buckets so far. They may share a cell, or be finer than necessary.
        slots: The slots so far.
        top_grid: The finest grid that the top tier may have.
    """

    def __init__(self, day_length: int, tiers: Sequence[Tier], slots: Slots) -> None:
        """Start from existing sums: the buckets (ranges of x) of `tiers`, and three-hour `slots`.

        `tiers` may come from two histories. `day_length` is a day in units of x.
        """
        self.buckets_by_level = group_buckets_by_level(tiers)
        self.slots = slots
        if tiers:
            self.top_grid = Grid(day_length, max(tier.level for tier in tiers))
        else:
            self.top_grid = Grid(day_length)
        self._first_split_keys = {level: split_from for level, split_from, _ in tiers}

    def add_readings(self, chunk: Chunk, count: int) -> ExactSums:
        """Sum the first `count` readings of a sorted `chunk` by grid cell and by three-hour slot.

        Those sums are added to the builder. Return the regression sums of the whole chunk,
        including the readings after `count`.
        """
        xs, ys = to_searchable_view(chunk.xs), chunk.ys
        cells = sorted(self._iter_unsplit_cells(xs, count))
        slot_grid = Grid(self.top_grid.day_length, SLOT_LEVEL)
        slot_runs = slot_grid.find_last_runs(xs[:count], MAX_SLOT_COUNT)
        cell_starts = [start for start, _, _ in cells]
        slot_starts = [start for _, start, _ in slot_runs]
        # Each range lies in one cell and in one slot, so its sums serve both.
        ranges = list(pairwise(sorted({*cell_starts, *slot_starts, count, len(xs)})))
        range_sums = list(_iter_range_sums(chunk, ranges))

        slot_sums = []
        for (start, stop), sums in zip(ranges, range_sums):
            if start >= count:
                break
            _, level, key = cells[bisect_right(cell_starts, start) - 1]
            low, high = get_min_max(ys[start:stop])
            bucket = make_named_tuple(Bucket, (key, xs[start], xs[stop - 1], low, high, sums))
            self.buckets_by_level.setdefault(level, []).append(bucket)
            slot_index = bisect_right(slot_starts, start) - 1
            if slot_index >= 0:  # older ranges precede all slots that are kept
                slot_key, _, _ = slot_runs[slot_index]
                slot_sums.append((slot_key, sums))
        self.slots = self.slots.add_keyed_sums(slot_sums)
        return reduce(LINE_SUMMARY.merge_states, range_sums)

    def _iter_unsplit_cells(
        self, xs: Sequence[float], count: int
    ) -> Iterator[tuple[int, int, int]]:
        """Yield (start index in `xs`, grid level, cell index) of each cell to sum `xs[:count]` in.

        `xs` are sorted. The last cells of each level are split into halves, and the others are
        yielded, coarser cells first. This also updates `top_grid` and each level's first split
        cell.
        """
        self.top_grid, runs = self.top_grid.partition_xs(xs, MAX_TOP_CELLS)
        day_length, level = self.top_grid
        bottom_level = get_bottom_level(level)
        split_from = -inf
        while runs:
            _, first_start, _ = runs[0]
            if first_start >= count:
                return
            if len(runs) >= SPLIT_CELL_COUNT:
                key, _, _ = runs[-SPLIT_CELL_COUNT]
                split_from = max(split_from, key)
            split_from = max(split_from, self._first_split_keys.get(level, -inf))
            self._first_split_keys[level] = split_from
            unsplit_count = len(runs) if level == bottom_level else bisect_left(runs, (split_from,))
            yield from [
                (start, level, key) for key, start, _ in runs[:unsplit_count] if start < count
            ]
            level -= 1
            split_from *= 2
            runs = _split_runs(runs[unsplit_count:], xs, Grid(day_length, level))


def compact_history(
    line_sums: ExactSums, builder: BucketBuilder, recent: Sequence[Reading]
) -> History:
    """Return the history of the summed readings in `builder` and the sorted readings `recent`.

    All but the last `RECENT_READING_COUNT` of `recent` are summed into `builder`, as is any that
    precedes an already summed reading. `line_sums` are the regression sums of every reading.
    """
    xs, ys, weights = zip(*recent)
    last_bucket_x = max(
        [bucket.last for buckets in builder.buckets_by_level.values() for bucket in buckets],
        default=-inf,
    )
    moved_count = max(len(xs) - RECENT_READING_COUNT, bisect_left(xs, last_bucket_x))
    if moved_count:
        builder.add_readings(Chunk.from_rows(xs, ys, weights), moved_count)
    tiers = []
    if builder.buckets_by_level:
        tiers = build_tiers(builder.buckets_by_level, xs[moved_count:], builder.top_grid)
    return History(line_sums, tuple(tiers), builder.slots, tuple(recent[moved_count:]))


def sort_chunk(chunk: Chunk) -> Chunk:
    """Return `chunk` with its rows in ascending order of x; the same object if they already are."""
    xs, weights = chunk.xs, chunk.weights
    if _is_sorted(xs):
        return chunk
    order = get_sort_indices(xs)
    sorted_weights = take_indices(weights, order) if weights else None
    return Chunk([take_indices(xs, order)], take_indices(chunk.ys, order), sorted_weights)


def _is_sorted(xs: Sequence[float]) -> bool:
    """Return whether `xs` are in ascending order."""
    if not is_ascending(xs[:8]):
        return False
    # For a list that is probably sorted, `sorted` is faster than comparing each pair.
    return sorted(xs) == xs if type(xs) is list else is_ascending(xs)


def _split_runs(runs: Iterable[CellRun], xs: Sequence[float], finer_grid: Grid) -> list[CellRun]:
    """Split each grid cell of `runs` in two, and return the halves that hold any of sorted `xs`.

    A run is (cell index, start, stop), where `xs[start:stop]` lie in the cell. `finer_grid` is the
    grid of the halves.
    """
    halves = []
    for key, start, stop in runs:
        middle = bisect_left(xs, finer_grid.get_cell_start(2 * key + 1), start, stop)
        if start < middle:
            halves.append((2 * key, start, middle))
        if middle < stop:
            halves.append((2 * key + 1, middle, stop))
    return halves


def _iter_range_sums(chunk: Chunk, ranges: Sequence[tuple[int, int]]) -> Iterator[ExactSums]:
    """Yield the regression sums of the rows of `chunk` in each adjacent (start, stop) range."""
    for is_long, group in groupby(ranges, _is_long_range):
        if is_long:
            for start, stop in group:
                rows = chunk.slice_rows(start, stop)
                yield LINE_LAYOUT.add_columns(LINE_LAYOUT.empty, (rows.xs, rows.ys), rows.weights)
        else:
            yield from _sum_short_ranges(chunk, list(group))


def _is_long_range(row_range: tuple[int, int]) -> bool:
    """Return whether a (start, stop) range has enough rows to be worth summing on its own."""
    start, stop = row_range
    return stop - start >= _MIN_LONG_RUN_LENGTH


def _sum_short_ranges(chunk: Chunk, ranges: Sequence[tuple[int, int]]) -> list[ExactSums]:
    """Return the regression sums of each adjacent (start, stop) range of `chunk`, in one pass."""
    first_start, _ = ranges[0]
    _, last_stop = ranges[-1]
    rows = chunk.slice_rows(first_start, last_stop)
    slices = [slice(start - first_start, stop - first_start) for start, stop in ranges]
    scales, range_totals = sum_line_terms_by_slice(rows.xs, rows.ys, rows.weights, slices)
    return [(stop - start, scales, *totals) for (start, stop), totals in zip(ranges, range_totals)]


def _rescale_totals(
    totals: Sequence[int], old_scales: Sequence[int], new_scales: Sequence[int]
) -> tuple[int, int, int]:
    """Return Σw, Σwx and Σwy, the first three `totals`, converted to the larger `new_scales`.

    Scales are the numbers of fraction bits of x, y and weight in these fixed-point integers.
    """
    x_shift, y_shift, weight_shift = (new - old for old, new in zip(old_scales, new_scales))
    weight, sum_x, sum_y = totals[:3]
    return (
        weight << weight_shift,
        sum_x << (x_shift + weight_shift),
        sum_y << (y_shift + weight_shift),
    )
