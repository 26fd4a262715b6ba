"""`ReadOptions`, and the resolution of column names and numbers to column indices."""

import codecs
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from streamfit.core.errors import ColumnError, format_value
from streamfit.core.inputs.scalars import MAX_FLOAT
lazy from streamfit.regression.welford import MAX_MAGNITUDE, MAX_WEIGHT

type ColumnSelector = str | int | None  # a name, or a number from 1
type ColumnSelectors = ColumnSelector | Iterable[str | int]
type MissingValues = str | float | Iterable[str | float]

# The case-folded cells that mean "no value".
MISSING_VALUES = frozenset([
    "", "-", "--", "---", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan",
    "nat", "null", "\\n", "none", "nil", "<nil>", "missing", "undefined", "unknown", "unavailable",
    "[n/a]", "[not supported]",
])  # fmt: skip
# The case-folded cells that, in the x column, mark a row as a summary of the other rows.
SUMMARY_LABELS = frozenset(
    word + colon for word in ("average", "mean", "total", "totals", "sum") for colon in ("", ":")
)
_MAX_LISTED_COLUMNS = 50  # keeps error messages readable
_MAX_COLUMN_NUMBER_DIGITS = 9  # a longer string of digits can only be a name


class ReadOptions(NamedTuple):
    """Which columns to read, and how. A column is a name, or a number from 1 as a string.

    Attributes:
        xs: The x columns. If empty, one is inferred.
        y: The y column, or None to infer it.
        weight: The weight column, if any.
        by: The key columns.
        delimiter: One character, where " " means any run of whitespace, or None to infer it.
        decimal: The decimal mark, "." or ",", or None to infer it for each column.
        encoding: The text encoding.
        time_format: For x: a `strptime` format, "epoch", "epoch-ms", "epoch-us", "epoch-ns" or
            "number", or None to infer it.
        missing: Cells that mean "no value", in addition to `MISSING_VALUES`.
        skip_bad: Whether invalid rows are skipped and counted instead of raising `ReadError`.
        regex: A pattern whose named groups are the columns.
        size_base: The base of K, M and G, 1000 or 1024, or None to infer it for each column.
        is_time_expected: Whether another option has a unit of time, so that a numeric x is read as
            seconds or as Unix timestamps.
        max_magnitude: The largest valid absolute value of a number.
        previous_column_names: The selected columns of the previous file, which determine the order
            of x and y if neither is given.
    """

    xs: Sequence[str] = ()
    y: str | None = None
    weight: str | None = None
    by: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    time_format: str | None = None
    missing: Sequence[str] = ()
    skip_bad: bool = False
    regex: str | re.Pattern[str] | None = None
    size_base: int | None = None
    is_time_expected: bool = False
    max_magnitude: float = MAX_FLOAT
    previous_column_names: Sequence[str] = ()

    @classmethod
    def from_arguments(
        cls,
        x: ColumnSelectors,
        y: ColumnSelector,
        weight: ColumnSelector,
        by: ColumnSelectors,
        missing: MissingValues,
        **other_fields: Any,
    ) -> Self:
        """Build options from the column and `missing` arguments of the public API.

        Numbers are converted to strings, and a single `x`, `by` or `missing` to a list.
        `other_fields` are passed to the constructor unchanged.
        """
        return cls(
            xs=_to_string_list(x),
            y=None if y is None else str(y),
            weight=None if weight is None else str(weight),
            by=_to_string_list(by),
            missing=_to_string_list(missing),
            **other_fields,
        )

    @property
    def x_count(self) -> int:
        """The number of x columns, which is also the index of y among the selected columns."""
        return len(self.xs) or 1

    @property
    def requested_names(self) -> list[str]:
        """The x, y, weight and group-key columns that are given by name, not by number."""
        columns = [*self.xs, self.y, self.weight, *self.by]
        return [name for name in columns if name is not None and not _is_column_number(name)]

    def limit_to_accumulator(self, fit: object) -> Self:
        """Return options whose `max_magnitude` excludes the values that are too large for `fit`.

        The reader then rejects them, so that the error has a line number. With a weight column, the
        lower limit for weights applies to x and y too. Only `DecayFit` and `WelfordFit`, which
        accumulate in floats, have a limit; any other `fit` gives `self`.
        """
        if getattr(fit, "kind", "") not in ("DecayFit", "WelfordFit"):
            return self
        return self._replace(max_magnitude=MAX_WEIGHT if self.weight else MAX_MAGNITUDE)

    def validate_values(self) -> None:
        """Raise `ValueError` for an invalid delimiter, decimal, size_base, encoding or regex."""
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
            raise ValueError(
                "delimiter must be one character other than a double quote, a line end or NUL; "
                f"got {format_value(delimiter)}"
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {format_value(self.decimal)}")
        if self.size_base not in (None, 1000, 1024):
            raise ValueError(f"size_base must be 1000 or 1024; got {format_value(self.size_base)}")
        try:
            "".encode(self.encoding)  # rejects binary codecs, such as hex
            codecs.getincrementaldecoder(self.encoding)
        except LookupError, UnicodeError:
            raise ValueError(
                f"encoding={format_value(self.encoding)} is not a known text encoding"
            ) from None
        if self.regex is None:
            return
        if delimiter:
            raise ValueError(
                f"delimiter={format_value(delimiter)} cannot be combined with regex, "
                "whose groups define the columns"
            )
        group_count = len(compile_regex(self.regex).groupindex)
        if group_count < 2:
            raise ValueError(
                f"regex must have named groups for x and y, written (?P<name>…); got {group_count}"
            )


def compile_regex(regex: str | re.Pattern[str]) -> re.Pattern[str]:
    """Compile `regex`, accepting `(?<name>…)` for named groups. Raise `ValueError` if invalid."""
    if isinstance(regex, str):
        regex = re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", regex)  # most other tools omit the P
    try:
        return re.compile(regex)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"regex is not valid: {error}") from None


@lru_cache(maxsize=256)
def normalize_name(name: str) -> str:
    """Return `name` case-folded and stripped, with one space for each run of spaces or `_`."""
    return " ".join(name.casefold().replace("_", " ").split())


def normalize_name_without_unit(name: str) -> str:
    """Return the part of a column `name` before the first `[`, `(` or comma, for comparison.

    It is case-folded and stripped, with one space for each run of spaces or `_`.
    """
    return normalize_name(re.split(r"[\[(,]", name)[0])


def find_column_index(column: str, names: Sequence[str]) -> int:
    """Return the index in `names` of `column`, which is a name or a number from 1.

    An exact match is preferred, then one that ignores case, spacing and `_`, then one that also
    ignores the unit in the header, and lastly the column number.

    Raises:
        ColumnError: No column matches, or several match equally well.
    """
    normalized = normalize_name(column)
    indices = [i for i, name in enumerate(names) if name == column]
    if not indices:
        indices = [i for i, name in enumerate(names) if normalize_name(name) == normalized]
    if not indices and normalized:
        stems = map(normalize_name_without_unit, names)
        indices = [i for i, stem in enumerate(stems) if stem == normalized]
    if len(indices) > 1:
        raise ColumnError(
            f"{len(indices)} columns are named {format_value(column)}; give a column number: "
            + describe_columns(names)
        )
    if indices:
        return indices[0]
    if _is_column_number(column) and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise ColumnError(f"there is no column {format_value(column)}; {describe_columns(names)}")


def select_columns(
    options: ReadOptions,
    names: Sequence[str],
    candidate_indices: Sequence[int],
    timestamp_indices: Sequence[int],
) -> list[int]:
    """Return the indices in `names` of each x, of y, and of any weight and group-key columns.

    Args:
        options: The columns that the user requested.
        names: The names of all columns.
        candidate_indices: The columns from which an omitted x or y is inferred.
        timestamp_indices: The columns that hold timestamps, which are preferred as x.

    Raises:
        ColumnError: A requested column is not found or is ambiguous, or x or y is omitted and the
            number of unrequested candidates differs from the number of columns to infer.
    """
    x_indices, y_indices, other_indices = (
        [find_column_index(column, names) for column in columns if column is not None]
        for columns in (options.xs, [options.y], [options.weight, *options.by])
    )
    requested_indices = {*x_indices, *y_indices, *other_indices}
    unused_indices = [i for i in candidate_indices if i not in requested_indices]
    omitted_flags = [
        flag for flag, indices in [("-x", x_indices), ("-y", y_indices)] if not indices
    ]
    if omitted_flags and len(unused_indices) != len(omitted_flags):
        raise ColumnError(
            f"select the columns to fit with {' and '.join(omitted_flags)}; "
            + describe_columns(names)
        )
    if not x_indices and not y_indices:
        inferred_indices = _sort_as_x_and_y(
            unused_indices, names, timestamp_indices, options.previous_column_names
        )
        return [*inferred_indices, *other_indices]
    return [*(x_indices or unused_indices), *(y_indices or unused_indices), *other_indices]


def _sort_as_x_and_y(
    indices: Sequence[int],
    names: Sequence[str],
    timestamp_indices: Sequence[int],
    previous_names: Sequence[str],
) -> tuple[int, int]:
    """Return two column `indices` as (x, y).

    x is the column that holds timestamps, else the one named "x", else the first. The two are
    swapped if either had the opposite role in `previous_names`, the x and y of the previous file.
    """
    x_index, y_index = sorted(
        indices, key=lambda i: (i not in timestamp_indices, normalize_name(names[i]) != "x")
    )
    x_name, y_name = normalize_name(names[x_index]), normalize_name(names[y_index])
    if previous_names and x_name != y_name:
        previous_x_name, previous_y_name = map(normalize_name, previous_names[:2])
        if x_name == previous_y_name or y_name == previous_x_name:
            return y_index, x_index
    return x_index, y_index


def describe_columns(names: Sequence[str]) -> str:
    """Return a clause for error messages that lists the first 50 columns by number and name."""
    if not any(names):
        return f"there is no header, and the columns are 1 to {len(names)}"
    entries = [
        f"{number} {format_value(name)}"
        for number, name in enumerate(names[:_MAX_LISTED_COLUMNS], 1)
    ]
    if len(names) > _MAX_LISTED_COLUMNS:
        entries.append("…")
    return "the columns are " + ", ".join(entries)


def _is_column_number(column: str) -> bool:
    """Return whether `column` consists of 1 to 9 ASCII digits."""
    return column.isascii() and column.isdigit() and len(column) <= _MAX_COLUMN_NUMBER_DIGITS


def _to_string_list(values: MissingValues | None) -> list[str]:
    """Convert a scalar or an iterable to a list of strings. None gives an empty list."""
    if values is None:
        return []
    if isinstance(values, str | float | int):
        return [str(values)]
    return list(map(str, values))
