"""The exceptions that streamfit raises, and the formatting of values in their messages."""

lazy import reprlib  # only a failing call pays for the import

_MAX_PRINTED_INTEGER_BITS = 200  # about 60 digits; `repr` of a huge integer is slow, or raises


class StreamfitError(ValueError):
    """The base class of every streamfit error."""


class BadPointError(StreamfitError):
    """A point is invalid: it has NaN, infinity, a missing value, text or a negative weight.

    It is also raised for malformed columns, and for mixed kinds of x, such as numbers and dates.

    Attributes:
        cause: The message without the position. It names the field and its value.
        position: The point's index in the call that passed it, or None for a single point or an
            entire column.
    """

    def __init__(self, cause: str, position: int | None = None) -> None:
        """Store the message `cause`, and the point's index in its call, if there is one."""
        super().__init__(cause, position)
        self.cause = cause
        self.position = position

    def __str__(self) -> str:
        """Return `cause`, prefixed with "point at index N: " if there is a `position`."""
        if self.position is None:
            return self.cause
        return f"point at index {self.position}: {self.cause}"


class NoClockError(BadPointError):
    """A point lacks a required time (`at=`). The call is wrong, so `skip_bad` never skips it."""


class ReadError(BadPointError):
    """A file cannot be parsed as points. The message gives the location and the reason."""

    # The name that `cause` is prefixed with, if any. Exceptions do not pickle their slots.
    __slots__ = ("_source_name",)

    def prefix_source_name(self, name: str) -> None:
        """Prepend the file's `name` to the message. A repeated call with that name does nothing."""
        if getattr(self, "_source_name", None) == name:
            return
        self._source_name = name
        separator = ", " if self.cause.startswith("line ") else ": "
        self.cause = f"{name}{separator}{self.cause}"
        self.args = self.cause, self.position


class ColumnError(ReadError):
    """A requested column is missing from the file, or the choice of columns is ambiguous."""


class UsageError(StreamfitError):
    """The options are incompatible with one another, with the data or with a saved state."""


class NoFitError(StreamfitError):
    """The points do not determine a fit: too few points, constant x or collinear features."""


class MergeError(StreamfitError):
    """Two accumulators differ in model or kind of x, or their model does not support merging."""


class StateError(StreamfitError):
    """A state is damaged, impossible, too large, locked or from a newer release."""


class LockedError(StateError):
    """Another process holds the lock on a state file."""


def format_value(value: object, max_length: int = 80) -> str:
    """Return an abbreviated `repr(value)` for an error message.

    Long containers lose their later items, and a string or other object is cut to `max_length`
    characters. A huge integer is described by its bit length.
    """
    if isinstance(value, int) and value.bit_length() > _MAX_PRINTED_INTEGER_BITS:
        return f"an integer of {value.bit_length()} bits"
    try:
        return reprlib.Repr(maxstring=max_length, maxother=max_length).repr(value)
    except ValueError:  # `value` contains an integer that is too long to print
        return f"a {type(value).__name__}"
