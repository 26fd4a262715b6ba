"""Detection of wrong timestamps from the order in which rows arrive, which a `Trend` ignores.

If rows continue in ascending order behind the greatest timestamp, they show the true current time.
Either the rows ahead of them have outlier timestamps, or a local clock went back by an hour.

Timestamps here are normalized: plain numbers, or nanoseconds for times. A blank row is one that has
a timestamp, but no y or no weight.
"""

from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from itertools import compress, pairwise
from math import inf
from operator import lt
from typing import NamedTuple, Self, cast

from streamfit.core.inputs.keys import decode_key, encode_key
from streamfit.core.inputs.times import NAIVE, NANOSECONDS_PER_SECOND, NUMBER, normalize_x
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    decode_number,
    encode_number,
    require_valid_state,
)
from streamfit.core.serialization.points import decode_points, encode_points
from streamfit.forecasting.forecast import Forecast
from streamfit.forecasting.history.bins import compute_median
from streamfit.forecasting.history.buckets import Bucket, Reading
from streamfit.forecasting.history.state import RECENT_READING_COUNT
from streamfit.forecasting.history.timeline import is_on_extrapolated_line
from streamfit.forecasting.trend import Trend

MIN_CONFIRMING_ROWS = 3  # rows that confirm a timestamp; a forecast's level uses as many
_HOUR = 3600 * NANOSECONDS_PER_SECOND  # nanoseconds
_TIME_JUMP_FACTOR = 3  # a gap of more than this many sampling intervals is a jump in time
_MAX_OUTLIER_FRACTION = 0.25  # of all readings; a larger block is taken to be correctly dated


class OutOfOrderRun(NamedTuple):
    """The ascending readings of one key that have arrived since its timestamp last decreased.

    Attributes:
        overtaken_x: The greatest timestamp of the key when the run began.
        min_x: The least timestamp in this run, and in any runs that directly preceded it.
        readings: The last `RECENT_READING_COUNT` readings of the run at most, and never none.
    """

    overtaken_x: float
    min_x: float
    readings: tuple[Reading, ...]

    @property
    def last_x(self) -> float:
        """The timestamp of the run's last reading."""
        return self.readings[-1][0]


class BlankRows(NamedTuple):
    """The blank rows of one key whose timestamps are later than its latest reading.

    Attributes:
        max_x: Their greatest timestamp.
        row_count: How many there are.
        is_after_readings: Whether they arrived after readings of the key. If so, a further reading
            behind them shows that their timestamps are outliers.
    """

    max_x: float
    row_count: int
    is_after_readings: bool


class ArrivalOrder:
    """Tracks, for each key, the rows that arrive out of order and the trailing blank rows.

    Attributes:
        max_xs: The greatest timestamp of a reading, for each key that has one.
        runs: The current out-of-order run, for each key that has one.
        blank_rows: The trailing blank rows, for each key that has any.
    """

    def __init__(self) -> None:
        """Start with no timestamps, out-of-order readings or rows without y for any series."""
        self.max_xs: dict[Hashable, float] = {}
        self.runs: dict[Hashable, OutOfOrderRun] = {}
        self.blank_rows: dict[Hashable, BlankRows] = {}

    def record_row(
        self, key: Hashable, x: float | None, y: float | None, weight: float | None
    ) -> None:
        """Record the arrival of one row of the series `key`. Ignore it if `x` is None.

        A row with no `y`, or a missing or zero `weight`, is blank, and is counted if it is later
        than the latest reading. Any other row can raise the series' greatest timestamp. It starts
        an out-of-order run if `x` has decreased, and otherwise extends or ends any current run.
        """
        if x is None:
            return
        if y is None or not weight:
            self._record_blank_rows(key, BlankRows(max_x=x, row_count=1, is_after_readings=False))
            return
        max_x = self.max_xs.get(key, -inf)
        run = self.runs.get(key)
        if x >= max_x:
            self._advance_max_x(key, x)
        elif key in self.blank_rows and x >= self.blank_rows[key].max_x:
            del self.blank_rows[key]
        if x < (run.last_x if run else max_x):
            min_x = min(x, run.min_x) if run else x
            self.runs[key] = OutOfOrderRun(max_x, min_x, ((x, y, weight),))
        elif run:
            self._extend_run(key, run, [(x, y, weight)])

    def record_columns(
        self,
        columns: Sequence[Sequence[float | None]],
        keys: Sequence[Hashable],
        skipped_indices: Sequence[int],
    ) -> None:
        """Record each series' greatest timestamp, out-of-order readings and rows without y.

        For speed, only the significant rows are passed to `record_row`. In a single series, several
        out-of-order runs within one batch are therefore recorded as if they were consecutive.

        Args:
            columns: The x column, the y column and optionally the weights.
            keys: The group key of each row. It is empty if there is only one series.
            skipped_indices: The ascending indices of the rows that contain None.
        """
        xs, ys, *weight_columns = columns
        weights = weight_columns[0] if weight_columns else None
        blank_indices = skipped_indices
        if weights and not all(weights):
            zero_weight_indices = (index for index, weight in enumerate(weights) if not weight)
            blank_indices = sorted({*skipped_indices, *zero_weight_indices})
        indices: Sequence[int] = range(len(xs))
        if not keys:
            indices = _select_significant_indices(xs, blank_indices)
        elif not blank_indices:
            timestamps = cast("Sequence[float]", xs)
            if sorted(timestamps) == timestamps and self._is_in_order_for_all_keys(timestamps[0]):
                self.max_xs.update(zip(keys, timestamps))
                return
        for index in indices:
            weight = weights[index] if weights else 1.0
            self.record_row(keys[index] if keys else None, xs[index], ys[index], weight)

    def merge_later(
        self, later: ArrivalOrder, later_fits: Mapping[Hashable, SeriesAccumulator]
    ) -> None:
        """Update this record in place with `later`, the record of rows that arrived after ours.

        `later_fits` has each series' accumulator of only those later rows.
        """
        for key, later_max_x in later.max_xs.items():
            max_x = self.max_xs.get(key, -inf)
            run = self.runs.pop(key, None)
            if later_max_x >= max_x:
                self._advance_max_x(key, later_max_x)
            fit = later_fits.get(key)
            if not (isinstance(fit, Trend) and (x_range := fit.get_x_range())):
                continue
            later_min_x, _ = x_range
            min_x = run.min_x if run else inf
            if later_min_x < max_x:
                min_x = min(min_x, later_min_x)
            if later_run := later.runs.get(key):
                self.runs[key] = later_run._replace(
                    overtaken_x=max(later_run.overtaken_x, max_x), min_x=min(later_run.min_x, min_x)
                )
            elif run and later_min_x >= run.last_x:  # the later rows continue our run
                self._extend_run(key, run._replace(min_x=min_x), fit.state.recent)
            elif min_x < inf:  # the later rows start a run
                self._extend_run(key, OutOfOrderRun(max_x, min_x, ()), fit.state.recent)
        for key, blank_rows in later.blank_rows.items():
            self._record_blank_rows(key, blank_rows)

    def restore_latest_times(self, fits: Mapping[Hashable, SeriesAccumulator]) -> None:
        """After loading, set each series' greatest timestamp from its accumulator in `fits`.

        An accumulator is skipped if it is empty, or supports neither a forecast nor a half-life.
        """
        for key, fit in fits.items():
            if fit.traits.has_forecast and (x_range := fit.get_x_range()):
                _, self.max_xs[key] = x_range
            elif fit.traits.is_decayed and fit.n:
                self.max_xs[key], _ = normalize_x(fit.now, "x")

    def remove_key(self, key: Hashable) -> None:
        """Delete everything that is recorded for `key`, if anything."""
        for mapping in self.max_xs, self.runs, self.blank_rows:
            mapping.pop(key, None)

    def correct_forecast(self, key: Hashable, forecast: Forecast) -> Forecast:
        """Return `forecast`, recomputed if the arrival order shows its last timestamps to be wrong.

        If the series `key` continues in ascending order behind its greatest timestamp, the new
        forecast starts from the end of those rows. That happens only if the readings ahead of them
        have outlier timestamps, or belong to the first pass of an hour that the local clock
        repeated.
        """
        run = self.runs.get(key)
        # A single row may itself be wrong. A run from the first x is an older file, read late.
        if run is None or len(run.readings) < 2 or run.min_x <= forecast.series.first_x:
            return forecast
        max_gap = max(end - start for start, end in pairwise(x for x, _, _ in run.readings))
        if _is_repeated_hour(run, max_gap, forecast):
            outlier_buckets = []
        elif outlier_bucket := _find_outliers_after_run(run, max_gap, forecast):
            outlier_buckets = [outlier_bucket]
        else:
            return forecast
        timeline = forecast.series.timeline
        history = timeline.history.compact_readings(timeline.day_length)
        history = history.replace_latest_readings(run.readings)
        return Forecast(history, forecast.axis, removed_strays=outlier_buckets)

    def encode_json(self) -> dict[str, Json]:
        """Return each series' out-of-order readings and trailing rows without y, as JSON values.

        The greatest timestamps are omitted, because they are restored from the fits.
        """
        runs = [
            [encode_key(key), encode_number(overtaken_x), encode_number(min_x), encode_points(rows)]
            for key, (overtaken_x, min_x, rows) in self.runs.items()
        ]
        blank_rows: list[Json] = [
            [encode_key(key), encode_number(max_x), row_count, is_after_readings]
            for key, (max_x, row_count, is_after_readings) in self.blank_rows.items()
        ]
        return {"runs": sorted(runs, key=ascii), "blanks": sorted(blank_rows, key=ascii)}

    @classmethod
    def decode_json(cls, saved: JsonObject) -> Self:
        """Rebuild an instance from `saved`, the output of `encode_json`.

        The greatest timestamps stay empty until `restore_latest_times` is called.
        """
        order = cls()
        for key, overtaken_x, min_x, points in saved["runs"]:
            readings = tuple(cast("list[Reading]", decode_points(points, (NUMBER,))))
            require_valid_state(
                0 < len(readings) <= RECENT_READING_COUNT,
                f"a run in arrivals must have 1 to {RECENT_READING_COUNT} readings; "
                f"got {len(readings)}",
            )
            order.runs[decode_key(key)] = OutOfOrderRun(
                decode_number(overtaken_x), decode_number(min_x), readings
            )
        for key, max_x, row_count, is_after_readings in saved["blanks"]:
            order.blank_rows[decode_key(key)] = BlankRows(
                decode_number(max_x), decode_count(row_count), bool(is_after_readings)
            )
        return order

    def _is_in_order_for_all_keys(self, x: float) -> bool:
        """Return whether a row at `x` would be in order, whichever series it belongs to.

        That is so if none has a later timestamp, out-of-order readings, or trailing rows without y.
        """
        return not (self.runs or self.blank_rows) and x >= max(self.max_xs.values(), default=-inf)

    def _advance_max_x(self, key: Hashable, x: float) -> None:
        """Set the greatest timestamp of the series `key` to `x`.

        Also delete the record of its trailing rows without y, unless they are later than `x` and
        arrived before any of its readings.
        """
        self.max_xs[key] = x
        blank_rows = self.blank_rows.get(key)
        if blank_rows and (blank_rows.is_after_readings or x >= blank_rows.max_x):
            del self.blank_rows[key]

    def _record_blank_rows(self, key: Hashable, new_rows: BlankRows) -> None:
        """Add `new_rows`, a count of rows with a timestamp but no y, to that of the series `key`.

        Do nothing unless their greatest timestamp is later than its latest reading.
        """
        run = self.runs.get(key)  # during a run, the greatest timestamp may be an outlier
        latest_reading_x = run.last_x if run else self.max_xs.get(key, -inf)
        if new_rows.max_x > latest_reading_x:
            max_x, row_count, is_after_readings = self.blank_rows.get(
                key, (-inf, 0, key in self.max_xs)
            )
            self.blank_rows[key] = BlankRows(
                max(max_x, new_rows.max_x), row_count + new_rows.row_count, is_after_readings
            )

    def _extend_run(
        self, key: Hashable, run: OutOfOrderRun, new_readings: Sequence[Reading]
    ) -> None:
        """Store `run` plus `new_readings` as the out-of-order readings of the series `key`.

        Only the most recent are kept. Delete the run instead if its last `MIN_CONFIRMING_ROWS`
        readings are later than the greatest timestamp at its start, so that order is restored.
        """
        readings = (*run.readings, *new_readings)[-RECENT_READING_COUNT:]
        if len(readings) >= MIN_CONFIRMING_ROWS:
            confirmed_x, _, _ = readings[-MIN_CONFIRMING_ROWS]
            if confirmed_x > run.overtaken_x:
                self.runs.pop(key, None)
                return
        self.runs[key] = OutOfOrderRun(run.overtaken_x, run.min_x, readings)


def _select_significant_indices(
    xs: Sequence[float | None], blank_indices: Sequence[int]
) -> Sequence[int]:
    """Return the ascending indices of the rows of one series that can affect an `ArrivalOrder`.

    They are `blank_indices` (the rows with a missing value or zero weight), the first other row,
    the first row and the last few rows of the final ascending run of `xs`, and the rows with the
    least and the greatest x before that run.
    """
    complete_indices: Sequence[int] = range(len(xs))
    timestamps = cast("Sequence[float]", xs)
    if blank_indices:
        complete_indices = list(complete_indices)
        timestamps = list(timestamps)
        for index in reversed(blank_indices):
            del complete_indices[index], timestamps[index]
    if not timestamps:
        return range(len(xs))
    count = len(timestamps)
    selected = {0}
    run_start = 0
    if sorted(timestamps) != timestamps:
        # Search backwards for the last decrease, with iterators that run at C speed.
        is_decrease = map(lt, timestamps[:0:-1], timestamps[-2::-1])
        run_start = next(compress(range(count - 1, 0, -1), is_decrease))
        before_run = timestamps[:run_start]
        selected |= {
            run_start,
            before_run.index(min(before_run)),
            before_run.index(max(before_run)),
        }
    selected.update(range(max(count - RECENT_READING_COUNT, run_start), count))
    return sorted([*blank_indices, *[complete_indices[index] for index in selected]])


def _is_repeated_hour(run: OutOfOrderRun, max_gap: float, forecast: Forecast) -> bool:
    """Return whether the out-of-order readings in `run` began when a local clock went back an hour.

    That happens when daylight saving time ends. `max_gap` is the longest gap within the run, in
    nanoseconds, and `forecast` supplies the series' history.
    """
    hour_start = run.overtaken_x // _HOUR * _HOUR
    if not (forecast.axis == NAIVE and forecast.series.first_x < hour_start <= run.min_x):
        return False
    recent_gaps = forecast.series.timeline.list_gaps()[-RECENT_READING_COUNT:]
    sampling_interval = compute_median([end - start for start, end in recent_gaps])
    gap_across_change = run.min_x + _HOUR - run.overtaken_x
    return max(gap_across_change, max_gap) <= min(_TIME_JUMP_FACTOR * sampling_interval, _HOUR / 2)


def _find_outliers_after_run(
    run: OutOfOrderRun, max_gap: float, forecast: Forecast
) -> Bucket | None:
    """Return the aggregate of the readings dated later than `run` if they are misdated, else None.

    `run` holds the readings that arrived last, out of order, and `forecast` the whole history. The
    later ones are misdated if they are few, follow a jump in time compared with `max_gap` (the
    longest gap within the run), and do not lie on the extrapolated line of the other readings.
    """
    series = forecast.series
    if series.last_x <= run.last_x:
        return None
    timeline = series.timeline
    main_start, main_stop = series.main_range
    start = bisect_right(timeline.last_xs, run.last_x)
    max_outlier_count = min(len(run.readings), _MAX_OUTLIER_FRACTION * forecast.n)
    if timeline.count_readings(start, main_stop) > max_outlier_count:
        return None
    if not 0 < _TIME_JUMP_FACTOR * max_gap < timeline.first_xs[start] - run.last_x:
        return None
    if is_on_extrapolated_line(timeline, (main_start, start), (start, timeline.size)):
        return None
    return timeline.get_range_bucket(start, timeline.size)
