"""Checkpoints: the records of which lines of which sources a state contains.

A checkpoint stores no rows. It stores a CRC of all its lines, which identifies a file that has only
grown, and fingerprints of a bounded sample of them, which locate those lines in a trimmed file.
"""

import os
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from math import inf
from typing import Any, NamedTuple, Self

from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    decode_number,
    encode_number,
    require_valid_state,
)
from streamfit.io.parsing.parser_state import ParserState
from streamfit.io.parsing.reader import RowBatch
from streamfit.io.parsing.source import STANDARD_INPUT, LineBlock

# The next three limits bound the size of a state file.
MAX_EXISTING_FILES = 1000  # checkpoints of files that still exist at the path they were read from
MAX_OTHER_SOURCES = 48  # checkpoints of pipes, and of files since rotated, trimmed or removed
_MAX_FULL_CHECKPOINTS = 4  # the latest checkpoints, which are saved with all their fingerprints

# Distinct lines that two sources must share for the overlap not to be a coincidence.
_MIN_SHARED_LINES = 2
_MIN_SHARED_LINES_IF_WEAK = 4  # when each line is weaker evidence, as in a log that repeats lines
_MAX_INDEXED_OCCURRENCES = 16  # per fingerprint; a line that is more frequent identifies nothing


class FingerprintBudget(NamedTuple):
    """How many lines are fingerprinted: at the start, evenly spaced (at most), and at the end."""

    head_count: int
    spaced_count: int
    tail_count: int


FULL_BUDGET = FingerprintBudget(head_count=16, spaced_count=64, tail_count=64)
REDUCED_BUDGET = FingerprintBudget(head_count=4, spaced_count=8, tail_count=4)  # for older sources


class ResumeOffset(NamedTuple):
    """The byte position of a large file's first unread line, and a CRC of the 4 KiB before it."""

    position: int
    crc: int


class Checkpoint(NamedTuple):
    """The record that a state contains the lines `first_line` to `last_line` of one source.

    Attributes:
        path: The path that the source was read from, even if since renamed, or "-" for a pipe.
        first_line: The 1-based number of the first line below any title and header.
        last_line: The number of the last covered line that is terminated, or 0 if there is none.
        crc: The CRC-32 of the lines `first_line` to `last_line`.
        line_fingerprints: The fingerprints of a sample of the covered lines, by line number.
        max_x: The greatest x in the source and in those that it continues, or -inf without rows.
        is_superseded: Whether a later source has replaced this one.
        header: The source's header text, or the one that it inherited from the previous file.
        parser_state: The parser's state after `last_line`.
        resume_offset: Where `last_line` ends, if the file is large enough for a seek to pay.
        has_partial_first_line: Whether the start of the first line was lost to a trim or rotation.
        has_unterminated_line: Whether an unterminated line follows `last_line`.
        unterminated_fingerprint: That line's fingerprint if its row is in the state, as it is after
            `streamfit fit --save`, and otherwise "".
        mtime_us: The file's modification time in microseconds, or 0 for a pipe. Later appends to
            a rotated file do not update it.
        rotated_name: A file name that a rotation has given to this log, or "" if none is known.
    """

    path: str
    first_line: int = 1
    last_line: int = 0
    crc: int = 0
    line_fingerprints: Mapping[int, str] = {}
    max_x: float = -inf
    is_superseded: bool = False
    header: str = ""
    parser_state: ParserState | None = None
    resume_offset: ResumeOffset | None = None
    has_partial_first_line: bool = False
    has_unterminated_line: bool = False
    unterminated_fingerprint: str = ""
    mtime_us: int = 0
    rotated_name: str = ""

    @property
    def has_lines(self) -> bool:
        """Whether it records at least one newline-terminated line as read."""
        return self.last_line != 0

    @property
    def first_complete_line(self) -> int:
        """The number of the first data line, or of the next if that line's start was cut off."""
        return self.first_line + 1 if self.has_partial_first_line else self.first_line

    @property
    def has_duplicate_lines(self) -> bool:
        """Whether any two of its sampled line hashes are equal, so that repeats may be common."""
        return len(set(self.line_fingerprints.values())) < len(self.line_fingerprints)

    @property
    def is_distinctive(self) -> bool:
        """Whether its sampled line hashes are not all equal, so that a chance match is unlikely."""
        return len(set(self.line_fingerprints.values())) > 1

    @property
    def min_shared_lines(self) -> int:
        """How many distinct lines a file must share with this checkpoint to rule out chance.

        The count is higher if the sampled lines have duplicates.
        """
        return _MIN_SHARED_LINES_IF_WEAK if self.has_duplicate_lines else _MIN_SHARED_LINES

    def append_block(self, block: LineBlock) -> Self:
        """Return a copy that also records `block` as read, with its CRC and line hashes updated.

        The lines of `block` must directly follow `last_line`.
        """
        lines = block.text.split("\n")[:-1]
        extended = self._replace(
            last_line=block.first_line_number + len(lines) - 1,
            crc=update_crc(block, self.crc),
            resume_offset=None,
            has_unterminated_line=False,
            unterminated_fingerprint="",
        )
        fingerprints = dict(self.line_fingerprints)
        for line_numbers in extended._select_sample_lines(FULL_BUDGET, block.first_line_number):
            for line_number in line_numbers:
                line = lines[line_number - block.first_line_number]
                fingerprints[line_number] = compute_line_fingerprint(line)
        return extended._replace(line_fingerprints=fingerprints).prune_fingerprints(FULL_BUDGET)

    def prune_fingerprints(self, budget: FingerprintBudget) -> Self:
        """Return a copy that keeps only as many line hashes (fingerprints) as `budget` allows.

        They are those of the first lines, of evenly spaced lines, and of the last lines.
        """
        sample_lines = set().union(*self._select_sample_lines(budget, self.first_line))
        fingerprints = {
            line_number: fingerprint
            for line_number, fingerprint in self.line_fingerprints.items()
            if line_number in sample_lines
        }
        return self._replace(line_fingerprints=fingerprints)

    def _select_sample_lines(
        self, budget: FingerprintBudget, start_line: int
    ) -> tuple[range, range, range]:
        """Return the numbers of the lines to hash, as ranges: (first, evenly spaced, last lines).

        `budget` bounds the length of each range. Lines before `start_line` are omitted.
        """
        # With a power of two, the lines needed after the source grows are already fingerprinted.
        stride = 1 << (self.last_line // budget.spaced_count).bit_length()
        first_multiple = start_line + -start_line % stride
        stop = self.last_line + 1
        return (
            range(start_line, min(self.first_line + budget.head_count, stop)),
            range(first_multiple, stop, stride),
            range(max(start_line, stop - budget.tail_count), stop),
        )

    def encode_json(self) -> Json:
        """Return the checkpoint as a JSON object, omitting the empty, zero and false values."""
        fingerprints = " ".join(
            f"{line_number}:{fingerprint}"
            for line_number, fingerprint in sorted(self.line_fingerprints.items())
        )
        # The keys are part of the saved format, and do not follow the field names.
        fields: dict[str, Any] = {
            "path": self.path,
            "first": self.first_line,
            "last": self.last_line,
            "crc": self.crc,
            "landmarks": fingerprints,
            "last_x": encode_max_x(self.max_x),
            "superseded": self.is_superseded,
            "header": self.header,
            "carry": None if self.parser_state is None else self.parser_state.to_json(),
            "offset": self.resume_offset,
            "torn": self.has_partial_first_line,
            "unfinished": self.has_unterminated_line,
            "counted": self.unterminated_fingerprint,
            "modified": self.mtime_us,
            "rotated_as": self.rotated_name,
        }
        return {key: value for key, value in fields.items() if value}

    @classmethod
    def decode_json(cls, saved: JsonObject) -> Self:
        """Rebuild a checkpoint from the result of `encode_json`.

        Invalid data raises `StateError`, or a built-in error such as `KeyError` for a missing key.
        """

        def decode_string(key: str) -> str:
            """Return `saved[key]`, or "" if it is absent. Raise `StateError` if it is not a str."""
            value: str = saved.get(key, "")
            require_valid_state(
                isinstance(value, str),
                f"checkpoint field {key!r} must be a string; got {type(value).__name__}",
            )
            return value

        pairs = (pair.split(":") for pair in saved.get("landmarks", "").split())
        offset = ResumeOffset(*map(decode_count, saved["offset"])) if "offset" in saved else None
        checkpoint = cls(
            path=decode_string("path"),
            first_line=decode_count(saved["first"]),
            last_line=decode_count(saved.get("last", 0)),
            crc=decode_count(saved.get("crc", 0)),
            line_fingerprints={int(line_number): fingerprint for line_number, fingerprint in pairs},
            max_x=decode_max_x(saved.get("last_x")),
            is_superseded=bool(saved.get("superseded")),
            header=decode_string("header"),
            parser_state=ParserState.from_json(saved.get("carry")),
            resume_offset=offset,
            has_partial_first_line=bool(saved.get("torn")),
            has_unterminated_line=bool(saved.get("unfinished")),
            unterminated_fingerprint=decode_string("counted"),
            mtime_us=decode_count(saved.get("modified", 0)),
            rotated_name=decode_string("rotated_as"),
        )
        if checkpoint.has_lines:
            first, last = checkpoint.first_line, checkpoint.last_line
            require_valid_state(
                {first, last} <= checkpoint.line_fingerprints.keys(),
                f"a checkpoint must have fingerprints for its lines first={first} and last={last}",
            )
        return checkpoint


class CheckpointList:
    """The checkpoints of all the sources in a state.

    Attributes:
        checkpoints: The most recently read source comes first.
        untracked_max_x: The state may contain rows up to this x that no checkpoint covers, because
            their checkpoints were evicted or never existed. It is -inf if there are no such rows.
    """

    def __init__(
        self, checkpoints: Iterable[Checkpoint] = (), untracked_max_x: float = -inf
    ) -> None:
        """Store `checkpoints`, the records of which lines of each input were read, latest first.

        `untracked_max_x` is the greatest x of any fitted rows that none of them records, or -inf.
        """
        self.checkpoints = list(checkpoints)
        self.untracked_max_x = untracked_max_x

    def list_for_path(self, path: str) -> list[Checkpoint]:
        """Return the stored checkpoints of the files or pipes read at `path`, the latest first."""
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.path == path]

    def get_current(self, path: str) -> Checkpoint | None:
        """Return the checkpoint of the latest file or pipe read at `path`, or None if none was."""
        matching = (checkpoint for checkpoint in self.checkpoints if checkpoint.path == path)
        return next(matching, None)

    def push_checkpoint(self, new: Checkpoint, old: Checkpoint | None) -> None:
        """Insert `new` at the front. Remove `old`, and any of the same path that has no lines."""
        remaining = [
            checkpoint
            for checkpoint in self.checkpoints
            if checkpoint is not old and (checkpoint.has_lines or checkpoint.path != new.path)
        ]
        self.checkpoints = [new, *remaining]

    def replace_checkpoint(self, new: Checkpoint, old: Checkpoint | None) -> None:
        """Store `new` at the index of the object `old`. Do nothing if `old` is not in the list."""
        self.checkpoints = [
            new if checkpoint is old else checkpoint for checkpoint in self.checkpoints
        ]

    def mark_superseded(self, checkpoint: Checkpoint) -> None:
        """Replace the object `checkpoint` in the list with a copy that has `is_superseded` set.

        The flag means that a later file or pipe has replaced the one that it describes.
        """
        self.replace_checkpoint(checkpoint._replace(is_superseded=True), checkpoint)

    def merge_with(self, later: CheckpointList) -> CheckpointList:
        """Return a new list with the checkpoints of `later`, followed by those of this list."""
        untracked_max_x = max(self.untracked_max_x, later.untracked_max_x)
        return CheckpointList(later.checkpoints + self.checkpoints, untracked_max_x)

    def evict_excess(self) -> None:
        """Remove the checkpoints beyond the count limits: superseded ones first, then the oldest.

        The latest one of each path that still exists is kept, up to `MAX_EXISTING_FILES`.
        `untracked_max_x` is increased to at least the greatest x of those removed.
        """
        existing_paths: set[str] = set()
        other_sources = []
        for checkpoint in self.checkpoints:
            path = checkpoint.path
            exists = path != STANDARD_INPUT and os.path.exists(path)
            if exists and path not in existing_paths and len(existing_paths) < MAX_EXISTING_FILES:
                existing_paths.add(path)
            else:
                other_sources.append(checkpoint)
        # Evict superseded sources first, so that repeated reads of one log displace no other.
        other_sources.sort(key=lambda checkpoint: checkpoint.is_superseded)
        for evicted in other_sources[MAX_OTHER_SOURCES:]:
            self.untracked_max_x = max(self.untracked_max_x, evicted.max_x)
            self.checkpoints = [kept for kept in self.checkpoints if kept is not evicted]

    def encode_json(self) -> Json:
        """Return the list as JSON, without excess checkpoints; older ones keep fewer hashes."""
        bounded = CheckpointList(self.checkpoints, self.untracked_max_x)
        bounded.evict_excess()
        checkpoints = bounded.checkpoints[:_MAX_FULL_CHECKPOINTS]
        for older in bounded.checkpoints[_MAX_FULL_CHECKPOINTS:]:
            if older.is_superseded:  # parsing is not expected to resume from it
                older = older._replace(parser_state=None)
            checkpoints.append(older.prune_fingerprints(REDUCED_BUDGET))
        return {
            "each": [checkpoint.encode_json() for checkpoint in checkpoints],
            "horizon": encode_max_x(bounded.untracked_max_x),
        }

    @classmethod
    def decode_json(cls, saved: JsonObject) -> Self:
        """Rebuild a list from the result of `encode_json`.

        Invalid data raises `StateError`, or a built-in error such as `KeyError` for a missing key.
        """
        count = len(saved["each"])
        max_count = MAX_EXISTING_FILES + MAX_OTHER_SOURCES
        require_valid_state(
            count <= max_count, f"the checkpoint count {count} exceeds the maximum of {max_count}"
        )
        return cls(map(Checkpoint.decode_json, saved["each"]), decode_max_x(saved["horizon"]))


class _LineOccurrence(NamedTuple):
    """A fingerprinted line of one checkpoint, in the state file at `state_path`."""

    state_path: str
    checkpoint: Checkpoint
    line_number: int

    @property
    def is_boundary(self) -> bool:
        """Whether this is the first or the last line that its checkpoint records as read."""
        return self.line_number in (self.checkpoint.first_line, self.checkpoint.last_line)


class SourceIndex:
    """Detects states that contain the same rows, from their checkpoints' fingerprints alone."""

    def __init__(self) -> None:
        """Create an empty index of line hashes, to detect saved fits that read the same lines."""
        self._occurrences: dict[str, deque[_LineOccurrence]] = defaultdict(
            lambda: deque(maxlen=_MAX_INDEXED_OCCURRENCES)
        )

    def add_state(self, state_path: str, checkpoint_list: CheckpointList) -> str | None:
        """Return the path of an indexed state file that has read some of the same input lines.

        `checkpoint_list` records the lines that the state file (a saved fit) at `state_path` has
        read. If no overlap is detected, add `checkpoint_list` to the index, and return None.
        """
        new_occurrences = [
            (fingerprint, _LineOccurrence(state_path, checkpoint, line_number))
            for checkpoint in checkpoint_list.checkpoints
            for line_number, fingerprint in checkpoint.line_fingerprints.items()
        ]
        for fingerprint, occurrence in new_occurrences:
            for indexed in self._occurrences.get(fingerprint, ()):
                if _is_overlap(occurrence, indexed):
                    return indexed.state_path
        for fingerprint, occurrence in new_occurrences:
            self._occurrences[fingerprint].append(occurrence)
        return None


def _is_overlap(left: _LineOccurrence, right: _LineOccurrence) -> bool:
    """Return whether the checkpoints of `left` and `right` record some of the same input.

    The arguments locate an identical line in each. With the checkpoints aligned at that line, all
    corresponding line hashes must be equal. There must be enough of them to rule out a coincidence,
    unless both checkpoints have the same file path, CRC and modification time.
    """
    a, b = left.checkpoint, right.checkpoint
    shift = right.line_number - left.line_number
    aligned_pairs = {
        (fingerprint, b.line_fingerprints[line_number + shift])
        for line_number, fingerprint in a.line_fingerprints.items()
        if line_number + shift in b.line_fingerprints
    }
    if any(fingerprint_a != fingerprint_b for fingerprint_a, fingerprint_b in aligned_pairs):
        return False
    if a.mtime_us and (a.path, a.crc, a.mtime_us) == (b.path, b.crc, b.mtime_us):
        return True  # the same file
    has_duplicate_lines = a.has_duplicate_lines or b.has_duplicate_lines
    if (left.is_boundary or right.is_boundary) and not has_duplicate_lines:
        return len(aligned_pairs) >= _MIN_SHARED_LINES
    return len(aligned_pairs) >= _MIN_SHARED_LINES_IF_WEAK


def compute_line_fingerprint(line: str) -> str:
    """Return a hash of `line` as 12 hex digits, of which the first 8 are its CRC-32."""
    # With 48 bits, a billion lines rarely collide with a given one. Importing hashlib costs 4 MB.
    data = line.encode(errors="surrogatepass")
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]) & 0xFFFF:04x}"


def update_crc(block: LineBlock, previous_crc: int) -> int:
    """Return the running CRC-32 `previous_crc`, continued over the text of `block`."""
    return zlib.crc32(block.text.encode(errors="surrogatepass"), previous_crc)


def find_max_x(rows: RowBatch, previous_max_x: float) -> float:
    """Return the maximum of `previous_max_x` and the values in the first x column of `rows`."""
    xs = rows.columns[0] if rows.is_complete else [x for x in rows.columns[0] if x is not None]
    return max(previous_max_x, max(xs, default=previous_max_x))


def encode_max_x(max_x: float) -> str | None:
    """Return `max_x` as an exact string for JSON, or None for -inf, which stands for no rows."""
    return None if max_x == -inf else encode_number(max_x)


def decode_max_x(saved: object) -> float:
    """Return the number that `encode_max_x` encoded, which is -inf for None."""
    return -inf if saved is None else decode_number(saved)
