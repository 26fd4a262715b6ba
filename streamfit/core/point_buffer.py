"""The point buffer: an accumulator's only mutable part, safe under threads, signals and Ctrl-C.

A buffer is one flat list, `[head, x, y, x, (y, weight), …]`. The *head* is an immutable snapshot
that summarizes the earlier points. Each *pending* point follows as two items: its x, and then its
y, or `(y, weight)` if the weight is not 1.

There are three operations on a buffer. Each is a single list operation, so no interrupt or thread
can observe one half done:

- A writer appends complete points with `buffer += x, y`.
- A reader copies it with `[*buffer]`, and computes a new snapshot from the copy.
- `compare_and_swap` replaces the head and the points that the new snapshot covers, unless the head
  has been replaced in the meantime.

No operation blocks, so a signal handler can query, add or save in the middle of any call. On a
free-threaded build, `compare_and_swap` takes a lock, which is reentrant for the same reason.
"""

import sys
from typing import Any

type PointBuffer = list[Any]  # no list type can express "a head, then numbers"

HEAD_SLICE = slice(1)  # selects the head of a buffer
IS_GIL_ENABLED = sys.implementation.name == "cpython" and sys._is_gil_enabled()


def _swap_under_gil(
    buffer: PointBuffer, expected_head: object, target: slice, items: tuple[object, ...]
) -> bool:
    """Set `buffer[target] = items` if `buffer[0] is expected_head`, and return whether it was.

    The comparison and the assignment are atomic only while the GIL is enabled.
    """
    # CPython switches threads and runs signal handlers only at calls and backward jumps, and this
    # line has none. It must stay one line, because a debugger's trace function runs between lines.
    if is_current := buffer[0] is expected_head: buffer[target] = items  # noqa: E701  # fmt: skip
    return is_current


compare_and_swap = _swap_under_gil

if not IS_GIL_ENABLED:
    from threading import RLock

    _swap_lock = RLock()

    def compare_and_swap(
        buffer: PointBuffer, expected_head: object, target: slice, items: tuple[object, ...]
    ) -> bool:
        """Under a lock, set `buffer[target] = items` if `buffer[0] is expected_head`.

        Return whether the assignment was made.
        """
        try:  # unlike `with`, this releases the lock wherever an interrupt is raised
            _swap_lock.acquire()
            return _swap_under_gil(buffer, expected_head, target, items)
        finally:
            try:  # noqa: SIM105 - an interrupt could be raised inside the call to suppress()
                _swap_lock.release()
            except RuntimeError:  # `acquire` was interrupted, so the lock is not held
                pass


class AtomicCounter:
    """An integer that any thread or signal handler may increment without losing an update."""

    __slots__ = ("_buffer",)

    def __init__(self, value: int = 0) -> None:
        """Start the count at `value`."""
        self._buffer = [value]

    @property
    def value(self) -> int:
        """The current count."""
        return self._buffer[0]

    def add(self, amount: int) -> None:
        """Add `amount` to the count atomically, retrying if another writer changes it first."""
        while True:
            value = self._buffer[0]
            if compare_and_swap(self._buffer, value, HEAD_SLICE, (value + amount,)):
                return
