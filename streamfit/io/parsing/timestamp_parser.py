"""Parsing of a column of timestamps, using the other rows to resolve what one cell leaves open.

The order of day, month and year is narrowed down by the dates seen so far. A timestamp without a
date or a year is completed from the previous one, with rollover at midnight and at New Year.

Times are in nanoseconds, and absolute times count from 1970, unless a name says otherwise.
"""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import groupby, pairwise
from typing import NamedTuple, Self

from streamfit.core.inputs.times import (
    AWARE,
    NAIVE,
    NANOSECOND_RANGES,
    NANOSECONDS_PER_DAY,
    read_datetimes,
    to_datetime,
)
from streamfit.io.parsing.problems import AmbiguousInputError, InvalidTimestampError, ParseError
from streamfit.io.parsing.timestamps import (
    CLOCK_PATTERN,
    DATE_ORDERS,
    FIXED_ORDER,
    HOUR,
    MINUTE,
    Date,
    Timestamp,
    parse_timestamp,
    suggest_time_format,
)

_DEFAULT_YEAR = 1900  # as in `strptime`
_YEAR_WITH_FEB_29 = 2000  # for ordering dates that have no year
_EPOCH_DATE = date(1970, 1, 1)
_MAX_YEAR_LENGTH = 366 * NANOSECONDS_PER_DAY
# A step is long if it exceeds this fraction of the rollover period: 2 hours of a day, or a month.
_LONG_STEP_DIVISOR = 12
# The forms of ISO 8601 that `fromisoformat` parses without loss, with every digit replaced by 9.
_MASKED_ISO_TIMESTAMP = re.compile(
    r"9999-99-99(?:[T ]99:99(?::99(?:[.,]9{1,6})?)?(?:Z|[-+]99(?::?99)?)?)?"
)
_DIGITS_TO_NINE = str.maketrans("012345678", "9" * 9)


class RolloverState(NamedTuple):
    """The state that completes timestamps without a date or a year.

    Attributes:
        direction: 1 if the oldest row is first, -1 if the newest is, and 0 if they are unordered.
        last_minute: The time of the previous row in minutes since 1970, or None before the first.
        extra_feb_29_years: The common years that were assigned to a 29 February. Later dates are
            shifted by one day for each, which keeps the intervals between rows correct.
    """

    direction: int = 1
    last_minute: int | None = None
    extra_feb_29_years: tuple[int, ...] = ()

    @classmethod
    def from_samples(cls, samples: Sequence[tuple[Date | None, int]], clock_period: int) -> Self:
        """Return the initial state for completing timestamps that lack a date or a year.

        Whether the rows run forwards in time, backwards or unordered is inferred from `samples`.

        Args:
            samples: For each of the first rows, its date without a year (or None) and its
                nanoseconds since midnight.
            clock_period: The nanoseconds after which a time without a date repeats.
        """
        first_date, _ = samples[0]
        period = _MAX_YEAR_LENGTH if first_date else clock_period
        times = [
            time_of_day + (_compute_midnight(_YEAR_WITH_FEB_29, day.month, day.day) if day else 0)
            for day, time_of_day in samples
        ]
        # Each step is reduced modulo the period to the range (-period / 2, period / 2].
        half_period = period // 2
        steps = [
            half_period - (half_period - (current - previous)) % period
            for previous, current in pairwise(times)
            if current != previous
        ]
        return cls(_infer_direction(steps, period))

    def resolve_partial_time(
        self, day: Date | None, time_of_day: int, is_recent: bool, clock_period: int
    ) -> tuple[int, Self]:
        """Complete a timestamp that lacks its date or year from the time of the previous row.

        Return its nanoseconds since 1970, and the state for the next row. The first row, and each
        unordered row, is dated 1900-01-01 if it has no date, or gets its year from `is_recent`.

        Args:
            day: The date without a year, or None if there is only a time of day.
            time_of_day: Nanoseconds since midnight.
            is_recent: Whether such a date is in the 12 months up to tomorrow, as opposed to 1900.
            clock_period: The nanoseconds after which a time without a date repeats.
        """
        previous_time = None
        if self.last_minute is not None and self.direction:
            previous_time = self.last_minute * MINUTE
        feb_29_years = self.extra_feb_29_years
        if day:
            year = _infer_year(day, time_of_day, previous_time, is_recent)
            midnight = _compute_midnight(year, day.month, day.day)
            if day.month == 2 and day.day == 29 and midnight == _compute_midnight(year, 3, 1):
                feb_29_years = tuple({*feb_29_years, year})
            extra_days = sum((feb_29_year, 3) <= (year, day.month) for feb_29_year in feb_29_years)
            time = midnight + extra_days * NANOSECONDS_PER_DAY + time_of_day
        elif previous_time is None:
            time = _compute_midnight(_DEFAULT_YEAR, 1, 1) + time_of_day
        else:
            # A short step against the direction is a late row, or the end of daylight saving time.
            tolerance = clock_period // _LONG_STEP_DIVISOR
            max_step_back = tolerance if self.direction > 0 else clock_period - tolerance
            step = (time_of_day - previous_time + max_step_back) % clock_period - max_step_back
            time = previous_time + step
        return time, type(self)(self.direction, time // MINUTE, feb_29_years)


class CalendarState(NamedTuple):
    """What the timestamps of a column have shown so far.

    Attributes:
        date_orders: The orders of day, month and year that are consistent with all its dates.
        rollover: The state for timestamps without a date or a year, or None if the column is taken
            to have both.
    """

    date_orders: frozenset[str] = DATE_ORDERS
    rollover: RolloverState | None = None


class TimestampParser:
    """Converts the cells of one column, in row order, to nanoseconds since 1970.

    Attributes:
        calendar: The state, which parsing updates.
        note: A message for the report if a date or a year has been assumed, and otherwise "".
    """

    def __init__(self, time_format: str | None, calendar: CalendarState) -> None:
        """Create a column's parser. `time_format` is a `strptime` format, or None to infer it.

        `calendar` is what earlier rows have shown: the possible day/month/year orders, and the last
        time, from which a missing date or year is completed.
        """
        self.calendar = calendar
        self.note = ""
        self._time_format = time_format
        self._clock_period = _get_clock_period(time_format)

    def infer_calendar(self, cells: Sequence[str]) -> None:
        """Infer the possible day/month/year orders from a file's first `cells`, into `calendar`.

        If most lack a date or a year, also infer whether the rows run forwards or backwards in
        time, unless that is known. Nothing changes if the first cell has a date with a year, in a
        syntax that allows only one order.
        """
        first = parse_timestamp(cells[0], self._time_format)
        if first and FIXED_ORDER in first.dates and first.dates[FIXED_ORDER].year:
            return
        parsed = (parse_timestamp(cell, self._time_format) for cell in cells)
        timestamps = [timestamp for timestamp in parsed if timestamp]
        date_orders = DATE_ORDERS
        for timestamp in timestamps:
            # A date that contradicts the earlier ones is reported when its row is parsed.
            date_orders = date_orders.intersection(timestamp.dates) or date_orders
        # This file takes precedence if it contradicts the previous one.
        date_orders = date_orders & self.calendar.date_orders or date_orders

        allowed_orders = {FIXED_ORDER, *date_orders}
        incomplete_samples = []
        for timestamp in timestamps:
            days = (day for order, day in timestamp.dates.items() if order in allowed_orders)
            day = next(days, None)
            if not (day and day.year):
                incomplete_samples.append((day, timestamp.time_of_day))
        rollover = self.calendar.rollover
        if rollover is None and len(incomplete_samples) > len(timestamps) / 2:
            rollover = RolloverState.from_samples(incomplete_samples, self._clock_period)
        self.calendar = CalendarState(date_orders, rollover)

    def parse_cell(self, text: str) -> tuple[int, str]:
        """Return `text` in nanoseconds since 1970, and `AWARE` (it has a time zone) or `NAIVE`.

        This updates `calendar`: the possible day/month/year orders, and the time from which a later
        timestamp without a date or a year is completed.

        Raises:
            ParseError: `text` is invalid, ambiguous, or inconsistent with the earlier cells.
        """
        timestamp = parse_timestamp(text, self._time_format)
        if timestamp is None:
            if self._time_format:
                raise InvalidTimestampError(f"is not a time in the format {self._time_format!r}")
            raise InvalidTimestampError("is not a time in a recognised format")
        day = self._resolve_date(timestamp, text)
        if day and day.year:
            time = _compute_midnight(day.year, day.month, day.day) + timestamp.time_of_day
        else:
            time = self._resolve_partial_time(day, timestamp.time_of_day, text)
        if time not in NANOSECOND_RANGES[AWARE]:
            raise ParseError("is not a time within the years 1 to 9999")
        return time, AWARE if timestamp.is_aware else NAIVE

    def try_parse_cells(self, cells: Sequence[str]) -> tuple[list[int], str] | None:
        """Return all `cells` in nanoseconds since 1970, and `AWARE` (with time zones) or `NAIVE`.

        This is a one-pass fast path. Return None unless they are all valid, and either ISO 8601 or
        identical except for their digits. The parser's date state, `calendar`, may have changed
        even then, so the caller must restore it.
        """
        if cells[0] != cells[0].strip():
            cells = list(map(str.strip, cells))
        masks = set("\n".join(cells).translate(_DIGITS_TO_NINE).split("\n"))
        try:
            if not self._time_format and all(map(_MASKED_ISO_TIMESTAMP.fullmatch, masks)):
                return read_datetimes(list(map(datetime.fromisoformat, cells)))
            return self._try_parse_by_minute(cells) if len(masks) == 1 else None
        except ParseError, ValueError:
            return None

    def _try_parse_by_minute(self, cells: Sequence[str]) -> tuple[list[int], str] | None:
        """Parse `cells` that differ only in digits, with one full parse per run of equal minutes.

        Consecutive rows of a log mostly differ only in their seconds. Return the nanoseconds since
        1970, and `AWARE` (with time zones) or `NAIVE`. Return None if the seconds cannot be sliced
        out, or if only some cells have a time zone. Raises `ParseError` for an invalid cell.
        """
        clock = CLOCK_PATTERN.search(cells[0])
        if not (clock and clock["second"]) or "24:" in clock[0]:
            return None
        fraction_digits = len(clock["fraction"] or "")
        if self._time_format and not _has_seconds_in_clock(self._time_format, fraction_digits > 0):
            return None
        max_fraction_digits = 6 if self._time_format else 9  # %f is limited to microseconds
        start = clock.start("second")
        stop = max(clock.end("second"), clock.end("fraction"))
        second_texts = [cell[start:stop] for cell in cells]
        if max(second_texts) >= "60" or fraction_digits > max_fraction_digits:
            return None

        zero_seconds = re.sub(r"\d", "0", second_texts[0])
        minute_texts = [cell[:start] + zero_seconds + cell[stop:] for cell in cells]
        minute_starts = []
        axes = set()
        for minute_text, run in groupby(minute_texts):
            minute_start, axis = self.parse_cell(minute_text.strip())
            minute_starts += [minute_start] * len(list(run))
            axes.add(axis)
        if len(axes) > 1:
            return None

        # Without their decimal mark, the seconds are an integer count of ticks.
        tick_length = 10 ** (9 - fraction_digits)
        if fraction_digits:
            second_texts = [text[:2] + text[3:] for text in second_texts]
        times = [
            minute_start + int(ticks) * tick_length
            for minute_start, ticks in zip(minute_starts, second_texts)
        ]
        return times, axis

    def _resolve_date(self, timestamp: Timestamp, text: str) -> Date | None:
        """Return the date of `timestamp` under the column's possible day/month/year orders.

        Orders that give no valid date are ruled out for later rows. `text` is the cell that it was
        parsed from. Return None if it has no date. An ambiguous date with dots is read day first
        if the column allows that order.

        Raises:
            ParseError: None of the column's orders gives a valid date.
            AmbiguousInputError: The column's orders give different dates in any other case.
        """
        dates = timestamp.dates
        if not dates or FIXED_ORDER in dates:
            return dates.get(FIXED_ORDER)
        date_orders = self.calendar.date_orders.intersection(dates)
        if not date_orders:
            raise ParseError("is not a time with the same day and month order as the other rows")
        if len({dates[order] for order in date_orders}) > 1:
            if "dmy" not in date_orders or not re.search(r"\d\.\d+\.\d", text):
                suggestion = suggest_time_format(text, tuple(sorted(date_orders)))
                raise AmbiguousInputError(
                    f"has an ambiguous order of day, month and year{suggestion}"
                )
            date_orders = frozenset(["dmy"])  # dates with dots are written day first
        if date_orders != self.calendar.date_orders:
            self.calendar = self.calendar._replace(date_orders=date_orders)
        return dates[min(date_orders)]

    def _resolve_partial_time(self, day: Date | None, time_of_day: int, text: str) -> int:
        """Return the nanoseconds since 1970 of the cell `text`, which has no year or no date.

        `day` is its date without a year, or None, and `time_of_day` its nanoseconds since midnight.
        The missing part follows from the previous row. This records the result in `calendar` for
        the next row, and the assumption in `note`.

        Raises:
            ParseError: The column was inferred to have complete timestamps.
            AmbiguousInputError: There is no time format, and the rows are unordered or may use a
                12-hour clock.
        """
        missing_part = "year" if day else "date"
        rollover = self.calendar.rollover
        if rollover is None:
            raise ParseError(
                f"is not a time like those in the other rows: it has no {missing_part}"
            )
        if not self._time_format:
            if not rollover.direction:
                lead_in = f", or if all have the same {missing_part}, give "
                raise AmbiguousInputError(
                    f"has no {missing_part}, and it cannot be inferred because the rows are "
                    f"unordered; sort them{suggest_time_format(text, lead_in=lead_in)}"
                )
            if not day and time_of_day // HOUR == 1:
                _check_hour_after_noon(text, rollover.last_minute)
        is_recent = not self._time_format
        time, rollover = rollover.resolve_partial_time(
            day, time_of_day, is_recent, self._clock_period
        )
        self.calendar = CalendarState(self.calendar.date_orders, rollover)
        if not self.note:
            year = to_datetime(time, NAIVE).year
            if day:
                self.note = f"x has no year, so it was read on from {year}"
            else:
                self.note = f"x was read as times of day, on from {_DEFAULT_YEAR}-01-01"
        return time


def _check_hour_after_noon(text: str, previous_minute: int | None) -> None:
    """Raise `AmbiguousInputError` if `text`, a time of 1:xx, may be on a 12-hour clock.

    That is so if it has no letters, such as AM, and the previous row, at `previous_minute` minutes
    since 1970, was at 12:xx.
    """
    if (previous_minute or 0) // 60 % 24 != 12 or re.search("[A-Za-z]", text):
        return
    time_format = "%I:%M:%S" if text.count(":") > 1 else "%I:%M"
    if "." in text:
        time_format += ".%f"
    raise AmbiguousInputError(
        f"may be on a 12-hour clock; if so give --time-format {time_format!r}, "
        f"and if not {time_format.replace('I', 'H')!r}"
    )


def _compute_midnight(year: int, month: int, day: int) -> int:
    """Return a date's midnight in nanoseconds since 1970. In a common year, 29 Feb is 1 Mar."""
    return ((date(year, month, 1) - _EPOCH_DATE).days + day - 1) * NANOSECONDS_PER_DAY


def _get_clock_period(time_format: str | None) -> int:
    """Return the nanoseconds after which a time in `time_format` repeats: a day by default.

    It is 12 hours for `%I` without AM or PM, an hour for `%M:%S`, and a minute for `%S` alone.
    """
    if not time_format or re.search("%[HkpTRXc]", time_format):
        return NANOSECONDS_PER_DAY
    if "%I" in time_format:
        return 12 * HOUR
    return HOUR if "%M" in time_format else MINUTE


def _has_seconds_in_clock(time_format: str, has_fraction: bool) -> bool:
    """Return whether the first time of day in `time_format` is `%H:%M:%S` or `%I:%M:%S`.

    No colon may precede it, except in `%Y:` directly before. If `has_fraction`, `%f` must follow.
    """
    pattern = r"[^:]*(?:%Y:)?%[HI]:%M:%S"
    if has_fraction:
        pattern += "[.,]%f"
    return re.match(pattern, time_format) is not None


def _infer_direction(steps: Sequence[int], period: int) -> int:
    """Return 1 if rows run forwards in time, -1 if backwards, and 0 if they are unordered.

    `steps` are the nonzero signed differences between consecutive times, modulo `period`.
    """
    is_backwards = sum(step < 0 for step in steps) > len(steps) * 3 / 4
    direction = -1 if is_backwards else 1
    forward_steps = sorted(step * direction for step in steps)
    long_step = period / _LONG_STEP_DIVISOR
    if not forward_steps or forward_steps[0] > -long_step:
        return direction
    # A long step back is a gap in the log, such as a night, if most steps are regular or short.
    median_step = forward_steps[len(steps) // 2]
    regular_count = sum(abs(step - median_step) <= median_step / 10 for step in forward_steps)
    short_count = sum(0 < step <= long_step for step in forward_steps)
    is_ordered = regular_count > len(steps) / 2 or short_count > len(steps) * 3 / 4
    return direction if is_ordered else 0


def _infer_year(day: Date, time_of_day: int, previous_time: int | None, is_recent: bool) -> int:
    """Return the year that puts `day` at `time_of_day` nearest to `previous_time`.

    `time_of_day` is in nanoseconds since midnight, and `previous_time` since 1970. Without a
    previous time, return the latest year that does not put `day` after tomorrow if `is_recent`, and
    otherwise 1900.
    """
    if previous_time is not None:
        previous_year = (_EPOCH_DATE + timedelta(previous_time // NANOSECONDS_PER_DAY)).year
        step = _compute_midnight(previous_year, day.month, day.day) + time_of_day - previous_time
        year = previous_year - round(step / _MAX_YEAR_LENGTH)
        return min(max(year, 2), 9998)  # one year inside the range of `date`, for UTC offsets
    if not is_recent:
        return _DEFAULT_YEAR
    tomorrow = date.today() + timedelta(days=1)
    is_after_tomorrow = (day.month, day.day) > (tomorrow.month, tomorrow.day)
    return tomorrow.year - 1 if is_after_tomorrow else tomorrow.year
