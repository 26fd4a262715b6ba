"""`Timeline`, which gives the sums over ranges of a history, and the detection of strays.

Strays are a few readings whose timestamps lie far outside the rest, as an unset clock or a typing
error produces. The remaining readings are the *main range*.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter, sub

from streamfit.core.exact.layout import LINE_LAYOUT, ExactSums
from streamfit.core.summary import make_named_tuple
from streamfit.forecasting.history.bins import Normalizer, Normalizers
from streamfit.forecasting.history.buckets import (
    MAX_TOP_CELLS,
    SPLIT_CELL_COUNT,
    Bucket,
    CellRun,
    Grid,
    Reading,
)
from streamfit.forecasting.history.state import RECENT_READING_COUNT, History
from streamfit.regression.line import LINE_SUMMARY

# Top cells that the main range must have before any other cell can be a stray.
_MIN_MAIN_CELLS = 3
# The minimum gap to a stray, in spans of the main range.
_MIN_STRAY_GAP_SPANS = 2
# The minimum gap to a stray, as a multiple of the widest gap in the main range. It keeps x values
# that are spaced in powers of ten from being strays.
_MIN_STRAY_GAP_FACTOR = 20
# The gap, in spans of the main range, beyond which many readings can be strays together.
_EXTREME_GAP_SPANS = 100
# Days without a reading after which a wrong year is more probable than an outage.
_MAX_OUTAGE_DAYS = 300
# Readings after an outage that confirm that the series has resumed.
_MIN_RESUMED_READINGS = 3

type CellRange = tuple[int, int]  # the start and stop indices of a cell's segments in a `Timeline`


class Timeline:
    """A history as a sequence of *segments* in the order of x, with prefix sums.

    Each bucket and each recent reading is one segment. The cells that the methods return hold the
    same readings whether or not the history is compacted.

    Attributes:
        size: The number of segments.
        first_xs: The minimum x of each segment.
        last_xs: The maximum x up to and including each segment.
        min_ys: The minimum y of each segment.
        max_ys: The maximum y of each segment.
        reused_count: The number of leading segments that were copied from the previous timeline.
    """

    first_xs: Sequence[float]
    last_xs: Sequence[float]
    min_ys: Sequence[float]
    max_ys: Sequence[float]
    reused_count: int
    _bucket_count: int  # the buckets precede the recent readings
    _prefix_sums: list[ExactSums]  # at index i, the line sums of the first i segments

    def __init__(self, history: History, day_length: int, previous: Timeline | None = None) -> None:
        """Order the segments of `history` by x, and compute their prefix sums.

        A segment is one recent reading, or the sums of the older readings in a range of x. Those of
        `previous` are reused where they are the same. `day_length` is a day in units of x.
        """
        self.day_length: int = day_length
        self.history: History = history.compact_if_out_of_order(day_length)
        if (
            previous
            and previous.history.tiers is self.history.tiers
            and previous.day_length == day_length
        ):
            self._copy_shared_segments(previous)
        else:
            self._init_bucket_segments(sorted(self.history.list_buckets(), key=attrgetter("first")))
        new_readings = self.history.recent[len(self.first_xs) - self._bucket_count :]
        if new_readings:
            self._append_readings(new_readings)
        self.size = len(self.first_xs)

    def get_range_sums(self, start: int, stop: int) -> ExactSums:
        """Return the exact regression sums of the readings in the segments `start:stop`.

        A segment is one recent reading or a group of older ones; they are in the order of x.
        """
        before, after = LINE_LAYOUT.align_scales(self._prefix_sums[start], self._prefix_sums[stop])
        # (n, scales, *totals), indexed directly because this runs for every bin of a forecast.
        return (after[0] - before[0], after[1], *map(sub, after[2:], before[2:]))

    def get_range_bucket(self, start: int, stop: int) -> Bucket:
        """Return the sums and the x and y extremes of the segments `start:stop`, with key 0.

        A segment is one recent reading or a group of older ones; they are in the order of x.
        """
        low, high = min(self.min_ys[start:stop]), max(self.max_ys[start:stop])
        first_x, last_x = self.first_xs[start], self.last_xs[stop - 1]
        sums = self.get_range_sums(start, stop)
        return make_named_tuple(Bucket, (0, first_x, last_x, low, high, sums))

    def count_readings(self, start: int, stop: int) -> int:
        """Return the number of readings in the segments `start:stop`.

        A segment is one recent reading or a group of older ones; they are in the order of x.
        """
        return self._prefix_sums[stop][0] - self._prefix_sums[start][0]

    def get_top_cells(self) -> tuple[Grid, list[CellRun]]:
        """Return the coarsest grid that the history uses, and its occupied cells in the order of x.

        Each is (cell index, start, stop), with a range of segments (readings or groups of them).
        """
        tiers = self.history.tiers
        grid = Grid(self.day_length, tiers[0].level) if tiers else Grid(self.day_length)
        return grid.partition_xs(self.last_xs, MAX_TOP_CELLS)

    def find_last_cells(self, grid: Grid, main_range: CellRange) -> list[CellRange]:
        """Return a (start, stop) range for each of the last occupied cells of `grid`, oldest first.

        The ranges index segments (readings or groups of them), and lie within `main_range`. They go
        back as far as a compacted history resolves `grid`, which must be finer than the top grid.
        """
        main_start, main_stop = main_range
        last_xs = self.last_xs
        cells: list[CellRange] = []
        parent_keys = set()
        stop = self.size
        while stop > main_start:
            key = grid.get_key(last_xs[stop - 1])
            cell_start_x = grid.get_cell_start(key)
            start = bisect_left(last_xs, cell_start_x, 0, stop)
            parent_keys.add(key >> 1)
            # Within the split cells, only a bucket of format 2 can begin before its cell does.
            if len(parent_keys) > SPLIT_CELL_COUNT or self.first_xs[start] < cell_start_x:
                break
            if stop <= main_stop:
                cells.append((start, stop))
            stop = start
        return cells[::-1]

    def find_last_timestamps(self, main_range: CellRange, max_count: int) -> list[CellRange]:
        """Return a (start, stop) range for each of the last `max_count` distinct x, oldest first.

        The ranges index segments (here, single readings), and lie within `main_range`. An x counts
        only if a compacted history stores all of its readings singly, so there can be fewer or
        none.
        """
        main_start, stop = main_range
        min_start = max(main_start, self._bucket_count, self.size - RECENT_READING_COUNT)
        last_xs = self.last_xs
        cells: list[CellRange] = []
        while len(cells) < max_count and stop > min_start:
            start = bisect_left(last_xs, last_xs[stop - 1], 0, stop)
            if start >= min_start:
                cells.append((start, stop))
            stop = start
        return cells[::-1]

    def list_gaps(self) -> list[tuple[float, float]]:
        """Return (x before, x after) for each gap between consecutive readings, oldest first.

        Older readings are summed in groups, and the gaps within a group are unknown and omitted.
        """
        history = self.history.compact_readings(self.day_length)
        compacted = self if history is self.history else Timeline(history, self.day_length)
        return [
            (before, after)
            for before, after in zip(compacted.last_xs, compacted.first_xs[1:])
            if before < after
        ]

    def _init_bucket_segments(self, buckets: Sequence[Bucket]) -> None:
        """Initialize the extremes and prefix sums from `buckets`, which are sorted by first x.

        Each bucket (the sums of the readings in a range of x) becomes one segment of the timeline.
        """
        self._bucket_count = len(buckets)
        self.reused_count = 0
        columns = zip(*buckets) if buckets else [()] * len(Bucket._fields)
        _, self.first_xs, last_xs, self.min_ys, self.max_ys, bucket_sums = columns
        # A bucket of format 2 can end after later buckets do. A running maximum stays sorted.
        self.last_xs = list(accumulate(last_xs, max))
        distinct_scales = {sums[1] for sums in (self.history.line_sums, *bucket_sums)}
        scales = tuple(map(max, (0, 0, 0), *distinct_scales))
        empty_sums = LINE_LAYOUT.rescale_sums(LINE_LAYOUT.empty, scales)
        self._prefix_sums = list(
            accumulate(bucket_sums, LINE_SUMMARY.merge_states, initial=empty_sums)
        )

    def _copy_shared_segments(self, previous: Timeline) -> None:
        """Initialize the extremes and prefix sums from the part of `previous` that is unchanged.

        That is all of its buckets (summed older readings), and the leading recent readings that
        both timelines have.
        """
        readings, previous_readings = self.history.recent, previous.history.recent
        shared_count = len(previous_readings)
        while readings[:shared_count] != previous_readings[:shared_count]:
            shared_count -= 1
        self._bucket_count = previous._bucket_count
        self.reused_count = stop = self._bucket_count + shared_count
        self.first_xs = previous.first_xs[:stop]
        self.last_xs = previous.last_xs[:stop]
        self.min_ys = previous.min_ys[:stop]
        self.max_ys = previous.max_ys[:stop]
        self._prefix_sums = previous._prefix_sums[: stop + 1]

    def _append_readings(self, readings: Sequence[Reading]) -> None:
        """Extend the extremes and prefix sums by each of the sorted, non-empty `readings`."""
        xs, ys, _ = zip(*readings)
        self.first_xs = [*self.first_xs, *xs]
        self.last_xs = [*self.last_xs, *xs]
        self.min_ys = [*self.min_ys, *ys]
        self.max_ys = [*self.max_ys, *ys]
        for reading in readings:
            self._prefix_sums.append(LINE_SUMMARY.add_point(self._prefix_sums[-1], *reading))  # type: ignore[arg-type]


def find_main_cells(timeline: Timeline, top_cells: Sequence[CellRun]) -> slice:
    """Return the slice of `top_cells` that excludes the outlier timestamps at both ends.

    `top_cells` are the occupied cells of the coarsest grid of `timeline`, in the order of x.
    """
    keys = [key for key, _, _ in top_cells]
    gaps = list(map(sub, keys[1:], keys))  # in cell widths; gaps[i] follows cell i
    if len(keys) <= _MIN_MAIN_CELLS or max(gaps) < _MIN_STRAY_GAP_FACTOR * min(gaps):
        return slice(0, len(keys))

    # Grow the main range outward from the median reading, always across the narrower gap.
    n = timeline.count_readings(0, timeline.size)
    start = next(
        index
        for index, (_, _, cell_stop) in enumerate(top_cells)
        if 2 * timeline.count_readings(0, cell_stop) > n
    )
    stop = start + 1
    while True:
        main_cells, main_gaps = top_cells[start:stop], gaps[start : stop - 1]
        extensions = []
        if start and not _is_stray_cell(timeline, top_cells[start - 1], main_cells, main_gaps):
            extensions.append((gaps[start - 1], start - 1, stop))
        if stop < len(keys) and not _is_stray_cell(
            timeline, top_cells[stop], main_cells, main_gaps
        ):
            extensions.append((gaps[stop - 1], start, stop + 1))
        if not extensions:
            return slice(start, stop)
        _, start, stop = min(extensions)


def is_on_extrapolated_line(
    timeline: Timeline, main_range: CellRange, distant_range: CellRange
) -> bool:
    """Return whether the readings in `distant_range` continue the line through `main_range`.

    Their minimum y must differ from the mean y of `main_range` by more than the latter's range of
    y, and the line at their first x must predict that difference to within half. Readings with a
    wrong timestamp seldom pass. Both ranges are (start, stop) indices in `timeline`.
    """
    _, first_x, last_x, min_y, max_y, sums = timeline.get_range_bucket(*main_range)
    normalizers = Normalizers(
        Normalizer.from_range(first_x, last_x), Normalizer.from_range(min_y, max_y), 0
    )
    main_bin = normalizers.create_bin(sums, first_x, last_x, min_y, max_y)
    distant_bucket = timeline.get_range_bucket(*distant_range)
    rise = normalizers.y.normalize_value(distant_bucket.low) - main_bin.y
    distance = normalizers.x.normalize_value(distant_bucket.first) - main_bin.t
    return (
        abs(rise) > main_bin.high - main_bin.low
        and abs(rise - main_bin.slope * distance) < abs(rise) / 2
    )


def _is_stray_cell(
    timeline: Timeline, cell: CellRun, main_cells: Sequence[CellRun], main_gaps: Sequence[int]
) -> bool:
    """Return whether the readings in the grid `cell`, and beyond it, have outlier timestamps.

    `cell` is the next occupied cell before or after `main_cells`, those accepted so far. It must be
    far away, few readings may lie on its side of the gap, and it must not continue the line through
    `main_cells`. `main_gaps` are the differences between the indices of `main_cells`.
    """
    if len(main_cells) < _MIN_MAIN_CELLS:
        return False
    key, start, stop = cell
    first_key, main_start, _ = main_cells[0]
    last_key, _, main_stop = main_cells[-1]
    is_later = key > last_key
    gap = key - last_key if is_later else first_key - key
    main_span = last_key - first_key + 1
    if gap < _MIN_STRAY_GAP_SPANS * main_span or gap < _MIN_STRAY_GAP_FACTOR * max(main_gaps):
        return False

    n = timeline.count_readings(0, timeline.size)
    is_extreme_gap = gap > _EXTREME_GAP_SPANS * main_span
    if is_later:
        outage = timeline.first_xs[start] - timeline.last_xs[main_stop - 1]
        may_be_outage = not is_extreme_gap or outage < _MAX_OUTAGE_DAYS * timeline.day_length
        later_count = timeline.count_readings(main_stop, timeline.size)
        are_few = _are_few_later_readings(later_count, n, may_be_outage)
    else:
        earlier_count = timeline.count_readings(0, main_start)
        are_few = _are_few_earlier_readings(earlier_count, n, is_extreme_gap)
    return are_few and not is_on_extrapolated_line(timeline, (main_start, main_stop), (start, stop))


def _are_few_earlier_readings(count: int, n: int, is_extreme_gap: bool) -> bool:
    """Return whether `count` of `n` readings, before a long gap, are few enough to be misdated.

    That is one reading or a tenth of them; or half before an extreme gap, as from an unset clock.
    """
    return count <= (n / 2 if is_extreme_gap else max(n / 10, 1))


def _are_few_later_readings(count: int, n: int, may_be_outage: bool) -> bool:
    """Return whether `count` of `n` readings, after a long gap, are few enough to be misdated.

    If `may_be_outage`, that is one reading, or two if `n` ≥ 20: a third confirms that the series
    has resumed. Otherwise a wrong year is more probable, and it is up to a quarter of `n`.
    """
    if may_be_outage:
        return count <= max(n / 10, 1) and count < _MIN_RESUMED_READINGS
    return count <= n / 4
