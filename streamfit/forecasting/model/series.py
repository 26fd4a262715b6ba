"""`Series`: a history without its strays, in normalized units, divided into scales."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple, cast

from streamfit.core.exact.layout import LineState
from streamfit.core.summary import make_named_tuple
from streamfit.forecasting.history.bins import Bin, Normalizer, Normalizers, compute_median
from streamfit.forecasting.history.buckets import SPLIT_CELL_COUNT, CellRun, Grid, get_bottom_level
from streamfit.forecasting.history.state import (
    MAX_SLOT_COUNT,
    RECENT_READING_COUNT,
    SLOT_LEVEL,
    History,
    Slots,
)
from streamfit.forecasting.history.timeline import CellRange, Timeline, find_main_cells
from streamfit.forecasting.model.scale import MIN_INCREMENT_COUNT, Scale
from streamfit.forecasting.model.seasonality import (
    MIN_SLOT_COUNT,
    SLOTS_PER_DAY,
    SeasonalPattern,
    SlotMean,
    find_seasonal_pattern,
)

# A series is stale after a gap that exceeds each of these multiples: of the median recent gap, of
# the longest recent gap, and of the longest gap that has occurred twice.
STALE_GAP_FACTOR = 10
_LONGEST_GAP_FACTOR = 3
_RECURRING_GAP_FACTOR = 2

# Bins in a scale below the top one, including the open bin.
_BINS_PER_SCALE = 2 * SPLIT_CELL_COUNT
# Closed bins that such a scale needs.
_MIN_CLOSED_BINS = MIN_INCREMENT_COUNT + 1
# The factor by which a scale must exceed the next finer one in readings to be worth fitting.
_MIN_SCALE_RATIO = 1.5
# The age in days beyond which slots are ignored. Only sparse readings leave slots this old.
_MAX_SLOT_AGE_DAYS = 84

# The keys of the scale cache are a grid level, this, or (`_TIMESTAMPS_KEY`, count).
_TOP_KEY = "top"
_TIMESTAMPS_KEY = "timestamps"


class ScaleView(NamedTuple):
    """A scale of closed cells, and the cell after them that can still receive readings."""

    scale: Scale
    open_cell: CellRange | None


class _CachedScale(NamedTuple):
    """The closed cells of one width, and their scale."""

    cells: Sequence[CellRange]
    expiry_x: float  # the x from which a new reading closes another cell
    scale: Scale | None  # None if there are too few cells


class Series:
    """The readings of a history in the form that the forecaster uses.

    Attributes:
        timeline: The history's segments, including the strays.
        main_range: The range of segments that are not strays.
        stray_cells: The segment range of each top cell that holds strays.
        first_x: The first x of the main range, in internal units.
        last_x: The last x of the main range, in internal units.
        normalizers: The normalized units.
        start: `first_x` in normalized units.
        now: `last_x` in normalized units.
    """

    _top_grid: Grid
    _top_runs: list[CellRun]
    _top_expiry_x: float  # the x from which a new reading opens another top cell
    _cache_context: object  # the caches are valid only for a series in which this is equal
    _scale_cache: dict[Hashable, _CachedScale]
    _pattern_by_day: dict[int, SeasonalPattern | None]

    def __init__(self, history: History, day_length: int, previous: Series | None = None) -> None:
        """Prepare a non-empty `history` for forecasting: exclude outlier timestamps, choose units.

        `day_length` is a day in units of x. `previous` is an earlier series of the same stream,
        whose work is reused. It affects only the running time, and never a result.
        """
        self.timeline: Timeline = Timeline(
            history, day_length, previous.timeline if previous else None
        )
        timeline = self.timeline
        if previous:
            _, previous_stop = previous.main_range
            if timeline.reused_count < previous_stop:  # after a compaction or a late reading
                previous = None
        self._init_top_cells(previous)

        top_cells = [(start, stop) for _, start, stop in self._top_runs]
        main_slice = find_main_cells(timeline, self._top_runs)
        self._main_cells = top_cells[main_slice]
        self.stray_cells: list[CellRange] = (
            top_cells[: main_slice.start] + top_cells[main_slice.stop :]
        )
        (start, _), (_, stop) = self._main_cells[0], self._main_cells[-1]
        self.main_range: CellRange = start, stop
        self.first_x: float = timeline.first_xs[start]
        self.last_x: float = timeline.last_xs[stop - 1]
        self.normalizers: Normalizers = self._choose_normalizers()
        self.start = self.normalizers.x.normalize_value(self.first_x)
        self.now = self.normalizers.x.normalize_value(self.last_x)

        self._bin_cache: dict[CellRange, Bin] = {}
        self._cache_context = self.normalizers, self._top_grid, start, timeline.first_xs[stop:]
        if previous and previous._cache_context == self._cache_context:
            self._scale_cache = previous._scale_cache.copy()
            self._pattern_by_day = previous._pattern_by_day
        else:
            self._scale_cache = {}
            self._pattern_by_day = {}

    def get_bin(self, cell: CellRange) -> Bin:
        """Return the means, extremes and slope of the readings in `cell`, in model units (cached).

        `cell` is a (start, stop) range of indices in the timeline.
        """
        if (bin := self._bin_cache.get(cell)) is None:  # several scales can share a cell
            _, first_x, last_x, low, high, sums = self.timeline.get_range_bucket(*cell)
            bin = self.normalizers.create_bin(sums, first_x, last_x, low, high)
            self._bin_cache[cell] = bin
        return bin

    def list_top_bins(self) -> list[Bin]:
        """Return the statistics of the readings in each cell of the coarsest grid, oldest first.

        The last, incomplete cell is included. Cells of outlier timestamps are not.
        """
        return self._list_bins(self._main_cells, _TOP_KEY)

    @cached_property
    def latest_bins(self) -> list[Bin]:
        """The statistics of the readings at each of the last three distinct x, oldest first.

        An x counts only if all its readings are stored singly, so there can be fewer. If none
        counts, the list holds only the last bin of the coarsest grid.
        """
        cells = self._last_timestamps[-3:] or self._main_cells[-1:]
        return self._list_bins(cells, (_TIMESTAMPS_KEY, _BINS_PER_SCALE // 2))

    @cached_property
    def top_view(self) -> ScaleView:
        """The coarsest time scale: all readings but outlier timestamps, in bins of one width."""
        return self._get_view(_TOP_KEY, self._main_cells)

    @cached_property
    def views(self) -> list[ScaleView]:
        """Every time scale (recent readings in bins of one width), from coarse to fine.

        The first covers the whole series, and each further one, if any, begins later.
        """
        return [self.top_view, *self._iter_finer_views()]

    @cached_property
    def finest_bins(self) -> list[Bin]:
        """Disjoint bins over the whole series, oldest first, each the narrowest for its period."""
        scale, open_cell = self.views[-1]
        bins = list(scale.bins)
        if open_cell:
            bins.append(self.get_bin(open_cell))
        for scale, _ in reversed(self.views):
            if older_bins := [bin for bin in scale.bins if bin.start < bins[0].start]:
                bins = older_bins + [bin for bin in bins if bin.start > older_bins[-1].end]
        return bins

    @cached_property
    def pattern(self) -> SeasonalPattern | None:
        """The seasonality, if any, of the days before the last one, so it is fitted once a day."""
        today = Grid(self.timeline.day_length, 0).get_key(self.last_x)
        if today not in self._pattern_by_day:
            self._pattern_by_day = {today: self._find_pattern_before(today)}
        return self._pattern_by_day[today]

    @cached_property
    def max_normal_gap(self) -> float:
        """The time without a reading (nanoseconds for times) beyond which the series is stale.

        It is well above the recent gaps between readings, and any gap that recurs, such as a night.
        """
        gaps = self._list_gap_lengths(self.last_x) or [self.timeline.day_length]
        recent_gaps = gaps[-RECENT_READING_COUNT:]
        recurring_gap = min(sorted(gaps)[-2:])  # the second longest
        return max(
            STALE_GAP_FACTOR * compute_median(recent_gaps),
            _LONGEST_GAP_FACTOR * max(recent_gaps),
            _RECURRING_GAP_FACTOR * recurring_gap,
        )

    @property
    def last_confirmed_x(self) -> float:
        """The last x, or the third last distinct x if the two are unusually far apart.

        So a jump in time counts only from the third timestamp after it. With three or fewer
        distinct x, there is no earlier gap to compare with, and the result is the first x.
        """
        if not self._last_timestamps:
            return self.last_x
        third_last_index, _ = self._last_timestamps[-3:][0]
        third_last_x = self.timeline.first_xs[third_last_index]
        median_gap = compute_median(self._list_gap_lengths(third_last_x)[-RECENT_READING_COUNT:])
        is_confirmed = self.last_x - third_last_x <= STALE_GAP_FACTOR * median_gap
        return self.last_x if is_confirmed else third_last_x

    @cached_property
    def _last_timestamps(self) -> list[CellRange]:
        """The timeline index range of each of the last `_BINS_PER_SCALE` distinct x, in order."""
        return self.timeline.find_last_timestamps(self.main_range, _BINS_PER_SCALE)

    def _init_top_cells(self, previous: Series | None) -> None:
        """Set the coarsest grid over x, and its occupied cells.

        They are reused from the `previous` series if it has no outlier timestamps, and all new
        readings are in its last cell.
        """
        timeline = self.timeline
        if previous and not previous.stray_cells and timeline.last_xs[-1] < previous._top_expiry_x:
            *closed_runs, (last_key, last_start, _) = previous._top_runs
            self._top_grid = previous._top_grid
            self._top_runs = [*closed_runs, (last_key, last_start, timeline.size)]
            self._top_expiry_x = previous._top_expiry_x
        else:
            self._top_grid, self._top_runs = timeline.get_top_cells()
            last_key, _, _ = self._top_runs[-1]
            self._top_expiry_x = self._top_grid.get_cell_start(last_key + 1)

    def _choose_normalizers(self) -> Normalizers:
        """Return the shifts and scale factors that bring x, y and a reading's weight to about 1.

        Readings with outlier timestamps are ignored.
        """
        timeline = self.timeline
        start, stop = self.main_range
        min_y, max_y = min(timeline.min_ys[start:stop]), max(timeline.max_ys[start:stop])
        # The first cell sets the unit of weight, so that new readings do not change it.
        first_cell_sums = cast(LineState, timeline.get_range_sums(*self._main_cells[0]))
        n, (_, _, weight_scale), weight, *_ = first_cell_sums
        return Normalizers(
            Normalizer.from_range(self.first_x, self.last_x),
            Normalizer.from_range(min_y, max_y),
            weight.bit_length() - n.bit_length() - weight_scale,
        )

    def _list_gap_lengths(self, max_x: float) -> list[float]:
        """Return the x distance across each gap between readings up to `max_x`, oldest first.

        Gaps before `first_x`, and gaps within a group of summed older readings, are omitted.
        """
        return [
            after - before
            for before, after in self.timeline.list_gaps()
            if self.first_x <= before and after <= max_x
        ]

    def _iter_finer_views(self) -> Iterator[ScaleView]:
        """Yield the time scales (recent readings in bins of one width) finer than the coarsest.

        Each begins later than the one before. Their bins are the last cells of the coarsest grid,
        the last cells of each finer grid, and then the last distinct timestamps.
        """
        timeline, top_level = self.timeline, self._top_grid.level
        previous_start, stop = self.main_range  # where the last yielded scale begins
        if len(self._main_cells) > _MIN_SCALE_RATIO * _BINS_PER_SCALE:
            cells = self._main_cells[-_BINS_PER_SCALE:]
            previous_start, _ = cells[0]
            yield self._get_view(top_level, cells)

        # A scale has about half the readings of the one before. Below this count, the next one
        # would be hardly longer than the scale of the last timestamps.
        min_reading_count = 0.0
        if self._last_timestamps:
            start, _ = self._last_timestamps[0]
            min_reading_count = 2 * _MIN_SCALE_RATIO * timeline.count_readings(start, stop)
        for level in range(top_level - 1, get_bottom_level(top_level) - 1, -1):
            if timeline.count_readings(previous_start, stop) < min_reading_count:
                break
            closed_cells, _, scale = self._get_grid_scale(level)
            if scale is None:
                continue
            (start, _), (_, closed_stop) = closed_cells[0], closed_cells[-1]
            if start > previous_start:
                previous_start = start
                yield make_named_tuple(ScaleView, (scale, (closed_stop, stop)))

        for count in _BINS_PER_SCALE, _BINS_PER_SCALE // 2:
            cells = self._last_timestamps[-count:]
            if len(cells) <= _MIN_CLOSED_BINS:
                continue
            start, _ = cells[0]
            if start > previous_start:
                previous_start = start
                yield self._get_view((_TIMESTAMPS_KEY, count), cells)

    def _get_grid_scale(self, level: int) -> _CachedScale:
        """Return the last complete cells of width 2 ** `level` days, and their statistics (cached).

        The statistics, in `scale`, are None if there are too few cells.
        """
        cached = self._scale_cache.get(level)
        if cached is None or self.last_x >= cached.expiry_x:
            grid = Grid(self.timeline.day_length, level)
            expiry_x = grid.get_cell_start(grid.get_key(self.last_x) + 1)
            cells = self.timeline.find_last_cells(grid, self.main_range)[:-1]
            scale = Scale(self._list_bins(cells, level)) if len(cells) >= _MIN_CLOSED_BINS else None
            cached = self._scale_cache[level] = _CachedScale(cells, expiry_x, scale)
        return cached

    def _get_view(self, cache_key: Hashable, cells: Sequence[CellRange]) -> ScaleView:
        """Return the robust statistics of the complete `cells`, and the last, incomplete cell.

        A cell is an index range in the timeline. If there are few, all count as complete. The
        statistics cached under `cache_key` are reused if their cells are the same.
        """
        if len(cells) > SPLIT_CELL_COUNT:
            closed_cells, open_cell = cells[:-1], cells[-1]
        else:
            closed_cells, open_cell = cells, None
        cached = self._scale_cache.get(cache_key)
        if cached is None or cached.cells != closed_cells:
            scale = Scale(self._list_bins(closed_cells, cache_key)) if len(cells) > 1 else None
            cached = self._scale_cache[cache_key] = _CachedScale(closed_cells, inf, scale)
        return ScaleView(cast(Scale, cached.scale), open_cell)

    def _list_bins(self, cells: Sequence[CellRange], cache_key: Hashable) -> list[Bin]:
        """Return the statistics of the readings in each of `cells` (index ranges in the timeline).

        Those that are cached under `cache_key` are reused.
        """
        cached = self._scale_cache.get(cache_key)
        bin_by_cell = dict(zip(cached.cells, cached.scale.bins)) if cached and cached.scale else {}
        return [bin_by_cell.get(cell) or self.get_bin(cell) for cell in cells]

    def _find_pattern_before(self, today: int) -> SeasonalPattern | None:
        """Return the seasonal pattern of the readings before the day index `today`, or None."""
        day_length = self.timeline.day_length
        slot_grid = Grid(day_length, SLOT_LEVEL)
        stop_key = today * SLOTS_PER_DAY
        start_key = max(
            slot_grid.get_key(self.first_x), stop_key - _MAX_SLOT_AGE_DAYS * SLOTS_PER_DAY
        )
        if stop_key - start_key < MIN_SLOT_COUNT:
            return None

        slots = self._collect_slots(slot_grid)
        x_scale, y_scale, _ = slots.scales
        rows = [row for row in slots.iter_rows() if start_key <= row[0] < stop_key]
        slot_means = []
        # Today's slots evict the oldest ones. Ignoring a day of them keeps the result stable.
        for key, weight, sum_x, sum_y in rows[-(MAX_SLOT_COUNT - SLOTS_PER_DAY) :]:
            denominator = weight * day_length << x_scale
            position = (sum_x * SLOTS_PER_DAY - key * denominator) / denominator
            mean_y = self.normalizers.y.normalize_ratio(sum_y, weight << y_scale)
            slot_means.append(SlotMean(key - stop_key, position, mean_y))

        midnight = self.normalizers.x.normalize_value(today * day_length)
        next_midnight = self.normalizers.x.normalize_value((today + 1) * day_length)
        slot_width = (next_midnight - midnight) / SLOTS_PER_DAY
        return find_seasonal_pattern(slot_means, midnight, slot_width)

    def _collect_slots(self, slot_grid: Grid) -> Slots:
        """Return the history's three-hour sums, with its singly stored recent readings added.

        `slot_grid` is the grid of three-hour cells.
        """
        timeline = self.timeline
        offset = timeline.size - len(timeline.history.recent)
        runs = slot_grid.find_last_runs(timeline.last_xs[offset:], MAX_SLOT_COUNT)
        return timeline.history.slots.add_keyed_sums(
            (key, timeline.get_range_sums(offset + start, offset + stop))
            for key, start, stop in runs
        )
