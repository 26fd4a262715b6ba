"""The types of the arguments and return values in public signatures."""

from collections.abc import Iterable, Mapping, Sized
from datetime import date, datetime, timedelta
from typing import Literal, Protocol, SupportsFloat


class NumpyScalar(Protocol):
    """A NumPy scalar such as a `datetime64`, matched structurally to avoid importing NumPy."""

    @property
    def shape(self) -> tuple[()]:
        """The empty tuple, because a scalar has no dimensions."""


class TableLike(Protocol):
    """A data frame or an Arrow table."""

    @property
    def columns(self) -> object:
        """The table's column names (in a data frame) or its columns (in an Arrow table)."""


type Number = SupportsFloat
type XInput = Number | date | timedelta | NumpyScalar  # one x, or one time
type FeatureRow = Iterable[XInput] | Mapping[str, object] | XInput  # the features of one point
type FeatureTable = (
    Iterable[Iterable[XInput] | Mapping[str, object]] | Mapping[str, Iterable[XInput]] | TableLike
)
type ColumnLike = Iterable[object] | Sized  # a column or table: a list, array, Series or data frame
type DurationInput = Number | timedelta | NumpyScalar

# `UserX` is an `XInput` or a `FeatureRow`. A y of None is invalid, and `skip_bad` counts it.
type Point[UserX] = (
    tuple[UserX, Number | None] | tuple[UserX, Number | None, Number] | Iterable[XInput]
)

type XValue = float | datetime | timedelta  # an x in a result, of the same kind as the input
type Weighting = Literal["precision", "frequency"]
type Alternative = Literal["two-sided", "less", "greater"]
