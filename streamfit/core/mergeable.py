"""The abstract base classes of everything that accumulates points.

`Mergeable` derives the operators, equality, copying and pickling from a few abstract methods.
`SeriesAccumulator` adds what wrappers and monitoring code need from a single series. A new model
subclasses `Accumulator`, which implements both. Only wrappers subclass them directly: `Grouped` is
a `Mergeable`, and `OutlierGate` is a `SeriesAccumulator`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import ClassVar, Protocol, Self

import streamfit
from streamfit.core.errors import BadPointError, MergeError, NoFitError, StateError, format_value
from streamfit.core.inputs.columns import Column
from streamfit.core.inputs.types import XInput, XValue
from streamfit.core.serialization.encoding import Json, JsonObject
from streamfit.core.series_view import LineTotals, ModelTraits, SeriesView
lazy from streamfit.core.serialization.envelope import add_envelope  # it imports json

_CLASSES_BY_KIND: dict[str, type[Mergeable]] = {}


class HasResult[**Parameters, Result](Protocol):
    """An object with a `result` method. A wrapper uses it to give its own the same signature."""

    def result(self, *arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        """Return the fit of the points so far. The arguments depend on the model."""


class Mergeable(ABC):
    """An object that accumulates points, and can be merged, copied, compared and saved.

    Attributes:
        kind: The name under which the class is saved. Defining a subclass with the keyword
            `kind="Name"` sets it, and registers the class for `load` and `from_dict`.
    """

    __slots__ = ("__weakref__",)
    kind: ClassVar[str]

    # Every subclass has these methods, but their signatures differ.
    add: Callable[..., bool | None]
    extend: Callable[..., None]
    add_columns: Callable[..., None]
    result: Callable[..., object]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """Register the subclass for decoding under the name `kind`, if one is given."""
        super().__init_subclass__()
        if kind:
            cls.kind = kind
            _CLASSES_BY_KIND[kind] = cls

    @property
    @abstractmethod
    def n(self) -> int:
        """The number of points in the fit."""

    @property
    @abstractmethod
    def skipped(self) -> int:
        """The number of invalid points that were dropped because `skip_bad` was set."""

    @property
    @abstractmethod
    def skip_bad(self) -> bool:
        """Whether an invalid point is dropped and counted, instead of raising `BadPointError`."""

    @skip_bad.setter
    @abstractmethod
    def skip_bad(self, skip_bad: bool) -> None:
        """Set whether later invalid points are dropped and counted, instead of raising."""

    @property
    def ready(self) -> bool:
        """Whether the points determine a fit, so that `result()` succeeds."""
        try:
            self.result()
        except NoFitError, StateError:
            return False
        return True

    @abstractmethod
    def merge(self, other: Self) -> Self:
        """Add the points and counters of `other` to this accumulator.

        Args:
            other: An accumulator of the same model. It is not modified.

        Returns:
            This accumulator.

        Raises:
            MergeError: The two differ in their model or their kind of x, or are windows of the last
                N points. Nothing has changed.
        """

    @abstractmethod
    def copy(self) -> Self:
        """Return an independent accumulator with the same model, points and counters."""

    @abstractmethod
    def clear(self) -> None:
        """Remove every point and reset the counters. The model and `skip_bad` are kept."""

    def to_dict(self) -> dict[str, Json]:
        """Serialize the model and its state.

        Returns:
            Strict JSON values, with a format number and a checksum, for `streamfit.from_dict`.

        Raises:
            StateError: A `Grouped` has a key of a type that cannot be saved.
        """
        return add_envelope(self.encode_body())

    # The interface for wrappers and subclasses.

    @property
    def options(self) -> Mapping[str, object]:
        """The constructor arguments that define the model, which must be equal for a merge."""
        return {}

    @property
    def description(self) -> str:
        """The model in the form of a constructor call, such as "PolyFit(degree=2)"."""
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"{self.kind}({options})"

    def has_same_model(self, other: Mergeable) -> bool:
        """Return whether `other` has the same saved class name (`kind`) and constructor options."""
        return self.kind == other.kind and self.options == other.options

    def check_merge(self, other: Self) -> None:
        """Raise `MergeError` if `other` cannot be merged into this accumulator; change nothing.

        This implementation compares only the class name and constructor options. `Grouped` checks
        the fit of every key before it merges any, so that its merge is all or nothing.
        """
        if not (isinstance(other, Mergeable) and self.has_same_model(other)):
            operand = other.description if isinstance(other, Mergeable) else format_value(other)
            raise MergeError(f"cannot combine {self.description} with {operand}")

    @abstractmethod
    def handle_invalid_point(self, error: BadPointError) -> None:
        """Count one skipped point if `skip_bad` is set, and otherwise raise `error`.

        An implementation may raise a `NoClockError` (`at=` is missing) even under `skip_bad`.
        """

    @abstractmethod
    def get_comparison_key(self) -> object:
        """Return the value that `==` compares: the data, without counters such as `skipped`."""

    @abstractmethod
    def encode_body(self) -> dict[str, Json]:
        """Return `to_dict()` without the format number and checksum, to nest in another state."""

    @classmethod
    @abstractmethod
    def decode_body(cls, body: JsonObject) -> Self:
        """Return the accumulator that `encode_body` encoded as `body`, which is untrusted input."""

    def __iadd__(self, other: Self) -> Self:
        """Merge `other` into this accumulator in place."""
        return self.merge(other) if isinstance(other, Mergeable) else NotImplemented

    def __add__(self, other: Self) -> Self:
        """Return a new accumulator with the points of both, or a copy if `other` is 0."""
        if isinstance(other, Mergeable):
            return self.copy().merge(other)
        return self.__radd__(other)

    def __radd__(self, other: int) -> Self:
        """Return a copy if `other` is the integer 0, so that `sum(parts)` works."""
        return self.copy() if type(other) is int and other == 0 else NotImplemented

    def __eq__(self, other: object) -> bool:
        """Compare the models and the data, ignoring counters such as `skipped`."""
        if not isinstance(other, Mergeable):
            return NotImplemented
        return (
            self.has_same_model(other) and self.get_comparison_key() == other.get_comparison_key()
        )

    def __copy__(self) -> Self:
        """Return `self.copy()`, an independent accumulator with the same points."""
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        """Return `self.copy()`, which is already independent. `memo` is unused."""
        return self.copy()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle as `to_dict()`, which every later release can load.

        An instance of a user's subclass also keeps its class and its `__dict__`.
        """
        if type(self).__module__.startswith("streamfit."):
            return streamfit.from_dict, (self.to_dict(),)
        attributes = getattr(self, "__dict__", None)
        return restore_subclass_instance, (type(self), self.to_dict()), attributes

    def __repr__(self) -> str:
        """Return the model and the point count, such as "<PolyFit(degree=2) with n=5>"."""
        return f"<{self.description} with n={self.n}>"


class SeriesAccumulator(Mergeable):
    """An accumulator of a single series of (x, y), such as the one that `Grouped` holds per key.

    The defaults describe a model that has no clock, retains no points and is not a line.
    """

    __slots__ = ()

    @property
    def now(self) -> XValue | None:
        """The model's current time, or None if it has none yet or does not track time.

        It can exclude outlier timestamps, and can decrease when a forward jump is reverted.
        """
        return None

    def advance(self, now: XInput) -> None:
        """Advance the model's current time without adding a point, so that old points age.

        A model whose points do not expire or decay with time ignores the call.

        Args:
            now: The current time, of the same kind as the times of the points.
        """

    def __str__(self) -> str:
        """Return the equation or the forecast if there is one, and otherwise `repr(self)`."""
        result = self.result() if self.ready else None
        return result.format_headline() if hasattr(result, "format_headline") else repr(self)

    # The interface for monitoring code.

    @property
    def traits(self) -> ModelTraits:
        """The model's fixed properties: forecast support, window or decay, and feature names."""
        return ModelTraits()

    def get_series_view(self) -> SeriesView | None:
        """Return the current x, estimated y and fitted line or forecast, for evaluating alerts.

        Return None if the model is not a straight line, as by default.
        """
        return None

    def get_line_totals(self) -> LineTotals | None:
        """Return the exact weighted sums of x, y and their products; None unless a line model."""
        return None

    def get_x_range(self) -> tuple[float, float] | None:
        """Return the least and greatest x (times in nanoseconds).

        Return None if there are no points, or if the model does not report a range, as by default.
        """
        return None

    def get_discard_counts(self) -> dict[str, int]:
        """Return how many points were excluded for a late or outlier timestamp; {} by default.

        Each key names a reason as JSON output does. The counts overlap: "late" includes "strays".
        """
        return {}

    # The interface for wrappers, which build an all-or-nothing `add_columns` from these steps.

    @abstractmethod
    def create_working_copy(self) -> tuple[Self, Callable[[], bool]]:
        """Return a copy to modify, and a function that commits the copy's state to the original.

        The function returns whether it succeeded. It changes nothing if the original's state has
        been replaced since the copy was made.
        """

    @abstractmethod
    def get_x_columns(self, xs: object, at: object = None) -> list[Column]:
        """Split the `xs` of `add_columns` into one `Column` per feature.

        The column of times `at` follows, if it is given and the model tracks time.
        """

    @abstractmethod
    def stage_columns(
        self, xs: Sequence[Column], ys: object, weights: object
    ) -> Callable[[], None]:
        """Compute the state with the columns added, and return a function that commits it.

        The accumulator is unchanged until that function is called. `xs` comes from `get_x_columns`,
        and `weights` is None for weights of 1.

        Raises:
            BadPointError: The columns are malformed, kinds of x (such as numbers and datetimes) are
                mixed, or a value is invalid and `skip_bad` is unset.
        """


def decode_accumulator(body: JsonObject) -> Mergeable:
    """Rebuild an accumulator from `body`, its saved JSON values without the checksum.

    `body["kind"]` names its class. Raise `StateError` if that class is unknown.
    """
    return get_accumulator_class(body["kind"]).decode_body(body)


def get_accumulator_class(kind: str) -> type[Mergeable]:
    """Return the class that is saved under the name `kind`, or raise `StateError` if none is."""
    if kind in streamfit.__all__:
        getattr(streamfit, kind)  # triggers the lazy import, which registers the class
    if kind not in _CLASSES_BY_KIND:
        raise StateError(
            f"kind={format_value(kind)} is not an accumulator class that this release knows"
        )
    return _CLASSES_BY_KIND[kind]


def copy_shallow[T: Mergeable](original: Mergeable, cls: type[T]) -> T:
    """Return a new instance of `cls` that shares the values of all the attributes of `original`.

    The constructor is not called, because a subclass may have changed its signature.
    """
    copy = object.__new__(cls)
    for name in _list_slot_names(type(original).__mro__):
        setattr(copy, name, getattr(original, name))
    if hasattr(original, "__dict__"):
        copy.__dict__.update(original.__dict__)
    return copy


def restore_subclass_instance[T: Mergeable](cls: type[T], document: dict[str, Json]) -> T:
    """Unpickle an instance of a user's subclass `cls` from `document`, its `to_dict()` output."""
    return copy_shallow(streamfit.from_dict(document), cls)


@cache
def _list_slot_names(classes: tuple[type, ...]) -> list[str]:
    """Return the names in the `__slots__` of `classes`, except those such as `__weakref__`."""
    names = [name for cls in classes for name in vars(cls).get("__slots__", ())]
    return [name for name in names if not name.startswith("__")]
