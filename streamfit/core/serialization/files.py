"""Saving and loading accumulators, atomic file writes, and the lock on a state file."""

import errno
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO, overload

from streamfit.core.errors import LockedError, StateError, format_value
from streamfit.core.mergeable import Mergeable, decode_accumulator
from streamfit.core.serialization.encoding import Json, JsonObject
from streamfit.core.serialization.envelope import convert_decoding_errors, verify_envelope

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# The size limits of a state file in bytes, which keep a damaged or wrong file from exhausting
# memory. The kinds that are named in the first `_HEADER_SIZE` bytes select the limit.
_MEBIBYTE = 2**20
_MAX_FIXED_STATE_SIZE = 16 * _MEBIBYTE
_MAX_GROWING_STATE_SIZE = 256 * _MEBIBYTE  # for kinds that retain points
_MAX_GROUPED_STATE_SIZE = 2048 * _MEBIBYTE  # 100,000 keys, each with a year of readings
_HEADER_SIZE = 4096
_GROWING_KIND_PATTERN = re.compile(rb'"kind"\s*:\s*"(RollingFit|Sample|Grouped|OutlierGate)"')

_REPLACE_RETRY_DELAYS = 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 1  # seconds


@overload
def from_dict(document: Mapping[str, Json]) -> Mergeable: ...
@overload
def from_dict[T: Mergeable](document: Mapping[str, Json], kind: type[T]) -> T: ...
def from_dict(document: Mapping[str, Json], kind: type[Mergeable] | None = None) -> Mergeable:
    """Rebuild an accumulator from the output of its `to_dict()`.

    Args:
        document: The JSON values, from this release or any earlier one.
        kind: The class that the accumulator must be an instance of, or None to accept any.

    Returns:
        A new accumulator with the saved model and state.

    Raises:
        StateError: The state is damaged, from a newer release, or not of the class `kind`.
    """
    with convert_decoding_errors():
        fit = decode_accumulator(verify_envelope(document))
        _check_kind(fit, kind, "the document")
    return fit


from_dict.__module__ = "streamfit"  # pickles refer to it, and must not depend on this module's path


def save(fit: Mergeable, path: str | os.PathLike[str]) -> None:
    """Write an accumulator to a file atomically and durably.

    After any crash, the file holds either the old state or the new one.

    Args:
        fit: The accumulator to save.
        path: The file to create or replace.

    Raises:
        TypeError: `fit` is not an accumulator.
        StateError: The state is too large, or has a key of a type that cannot be saved.
        OSError: The file cannot be written.
    """
    if not isinstance(fit, Mergeable):
        raise TypeError(f"fit must be an accumulator in save(fit, path); got {format_value(fit)}")
    save_document(fit.to_dict(), path)


def save_document(document: Mapping[str, Json], path: str | os.PathLike[str]) -> None:
    """Write `document`, an accumulator's saved JSON values, to `path` atomically as one line.

    Raises:
        StateError: The file would exceed the size limit of `load`. Nothing has been written.
        OSError: The file cannot be written.
    """
    content = json.dumps(document, separators=(",", ":")).encode() + b"\n"
    _check_size(len(content), _get_max_size(content[:_HEADER_SIZE]))
    write_atomically(path, content)


@overload
def load(path: str | os.PathLike[str]) -> Mergeable: ...
@overload
def load[T: Mergeable](path: str | os.PathLike[str], kind: type[T]) -> T: ...
def load(path: str | os.PathLike[str], kind: type[Mergeable] | None = None) -> Mergeable:
    """Read an accumulator from a file that `save` wrote.

    Args:
        path: The file, from this release or any earlier one.
        kind: The class that the accumulator must be an instance of, or None to accept any.

    Returns:
        A new accumulator with the saved model and state.

    Raises:
        StateError: The state is damaged, too large, from a newer release, or of another class.
        OSError: The file cannot be read.
    """
    fit, _ = load_with_document(path)
    _check_kind(fit, kind, os.fspath(path))
    return fit


def load_with_document(path: str | os.PathLike[str]) -> tuple[Mergeable, JsonObject]:
    """Return the accumulator saved at `path`, and the file's parsed JSON with any extra keys.

    Raises:
        StateError: The file is not a valid state. The message starts with `path`.
        OSError: The file cannot be read.
    """
    try:
        with open(path, "rb") as file, convert_decoding_errors():
            document = json.loads(_read_within_size_limit(file))
            return from_dict(document), document
    except StateError as error:
        raise StateError(f"{os.fspath(path)}: {error}") from None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file at `path` with `content`, so that a crash leaves the old or the new content.

    The file keeps its permissions, and a symbolic link is followed. A device or a pipe cannot be
    replaced, so it is written to directly.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            file.write(content)
        return
    target_path = os.path.realpath(path)
    directory, name = os.path.split(target_path)
    # The name is truncated so that the longer one stays within the file system's limit.
    temporary_path = os.path.join(directory, f".{name[:48]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary_path, os.stat(target_path).st_mode & 0o777)
            file.write(content)
            file.flush()
            _sync_descriptor(file.fileno())
        _replace_with_retries(temporary_path, target_path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary_path)
        if isinstance(error, OSError):
            error.filename = os.fspath(path)  # the caller does not know the temporary path
        raise
    _sync_directory(directory)


@contextmanager
def lock_path(path: str) -> Iterator[None]:
    """Hold an exclusive lock on `path` against other processes during the block, without waiting.

    The lock is taken on a hidden file in the same directory, because every save replaces `path`
    itself. The operating system releases it when the process ends, even if it is killed.

    Raises:
        LockedError: Another process holds the lock.
    """
    directory, name = os.path.split(os.path.realpath(path))
    lock_file_path = os.path.join(directory, f".{name[:200]}.lock")
    while True:
        try:
            descriptor = os.open(lock_file_path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            error.filename = path
            raise
        try:
            if not _try_lock_descriptor(descriptor):
                raise LockedError(f"{path} is in use by another streamfit process")
            if not os.fstat(descriptor).st_nlink:
                continue  # the previous holder deleted the file after this process opened it
            try:
                yield
            finally:
                with suppress(OSError):  # Windows cannot delete an open file
                    os.unlink(lock_file_path)
            return
        finally:
            os.close(descriptor)


def _check_kind(fit: Mergeable, kind: type[Mergeable] | None, source_name: str) -> None:
    """Raise `StateError` unless `fit` is an instance of the class `kind`, or `kind` is None.

    The message calls the saved state `source_name`.
    """
    if kind and not isinstance(fit, kind):
        raise StateError(f"{source_name} is a saved {fit.kind}, not a {kind.__name__}")


def _get_max_size(header: bytes) -> int:
    """Return the size limit in bytes of a state file whose first bytes are `header`.

    The limit depends on the accumulator classes that `header` names, and is greatest for `Grouped`.
    """
    growing_kinds = _GROWING_KIND_PATTERN.findall(header)
    if b"Grouped" in growing_kinds:
        return _MAX_GROUPED_STATE_SIZE
    return _MAX_GROWING_STATE_SIZE if growing_kinds else _MAX_FIXED_STATE_SIZE


def _check_size(size: int, max_size: int) -> None:
    """Raise `StateError` if a state's `size` exceeds `max_size`. Both are in bytes."""
    if size > max_size:
        raise StateError(
            f"the state is too large: {size:,} bytes exceeds the limit of "
            f"{max_size // _MEBIBYTE} MiB for its kind"
        )


def _read_within_size_limit(file: BinaryIO) -> bytearray:
    """Read a state file to its end, or raise `StateError` once it exceeds its size limit."""
    header = file.read(_HEADER_SIZE)
    max_size = _get_max_size(header)
    _check_size(os.fstat(file.fileno()).st_size, max_size)
    content = bytearray(header)
    while block := file.read(_MEBIBYTE):
        content += block
        _check_size(len(content), max_size)  # `fstat` gives no size for a pipe
    return content


def _sync_descriptor(descriptor: int) -> None:
    """Flush an open file or directory to permanent storage, if its file system supports that."""
    if sys.platform == "darwin":  # there, `fsync` flushes only as far as the drive's cache
        with suppress(OSError):  # not every file system supports F_FULLFSYNC
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network shares lack `fsync`
            raise


def _sync_directory(directory: str) -> None:
    """On POSIX, flush `directory` to storage if it is readable, to make a rename in it durable."""
    if os.name != "posix":
        return
    with suppress(PermissionError):  # a directory may be writable but not readable
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _replace_with_retries(source_path: str, target_path: str) -> None:
    """Rename `source_path` over `target_path`, retrying on `PermissionError` for about 3 s."""
    for delay in _REPLACE_RETRY_DELAYS:
        with suppress(PermissionError):  # Windows raises it while a reader has the target open
            os.replace(source_path, target_path)
            return
        time.sleep(delay)
    os.replace(source_path, target_path)


def _try_lock_descriptor(descriptor: int) -> bool:
    """Lock an open file exclusively without blocking. Return False if it is already locked."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return False
    return True
