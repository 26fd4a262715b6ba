"""`MultiFit`: exact linear regression on several features."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import overload

from streamfit.core.errors import NoFitError
from streamfit.core.exact.layout import SumLayout
from streamfit.core.exact.linear_algebra import CollinearError
from streamfit.core.inputs.types import FeatureRow, FeatureTable, Point, Weighting
from streamfit.core.inputs.validators import FeatureValidator
from streamfit.core.series_view import ModelTraits
from streamfit.regression.exact_accumulator import ExactAccumulator, ProductSummary
from streamfit.regression.linear_solver import build_normal_equations, solve_linear
from streamfit.regression.model_results import FeatureModel


class MultiFit(ExactAccumulator[FeatureRow], kind="MultiFit"):
    """Exact linear regression on up to 100 features.

    For p features, the state has size O(p²), and adding a row takes O(p²) time. Any subset of the
    features, with any penalty, can be solved from the same state.

    Args:
        features: The number of features, or their names.
        points: Initial `(row, y)` or `(row, y, weight)` points. A row is a sequence, or a mapping
            or named tuple that is read by feature name.
        skip_bad: Whether to drop invalid points and count them in `skipped`, instead of raising.

    Raises:
        BadPointError: A point is invalid, and `skip_bad` is not set.
        ValueError: `features` is not a count from 1 to 100, or that many distinct names.

    >>> fit = MultiFit(["load", "age"])
    >>> fit.extend([([1, 0], 3), ([2, 1], 4), ([3, 5], 2), ({"age": 1, "load": 0}, 0)])
    >>> model = fit.result()
    >>> model.intercept, model.coefficients
    (1.0, (2.0, -1.0))
    """

    __slots__ = ("_feature_validator",)

    def __init__(
        self,
        features: int | Iterable[str],
        points: Iterable[Point[FeatureRow]] = (),
        *,
        skip_bad: bool = False,
    ) -> None:
        """Create a multiple regression, and add the (row, y[, weight]) `points` to it.

        `features` is the number of features, or their names. With `skip_bad`, invalid points are
        counted instead of raising `BadPointError`.
        """
        self._feature_validator = FeatureValidator(features)
        summary = _build_feature_summary(self._feature_validator.width)
        super().__init__(summary, self._feature_validator, points, skip_bad)

    @property
    def features(self) -> tuple[str, ...]:
        """The feature names. If only a count was given, they are "x1", "x2" and so on."""
        return self._feature_validator.names

    def result(
        self,
        ridge: float = 0,
        lasso: float = 0,
        features: Iterable[str | int] | int | None = None,
        through_origin: bool = False,
        weighting: Weighting = "precision",
    ) -> FeatureModel:
        """Return the model that minimises (sse + ridge·‖b‖²) / 2Σw + lasso·‖b‖₁.

        b is the coefficients, sse the weighted sum of squared residuals, and Σw the total weight.
        The intercept is not penalised, and the features are not standardised.

        Args:
            ridge: The L2 penalty, equal to `alpha` of scikit-learn's `Ridge`.
            lasso: The L1 penalty, equal to `alpha` of scikit-learn's `Lasso`.
            features: The features to use, each by name or by index from 0. None selects all.
            through_origin: Whether to fix the intercept at 0, which makes r² uncentred.
            weighting: "precision" if weights are 1 / variance, or "frequency" if they count
                repeated observations.

        Returns:
            An immutable `Model`, which later points do not affect.

        Raises:
            NoFitError: There are too few points, the lasso did not converge, or `ridge` is 0 and
                constant or collinear features leave the coefficients undetermined.
            ValueError: A penalty is negative, a feature is unknown, or `weighting` is invalid.
        """
        selected_features, indices = self._feature_validator.select_features(features)
        snapshot = self.take_snapshot()
        summary = self.product_summary
        constant_term, *feature_terms, y_term = summary.basis
        basis = [constant_term, *[feature_terms[index] for index in indices], y_term]
        problem = build_normal_equations(snapshot, summary.layout, basis, has_rounded_inputs=True)
        try:
            solution = solve_linear(problem, bool(through_origin), weighting, ridge, lasso)
        except CollinearError as error:
            raise NoFitError(_describe_collinearity(error, selected_features.names)) from None
        _, metadata = snapshot
        axes = tuple(metadata.axes[index] for index in indices)
        return FeatureModel(solution, selected_features, axes)

    @overload
    def predict(self, x: FeatureTable) -> list[float]: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, x: FeatureRow) -> float: ...
    def predict(self, x: FeatureRow | FeatureTable) -> float | list[float]:
        """Return the fitted y of the unpenalised model on all features.

        The model is cached until the points change.

        Args:
            x: One row of features, or a table of rows.

        Returns:
            A float, or a list of floats if `x` is a table.

        Raises:
            BadPointError: A row is invalid.
            NoFitError: There are too few points, or the features are constant or collinear.
        """
        return self.get_cached_value(MultiFit.result).predict(x)

    @property
    def traits(self) -> ModelTraits:
        """A `ModelTraits` (data-independent model properties) with only the feature names set."""
        return ModelTraits(feature_names=self.features)

    @property
    def options(self) -> Mapping[str, object]:
        """{"features": the names, or their count if unnamed}, which must match for a merge."""
        if self._feature_validator.has_names:
            return {"features": list(self.features)}
        return {"features": len(self.features)}


@lru_cache
def _build_feature_summary(feature_count: int) -> ProductSummary:
    """Return the `ProductSummary` (sum-update operations) for `feature_count` features.

    It sums 1, each feature, y, and every product of two of those. The result is cached.
    """
    columns = range(feature_count + 1)
    basis = [(), *[(column,) for column in columns]]
    layout = SumLayout([*basis, *combinations_with_replacement(columns, 2)])
    return ProductSummary(layout, basis)


def _describe_collinearity(error: CollinearError, names: Sequence[str]) -> str:
    """Return the `NoFitError` message that names the constant or collinear features of `error`.

    `names` holds the name of each feature in the fit, without the intercept.
    """
    # Column 0 is the intercept. One feature that depends only on the intercept is constant.
    quoted_names = [repr(names[column - 1]) for column in error.columns if column]
    if len(quoted_names) == 1 and error.is_exact:
        return f"feature {quoted_names[0]} is constant; leave it out with features=, or use ridge="
    relation = "collinear" if error.is_exact else "collinear up to the rounding of their values"
    return (
        f"features {', '.join(quoted_names)} are {relation}; "
        "leave one out with features=, or use ridge="
    )
