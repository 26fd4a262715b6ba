"""Determines which lines of a text are already in the state, and how to parse the others.

A checkpoint matches a text in one of two ways. If the file has only grown, the checkpoint is a
prefix of it, which its CRC verifies. If the file was trimmed, or a pipe replays part of a source,
the lines have other numbers, and `FingerprintIndex` finds the shift. `ResumePlanner` tries both.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from streamfit.core.errors import ReadError
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.source import LineBlock, get_last_line_number, select_line_range
from streamfit.io.tailing.checkpoint import (
    REDUCED_BUDGET,
    Checkpoint,
    CheckpointList,
    compute_line_fingerprint,
    update_crc,
)
from streamfit.io.tailing.log_text import LogText, can_parse_line, detect_table_shape

_MAX_LINE_OCCURRENCES = 1000  # a line that is more frequent in a text is useless for alignment


class AmbiguousResumeError(ReadError):
    """It is impossible to determine which rows of a text are new."""


class PartialLineError(AmbiguousResumeError):
    """The state contains a row that was parsed from a line before it was completely written.

    Attributes:
        sole_source: The path of the line's file, if that is untrimmed and no other source matches
            it, and otherwise "". Only then may the state be rebuilt from the file.
    """

    def __init__(self, line: int, sole_source: str = "") -> None:
        """Create the error for line number `line`, which was fitted while it was half written.

        `sole_source` is the path of its file if the fit may be rebuilt from that file, and else "".
        """
        # The notice about a rebuilt state quotes this message, so it is part of the output.
        super().__init__(f"line {line}: the state holds this line as it stood half written")
        self.sole_source = sole_source


class CheckpointMatch(NamedTuple):
    """An alignment in which line n of `checkpoint` is line `n + shift` of a text."""

    checkpoint: Checkpoint
    shift: int = 0

    @property
    def first_line(self) -> int:
        """The number, in the matched file, of the checkpoint's first line; possibly below 1."""
        return self.checkpoint.first_line + self.shift

    @property
    def last_line(self) -> int:
        """The number, in the matched file, of the checkpoint's last line; possibly past its end."""
        return self.checkpoint.last_line + self.shift


def find_prefix_checkpoints(text: LogText, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Return the `checkpoints` whose recorded lines start the file `text`; the longest first.

    Those lines must be unchanged, and at their original line numbers. If a checkpoint has a valid
    resume offset, only its first few lines and the 4 KiB before that offset are compared.
    """
    head_count = REDUCED_BUDGET.head_count  # every checkpoint has this many leading fingerprints
    max_first_line = max((checkpoint.first_line for checkpoint in checkpoints), default=0)
    with text.add_name_to_errors():
        head_blocks = select_line_range(text.read_blocks(), 1, max_first_line + head_count)
        head_lines = "".join(block.text for block in head_blocks).split("\n")[:-1]
        fingerprints = dict(enumerate(map(compute_line_fingerprint, head_lines), 1))

        def matches_head(checkpoint: Checkpoint) -> bool:
            """Return whether the first few line hashes of `checkpoint` equal those of the file."""
            stop = min(checkpoint.first_line + head_count, checkpoint.last_line + 1)
            return all(
                fingerprints.get(line_number) == checkpoint.line_fingerprints.get(line_number)
                for line_number in range(checkpoint.first_line, stop)
            )

        # The CRC takes a pass over the file, so the cheaper tests come first.
        prefixes = [
            checkpoint
            for checkpoint in checkpoints
            if checkpoint.has_lines
            and matches_head(checkpoint)
            and (text.can_seek_past(checkpoint) or _matches_crc(text, checkpoint))
        ]
    return sorted(prefixes, key=lambda checkpoint: -checkpoint.last_line)


def _matches_crc(text: LogText, checkpoint: Checkpoint) -> bool:
    """Return whether the file `text` has the whole line range of `checkpoint`, with its CRC."""
    crc = 0
    block = None
    for block in select_line_range(text.read_blocks(), checkpoint.first_line, checkpoint.last_line):
        crc = update_crc(block, crc)
    if block is None:
        return False
    return crc == checkpoint.crc and get_last_line_number(block) == checkpoint.last_line


class _Alignment(NamedTuple):
    """A candidate match, with the fingerprints that agree and the text's lines that differ."""

    match: CheckpointMatch
    shared_fingerprints: set[str]
    mismatched_lines: set[int]


class FingerprintIndex:
    """The line numbers at which the fingerprints of some checkpoints occur in a text.

    Attributes:
        first_line: The number of the first line to scan.
        last_line: The number of the last line scanned so far.
    """

    def __init__(self, checkpoints: Iterable[Checkpoint], first_line: int) -> None:
        """Create an empty index of where the line hashes of `checkpoints` occur in a file.

        `first_line` is the number of the first line that will be scanned.
        """
        self.first_line = first_line
        self.last_line = first_line - 1
        # A fingerprint starts with the line's CRC-32, which is much faster to compute alone.
        self._target_crcs = {
            int(fingerprint[:8], 16)
            for checkpoint in checkpoints
            for fingerprint in checkpoint.line_fingerprints.values()
        }
        self._line_numbers: dict[str, list[int]] = defaultdict(list)  # by fingerprint
        self._frequent_fingerprints: set[str] = set()

    def scan_block(self, block: LineBlock) -> bool:
        """Record which of the file's next lines, `block`, have a hash that a checkpoint stores.

        Return whether any line has the CRC-32 of such a line.
        """
        self.last_line = get_last_line_number(block)
        target_crcs = self._target_crcs
        if not target_crcs:
            return False
        lines = block.text.encode(errors="surrogatepass").split(b"\n")[:-1]
        # Most blocks have no target line, and this rejects them without a loop in Python.
        if target_crcs.isdisjoint(map(zlib.crc32, lines)):
            return False
        for line_number, (line, crc) in enumerate(
            zip(lines, map(zlib.crc32, lines)), block.first_line_number
        ):
            if crc in target_crcs:
                fingerprint = compute_line_fingerprint(line.decode(errors="surrogatepass"))
                self._line_numbers[fingerprint].append(line_number)
                if len(self._line_numbers[fingerprint]) > _MAX_LINE_OCCURRENCES:
                    target_crcs.remove(crc)
                    self._frequent_fingerprints.add(fingerprint)
                    del self._line_numbers[fingerprint]
        return True

    def find_match(
        self, checkpoint: Checkpoint, is_expected: bool, after_line: int = 0
    ) -> CheckpointMatch | None:
        """Return the line shift at which the lines that `checkpoint` records occur in the file.

        Only the lines scanned so far are searched. Return None if there is no match.

        Args:
            checkpoint: One of the indexed checkpoints, whose lines are not the unchanged start of
                the file.
            is_expected: Whether the file is likely to continue the input of `checkpoint`. Only then
                can an overlap count that is short enough to be a coincidence.
            after_line: Matches that end at or before this line are ignored.

        Raises:
            AmbiguousResumeError: Duplicate lines make the shift uncertain.
        """
        strong_matches, weak_matches = self._find_candidate_matches(checkpoint, after_line)
        if checkpoint.has_duplicate_lines:
            is_coincidence_likely = after_line > 0
        else:
            # Many of its lines in another order indicate a rewrite, where one may align by chance.
            is_coincidence_likely = self.contains_most_lines(checkpoint)
        matches = strong_matches
        if not matches and is_expected and not is_coincidence_likely:
            matches = weak_matches
        if not matches:
            return None
        if len(matches) == 1 and (strong_matches or not checkpoint.has_duplicate_lines):
            return matches[0]
        # A text that starts like the source may be a replay, which its later lines will confirm.
        for match in matches:
            if match.first_line == self.first_line:
                return match
        raise AmbiguousResumeError(
            "cannot determine where the rows in the state end: the input has too many duplicate "
            "lines"
        )

    def contains_most_lines(self, checkpoint: Checkpoint) -> bool:
        """Return whether the scanned lines include over half of the line hashes in `checkpoint`.

        At least two distinct hashes must be found, in any order.
        """
        fingerprints = set(checkpoint.line_fingerprints.values())
        seen_count = sum(
            fingerprint in self._line_numbers or fingerprint in self._frequent_fingerprints
            for fingerprint in fingerprints
        )
        return seen_count > max(len(fingerprints) / 2, 1)

    def _find_candidate_matches(
        self, checkpoint: Checkpoint, after_line: int
    ) -> tuple[list[CheckpointMatch], list[CheckpointMatch]]:
        """Return the line shifts at which `checkpoint` agrees with the file, as (strong, weak).

        A strong match shares enough lines with the scanned ones to rule out a coincidence. Matches
        that end at or before the line `after_line` are omitted.
        """
        strong_matches, weak_matches = [], []
        for match, shared_fingerprints, mismatched_lines in self._iter_alignments(checkpoint):
            is_strong = len(shared_fingerprints) >= checkpoint.min_shared_lines
            if is_strong and match.shift:
                # A trim or a rotation may have cut the first line of the overlap.
                mismatched_lines.discard(max(match.first_line, self.first_line))
            # It is not a prefix, so if all its lines have their original numbers, one was edited.
            is_edited = (
                match.shift == 0
                and self.first_line <= match.first_line
                and match.last_line <= self.last_line
            )
            if mismatched_lines or is_edited or match.last_line <= after_line:
                continue
            if is_strong:
                strong_matches.append(match)
            else:
                weak_matches.append(match)
        return strong_matches, weak_matches

    def _iter_alignments(self, checkpoint: Checkpoint) -> Iterator[_Alignment]:
        """Yield each line shift at which the line hashes of `checkpoint` nearly match the file.

        At least one hash must equal that of the scanned line, and at most one may differ. Each
        result has the shift, the equal hashes and the number of any differing line.
        """
        fingerprints = {
            line_number: fingerprint
            for line_number, fingerprint in checkpoint.line_fingerprints.items()
            if fingerprint not in self._frequent_fingerprints
        }
        matched_lines_by_shift: dict[int, set[int]] = defaultdict(set)
        for line_number, fingerprint in fingerprints.items():
            for text_line_number in self._line_numbers.get(fingerprint, ()):
                matched_lines_by_shift[text_line_number - line_number].add(line_number)
        sample_lines = sorted(fingerprints)
        for shift, matched_lines in matched_lines_by_shift.items():
            # The slice start:stop has the sample lines that this shift maps into the scanned range.
            start = bisect_left(sample_lines, self.first_line - shift)
            stop = bisect_right(sample_lines, self.last_line - shift)
            if stop - start <= len(matched_lines) + 1:
                yield _Alignment(
                    CheckpointMatch(checkpoint, shift),
                    shared_fingerprints={fingerprints[line] for line in matched_lines},
                    mismatched_lines={
                        line + shift
                        for line in sample_lines[start:stop]
                        if line not in matched_lines
                    },
                )


class FileEndState(NamedTuple):
    """The state at the end of one file of a log, from which the next file continues.

    Attributes:
        checkpoint: The file's checkpoint.
        head: Its header and first rows, or only its header if the file was not read.
        unterminated_bytes: What follows its last newline. The next file may complete that line.
        is_rotated: Whether it was read, and not under a name that suggests a backup, so that the
            next file is a new one rather than an edited copy.
        is_lost: Whether it was not found at all.
    """

    checkpoint: Checkpoint
    head: str = ""
    unterminated_bytes: bytes = b""
    is_rotated: bool = False
    is_lost: bool = False


class ResumePlan(NamedTuple):
    """Which lines of `text` are covered, and the checkpoint from which to read the others.

    Attributes:
        text: The file or the buffered pipe.
        prefixes: The checkpoints that the text starts with, the longest first.
        matches: The alignments of all the checkpoints that cover lines of it, including `prefixes`.
        fingerprint_index: The index of the text for the checkpoints that are not prefixes.
        checkpoint: The initial value of the text's own checkpoint.
        first_line_override: What to parse instead of line 1 if a rotation has split that line: the
            joined line, or "" to skip it. None leaves line 1 as it is.
    """

    text: LogText
    prefixes: list[Checkpoint]
    matches: list[CheckpointMatch]
    fingerprint_index: FingerprintIndex
    checkpoint: Checkpoint
    first_line_override: str | None = None

    @property
    def longest_prefix(self) -> Checkpoint | None:
        """The longest checkpoint whose recorded lines the file starts with, or None."""
        return self.prefixes[0] if self.prefixes else None

    @property
    def is_first_row_covered(self) -> bool:
        """Whether the file's first data row has already been read."""
        return any(match.first_line <= self.checkpoint.first_line for match in self.matches)

    @property
    def has_match_past_end(self) -> bool:
        """Whether the file ends partway through a sequence of lines that was already read."""
        return any(match.last_line > self.fingerprint_index.last_line for match in self.matches)

    def contains_last_line(self, checkpoint: Checkpoint) -> bool:
        """Return whether the file contains the last line that `checkpoint` records as read."""
        return any(
            match.checkpoint is checkpoint and match.last_line <= self.fingerprint_index.last_line
            for match in self.matches
        )

    def replace_mtime(self, mtime_us: int) -> ResumePlan:
        """Return a copy whose checkpoint has the modification time `mtime_us`, in microseconds."""
        return self._replace(checkpoint=self.checkpoint._replace(mtime_us=mtime_us))

    def find_covered_ranges(self) -> list[range]:
        """Return the ranges of the file's line numbers that have already been read.

        Raises:
            PartialLineError: A line was fitted while it was unterminated, and has since changed.
        """
        covered_ranges = [range(match.first_line, match.last_line + 1) for match in self.matches]
        for match in self.matches:
            expected_fingerprint = match.checkpoint.unterminated_fingerprint
            line_number = match.last_line + 1
            if not expected_fingerprint or any(line_number in lines for lines in covered_ranges):
                continue
            line = self.text.read_line(line_number)
            if line is not None and compute_line_fingerprint(line) != expected_fingerprint:
                is_sole_source = self.matches == [CheckpointMatch(match.checkpoint)]
                raise PartialLineError(line_number, self.text.source.path if is_sole_source else "")
            covered_ranges.append(range(line_number, line_number + 1))
        return covered_ranges

    def read_head(self) -> str:
        """Return the header and the first complete rows, for the parser's format detection."""
        checkpoint = self.checkpoint
        rows = self.text.read_head(checkpoint.first_complete_line)
        if checkpoint.has_partial_first_line and self.first_line_override:
            rows = f"{self.first_line_override}\n{rows}"
        return checkpoint.header + rows


class ResumePlanner(NamedTuple):
    """Creates a `ResumePlan` for each text of the log whose checkpoints are under `path`."""

    path: str
    checkpoint_list: CheckpointList
    options: ReadOptions

    def create_plan(
        self, text: LogText, found_elsewhere: Collection[Checkpoint] = ()
    ) -> ResumePlan:
        """Return which lines of the file `text` were already read, and where to resume.

        Every checkpoint is matched against it. Those in `found_elsewhere` are known to be of other
        files, so they match only if they share enough lines with `text` to rule out a coincidence.
        """
        checkpoints = self.checkpoint_list.checkpoints
        current = self.checkpoint_list.get_current(self.path)
        all_prefixes = find_prefix_checkpoints(text, checkpoints)
        if current and current.unterminated_fingerprint and not current.has_lines:
            all_prefixes.append(current)  # it covers only its unterminated line
        prefixes = [
            prefix
            for prefix in all_prefixes
            if prefix.is_distinctive or prefix not in found_elsewhere
        ]
        others = [other for other in checkpoints if other.has_lines and other not in all_prefixes]
        longest_prefix = prefixes[0] if prefixes else None
        checkpoint = self._create_initial_checkpoint(text, longest_prefix)

        # Avoid reading the covered lines of a large file again.
        can_skip_prefix = longest_prefix is not None and (
            not others or (longest_prefix is current and text.can_seek_past(longest_prefix))
        )
        first_line = checkpoint.last_line + 1 if can_skip_prefix else checkpoint.first_line
        index = FingerprintIndex(others, first_line)
        if others:
            blocks = text.read_blocks(longest_prefix if can_skip_prefix else None)
            for block in select_line_range(blocks, first_line):
                index.scan_block(block)

        matches = [CheckpointMatch(prefix) for prefix in prefixes]
        for other in others:
            is_either_a_pipe = not (other.mtime_us and text.mtime_us)
            is_expected = (is_either_a_pipe or other is current) and other not in found_elsewhere
            if match := index.find_match(other, is_expected, after_line=checkpoint.last_line):
                matches.append(match)
        return ResumePlan(text, prefixes, matches, index, checkpoint)

    def resume_from_previous(self, plan: ResumePlan, previous: FileEndState) -> ResumePlan:
        """Return `plan` with what its file inherits from the preceding file of the log.

        That is the start of a line that a rotation split, the header and the inferred column
        formats. They come from `previous`, or, if the file's first row was already read, from the
        matching checkpoint that ends last. Line 1 is skipped if it may be the end of a lost file's
        unterminated line. The plan for a file that has only grown is returned unchanged.

        Raises:
            AmbiguousResumeError: It is unclear whether line 1 completes a line of `previous`.
            PartialLineError: It does, and that line was already fitted while it was incomplete.
        """
        if plan.prefixes:
            return plan
        text, checkpoint = plan.text, plan.checkpoint
        predecessor = previous.checkpoint
        first_line_override = None
        if plan.is_first_row_covered:
            predecessor = max(plan.matches, key=lambda match: match.last_line).checkpoint
            is_trimmed = any(match.first_line < 1 for match in plan.matches)
            if is_trimmed and checkpoint.header != predecessor.header:
                checkpoint = _correct_for_truncated_start(checkpoint, text)
        elif (joined_line := self._join_split_line(text, previous)) is not None:
            checkpoint = self._detect_header_after_join(plan, previous, joined_line)
            if not predecessor.unterminated_fingerprint:
                first_line_override = joined_line
            elif compute_line_fingerprint(joined_line) == predecessor.unterminated_fingerprint:
                first_line_override = ""  # its row is already in the state
            else:
                raise PartialLineError(1)
        elif previous.is_lost and predecessor.has_unterminated_line and checkpoint.first_line == 1:
            # Line 1 may be the end of the lost file's last line, so it is skipped.
            checkpoint = checkpoint._replace(has_partial_first_line=True)
            first_line_override = ""
        if predecessor.header and not checkpoint.header:
            checkpoint = self._apply_inherited_header(checkpoint, text, predecessor.header)
        checkpoint = checkpoint._replace(
            parser_state=predecessor.parser_state,
            max_x=predecessor.max_x,
            rotated_name=checkpoint.rotated_name or predecessor.rotated_name,
        )
        return plan._replace(checkpoint=checkpoint, first_line_override=first_line_override)

    def _create_initial_checkpoint(self, text: LogText, prefix: Checkpoint | None) -> Checkpoint:
        """Return the checkpoint from which to start reading the file `text`.

        The result is a copy of `prefix`, the record of the file's already read first lines, with
        the current path and mtime. Without `prefix`, it has no lines and the header of `text`.
        """
        if prefix:
            return prefix._replace(path=self.path, mtime_us=text.mtime_us, is_superseded=False)
        shape = detect_table_shape(text.read_head(), self.options)
        return Checkpoint(
            self.path, shape.first_row_line, header=shape.header, mtime_us=text.mtime_us
        )

    def _join_split_line(self, text: LogText, previous: FileEndState) -> str | None:
        """Return the unterminated end of the preceding file, `previous`, plus line 1 of `text`.

        Return None if either part is absent, or if the result does not parse in the format of
        `previous.head`. Parsing is not tested if that head is empty.

        Raises:
            AmbiguousResumeError: The result is not rejected, but line 1 alone is more plausible.
        """
        if not previous.unterminated_bytes:
            return None
        first_line = text.read_line(1)
        if first_line is None:
            return None
        line_start = previous.unterminated_bytes + text.leading_continuation_bytes
        joined_line = line_start.decode(errors="replace") + first_line
        if previous.head and not can_parse_line(joined_line, previous.head, self.options):
            return None
        # A writer that crashed may have left a fragment that is never completed. Joining it gives
        # an x with a different number of digits from the x on line 2.
        expected_digits = _count_leading_digits(text.read_line(2) or "")
        error_alone = abs(_count_leading_digits(first_line) - expected_digits)
        error_joined = abs(_count_leading_digits(joined_line) - expected_digits)
        if expected_digits and error_alone < error_joined:
            raise AmbiguousResumeError(
                "line 1 is ambiguous: it may be a complete row, or the end of the previous file's "
                "unterminated line"
            )
        return joined_line

    def _detect_header_after_join(
        self, plan: ResumePlan, previous: FileEndState, joined_line: str
    ) -> Checkpoint:
        """Return `plan.checkpoint` with the header and first data line of a file split mid-line.

        `joined_line` is the unterminated end of the preceding file, `previous`, plus line 1 of this
        one. The header is inherited, unless that file had no complete line; it is then detected
        again with `joined_line`.
        """
        header = previous.checkpoint.header
        if previous.head:
            first_line = 1
        else:  # the previous file had no terminated line, so the joined one may be the header
            head = f"{header}{joined_line}\n{plan.text.read_head(2)}"
            first_line, header, _ = detect_table_shape(head, self.options)
        return plan.checkpoint._replace(
            first_line=first_line, header=header, has_partial_first_line=first_line == 1
        )

    def _apply_inherited_header(
        self, checkpoint: Checkpoint, text: LogText, header: str
    ) -> Checkpoint:
        """Return a copy of `checkpoint` with `header`, from the preceding file of the log.

        Return it unchanged if `header` is not detected as one above the rows of the file `text`, or
        if they parse only without it.
        """
        rows = text.read_head(checkpoint.first_complete_line)
        shape = detect_table_shape(header + rows, self.options)
        if not shape.header:
            return checkpoint
        if not shape.is_readable and detect_table_shape(rows, self.options).is_readable:
            return checkpoint
        return checkpoint._replace(header=shape.header)


def _correct_for_truncated_start(checkpoint: Checkpoint, text: LogText) -> Checkpoint:
    """Return the new `checkpoint` of the file `text`, corrected for a start that was cut off.

    The cut may be in the middle of a line, so line 1 is distrusted by its position alone. If it
    was parsed as a one-line header, the header is cleared. If it was parsed as the first row, and
    another line follows, it is flagged as partial.
    """
    return checkpoint._replace(
        header="" if checkpoint.first_line <= 2 else checkpoint.header,
        has_partial_first_line=checkpoint.first_line == 1 and text.read_line(2) is not None,
    )


def _count_leading_digits(line: str) -> int:
    """Return the number of ASCII digits at the start of `line`."""
    return len(line) - len(line.lstrip("0123456789"))
