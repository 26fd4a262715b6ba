"""Parsing of saved responses to the Prometheus `query_range` API, with one key for each series.

Messages call a response a "reply", as the manual does.
"""

import json
import re
from array import array
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from math import isfinite, nan
from typing import Any, NamedTuple

from streamfit.core.errors import ReadError, UsageError, format_value
from streamfit.core.inputs.times import AWARE, NANOSECONDS_PER_SECOND, are_within_range
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.reader import RowBatch
from streamfit.io.parsing.schema import SERIES_KEY_COLUMN, Schema
from streamfit.io.parsing.source import Source, read_source_bytes
from streamfit.io.parsing.units import ColumnUnit

MAX_INPUT_BYTES = 512 * 2**20  # of one source, which is held in memory while it is decoded
# These bound the text from the server that is repeated in messages.
_MAX_SERVER_MESSAGE_LENGTH = 500  # characters
_MAX_SERVER_MESSAGE_COUNT = 20  # per response

_MILLISECOND = NANOSECONDS_PER_SECOND // 1000  # the resolution of Prometheus timestamps
_METRIC_NAME_LABEL = "__name__"
_QUOTED_STRING = r'"(?:\\.|[^"\\])*"'
_UNQUOTED_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL_PAIR = re.compile(rf"({_UNQUOTED_NAME.pattern}|{_QUOTED_STRING})=({_QUOTED_STRING})")
_NON_WHITESPACE = re.compile(r"[^\s\ufeff]")
_INVALID_RESPONSE_PREFIX = "the input is not a valid reply to query_range: "


class _Series(NamedTuple):
    """The samples of one series in one response. A histogram sample has the value NaN."""

    labels: Mapping[str, str]
    timestamps: Sequence[int]  # Unix milliseconds
    values: Sequence[float]


class PrometheusResponses:
    """The series of one or more responses, merged. Iteration yields one `RowBatch` per series.

    Attributes:
        options: The given options, with `by` defaulting to `SERIES_KEY_COLUMN`.
        statistics: The schema and notes. Skipped samples are counted during iteration.
    """

    def __init__(self, sources: Iterable[Source], options: ReadOptions) -> None:
        """Read and decode `sources`, which hold saved responses to Prometheus range queries.

        `options.by` names the labels whose values form each series' group key.

        Raises:
            UsageError: `options` selects an x, y or weight column, or has a regex.
            ReadError: A source is empty or malformed, or its query failed or matched no series.
        """
        if options.xs or options.y or options.weight or options.regex:
            raise UsageError(
                "a reply from Prometheus has no columns, so -x, -y, --weight and --regex do not "
                "apply; give only --by"
            )
        self.options = options._replace(by=options.by or [SERIES_KEY_COLUMN])
        self._key_labels = options.by
        self._parts_by_series_name: dict[str, list[_Series]] = {}
        self._notes: list[str] = []
        for source in sources:
            try:
                self._parse_responses(_read_text(source, options.encoding))
            except ReadError as error:
                error.prefix_source_name(source.name)
                raise
        schema = Schema.from_names(self.options, ["time", "value", *self.options.by], ColumnUnit())
        self.statistics = ReadStatistics(schema, notes=tuple(self._notes))

    def __len__(self) -> int:
        """Return the number of distinct series that have samples."""
        return len(self._parts_by_series_name)

    def __iter__(self) -> Iterator[RowBatch]:
        """Yield a batch of (time, value, group key) for each series, sorted by time.

        Times are in nanoseconds since 1970. A timestamp that several responses share counts once,
        with the last value. Non-finite values become None, and are counted as missing.

        Raises:
            UsageError: A series lacks a label that `options.by` names, or two series have the same
                key.
        """
        series_names_by_key: dict[Hashable, str] = {}
        for name, parts in self._parts_by_series_name.items():
            key = self._build_key(name, parts[0].labels)
            if key in series_names_by_key:
                raise UsageError(
                    f"--by gives {series_names_by_key[key]} and {name} the same key; add a label"
                )
            series_names_by_key[key] = name
            samples: dict[int, float] = {}
            for part in parts:
                samples.update(zip(part.timestamps, part.values))
            timestamps = sorted(samples)
            xs = [timestamp * _MILLISECOND for timestamp in timestamps]
            ys = [y if isfinite(y) else None for y in map(samples.__getitem__, timestamps)]
            skipped_indices = [index for index, y in enumerate(ys) if y is None]
            batch_statistics = ReadStatistics(missing_count=len(skipped_indices))
            self.statistics = self.statistics.merge_with(batch_statistics)
            yield RowBatch([xs, ys, [key] * len(xs)], [AWARE], skipped_indices, line_numbers=())

    def _build_key(self, series_name: str, labels: Mapping[str, str]) -> Hashable:
        """Return a series' group key: the values in `labels` of the labels that `--by` names.

        It is a str for one label, a tuple for several, and `series_name` for none.

        Raises:
            UsageError: `labels` lacks one of them.
        """
        if not self._key_labels:
            return series_name
        for label in self._key_labels:
            if label not in labels:
                raise UsageError(f"{series_name} has no label {format_value(label)}")
        values = tuple(labels[label] for label in self._key_labels)
        return values[0] if len(values) == 1 else values

    def _parse_responses(self, text: str) -> None:
        """Store the series of the one or more concatenated JSON responses in `text`.

        Raises:
            ReadError: `text` is empty or malformed, or a query failed or matched no series.
        """
        if not text.strip():
            raise ReadError("the input is empty, so its query may have failed")
        decoder = json.JSONDecoder(object_hook=_pack_series)
        position = 0
        while next_character := _NON_WHITESPACE.search(text, position):
            try:
                response, position = decoder.raw_decode(text, next_character.start())
                self._add_response(response)
            except json.JSONDecodeError as error:
                raise ReadError(f"the reply is truncated or is not valid JSON: {error}") from None
            except ReadError:  # a subclass of ValueError, which must keep its message
                raise
            except KeyError as error:
                raise ReadError(f"{_INVALID_RESPONSE_PREFIX}it has no field {error}") from None
            except (ValueError, IndexError, TypeError, ArithmeticError, RecursionError) as error:
                raise ReadError(_INVALID_RESPONSE_PREFIX + format_value(error)) from None

    def _add_response(self, response: Any) -> None:
        """Store the series and the warnings of one decoded response.

        Raises:
            ReadError: The query failed, was not a range query or matched no series, or a series
                lacks its labels or its list of samples.
        """
        if response["status"] != "success":
            error_type = response.get("errorType", response["status"])
            message = f"the query failed: {error_type}: {response.get('error', 'no reason')}"
            raise ReadError(message[:_MAX_SERVER_MESSAGE_LENGTH])
        data = response["data"]
        if data["resultType"] != "matrix":
            raise ReadError(
                f"resultType must be 'matrix'; got {format_value(data['resultType'])}, "
                "which has no history; use query_range"
            )
        server_messages = [*response.get("warnings", ()), *response.get("infos", ())]
        for message in server_messages[:_MAX_SERVER_MESSAGE_COUNT]:
            self._add_note(f"Prometheus says: {str(message)[:_MAX_SERVER_MESSAGE_LENGTH]}")
        if not data["result"]:
            raise ReadError("; ".join(["the query matched no series", *self._notes]))
        for series in data["result"]:
            if not isinstance(series, _Series):
                raise ReadError(_INVALID_RESPONSE_PREFIX + "a series has no samples")
            name = format_series_name(series.labels)
            if not all(map(isfinite, series.values)):
                self._add_note("NaN, infinite or histogram samples were skipped")
            if series.timestamps:
                self._parts_by_series_name.setdefault(name, []).append(series)

    def _add_note(self, note: str) -> None:
        """Append `note` to the notes for the report, unless it is already there."""
        if note not in self._notes:
            self._notes.append(note)


def format_series_name(labels: Mapping[str, str]) -> str:
    """Format `labels` as Prometheus does, as in `up{job="node"}`: sorted, without empty values."""
    metric_name = labels.get(_METRIC_NAME_LABEL, "")
    if not _UNQUOTED_NAME.fullmatch(metric_name):
        metric_name = ""  # it is listed with the other labels instead
    pairs = []
    for label, value in sorted(labels.items()):
        if value and not (metric_name and label == _METRIC_NAME_LABEL):
            label_text = label if _UNQUOTED_NAME.fullmatch(label) else _quote_string(label)
            pairs.append(f"{label_text}={_quote_string(value)}")
    if metric_name and not pairs:
        return metric_name
    return metric_name + "{" + ",".join(pairs) + "}"


def parse_series_labels(series_name: str) -> dict[str, str]:
    """Return the labels of a name such as `up{job="node"}`, with the metric name as `__name__`."""
    metric_name, _, pairs = series_name.partition("{")
    labels = {_METRIC_NAME_LABEL: metric_name} if metric_name else {}
    for label_text, quoted_value in _LABEL_PAIR.findall(pairs):
        label = json.loads(label_text) if label_text.startswith('"') else label_text
        labels[label] = json.loads(quoted_value)
    return labels


def _quote_string(text: str) -> str:
    """Return `text` as a double-quoted JSON string, leaving non-ASCII characters unescaped."""
    return json.dumps(text, ensure_ascii=False)


def _read_text(source: Source, encoding: str) -> str:
    """Return all of `source` as text. Raise `ReadError` if it is undecodable or over 512 MiB."""
    data = bytearray()
    try:
        for chunk in read_source_bytes(source):
            data += chunk
            if len(data) > MAX_INPUT_BYTES:
                raise ReadError(
                    f"a reply is limited to {MAX_INPUT_BYTES >> 20} MiB; query fewer series"
                )
        return data.decode(encoding)
    except UnicodeError:
        raise ReadError(
            f"the input is not valid {encoding} text; name its encoding with --encoding"
        ) from None


def _pack_series(json_object: dict[str, Any]) -> object:
    """Convert a Prometheus series in decoded JSON to a `_Series` of labels and compact arrays.

    Any other `json_object` is returned unchanged. As an `object_hook` this runs on each series as
    soon as that is decoded, which matters because lists of samples take ten times the memory of
    arrays. Raises `ValueError` for an invalid sample.
    """
    has_samples = "values" in json_object or "histograms" in json_object
    if not (has_samples and isinstance(json_object.get("metric"), dict)):
        return json_object
    samples = list(json_object.get("values", ()))
    samples += [(seconds, nan) for seconds, _ in json_object.get("histograms", ())]
    timestamps = array("q", [round(float(seconds) * 1000) for seconds, _ in samples])
    earliest = min(timestamps, default=0) * _MILLISECOND
    latest = max(timestamps, default=0) * _MILLISECOND
    if not are_within_range([earliest, latest], AWARE):
        raise ValueError("a timestamp is outside the years 1 to 9999")
    labels = {label: str(value) for label, value in json_object["metric"].items()}
    return _Series(labels, timestamps, array("d", [float(value) for _, value in samples]))
