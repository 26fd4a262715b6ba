"""Errors in one cell or row. `RowReader` counts them, or converts them to `ReadError`."""

from streamfit.core.errors import format_value
from streamfit.io.parsing.timestamps import suggest_time_format


class ParseError(Exception):
    """A cell or row is invalid. The message is built on demand, since most errors are only counted.

    Attributes:
        cell: The text of the invalid cell, if any. It is the subject of the message, so the
            argument is then a predicate such as "is not a number".
    """

    cell = ""

    def __str__(self) -> str:
        """Return the message, preceded by the quoted cell if there is one."""
        message = super().__str__()
        return f"{format_value(self.cell)} {message}" if self.cell else message


class InvalidNumberError(ParseError):
    """A cell in a numeric column holds text."""


class InvalidTimestampError(ParseError):
    """A cell is not a timestamp. The message suggests a `--time-format` if one can be guessed."""

    def __str__(self) -> str:
        """Return the message, followed by any guessed `--time-format` that parses the cell."""
        return super().__str__() + suggest_time_format(self.cell)


class AmbiguousInputError(ParseError):
    """The input has two interpretations. `skip_bad` never skips it, as that would hide the fact."""
