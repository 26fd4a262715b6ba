"""`LogFile`: reads the new rows of a log file that may have been rotated, trimmed or replaced.

The "current" checkpoint is that of the file that was at the log's path at the last read. Each read
takes up to four steps, so that rows arrive in the order in which they were written:

1. Rows that a writer has appended to earlier rotations, which it still had open.
2. The rest of the current checkpoint's file, if that has been rotated.
3. Any later rotations, the oldest first.
4. The file that is now at the log's path.
"""

import errno
import os
import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress

from streamfit.core.errors import ReadError
from streamfit.io.parsing.reader import RowBatch
from streamfit.io.parsing.source import UnpackError
from streamfit.io.tailing.checkpoint import Checkpoint
from streamfit.io.tailing.log_reader import LogReader
from streamfit.io.tailing.log_text import FileChangedError, LogText
from streamfit.io.tailing.resume_plan import FileEndState, ResumePlan, find_prefix_checkpoints
from streamfit.io.tailing.rotation import (
    STANDARD_SUFFIX_PATTERN,
    DirectorySnapshot,
    RotationCandidate,
    compile_rotation_pattern,
    extract_name_affix,
)

ROWS_LOST_MESSAGE = "rows may have been lost to a rotation"
_MAX_READ_ATTEMPTS = 50  # with the delay below, a rotation has about a second to finish
_RETRY_DELAY = 0.02  # seconds
_MTIME_TOLERANCE_US = 2_000_000  # a copy's modification time may be coarser than its original's
_MAX_MONITORED_ROTATIONS = 2  # the newest ones, to which a writer may still be appending
# Any other word in a name, such as "bak", may denote a backup rather than a rotation.
_ROTATION_AFFIX_PATTERN = r"[._-]*(\d[\d._-]*)?(old)?"


class LogFile:
    """The log at `path`, with its rotations in the same directory or in `rotated_globs`.

    Attributes:
        loss_count: How many times rows may have been lost to a rotation.
    """

    def __init__(self, reader: LogReader, path: str, rotated_globs: Sequence[str]) -> None:
        """Prepare to read the log at `path` incrementally; no file is opened yet.

        `reader` parses the lines and records which have been read. `rotated_globs` are patterns for
        rotated files, in addition to those found in the log's directory.
        """
        self._reader = reader
        self._path = path
        self._rotated_globs = rotated_globs
        self._is_following = False
        self._monitored_paths = [path]
        self._file_signatures = _get_file_signatures(self._monitored_paths)
        # While following, the log stays open between reads, so that it survives being deleted.
        self._retained_text: LogText | None = None
        self._retained_files = ExitStack()
        self.loss_count = 0

    def read_new_rows(self, is_following: bool) -> Iterator[RowBatch]:
        """Yield the rows of the log and its rotated files that have not been read before.

        If a file changes during the read, retry from the last recorded line. With `is_following`, a
        missing log is not an error, and on POSIX the log stays open until a later call reopens it,
        or until `close`.

        Raises:
            FileNotFoundError: Neither the log nor the file that was last read from it exists.
            ReadError: A row is invalid, it is unclear which rows are new, or the files keep
                changing.
        """
        self._is_following = is_following
        encoding = self._reader.options.encoding
        for _ in range(_MAX_READ_ATTEMPTS):
            self._file_signatures = _get_file_signatures(self._monitored_paths)
            with ExitStack() as open_files, suppress(FileChangedError):
                snapshot = DirectorySnapshot(self._path, self._rotated_globs, encoding, open_files)
                yield from self._read_snapshot(snapshot)
                newest = self._list_named_rotations(snapshot)[-_MAX_MONITORED_ROTATIONS:]
                self._monitored_paths = [self._path, *[rotation.path for rotation in newest]]
                # Windows cannot rotate a file that is open.
                if snapshot.log_text and is_following and os.name == "posix":
                    self._retained_files.close()
                    self._retained_text = snapshot.log_text
                    self._retained_files.enter_context(open_files.pop_all())
                return
            time.sleep(_RETRY_DELAY)
        raise ReadError(
            f"{self._path} was rewritten or rotated during each of {_MAX_READ_ATTEMPTS} attempts "
            "to read it"
        )

    def has_changed(self) -> bool:
        """Return whether the log or its newest rotated files have changed since the last read.

        Their inodes, sizes and modification times are compared.
        """
        return _get_file_signatures(self._monitored_paths) != self._file_signatures

    def close(self) -> None:
        """Close the files that are kept open between reads."""
        self._retained_files.close()

    def _read_snapshot(self, snapshot: DirectorySnapshot) -> Iterator[RowBatch]:
        """Yield the unread rows of the log's rotated files, and then those of the log itself.

        `snapshot` is a consistent listing of those files. The user is notified of a missing log
        and, unless the log is being followed, of an unread unterminated last line. A missing log
        that is not being followed raises `FileNotFoundError` instead, if it has no checkpoint or
        the file with the lines last read from it is not found.
        """
        reader = self._reader
        reader.owner.infer_checkpoint(_iter_texts(snapshot))
        current = reader.checkpoint_list.get_current(reader.path)
        previous = FileEndState(Checkpoint(reader.path))
        if current:
            earlier_paths = yield from self._read_earlier_rotations(snapshot, current)
            previous = yield from self._read_new_rotations(snapshot, current, earlier_paths)

        text = snapshot.log_text
        send_notice = reader.owner.send_notice
        if text is None:
            if not self._is_following and (previous.is_lost or not current):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._path)
            send_notice(f"{self._path} is not there for now")
            return
        # After a rotation, every source that was read from this path is some other file.
        found_elsewhere = self._list_own_checkpoints() if previous.is_rotated else []
        plan = self._create_plan(text, found_elsewhere)
        if plan.has_match_past_end:
            send_notice(f"{self._path} ends among rows that the state holds; they count once")
        end_state = yield from self._read_file(plan, previous, text.mtime_us)
        if current and not current.has_lines and end_state.checkpoint.has_lines:
            self._report_unidentified_rotation(snapshot, current)
        is_line_covered = bool(end_state.checkpoint.unterminated_fingerprint)
        if end_state.unterminated_bytes and not (self._is_following or is_line_covered):
            send_notice(f"{self._path} ends in an unfinished line, which waits for its line end")

    def _read_earlier_rotations(
        self, snapshot: DirectorySnapshot, current: Checkpoint
    ) -> Generator[RowBatch, None, set[str]]:
        """Yield the rows since appended to files that were rotated before the last read.

        `snapshot` lists the files, and `current` is the checkpoint of the file that was the log at
        the last read. Return the paths of the earlier files that were recognised.
        """
        earlier_paths = set()
        for rotation in self._list_named_rotations(snapshot):
            if not _is_recently_modified(rotation, current):
                continue
            prefix = self._find_prefix_checkpoint(snapshot, rotation)
            if prefix and prefix is not current:
                earlier_paths.add(rotation.path)
                plan = self._create_plan(snapshot.open_candidate(rotation))
                yield from self._reader.read_new_rows(
                    plan.replace_mtime(prefix.mtime_us), FileEndState(prefix), is_earlier_file=True
                )
        return earlier_paths

    def _read_new_rotations(
        self, snapshot: DirectorySnapshot, current: Checkpoint, earlier_paths: set[str]
    ) -> Generator[RowBatch, None, FileEndState]:
        """If the log was rotated since the last read, yield the unread rows of the rotated files.

        `current` is the checkpoint of the file that was then the log. That file comes first, and
        then the later named rotations in `snapshot`, except those at `earlier_paths`. Return the
        last file's checkpoint and unterminated line, from which the log continues. If no file was
        read, the result has `current`, with `is_lost` set if its lines were not found.
        """
        previous = FileEndState(current, head=current.header)
        skipped_paths = set(earlier_paths)
        if current.has_lines:
            candidate, text = self._find_current_file(snapshot, current, skipped_paths)
            if text is None:
                previous = previous._replace(is_lost=True)
            elif text is snapshot.log_text:
                return previous
            else:
                previous = yield from self._finish_current_file(candidate, text, previous)
                skipped_paths.add(text.source.path)
        for rotation in self._list_named_rotations(snapshot):
            if rotation.mtime_us <= current.mtime_us or rotation.path in skipped_paths:
                continue
            try:
                text = snapshot.open_candidate(rotation)
                plan = self._create_plan(text, found_elsewhere=self._list_own_checkpoints())
            except UnpackError as error:
                self._report_loss(f"{error}, so its rows are lost")
                continue
            if not plan.has_match_past_end:
                previous = yield from self._read_file(plan, previous, rotation.mtime_us)
        return previous

    def _finish_current_file(
        self, candidate: RotationCandidate | None, text: LogText, previous: FileEndState
    ) -> Generator[RowBatch, None, FileEndState]:
        """Yield the unread rows of `text`, the file that was the log before a rotation.

        `previous` has that file's checkpoint. `candidate` is the file under its new name, or None
        if only an open descriptor remains. If the rotation added a number, the name is recorded to
        recognise later rotations. Return the file's new checkpoint and any unterminated last line,
        for the next file to continue from.
        """
        current = previous.checkpoint
        affix = extract_name_affix(self._path, candidate.name) if candidate else ""
        is_numbered = re.search(r"\d", affix) is not None
        rotated_name = candidate.name if candidate and is_numbered else current.rotated_name
        plan = self._create_plan(text)
        checkpoint = plan.checkpoint._replace(rotated_name=rotated_name, is_superseded=True)
        plan = plan._replace(checkpoint=checkpoint)
        end_state = yield from self._read_file(plan, previous, current.mtime_us)
        is_rotated = re.fullmatch(_ROTATION_AFFIX_PATTERN, affix) is not None
        return end_state._replace(is_rotated=is_rotated)

    def _find_current_file(
        self, snapshot: DirectorySnapshot, current: Checkpoint, skipped_paths: set[str]
    ) -> tuple[RotationCandidate | None, LogText | None]:
        """Find, by its content, the file that was the log when checkpoint `current` was taken.

        The log and the possible rotated files in `snapshot` are searched, except those at
        `skipped_paths`.

        Returns:
            `(candidate, its open file)` for a rotated file; `(None, open file)` for the log itself
            or for the descriptor retained from the last read; `(None, None)` if it is not found.
        """
        log_text = snapshot.log_text
        is_log_prefix = bool(log_text and find_prefix_checkpoints(log_text, [current]))
        if is_log_prefix and current.is_distinctive:
            return None, log_text

        named_rotations = self._list_named_rotations(snapshot)
        candidates = named_rotations
        # If the log matches on one distinct line, another writer's log could start with it too.
        if not is_log_prefix:
            other_files = [file for file in snapshot.candidates if file not in named_rotations]
            candidates = other_files + named_rotations
        # Try the named rotations first, and within each group the newest first.
        candidates = [file for file in reversed(candidates) if file.path not in skipped_paths]

        for candidate in candidates:
            is_plausible = current.is_distinctive or candidate.mtime_us >= current.mtime_us
            if is_plausible and self._find_prefix_checkpoint(snapshot, candidate) is current:
                return candidate, snapshot.open_candidate(candidate)

        if log_text and (is_log_prefix or self._matches_checkpoint(log_text, current)):
            return None, log_text

        # The file may have been trimmed before its rotation.
        for candidate in candidates:
            if not _is_recently_modified(candidate, current):
                continue
            # One shared line is sufficient evidence only under the name of a rotation.
            found_elsewhere = [] if candidate in named_rotations else [current]
            with suppress(ReadError, PermissionError):
                text = snapshot.open_candidate(candidate)
                if self._create_plan(text, found_elsewhere).contains_last_line(current):
                    return candidate, text

        if self._retained_text:
            with suppress(ReadError, FileChangedError):
                text = self._retained_text.take_new_snapshot()
                if find_prefix_checkpoints(text, [current]):
                    return None, text
        return None, None

    def _matches_checkpoint(self, text: LogText, checkpoint: Checkpoint) -> bool:
        """Return whether the file `text` has lines that `checkpoint` records, at any position."""
        return any(match.checkpoint is checkpoint for match in self._create_plan(text).matches)

    def _find_prefix_checkpoint(
        self, snapshot: DirectorySnapshot, candidate: RotationCandidate
    ) -> Checkpoint | None:
        """Return this log's longest checkpoint whose lines the file `candidate` starts with.

        `snapshot` opens the file. Return None if there is no such checkpoint, or if the file, which
        may be unrelated to the log, is unreadable.
        """
        oldest_first = self._list_own_checkpoints()[::-1]
        with suppress(ReadError, PermissionError), snapshot.open_temporarily(candidate) as text:
            return next(iter(find_prefix_checkpoints(text, oldest_first)), None)
        return None

    def _create_plan(self, text: LogText, found_elsewhere: Sequence[Checkpoint] = ()) -> ResumePlan:
        """Return which lines of the file `text` were already read, and where to resume.

        The checkpoints in `found_elsewhere` are known to be of other files, so they match only on
        enough lines to rule out a coincidence. Any `ReadError` is prefixed with the file's name.
        """
        with text.add_name_to_errors():
            return self._reader.planner.create_plan(text, found_elsewhere)

    def _read_file(
        self, plan: ResumePlan, previous: FileEndState, mtime_us: int
    ) -> Generator[RowBatch, None, FileEndState]:
        """Yield the unread rows of the file `plan.text`, and return how that file ends.

        `mtime_us` is the modification time to record for it, in microseconds. `previous` describes
        the end of the preceding file. The user is notified if the preceding file was not found and
        that is not yet reported, or if it ends in an unread unterminated line that the new lines of
        `plan.text` do not complete.
        """
        end_state = yield from self._reader.read_new_rows(plan.replace_mtime(mtime_us), previous)
        checkpoint = end_state.checkpoint
        is_next_file = checkpoint.has_lines and checkpoint is not previous.checkpoint
        is_first_line_partial = is_next_file and checkpoint.has_partial_first_line
        has_pending_line = bool(
            previous.unterminated_bytes
            and previous.head
            and not previous.checkpoint.unterminated_fingerprint
        )
        if previous.is_lost and (is_first_line_partial or not previous.checkpoint.is_superseded):
            self._report_lost_file(previous.checkpoint, is_first_line_partial)
        elif has_pending_line and is_next_file and not (is_first_line_partial or plan.matches):
            self._reader.owner.send_notice(
                f"the file before {plan.text.source.name} ends in an unfinished line, "
                "which waits for its line end"
            )
        return end_state

    def _report_lost_file(self, checkpoint: Checkpoint, is_next_line_skipped: bool) -> None:
        """Notify the user that the file of `checkpoint` was not found, so that rows may be lost.

        This increments `loss_count`, and marks the checkpoint as superseded. `is_next_line_skipped`
        adds that line 1 of the next file was omitted, as it may be the end of a lost line.
        """
        # The mark prevents a repeated report while the log stays empty.
        self._reader.checkpoint_list.mark_superseded(checkpoint)
        message = (
            f"{self._path} was rotated or replaced, and the old file was not found: any rows "
            "added to it since the last run are lost"
        )
        if is_next_line_skipped:
            message += "; the next file's first line may be the end of one, so it is left out"
        self._report_loss(
            f"{message} (if it was moved, run again with --rotated and its full path)"
        )

    def _report_unidentified_rotation(
        self, snapshot: DirectorySnapshot, empty_checkpoint: Checkpoint
    ) -> None:
        """Report a possible loss of rows if a log that was empty may since have been rotated.

        That is so if `snapshot` has an unread file with a counter or a date in its name, as in
        `disk.1.csv`, that is newer than `empty_checkpoint`. That checkpoint has no lines, so its
        file cannot be identified by content.
        """
        named_rotations = self._list_named_rotations(snapshot)
        for candidate in reversed(snapshot.candidates):
            affix = extract_name_affix(self._path, candidate.name)
            if (
                re.fullmatch(STANDARD_SUFFIX_PATTERN, affix)
                and candidate.mtime_us > empty_checkpoint.mtime_us
                and candidate not in named_rotations
            ):
                self._report_loss(
                    f"{self._path} had no rows at the last run, so if it has been rotated to "
                    f"{candidate.path}, those rows are lost; read that file by its name"
                )
                return

    def _report_loss(self, message: str) -> None:
        """Send the user `message`, a notice that rows may be lost, and increment `loss_count`."""
        self.loss_count += 1
        self._reader.owner.send_notice(message)

    def _list_own_checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints of the files that were read as this log, the latest first."""
        return self._reader.checkpoint_list.list_for_path(self._reader.path)

    def _list_named_rotations(self, snapshot: DirectorySnapshot) -> list[RotationCandidate]:
        """Return the files in `snapshot` that are named like this log's rotations, oldest first."""
        current = self._reader.checkpoint_list.get_current(self._reader.path)
        example_name = current.rotated_name if current else ""
        pattern = compile_rotation_pattern(self._path, example_name, len(snapshot.candidates))
        return [candidate for candidate in snapshot.candidates if pattern.fullmatch(candidate.name)]


def _is_recently_modified(candidate: RotationCandidate, checkpoint: Checkpoint) -> bool:
    """Return whether `candidate` is at most 2 s older than the mtime recorded in `checkpoint`."""
    return candidate.mtime_us >= checkpoint.mtime_us - _MTIME_TOLERANCE_US


def _iter_texts(snapshot: DirectorySnapshot) -> Iterator[LogText]:
    """Yield the open log, if any, and then each readable possible rotation of it, newest first.

    Each rotation is closed when the iteration advances; the log stays open.
    """
    if snapshot.log_text:
        yield snapshot.log_text
    for candidate in reversed(snapshot.candidates):
        with suppress(PermissionError), snapshot.open_temporarily(candidate) as text:
            yield text


def _get_file_signatures(paths: list[str]) -> list[tuple[str, int, int, int]]:
    """Return the path, inode, size and modification time of each of `paths` that exists."""
    signatures = []
    for path in paths:
        with suppress(FileNotFoundError):
            status = os.stat(path)
            signatures.append((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return signatures
