"""State files: their contents, and loading, saving, merging and locking them.

The saved keys are described in docs/saved-state.md.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from streamfit.core.errors import MergeError, StateError, UsageError
from streamfit.core.mergeable import Mergeable, decode_accumulator
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    decode_number,
    encode_number,
)
from streamfit.core.serialization.envelope import add_envelope, convert_decoding_errors
from streamfit.core.serialization.files import load_with_document, lock_path, save_document
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.schema import Schema
from streamfit.io.parsing.source import STANDARD_INPUT
from streamfit.io.tailing.checkpoint import CheckpointList, SourceIndex
from streamfit.monitoring.arrival_order import ArrivalOrder
from streamfit.monitoring.groups import convert_trends_to_lines, get_member, get_members
from streamfit.monitoring.monitor import AuxiliaryAccumulators, Monitor, create_residual_bins
from streamfit.monitoring.staleness import InputActivity
lazy from streamfit.monitoring.ingestion.state_migrations import LegacyBookmark, migrate_saved_keys

_STATE_FILE_START = rb'{"format":\d+,"kind"'
_MAX_START_LENGTH = 64  # bytes to read for a match of `_STATE_FILE_START`


class MonitorState:
    """The contents of a state file.

    Attributes:
        monitor: The fit, with its auxiliary accumulators.
        schema: The columns and units that its rows were read with.
        checkpoint_list: The sources that its rows came from.
        legacy_bookmark: The bookmark of a format 1 state, until the file that it describes has been
            found and has a checkpoint. Otherwise None.
    """

    def __init__(self, monitor: Monitor) -> None:
        """Wrap `monitor` for saving, with no column names and no record of the lines read yet."""
        self.monitor = monitor
        self.schema = Schema()
        self.checkpoint_list = CheckpointList()
        self.legacy_bookmark: LegacyBookmark | None = None

    @classmethod
    def from_fit(cls, fit: Mergeable) -> Self:
        """Return a new state that holds `fit`. Any points already in it have no recorded source."""
        if fit.n:
            return cls.from_document(fit, {})
        return cls(Monitor(fit, AuxiliaryAccumulators(create_residual_bins(fit))))

    @classmethod
    def load_file(cls, path: str) -> Self:
        """Load a state file of any version. Raise `StateError`, naming `path`, if it is invalid."""
        fit, document = load_with_document(path)
        try:
            with convert_decoding_errors():
                return cls.from_document(fit, document)
        except StateError as error:
            raise StateError(f"{path}: {error}") from None

    @classmethod
    def from_document(cls, fit: Mergeable, document: JsonObject) -> Self:
        """Return the state that `document`, the parsed JSON of a state file, describes.

        `fit` is its accumulator, already decoded. The columns, the record of the lines read and the
        arrival order are decoded here, and older versions are migrated.
        """
        if "checkpoints" not in document:
            document = migrate_saved_keys(document, fit)
        saved_bins = document.get("residual_bins")
        residual_bins = decode_accumulator(saved_bins) if saved_bins else None
        monitor = Monitor(fit, AuxiliaryAccumulators(residual_bins))
        state = cls(monitor)
        state.checkpoint_list = CheckpointList.decode_json(document["checkpoints"])
        if "columns" in document:
            state.schema = Schema.decode_json(document["columns"])
        if "bookmark" in document:
            row_count, first_row_crc, all_rows_crc = map(decode_count, document["bookmark"])
            if row_count:
                state.legacy_bookmark = LegacyBookmark(row_count, first_row_crc, all_rows_crc)
        if "arrivals" in document:
            monitor.arrival_order = ArrivalOrder.decode_json(document["arrivals"])
        if "heard" in document:
            monitor.activity = InputActivity(*map(decode_number, document["heard"]))
        monitor.arrival_order.restore_latest_times(get_members(fit))
        return state

    def save_file(self, path: str, checkpoint_list: CheckpointList | None = None) -> None:
        """Write the fit, its columns and its record of the lines read to `path`, atomically.

        A `checkpoint_list`, if given, is saved as that record instead of the state's own.
        """
        if checkpoint_list is None:
            checkpoint_list = self.checkpoint_list
        monitor = self.monitor
        fit = monitor.fit.copy()
        fit.skip_bad = False  # the monitor sets it only to count the rows that the parser skipped
        extra_keys: dict[str, Json] = {
            "columns": self.schema.encode_json(),
            "checkpoints": checkpoint_list.encode_json(),
            "arrivals": monitor.arrival_order.encode_json(),
            "heard": list(map(encode_number, monitor.activity)),
        }
        if self.legacy_bookmark:
            extra_keys["bookmark"] = list(self.legacy_bookmark)
        residual_bins = monitor.auxiliaries.residual_bins
        if residual_bins is not None:
            extra_keys["residual_bins"] = residual_bins.encode_body()
        save_document(add_envelope(fit.encode_body() | extra_keys), path)

    def check_model(self, requested_fit: Mergeable, path: str) -> None:
        """Raise `UsageError` unless this state, from `path`, has the model of `requested_fit`.

        A saved `LineFit` is accepted for a `Trend`, because some states contain only the line.
        """
        fit = self.monitor.fit
        if fit.has_same_model(requested_fit):
            return
        if not fit.has_same_model(convert_trends_to_lines(requested_fit)):
            raise UsageError(
                f"{path} holds {fit.description}, but the options specify "
                f"{requested_fit.description}"
            )


def merge_state_files(paths: list[str], renamed: bool, as_new: bool) -> MonitorState:
    """Load the state files at `paths`, and return one state with the rows of all their fits.

    Args:
        paths: One or more files, the earliest rows first.
        renamed: Whether to accept column names that differ between the states.
        as_new: Whether to merge states even if they appear to share rows.

    Raises:
        StateError: A file is not a valid state.
        MergeError: Two states appear to share rows (unless `as_new`), or have incompatible models.
        UsageError: Two states have incompatible columns or units.
    """
    first_path, *other_paths = paths
    merged = MonitorState.load_file(first_path)
    source_index = SourceIndex()
    source_index.add_state(first_path, merged.checkpoint_list)
    for path in other_paths:
        state = MonitorState.load_file(path)
        merged.schema = merged.schema.merge_compatible(state.schema, (first_path, path), renamed)
        overlapping_path = source_index.add_state(path, state.checkpoint_list)
        if not overlapping_path and _has_overlapping_series(merged, state):
            # `merged` does not record which of its parts each time range came from.
            overlapping_path = first_path if path == other_paths[0] else "an earlier state"
        if overlapping_path and not as_new:
            raise MergeError(
                f"{overlapping_path} and {path} contain some of the same rows, which would be "
                "counted twice; if the rows are distinct and only have equal values, add --as-new"
            )
        try:
            merged.monitor.merge_later(state.monitor)
        except MergeError as error:
            raise MergeError(f"{path}: {error}") from None
        merged.checkpoint_list = merged.checkpoint_list.merge_with(state.checkpoint_list)
    return merged


def _has_overlapping_series(left: MonitorState, right: MonitorState) -> bool:
    """Return whether two states have the same Prometheus series over intersecting time ranges.

    Prometheus responses have no checkpoints, but a series has only one value at each time. Only
    series that are a `Trend` in both states are compared.
    """
    if not left.schema.has_series_keys:
        return False
    for key, right_fit in get_members(right.monitor.fit).items():
        left_fit = get_member(left.monitor.fit, key)
        if not (isinstance(left_fit, Trend) and isinstance(right_fit, Trend)):
            continue
        left_range, right_range = left_fit.get_x_range(), right_fit.get_x_range()
        if left_range and right_range:
            (_, earlier_end), (later_start, _) = sorted([left_range, right_range])
            if later_start <= earlier_end:
                return True
    return False


@contextmanager
def lock_state_file(
    option_name: str, path: str | None, input_paths: Iterable[str]
) -> Iterator[MonitorState | None]:
    """Lock the state file at `path` for writing, and yield its state.

    Yield None if the file is absent or empty. Also yield None, without a lock, if `path` is None or
    is a device or a pipe, such as /dev/stdout. `option_name` names the path in error messages.

    Raises:
        UsageError: `path` is one of `input_paths`, is a directory or in a missing one, or is a
            non-empty file that is not a state.
        StateError: The file is a corrupt state, or another process has locked it.
    """
    check_output_path(option_name, path, input_paths)
    if path is None or (os.path.exists(path) and not os.path.isfile(path)):
        yield None
        return
    with lock_path(path):
        has_content = os.path.exists(path) and os.path.getsize(path) > 0
        yield _load_existing_state(option_name, path) if has_content else None


def _load_existing_state(option_name: str, path: str) -> MonitorState:
    """Load `path`. Raise `StateError` if it is corrupt, and `UsageError` if it is not a state."""
    try:
        return MonitorState.load_file(path)
    except StateError:
        if is_state_file(path):
            raise
        raise UsageError(
            f"{option_name} {path} would overwrite a file that is not a state file; remove it first"
        ) from None


def is_state_file(path: str) -> bool:
    """Return whether the file starts like a saved state. The rest of it is not validated."""
    with open(path, "rb") as file:
        return re.match(_STATE_FILE_START, file.read(_MAX_START_LENGTH)) is not None


def check_output_path(option_name: str, path: str | None, input_paths: Iterable[str]) -> None:
    """Raise `UsageError` if `path` is a directory, is in a missing one, or is an input file.

    A `path` of None is accepted. `option_name` names the path in the message.
    """
    if path is None:
        return
    directory = os.path.dirname(path) or "."
    if not os.path.isdir(directory):
        raise UsageError(f"{option_name} {path}: no such directory: {directory}")
    if os.path.isdir(path):
        raise UsageError(f"{option_name} must name a file, but {path} is a directory")
    if any(_is_same_file(path, input_path) for input_path in input_paths):
        raise UsageError(f"{option_name} {path} would overwrite an input file")


def _is_same_file(output_path: str, input_path: str) -> bool:
    """Return whether both paths lead to one file, through any links or a redirection of "-"."""
    is_stdin = input_path == STANDARD_INPUT
    if not is_stdin and os.path.realpath(input_path) == os.path.realpath(output_path):
        return True
    with suppress(FileNotFoundError):
        input_status = os.fstat(0) if is_stdin else os.stat(input_path)
        return os.path.isfile(output_path) and os.path.samestat(os.stat(output_path), input_status)
    return False


def check_distinct_files(paths: Iterable[str]) -> None:
    """Raise `UsageError` if two of `paths` have the same device and inode."""
    paths_by_identity: dict[tuple[int, int], str] = {}
    for path in paths:
        status = os.stat(path)
        identity = status.st_dev, status.st_ino
        # Some file systems report the inode 0 for every file.
        if status.st_ino and identity in paths_by_identity:
            raise UsageError(
                f"{paths_by_identity[identity]} and {path} are the same file, whose rows would be "
                "counted twice"
            )
        paths_by_identity[identity] = path
