"""Finds the files that a log may have been rotated to, and recognises their names."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple
lazy from glob import glob

from streamfit.io.parsing.source import Source
from streamfit.io.tailing.log_text import FileChangedError, LogText, get_mtime_us

# What logrotate and Python's `logging` append to a name: a counter or a date, and perhaps ".old".
STANDARD_SUFFIX_PATTERN = r"(\.\d{1,3}|[.-]\d{4}-?\d\d-?\d\d[\d._-]*)?(\.old)?"
_MAX_COUNTER_DIGITS = 3  # a longer number in a name is taken for a date or a timestamp


class RotationCandidate(NamedTuple):
    """A file that may be a rotation of the log, as it was when its directory was listed."""

    path: str
    mtime_us: int
    inode: int

    @property
    def name(self) -> str:
        """The file's base name, without any compression suffix."""
        name = os.path.basename(self.path)
        return name[: len(name) - len(Source(name).compression)]


class DirectorySnapshot:
    """A consistent view of a log and its rotation candidates.

    Args:
        path: The path of the log.
        globs: Patterns for further candidates, such as those in other directories.
        encoding: The text encoding of all the files.
        open_files: Receives every file that the snapshot opens, for the caller to close.

    Attributes:
        log_text: The open log, or None if it does not exist.
        candidates: The files that it may have been rotated to, the oldest first.

    Raises:
        FileChangedError: A rotation is in progress.
    """

    def __init__(
        self, path: str, globs: Sequence[str], encoding: str, open_files: ExitStack
    ) -> None:
        """Open the log at `path`, if it exists, and list the files it may have been rotated to.

        `globs` are patterns for further such files, and `encoding` applies to all. Opened files are
        added to `open_files`, for the caller to close. Raises `FileChangedError` if a rotation is
        in progress.
        """
        self._encoding = encoding
        self._open_files = open_files
        self.log_text = self._open_text(path)
        log_inode = None if self.log_text is None else _get_open_inode(self.log_text)
        self.candidates = list_rotation_candidates(path, globs)
        # A listing made during a rotation may omit a file, so a second one must confirm it.
        paths_by_inode = {file.inode: file.path for file in list_rotation_candidates(path, globs)}
        has_renamed_file = any(
            paths_by_inode.get(file.inode, file.path) != file.path for file in self.candidates
        )
        has_new_file = len(paths_by_inode) > len(self.candidates)
        if has_renamed_file or has_new_file or _get_path_inode(path) != log_inode:
            raise FileChangedError

    def open_candidate(self, candidate: RotationCandidate) -> LogText:
        """Open `candidate`, or raise `FileChangedError` if it has since been moved or replaced."""
        text = self._open_text(candidate.path)
        if text is None or _get_open_inode(text) != candidate.inode:
            raise FileChangedError
        return text

    @contextmanager
    def open_temporarily(self, candidate: RotationCandidate) -> Iterator[LogText]:
        """Open `candidate` for a `with` block only, so that a scan cannot exhaust descriptors."""
        text = self.open_candidate(candidate)
        with text.file:
            yield text

    def _open_text(self, path: str) -> LogText | None:
        """Open `path` as a `LogText`, or return None if it does not exist.

        The file is closed with the `ExitStack` that the constructor was given.
        """
        with suppress(FileNotFoundError):
            file = self._open_files.enter_context(open(path, "rb"))  # noqa: SIM115
            return LogText(file, path, self._encoding, os.fstat(file.fileno()))
        return None


def list_rotation_candidates(log_path: str, globs: Sequence[str]) -> list[RotationCandidate]:
    """Return the files that the log at `log_path` may have been rotated to, the oldest first.

    They match `globs`, or are in its directory and have its name, without the extension, in theirs.
    Each file appears once. The log itself is excluded, and so is a compressed copy whose original
    still exists.
    """
    directory, log_name = os.path.split(log_path)
    stem, _ = os.path.splitext(log_name)
    paths: set[str] = set()
    with suppress(OSError):
        names = os.listdir(directory or ".")
        paths.update(os.path.join(directory, name) for name in names if stem in name)
    for pattern in globs:
        paths.update(glob(pattern))

    candidates = {}  # by device and inode, since links give one file several paths
    for path in sorted(paths):
        uncompressed_path = path.removesuffix(Source(path).compression)
        # While the original still exists, its compressed copy may be incomplete.
        is_being_compressed = uncompressed_path != path and uncompressed_path in paths
        if os.path.isfile(path) and not is_being_compressed:
            with suppress(FileNotFoundError):
                status = os.stat(path)
                candidate = RotationCandidate(path, get_mtime_us(status), status.st_ino)
                candidates[status.st_dev, status.st_ino] = candidate
    with suppress(FileNotFoundError):
        status = os.stat(log_path)
        candidates.pop((status.st_dev, status.st_ino), None)
    return sorted(candidates.values(), key=_get_chronological_key)


def compile_rotation_pattern(log_path: str, example_name: str, file_count: int) -> re.Pattern[str]:
    """Return a regex for the file names of a log's rotations, without compression suffixes.

    It matches the log's name with a standard suffix. It also matches the names that differ from
    `example_name`, a known rotation or "", only in numbers outside the log's own name. A number of
    four or more digits must keep its length. A shorter one may differ by at most `file_count` if it
    is the only number, and may otherwise be any one to three digits.
    """

    def build_number_pattern(number: re.Match[str]) -> str:
        """Return a regex for the values that `number`, in a rotated file's name, has in others.

        A counter matches nearby values, and part of a date matches digits of a similar length.
        """
        digits = number.group()
        if len(digits) > _MAX_COUNTER_DIGITS:
            return rf"\d{{{len(digits)}}}"
        if len(re.findall(r"\d+", extract_name_affix(log_path, example_name))) > 1:
            return r"\d{1,3}"  # part of a date, such as 31-01-2027
        counters = range(max(int(digits) - file_count, 0), int(digits) + file_count + 1)
        return f"0*({'|'.join(map(str, counters))})"

    log_name = os.path.basename(log_path)
    patterns = [re.escape(log_name) + STANDARD_SUFFIX_PATTERN]
    if example_name:
        stem, _ = os.path.splitext(log_name)
        fixed_part = log_name if log_name in example_name else stem
        variable_parts = [
            re.sub(r"\d+", build_number_pattern, re.escape(part))
            for part in example_name.split(fixed_part, 1)
        ]
        patterns.append(re.escape(fixed_part).join(variable_parts))
    return re.compile("|".join(patterns))


def extract_name_affix(log_path: str, name: str) -> str:
    """Return `name` without the log's stem and extension, such as ".1" for "disk.1.csv"."""
    stem, extension = os.path.splitext(os.path.basename(log_path))
    return name.replace(stem, "", 1).replace(extension, "", 1)


def _get_chronological_key(candidate: RotationCandidate) -> tuple[int, list[int]]:
    """Return a key that sorts files by modification time, the oldest first.

    The numbers in the name break ties: a higher counter is older, and a higher date is newer.
    """
    numbers = re.findall(r"\d+", candidate.name)
    is_counter = all(len(number) <= _MAX_COUNTER_DIGITS for number in numbers)
    sign = -1 if is_counter else 1
    return candidate.mtime_us, [sign * int(number) for number in numbers]


def _get_open_inode(text: LogText) -> int:
    """Return the inode number of the open file of `text`, even if it has been renamed."""
    return os.fstat(text.file.fileno()).st_ino


def _get_path_inode(path: str) -> int | None:
    """Return the inode number of `path`, or None if it does not exist."""
    with suppress(FileNotFoundError):
        return os.stat(path).st_ino
    return None
