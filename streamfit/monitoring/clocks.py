"""The clocks of fits that forget by time: detecting a clock reset, and expiring idle keys.

A fit's clock is its `now`: the latest timestamp that it has accepted since any rewind. Clocks here
are normalized: plain numbers, or nanoseconds for times.
"""

from collections.abc import Hashable, Iterable, Sequence
from heapq import nlargest
from itertools import repeat
from math import inf

from streamfit.core.inputs.times import NANOSECONDS_PER_SECOND, normalize_x
from streamfit.core.mergeable import Mergeable, SeriesAccumulator
from streamfit.monitoring.arrival_order import MIN_CONFIRMING_ROWS
from streamfit.monitoring.groups import get_member, get_members, get_template, quote_key
from streamfit.regression.grouped import Grouped
from streamfit.regression.windows.decay import DecayFit
from streamfit.regression.windows.rolling_fit import RollingFit

type TimedFit = RollingFit[object] | DecayFit
_MIN_CLOCK_RESET_ROWS = 5  # ascending rows behind the clock that confirm a clock reset
_MIN_SWEEP_INTERVAL = 32  # rows between searches for expired keys, to amortize their cost


def format_expired_key_message(key: Hashable) -> str:
    """Return the message that the group `key` has no alert status because its window is empty."""
    return f"no verdict for {quote_key(key)}: it has no rows left in the window"


def get_clock_time(fit: SeriesAccumulator | None) -> float:
    """Return `fit.now`, the current time of an accumulator, as a number or nanoseconds.

    Return -inf if `fit` or its `now` is None.
    """
    now = None if fit is None else fit.now
    if now is None:
        return -inf
    timestamp, _ = normalize_x(now, "now")
    return timestamp


def has_clock_reset(fit: TimedFit) -> bool:
    """Return whether the data source's clock appears to have been set back.

    That is so once enough ascending rows have arrived behind the latest timestamp of `fit`. Where
    late rows are common, as in a shuffled file, more are required to rule out chance.
    """
    earlier_late_count = max(fit.get_discard_counts().get("late", 0) - fit.behind, 0)
    return fit.behind >= _MIN_CLOCK_RESET_ROWS + (earlier_late_count // 2).bit_length()


def has_late_timestamp(
    fit: Mergeable, timestamps: Sequence[float | None], keys: Sequence[Hashable], min_lag: float
) -> bool:
    """Return whether any of `timestamps` is `min_lag` or more behind the latest one of its series.

    The latest ones start from those in `fit`, which is not modified, and advance with `timestamps`.
    `keys` has the group key of each timestamp, and is empty if `fit` is not grouped. `timestamps`
    and `min_lag` are in the unit of x, or nanoseconds for times.
    """
    clocks = {key: get_clock_time(get_member(fit, key)) for key in set(keys) or [None]}
    for key, timestamp in zip(keys or repeat(None), timestamps):
        if timestamp is not None:
            if timestamp >= clocks[key]:
                clocks[key] = timestamp
            elif timestamp <= clocks[key] - min_lag:
                return True
    return False


class KeyExpiry:
    """Finds the keys whose span windows are empty, or would be if their clocks had advanced.

    It finds none unless `fit` is a `Grouped` of span windows, and it never modifies `fit`.
    """

    def __init__(self, fit: Mergeable) -> None:
        """Track which groups of `fit` are idle. Keys expire only if the groups are time windows."""
        self._fit = fit
        traits = get_template(fit).traits
        has_windows = isinstance(fit, Grouped) and traits.is_window
        self._window_span = traits.time_constant if has_windows else None
        self._active_keys: set[Hashable] = set()  # those with a row since the last search
        self._rows_until_sweep = _MIN_SWEEP_INTERVAL

    def record_rows(self, keys: Sequence[Hashable]) -> Iterable[Hashable]:
        """Mark `keys`, the group key of each new row, as active; periodically return expired keys.

        A key has expired if no row remains within its window's span. The search runs after as many
        rows as there are keys (at least 32), so its cost per row is constant. Otherwise the result
        is empty.
        """
        if not self._window_span:
            return ()
        self._active_keys.update(keys)
        self._rows_until_sweep -= len(keys)
        return self.find_expired_keys() if self._rows_until_sweep <= 0 else ()

    def find_expired_keys(self) -> list[Hashable]:
        """Return the group keys that have expired, and restart the row count to the next search.

        A key has expired if it had no row since the last search, and its clock is more than a
        window span behind those of three other keys. It has also expired if its window is empty and
        its clock is at most a span ahead of the latest clock of a non-empty window.
        """
        if not self._window_span:
            return []
        windows = get_members(self._fit)
        clocks = {key: get_clock_time(window) for key, window in windows.items()}
        span = self._window_span
        if _has_time_clocks(windows.values()):
            span *= NANOSECONDS_PER_SECOND
        # Several keys must have advanced, so that one outlier timestamp expires no other key.
        confirmed_clock = min(nlargest(MIN_CONFIRMING_ROWS, clocks.values()), default=0)
        min_live_clock = confirmed_clock - span
        # A window that an outlier timestamp has emptied gets its rows back with the next valid one.
        nonempty_clocks = (clock for key, clock in clocks.items() if windows[key].n)
        max_plausible_clock = max(nonempty_clocks, default=-inf) + span
        expired_keys = [
            key
            for key, clock in clocks.items()
            if (clock < min_live_clock and key not in self._active_keys)
            or (not windows[key].n and clock <= max_plausible_clock)
        ]
        self._active_keys = set()
        self._rows_until_sweep = max(_MIN_SWEEP_INTERVAL, len(windows) - len(expired_keys))
        return expired_keys


def _has_time_clocks(windows: Iterable[SeriesAccumulator]) -> bool:
    """Return whether x is a time, not a plain number, in the first of `windows` that has a last x.

    Return False if none has.
    """
    for window in windows:
        if (now := window.now) is not None:
            return not isinstance(now, int | float)
    return False
