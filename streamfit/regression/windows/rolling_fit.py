"""`RollingFit`: the exact fit of a sliding window."""

from collections.abc import Iterable, Mapping
from typing import Protocol, Self, cast, overload

import streamfit
from streamfit.core.errors import MergeError, NoFitError, format_value
from streamfit.core.exact.layout import ExactSums
from streamfit.core.inputs.points import to_user_x
from streamfit.core.inputs.scalars import read_bounded_int
from streamfit.core.inputs.times import Period
from streamfit.core.inputs.types import (
    ColumnLike,
    DurationInput,
    FeatureRow,
    Point,
    Weighting,
    XValue,
)
from streamfit.core.inputs.validators import TimestampedValidator
from streamfit.core.mergeable import HasResult, get_accumulator_class
from streamfit.core.metadata import Metadata
from streamfit.core.serialization.encoding import Json, JsonObject
from streamfit.core.series_view import LineTotals, ModelTraits, SeriesView
from streamfit.core.summary import Axes, Chunk
from streamfit.regression.exact_accumulator import ExactAccumulator
from streamfit.regression.line import LineFit, LineQueries, compute_slope
from streamfit.regression.line_solver import convert_sums_to_totals
from streamfit.regression.results import Line
from streamfit.regression.windows.base import DiscardCounts, TimedAccumulator, WindowSummary
from streamfit.regression.windows.size_window import (
    SIZE_WINDOW_MERGE_MESSAGE,
    LineSizeWindow,
    SizeWindow,
)
from streamfit.regression.windows.span_window import GuardedSpanWindow, SpanWindow

_MAX_WINDOW_SIZE = 2**53 - 1  # points; the largest integer that every JSON parser reads exactly

type _Window = WindowSummary[object, ExactSums]  # either kind of window, with its state opaque


class _Predictor(Protocol):
    """The `predict` method that `LineFit`, `MultiFit` and `PolyFit` have in common."""

    def predict(self, x: object) -> float | list[float]:
        """Return the fitted y at `x`, or a list of them if `x` is a sequence of x values."""


class RollingFit[M](TimedAccumulator[object, FeatureRow], LineQueries, kind="RollingFit"):
    """The fit of the last `size` points, or of the points with times in (now − `span`, now].

    The result is always bit-identical to a new fit of `points()`. Each point costs O(1), amortised,
    or up to O(log n) if its time is out of order. Memory is proportional to the number of points in
    the window. Only span windows can merge.

    Args:
        points: The initial points, as for `extend`.
        size: The number of points in the window.
        span: The length of the window: a timedelta, or a number in the unit of the times, which is
            seconds for datetimes.
        model: An empty `MultiFit` or `PolyFit` to fit in place of a line.
        skip_bad: Whether to count invalid points in `skipped` instead of raising an error.
            It is also enabled if `model` has it.

    Raises:
        BadPointError: One of `points` is invalid, and `skip_bad` is false.
        ValueError: Both or neither of `size` and `span` are given, or an option is invalid.

    >>> fit = RollingFit(enumerate([3, 4, 7e15, 5, 6, 8, 7, 9]), size=4)
    >>> fit.slope, fit.points()
    (0.8, [(4, 6), (5, 8), (6, 7), (7, 9)])
    """

    __slots__ = ("_empty_model", "_is_line", "_size", "_span")

    @overload
    def __init__(
        self: RollingFit[LineFit],
        points: Iterable[Point[FeatureRow]] = (),
        *,
        size: int | None = None,
        span: DurationInput | None = None,
        model: None = None,
        skip_bad: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        points: Iterable[Point[FeatureRow]] = (),
        *,
        size: int | None = None,
        span: DurationInput | None = None,
        model: M,
        skip_bad: bool = False,
    ) -> None: ...
    def __init__(
        self,
        points: Iterable[Point[FeatureRow]] = (),
        *,
        size: int | None = None,
        span: DurationInput | None = None,
        model: M | None = None,
        skip_bad: bool = False,
    ) -> None:
        """Create a fit of the last `size` points or the last `span` of time, and add `points`.

        `model` is an empty `MultiFit` or `PolyFit` to fit in place of a line. With `skip_bad`,
        invalid points are counted instead of raising `BadPointError`. Raise `ValueError` unless
        exactly one of `size` and `span` is given.
        """
        if (size is None) == (span is None):
            raise ValueError(
                "give either size= (a point count) or span= (a length of time); "
                f"got size={format_value(size)}, span={format_value(span)}"
            )
        empty_model = LineFit() if model is None else model
        if not isinstance(empty_model, ExactAccumulator) or empty_model.n:
            raise ValueError(
                f"model must be an empty MultiFit or PolyFit; got {format_value(model)}"
            )
        self._empty_model = cast("ExactAccumulator[FeatureRow]", empty_model.copy())
        self._is_line = isinstance(empty_model, LineFit)
        self._size = None if size is None else read_bounded_int(size, "size", 1, _MAX_WINDOW_SIZE)
        self._span = None if span is None else Period(span, "span")
        validator = empty_model.metadata.validator
        if self._span:
            validator = TimestampedValidator(validator)
        window = self._create_window(validator.numeric_axes)
        super().__init__(window, validator, points, skip_bad or empty_model.skip_bad)

    def result[**P, R](self: RollingFit[HasResult[P, R]], *args: P.args, **kwargs: P.kwargs) -> R:
        """Return the model's result over the points in the window.

        Args:
            *args: Passed to the model's `result`.
            **kwargs: Passed to the model's `result`.

        Returns:
            A `Line`, or a `Model` for a window of a `MultiFit` or `PolyFit`.

        Raises:
            NoFitError: The points in the window do not determine a fit.
        """
        try:
            if self._is_line:  # avoids the cost of building `self.model`
                return cast(R, LineQueries.compute_line(self, *args, **kwargs))  # type: ignore[arg-type]
            return self.model.result(*args, **kwargs)
        except NoFitError as error:
            if not self.behind:
                raise
            raise NoFitError(
                f"{error}. The last {self.behind} point(s) were behind the window, which ends at "
                f"{self.now}; the clock may have stepped back"
            ) from None

    @property
    def intercept(self) -> float:
        """The intercept of the window's fit, for any model. Raises `NoFitError` without a fit."""
        return cast("RollingFit[LineFit]", self).result().intercept

    @property
    def r2(self) -> float:
        """The r² of the window's fit, for any model. Raises `NoFitError` if there is no fit."""
        return cast("RollingFit[LineFit]", self).result().r2

    @property
    def slope(self) -> float:
        """The slope of the window's line, per second if x is a time.

        Raises:
            NoFitError: The points in the window do not determine a line.
            AttributeError: The model is not a line.
        """
        # Hot path: `take_snapshot` is inlined for callers that read the slope after every point.
        buffer = self._buffer
        self._buffer_capacity = 0
        state, metadata = buffer[0] if len(buffer) == 1 else self.take_snapshot()
        try:
            if self._is_line:
                return compute_slope(metadata.summary.get_sums(state), metadata.ticks_per_unit)  # type: ignore[union-attr]
        except ArithmeticError:  # there is no line, or the slope overflows a float
            pass
        return self.compute_line().slope

    @overload  # type: ignore[override]
    def predict(self: RollingFit[LineFit], x: ColumnLike) -> list[float]: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self: RollingFit[LineFit], x: FeatureRow) -> float: ...
    @overload
    def predict(self, x: FeatureRow | ColumnLike) -> float | list[float]: ...
    def predict(self, x: FeatureRow | ColumnLike) -> float | list[float]:
        """Evaluate the window's fit.

        Args:
            x: One x or row of features, or a sequence of them.

        Returns:
            The fitted y, or a list of them for a sequence.

        Raises:
            NoFitError: The points in the window do not determine a fit.
            BadPointError: `x` is invalid.
        """
        return cast(_Predictor, self.get_cached_value(_build_model)).predict(x)

    @property
    def model(self) -> M:
        """A new `LineFit`, `MultiFit` or `PolyFit` that holds only the points in the window."""
        state, metadata = self.take_snapshot()
        sums = _get_window(metadata).get_sums(state)
        x_axes = metadata.axes[: metadata.validator.width]
        model_metadata = self._empty_model.metadata
        model_metadata = model_metadata.bind_axes(model_metadata.summary.empty, x_axes)
        return cast(M, self._empty_model.copy_with_state(sums, model_metadata))

    @property
    def size(self) -> int | None:
        """The maximum number of points in the window, or None if it is limited by time instead."""
        return self._size

    @property
    def span(self) -> float | None:
        """The window's duration (seconds for a timedelta), or None if it is limited by count."""
        return self._span.units if self._span else None

    @property
    def late(self) -> int:
        """The number of points too old for the window on arrival, or with outlier timestamps."""
        return self._count_discards().late

    @property
    def strays(self) -> int:
        """The number of points that are excluded for an outlier timestamp in the future."""
        return self._count_discards().strays

    @property
    def behind(self) -> int:
        """The number of distinct times in the current run of arrivals that lag behind `now`.

        A run starts at a point that is too old for the window, and lasts while times ascend by at
        most `span` but stay before `now`. Only its last 64 points count. A long run suggests that
        the source's clock was reset; see `rewind`.
        """
        return self._count_discards().behind

    def rewind(self) -> None:
        """Restart the window from the latest arrivals, after the source's clock was set back.

        Those are the points that lag behind the window, counted in `behind`; if it is 0, the call
        has no effect. The other points are restored if the times jump forward to them again. If
        later points have continued from before an unconfirmed forward jump in time, that jump is
        reverted instead.
        """
        self.apply_state_change(
            lambda state, metadata: (_get_window(metadata).rewind_clock(state), metadata)
        )

    def points(self) -> list[tuple[XValue | tuple[XValue, ...], float, *tuple[float, ...]]]:
        """Return the points in the window.

        Returns:
            A list of (x, y), or (x, y, weight) where the weight is not 1. It is in arrival order
            for a window with `size`, and in time order for one with `span`.
        """
        state, metadata = self.take_snapshot()
        axes = metadata.axes
        return [
            (to_user_x(x, axes), y) if weight == 1 else (to_user_x(x, axes), y, weight)
            for x, y, weight, _ in _get_window(metadata).list_points(state)
        ]

    def forecast(self) -> streamfit.Forecast:
        """Compute a forecast from the points in the window, in time proportional to their number.

        Returns:
            The result of a `Trend` of those points.

        Raises:
            NoFitError: The points in the window do not determine a fit.
            AttributeError: The model is not a line.
        """
        self._require_line_model()
        state, metadata = self.take_snapshot()
        points = _get_window(metadata).list_points(state)
        if not points:
            self.compute_line()  # raises a `NoFitError` that gives the reason
        xs, ys, weights, _ = zip(*points)
        # `forecasting` imports this package, so `Trend` is accessed by its lazy public name.
        trend = streamfit.Trend()
        empty_history, trend_metadata = trend.take_snapshot()
        trend_metadata = trend_metadata.bind_axes(empty_history, metadata.axes[:1])
        history = trend_metadata.summary.add_chunk(empty_history, Chunk.from_rows(xs, ys, weights))
        return trend.copy_with_state(history, trend_metadata).result()

    @property
    def traits(self) -> ModelTraits:
        """The `ModelTraits` (data-independent model properties) of this window.

        Only a line has a forecast. The time constant is `span`, or None for a window with `size`.
        """
        return ModelTraits(
            has_forecast=self._is_line,
            is_window=True,
            time_constant=self.span,
            feature_names=self._empty_model.traits.feature_names,
        )

    def get_line_totals(self) -> LineTotals | None:
        """Return the exact sums of the window's points, or None if the model is not a line."""
        return self.compute_totals() if self._is_line else None

    def get_series_view(self) -> SeriesView | None:
        """Return the values that alerts need (latest x, level, forecast) for the window's points.

        If there is no fit, they are estimated from the sums, without a forecast. Return None if the
        model is not a line.
        """
        if not self._is_line:
            return None
        try:
            return self.forecast().get_series_view()
        except NoFitError:
            return SeriesView.from_totals(self.compute_totals())

    def get_x_range(self) -> tuple[float, float] | None:
        """Return the minimum and maximum x (or first feature) in the window, or None if empty.

        Times are in nanoseconds.
        """
        state, metadata = self.take_snapshot()
        points = _get_window(metadata).list_points(state)
        xs = [x[0] if isinstance(x, tuple) else x for x, *_ in points]
        return (min(xs), max(xs)) if xs else None

    def get_discard_counts(self) -> dict[str, int]:
        """Return the counts of points excluded by time, or {} for a window with `size`.

        "strays" counts outlier timestamps in the future, and "late" counts those plus the points
        that were too old on arrival.
        """
        return {"late": self.late, "strays": self.strays} if self._span else {}

    def compute_line(
        self, through_origin: bool = False, weighting: Weighting = "precision"
    ) -> Line:
        """Return the window's least-squares line; raise `AttributeError` for any other model.

        `through_origin` fixes the intercept at 0, and `weighting` says whether weights are
        precisions or frequencies. Raise `NoFitError` if the points do not determine a line.
        """
        self._require_line_model()
        line_window = cast("RollingFit[LineFit]", self)
        return line_window.result(through_origin=through_origin, weighting=weighting)

    def compute_totals(self) -> LineTotals:
        """Return the window's exact sums; raise `AttributeError` if the model is not a line."""
        self._require_line_model()
        state, metadata = self.take_snapshot()
        return convert_sums_to_totals(_get_window(metadata).get_sums(state), metadata.axes[0])

    def check_merge(self, other: Self) -> None:
        """Raise `MergeError` unless both are time windows with equal options and kinds of x."""
        super().check_merge(other)
        if self._size:
            raise MergeError(SIZE_WINDOW_MERGE_MESSAGE)

    @property
    def options(self) -> Mapping[str, object]:
        """The "span" or "size" that must match for a merge, and the "model" unless it is a line."""
        options: dict[str, object] = {"span": self._span} if self._span else {"size": self._size}
        if not self._is_line:
            options["model"] = self._empty_model.description
        return options

    def encode_options(self) -> dict[str, Json]:
        """Return the span or the size as JSON, with the model under "of" unless it is a line."""
        saved: dict[str, Json] = (
            {"span": self._span.encode_json()} if self._span else {"size": self._size}
        )
        if not self._is_line:
            model = self._empty_model
            saved["of"] = {"kind": model.kind, "model": model.encode_options()}
        return saved

    @classmethod
    def from_options(cls, saved: JsonObject) -> Self:
        """Return an empty window with the options that `encode_options` saved."""
        span = Period.decode_json(saved["span"]) if "span" in saved else None
        model = None
        if (saved_model := saved.get("of")) is not None:
            model_class = cast("type[LineFit]", get_accumulator_class(saved_model["kind"]))
            model = model_class.from_options(saved_model["model"])
        return cls(size=saved.get("size"), span=span, model=cast(M, model))

    @classmethod
    def decode_body(cls, body: JsonObject) -> Self:
        """Return the window that `encode_body` saved, in the current format or an earlier one."""
        is_line_size_window = "size" in body["model"] and "of" not in body["model"]
        if is_line_size_window and body["axes"][1:] == [None]:
            body = {**body, "axes": body["axes"][:1]}  # format 1 listed an unused time axis
        return super().decode_body(body)

    def _create_window(self, axes: Axes) -> _Window:
        """Return the object that implements this fit's window, by time span or by point count.

        `axes` is the kind (numbers, or a kind of time) of each x column, and of any time.
        """
        inner = self._empty_model.product_summary
        if self._span:
            return cast(_Window, GuardedSpanWindow(SpanWindow(inner, self._span, axes), axes))
        window_class = cast(
            "type[SizeWindow[ExactSums]]", LineSizeWindow if self._is_line else SizeWindow
        )
        return cast(_Window, window_class(inner, cast(int, self._size), axes))

    def _count_discards(self) -> DiscardCounts:
        """Return the counts of late points, outlier timestamps and distinct lagging times."""
        state, metadata = self.take_snapshot()
        return _get_window(metadata).get_discard_counts(state)

    def _require_line_model(self) -> None:
        """Raise `AttributeError` if the window's model is not a line."""
        if not self._is_line:
            raise AttributeError(
                f"this member requires a line, but model={self._empty_model.description}; "
                "use result()"
            )


def _get_window(metadata: Metadata[object]) -> _Window:
    """Return `metadata.summary`, cast to the type that implements a sliding window's operations."""
    return cast(_Window, metadata.summary)


def _build_model(window: RollingFit[object]) -> object:
    """Return a new accumulator of only the points in `window`, which is `window.model`.

    It is a module-level function so that it can serve as a cache key.
    """
    return window.model
