"""`seems_independent`, which tests a fit's residuals, and `ResidualBins`, which it may need.

The test compares the mean residuals of bins of rows. With one x, the bins are the buckets of a
`Trend`. With several features, they are the runs of consecutive rows in a `ResidualBins`.

Those runs are cut by content: each row has a rank, the number of leading zeros in the hash of its
first feature and y, and it starts a bin if its rank is high enough. So the parts of a file, merged
in order, give the same bins as the whole file.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import sqrt
from operator import mul
from typing import Any, NamedTuple

from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import format_value
from streamfit.core.exact.rational import compute_ratio_sqrt, divide_to_float
from streamfit.core.inputs.times import NUMBER, to_x_value
from streamfit.core.inputs.types import FeatureRow, Point, XValue
from streamfit.core.inputs.validators import FeatureValidator
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    create_invalid_state_error,
    decode_count,
    decode_number,
    encode_number,
)
from streamfit.core.summary import Chunk, NormalizedX, Summary
from streamfit.forecasting.history.buckets import get_day_length
from streamfit.forecasting.history.timeline import Timeline
from streamfit.forecasting.residual_tests import WithinBinVariance, are_residuals_independent
from streamfit.forecasting.trend import Trend
from streamfit.regression.exact_accumulator import ExactAccumulator
from streamfit.regression.line_solver import convert_sums_to_totals
from streamfit.regression.model_results import FeatureModel, Model
from streamfit.regression.windows.rolling_fit import RollingFit

_MAX_BIN_COUNT = 64  # bounds the size of the state
_MIN_TESTED_BIN_COUNT = 3  # with fewer bins, the test always passes
_HASH_BITS = 64  # the width in which the leading zeros of a hash are counted
_RELATIVE_ROUNDING_ERROR = 1e-11  # the error of a bin's mean y, which is a float


class _Bin(NamedTuple):
    """A run of consecutive rows.

    Attributes:
        rank: The rank of the first row. Each further rank is half as frequent.
        n: The number of rows.
        weight: Their total weight.
        means: The weighted mean of each feature, and then of y.
    """

    rank: int
    n: int
    weight: float
    means: tuple[float, ...]

    @classmethod
    def from_rows(cls, rank: int, rows: Chunk) -> _Bin:
        """Return the count, total weight and column means of `rows`, as one bin.

        `rank` is the number of leading zeros in the first row's hash, which decides where bins
        start.
        """
        columns = *rows.columns, rows.ys
        n = len(rows.ys)
        if rows.weights is None:
            return cls(rank, n, n, tuple(sum(column) / n for column in columns))
        total_weight = sum(rows.weights)
        weight_fractions = [weight / total_weight for weight in rows.weights]
        means = tuple(sum(map(mul, column, weight_fractions)) for column in columns)
        return cls(rank, n, total_weight, means)

    def merge_with(self, later: _Bin) -> _Bin:
        """Return one bin with the combined count, weight and means of this bin and `later`.

        It keeps this bin's `rank` (the leading zeros in the hash of its first row).
        """
        total_weight = self.weight + later.weight
        later_fraction = later.weight / total_weight
        means = [
            mean + (later_mean - mean) * later_fraction
            for mean, later_mean in zip(self.means, later.means)
        ]
        return _Bin(self.rank, self.n + later.n, total_weight, tuple(means))


class _BinState(NamedTuple):
    """The bins in row order, and the minimum rank at which a row starts a new one."""

    min_rank: int
    bins: tuple[_Bin, ...]


class _BinSummary(Summary[_BinState, NormalizedX]):
    """The pure operations on a `_BinState`, for rows of `feature_count` features."""

    empty = _BinState(0, ())

    def __init__(self, feature_count: int) -> None:
        """Store the number of features per row, against which saved bins are validated."""
        self._feature_count = feature_count

    def add_point(self, state: _BinState, x: NormalizedX, y: float, weight: float) -> _BinState:
        """Append one row to `state` (the means of bins of consecutive rows); return the result."""
        return self.add_chunk(state, Chunk.from_rows([x], [y], [weight]))

    def add_chunk(self, state: _BinState, chunk: Chunk) -> _BinState:
        """Split `chunk` into bins of consecutive rows, and return `state` with their means added.

        A row starts a bin if its rank (the number of leading zeros in its hash) is high enough.
        """
        # Per row this costs one hash and one comparison; only candidates get their exact rank.
        hash_bound = 1 << (_HASH_BITS - state.min_rank)
        rank_by_index = {
            index: _HASH_BITS - abs(row_hash).bit_length()
            for index, row_hash in enumerate(map(hash, zip(chunk.xs, chunk.ys)))
            if -hash_bound < row_hash < hash_bound or not index
        }
        min_rank = _compute_min_rank(state.min_rank, list(rank_by_index.values()))
        starts = [index for index, rank in rank_by_index.items() if rank >= min_rank or not index]
        bins = [
            _Bin.from_rows(rank_by_index[start], chunk.slice_rows(start, stop))
            for start, stop in pairwise([*starts, len(chunk.ys)])
        ]
        return self.merge_states(state, _BinState(min_rank, tuple(bins)))

    def merge_states(self, a: _BinState, b: _BinState) -> _BinState:
        """Return the bins of `a` followed by those of `b`, at most `_MAX_BIN_COUNT` in all.

        A bin holds the means of consecutive rows. One whose rank (the leading zeros in its first
        row's hash) is below the new minimum is merged into its predecessor.
        """
        all_bins = a.bins + b.bins
        ranks = [row_bin.rank for row_bin in all_bins]
        min_rank = _compute_min_rank(max(a.min_rank, b.min_rank), ranks)
        merged_bins: list[_Bin] = []
        for row_bin in all_bins:
            if merged_bins and row_bin.rank < min_rank:
                merged_bins[-1] = merged_bins[-1].merge_with(row_bin)
            else:
                merged_bins.append(row_bin)
        return _BinState(min_rank, tuple(merged_bins))

    def count_points(self, state: _BinState) -> int:
        """Return the number of rows in all the bins of `state`."""
        return sum(row_bin.n for row_bin in state.bins)

    def encode_state(self, state: _BinState) -> dict[str, Json]:
        """Return `state` as JSON, with each bin as [rank, n, weight, *means] in "runs".

        "least_rank" is the number of leading zeros that a row's hash needs to start a bin.
        """
        encoded_bins: Json = [
            [rank, n, *map(encode_number, (weight, *means))]
            for rank, n, weight, means in state.bins
        ]
        return {"least_rank": state.min_rank, "runs": encoded_bins}

    def decode_state(self, saved: JsonObject) -> _BinState:
        """Return the bins of row means that `encode_state` saved.

        Raise `StateError` if a bin is empty or has the wrong number of means.
        """
        mean_count = self._feature_count + 1
        bins = []
        for rank, n, *encoded_numbers in saved["runs"]:
            weight, *means = map(decode_number, encoded_numbers)
            if not n or weight <= 0 or len(means) != mean_count:
                raise create_invalid_state_error(
                    f"each of 'runs' must have n > 0, weight > 0 and {mean_count} means; got "
                    f"n={format_value(n)}, weight={format_value(weight)} and {len(means)} means"
                )
            bins.append(_Bin(decode_count(rank), decode_count(n), weight, tuple(means)))
        return _BinState(min(decode_count(saved["least_rank"]), _HASH_BITS), tuple(bins))


def _compute_min_rank(current_min_rank: int, ranks: Sequence[int]) -> int:
    """Return the lowest rank >= `current_min_rank` that leaves at most `_MAX_BIN_COUNT` bins.

    A row starts a bin if its rank (the leading zeros in its hash) reaches the result. `ranks` are
    those of the candidate rows, in order. The first starts one whatever its rank.
    """
    if len(ranks) <= _MAX_BIN_COUNT:
        return current_min_rank
    highest_excluded_rank = sorted(ranks[1:])[-_MAX_BIN_COUNT]
    return max(current_min_rank, highest_excluded_rank + 1)


class ResidualBins(Accumulator[_BinState, FeatureRow], kind="ResidualBins"):
    """The means of up to 64 runs of rows, with which `seems_independent` can test a `MultiFit`.

    Add the same rows as to the fit, in their original order.

    Args:
        features: The fit's feature names, or their number.
        points: The initial (row, y) or (row, y, weight) points.
        skip_bad: Whether to count invalid points in `skipped` instead of raising `BadPointError`.
    """

    __slots__ = ("_feature_names",)

    def __init__(
        self,
        features: int | Iterable[str],
        points: Iterable[Point[FeatureRow]] = (),
        *,
        skip_bad: bool = False,
    ) -> None:
        """Create an accumulator of the means of consecutive rows, and add the initial `points`.

        `features` are the feature names, or their number. With `skip_bad`, invalid points are
        counted and dropped instead of raising `BadPointError`.
        """
        validator = FeatureValidator(features)
        self._feature_names = list(validator.names)
        super().__init__(_BinSummary(validator.width), validator, points, skip_bad)

    def result(self) -> list[tuple[float, list[XValue], float]]:
        """Return (total weight, mean of each feature, mean y) for each bin of consecutive rows."""
        state, metadata = self.take_snapshot()
        return [
            (weight, list(map(to_x_value, mean_xs, metadata.axes)), mean_y)
            for _, _, weight, (*mean_xs, mean_y) in state.bins
        ]

    @property
    def options(self) -> Mapping[str, object]:
        """The constructor arguments that must match for a merge."""
        return {"features": self._feature_names}


ResidualAccumulator = Trend | ResidualBins  # not a `type` alias, since `isinstance` takes it


def seems_independent(
    fit: SeriesAccumulator, rows: Iterable[Point[FeatureRow]] | ResidualAccumulator | None = None
) -> bool:
    """Test whether a fit's errors are independent, as its intervals and p-values assume.

    Args:
        fit: A `LineFit`, `PolyFit`, `MultiFit` or `RollingFit`.
        rows: The fit's rows again, since its sums do not record their order. Alternatively, an
            accumulator of the same rows: a `Trend` for one x, or `ResidualBins` for a `MultiFit`.
            A `RollingFit` retains its rows, and needs neither.

    Returns:
        False if the residuals contradict independence. For independent errors, that happens at
        most 1% of the time. For a line, outlier timestamps also give False, unless it fits exactly.

    Raises:
        TypeError: `fit` is of another type, or `rows` is required and missing.
        ValueError: `rows` has another row count than `fit`, or is the wrong accumulator.
        NoFitError: `fit` has no result yet.

    >>> from streamfit import PolyFit
    >>> wave = [(x, abs(x % 40 - 20)) for x in range(200)]
    >>> seems_independent(PolyFit(2, wave), wave)
    False
    """
    if not isinstance(fit, ExactAccumulator | RollingFit):
        raise TypeError(
            f"fit must be a LineFit, PolyFit, MultiFit or RollingFit; got {format_value(fit)}"
        )
    model = fit.result()
    if isinstance(rows, ResidualAccumulator):
        bins = rows
    elif rows is not None:
        bins = build_residual_accumulator(model, rows)
    elif isinstance(fit, RollingFit):
        bins = build_residual_accumulator(model, fit.points())
    else:
        raise TypeError(f"rows is required, because a {fit.kind} retains only sums; got None")
    _validate_residual_accumulator(bins, model, fit.n)
    if isinstance(model, Model):
        return has_independent_model_residuals(model, bins)
    assert isinstance(bins, Trend)
    return bins.result().independent


def _validate_residual_accumulator(
    bins: ResidualAccumulator, model: object, row_count: int
) -> None:
    """Raise `ValueError` unless the accumulator `bins` can test the residuals of `model`.

    It must have `row_count` rows, and the type and the number of features that `model` requires.
    """
    expected = build_residual_accumulator(model, ())
    if (
        bins.kind != expected.kind
        or bins.metadata.validator.width != expected.metadata.validator.width
        or bins.n != row_count
    ):
        raise ValueError(
            f"rows must be the {row_count} rows of the fit, or a {expected.description} of them; "
            f"got {bins.n} rows in a {bins.description}"
        )


def build_residual_accumulator(model: object, rows: Iterable[Any]) -> ResidualAccumulator:
    """Return an accumulator of `rows` with which to test the residuals of the fit result `model`.

    It is a `ResidualBins` for a `FeatureModel`, and otherwise a `Trend`. Invalid rows are skipped.
    """
    if isinstance(model, FeatureModel):
        return ResidualBins(model.names, rows, skip_bad=True)
    return Trend(rows, skip_bad=True)


def has_independent_model_residuals(model: Model, bins: ResidualAccumulator) -> bool:
    """Return False if the mean residuals of `model` in `bins` contradict independent errors.

    `bins` must hold the rows that `model` was fitted to. The result is True if there are too few
    bins to test, or if the mean residuals are within rounding error.
    """
    if isinstance(bins, Trend):
        bin_means = list(_iter_bucket_means(model, bins))
    else:
        assert isinstance(model, FeatureModel)
        bin_means = [(weight, y, model.predict(xs)) for weight, xs, y in bins.result()]
    residuals = [sqrt(weight) * (y - fitted_y) for weight, y, fitted_y in bin_means]
    between_bin_sse = sum(residual * residual for residual in residuals)
    rounding_sse = sum(
        weight * (_RELATIVE_ROUNDING_ERROR * y) * (_RELATIVE_ROUNDING_ERROR * y)
        for weight, y, _ in bin_means
    )
    bin_count = len(residuals)
    if bin_count < _MIN_TESTED_BIN_COUNT or between_bin_sse <= rounding_sse:
        return True

    # Only the intercept is certainly fitted to the bin means. Counting no other parameter makes
    # the test conservative.
    parameter_count = 1
    within_bin_dof = int(model.dof) - bin_count + parameter_count
    scale = max(map(abs, residuals))  # keeps the squares within the range of floats
    variances = []
    if within_bin_dof > 0 and model.n > bin_count:
        within_bin_sse = max(model.sse - between_bin_sse, rounding_sse)
        variances.append(WithinBinVariance(within_bin_sse / scale / scale, within_bin_dof))
    scaled_residuals = [residual / scale for residual in residuals]
    return are_residuals_independent(scaled_residuals, parameter_count, variances)


def _iter_bucket_means(model: Model, trend: Trend) -> Iterator[tuple[float, float, float]]:
    """Yield (weight, mean y, mean prediction of `model`) for each range of x, in ascending order.

    The ranges are the occupied cells of the coarsest grid on which `trend` sums its readings.
    """
    timeline = Timeline(trend.state, get_day_length(model.axis))
    _, cells = timeline.get_top_cells()
    for _, start, stop in cells:
        # `NUMBER` leaves x in its internal unit, which is what `to_x_value` takes.
        totals = convert_sums_to_totals(timeline.get_range_sums(start, stop), NUMBER)
        weight = divide_to_float(totals.sum_weights, totals.denominator)
        mean_x = divide_to_float(totals.sum_x, totals.sum_weights)
        mean_y = divide_to_float(totals.sum_y, totals.sum_weights)
        x_deviation = compute_ratio_sqrt(
            totals.sum_weights * totals.sum_xx - totals.sum_x**2, totals.sum_weights**2
        )
        # Two-point Gaussian quadrature: exact for a parabola, and for a cubic if x is symmetric.
        nodes = [to_x_value(mean_x + sign * x_deviation, model.axis) for sign in (-1, 1)]
        yield weight, mean_y, sum(model.predict(nodes)) / 2
