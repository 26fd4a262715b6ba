"""`read_points`: a file as a stream of points for any accumulator."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from streamfit.core.inputs.times import NUMBER, to_x_value
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.reader import RowBatch, RowReader
from streamfit.io.parsing.source import STANDARD_INPUT, Source

type PointFields = tuple[Any, ...]  # ([key,] x, y[, weight]), depending on the selected columns


class PointStream(Iterator[PointFields]):
    """The iterator that `read_points` returns. Its counts cover the input read so far.

    Input is read in blocks, so the counts can be ahead of the last point returned.
    """

    def __init__(self, reader: RowReader, points: Iterator[PointFields]) -> None:
        """Wrap `points`. Their `reader` supplies the counts of skipped rows and the unit of y."""
        self._reader = reader
        self._points = points

    @property
    def skipped(self) -> int:
        """The number of rows skipped so far for a missing or invalid value."""
        statistics = self._reader.statistics
        return statistics.missing_count + statistics.invalid_count

    @property
    def unmatched(self) -> int:
        """The number of non-empty lines so far that did not match `regex`."""
        return self._reader.statistics.unmatched_count

    @property
    def unit(self) -> str:
        """The unit of the y values, or "" if they have none or reading has not begun."""
        return self._reader.statistics.schema.y_unit.symbol

    def __iter__(self) -> Iterator[PointFields]:
        """Return the underlying iterator, so that a loop makes no Python-level call per point."""
        return self._points

    def __next__(self) -> PointFields:
        """Return the next point, as a tuple ([group key,] x, y[, weight])."""
        return next(self._points)


def read_points(
    path: str | os.PathLike[str],
    x: str | int | Iterable[str | int] | None = None,
    y: str | int | None = None,
    *,
    weight: str | int | None = None,
    by: str | int | Iterable[str | int] | None = None,
    regex: str | re.Pattern[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    time_format: str | None = None,
    missing: Iterable[str | float] | str | float = (),
    skip_bad: bool = False,
    size_base: int | None = None,
) -> PointStream:
    """Iterate over the (x, y) points of a table or a log, in constant memory.

    Delimited text, JSON Lines and logfmt are recognised. A column is given by its name, or by its
    number from 1. Rows with a missing value are skipped and counted.

    Args:
        path: The file, or "-" for standard input. Files named .gz, .bz2, .xz or .zst are
            decompressed.
        x: The x column, or a list of columns for a tuple of features. `x` and `y` can be omitted if
            the file has no other columns.
        y: The y column.
        weight: A column of weights, which become the last field of each point.
        by: A key column, which becomes the first field of each point, as `Grouped` expects. Several
            columns give a tuple. The rows of a key whose y has only been text are skipped.
        regex: A pattern whose named groups are the columns, for text in any other format.
        delimiter: One character, where " " means any run of whitespace. Inferred by default.
        decimal: The decimal mark, "." or ",". Inferred for each column by default.
        encoding: The text encoding.
        time_format: The format of x: a `strptime` format, "epoch" (Unix seconds), "epoch-ms",
            "epoch-us", "epoch-ns" or "number". Inferred by default.
        missing: One or more further strings or numbers that mean "no value".
        skip_bad: Whether to skip and count invalid rows. Ambiguous rows are never skipped.
        size_base: 1000 or 1024, the base of the size suffixes K, M and G. Inferred by default.

    Returns:
        An iterator of points, with the attributes `skipped`, `unmatched` and `unit`. Timestamps are
        datetimes. Sizes are in bytes and durations in seconds, unless the header names a unit.

    Raises:
        ValueError: `regex`, `delimiter`, `decimal`, `encoding` or `size_base` is invalid.
        ColumnError: During iteration, if a column is not found or cannot be inferred.
        ReadError: During iteration, at an ambiguous row or an invalid one that is not skipped,
            after the points before it.
        OSError: During iteration, if the file cannot be opened.
    """
    options = ReadOptions.from_arguments(
        x,
        y,
        weight,
        by,
        missing,
        regex=regex,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        time_format=time_format,
        skip_bad=skip_bad,
        size_base=size_base,
    )
    source = Source(os.fspath(path))
    reader = RowReader(source, options, is_live=source.path == STANDARD_INPUT)
    is_keyed = bool(options.by)
    has_feature_rows = not isinstance(x, str | int | None)
    batches = (iter_batch_points(batch, is_keyed, has_feature_rows) for batch in reader)
    return PointStream(reader, chain.from_iterable(batches))


def iter_batch_points(
    batch: RowBatch,
    is_keyed: bool,
    has_feature_rows: bool,
    keep_skipped: bool = False,
    convert_time: Callable[[Any, str], object] = to_x_value,
) -> Iterable[PointFields]:
    """Return the rows of `batch` as tuples ([key,] x, y[, weight]).

    Args:
        batch: The parsed rows.
        is_keyed: Whether the last column holds group keys, which become the first field.
        has_feature_rows: Whether x is a tuple of all the x columns, as opposed to a scalar.
        keep_skipped: Whether to include the missing or invalid rows, which have None in some field.
        convert_time: Converts (nanoseconds since 1970, `NAIVE` or `AWARE`) to the x to return.
    """
    columns = batch.columns if keep_skipped else batch.get_complete_columns()
    x_columns: list[Iterable[object]] = []
    for column, axis in zip(columns, batch.axes):
        if axis == NUMBER:
            x_columns.append(column)
        else:
            x_columns.append([None if x is None else convert_time(x, axis) for x in column])
    xs = zip(*x_columns) if has_feature_rows else x_columns[0]
    other_columns = columns[len(batch.axes) :]
    if is_keyed:
        *value_columns, keys = other_columns
        return zip(keys, xs, *value_columns)
    return zip(xs, *other_columns)
