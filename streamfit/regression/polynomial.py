"""`PolyFit`: exact polynomial regression."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import overload

from streamfit.core.errors import NoFitError
from streamfit.core.exact.layout import SumLayout
from streamfit.core.exact.linear_algebra import CollinearError
from streamfit.core.exact.terms import Term
from streamfit.core.inputs.scalars import read_bounded_int
from streamfit.core.inputs.types import Point, Weighting, XInput
from streamfit.core.inputs.validators import SCALAR_VALIDATOR
from streamfit.regression.exact_accumulator import ExactAccumulator, ProductSummary
from streamfit.regression.linear_solver import build_normal_equations, solve_linear
from streamfit.regression.model_results import Model

MAX_DEGREE = 20  # bounds the length of the integers, which hold powers of x up to twice the degree

_X_TERM: Term = (0,)
_Y_TERM: Term = (1,)


class PolyFit(ExactAccumulator[XInput], kind="PolyFit"):
    """The exact least-squares polynomial. Any lower degree can be solved from the same state.

    Powers of x are computed in integers, so x can be a timestamp. The rounded coefficients of such
    a fit cancel, so evaluate it with `predict`.

    Args:
        degree: The highest power of x, from 1 to 20.
        points: Initial `(x, y)` or `(x, y, weight)` points. x is a number or a time.
        skip_bad: Whether to drop invalid points and count them in `skipped`, instead of raising.

    Raises:
        BadPointError: A point is invalid, and `skip_bad` is not set.
        ValueError: `degree` is not an integer in that range.

    >>> fit = PolyFit(2, [(1_760_000_000 + 60 * i, y) for i, y in enumerate([5, 4, 5, 8, 13, 20])])
    >>> fit.predict(1_760_000_360)
    29.0
    """

    __slots__ = ("_degree",)

    def __init__(
        self,
        degree: int,
        points: Iterable[Point[XInput]] = (),
        *,
        skip_bad: bool = False,
    ) -> None:
        """Create an accumulator for polynomials up to `degree`, and add `points` to it.

        With `skip_bad`, invalid points are counted instead of raising `BadPointError`.
        """
        self._degree = read_bounded_int(degree, "degree", 1, MAX_DEGREE)
        summary = _build_polynomial_summary(self._degree)
        super().__init__(summary, SCALAR_VALIDATOR, points, skip_bad)

    @property
    def degree(self) -> int:
        """The highest degree that `result` can fit, and its default."""
        return self._degree

    def result(
        self,
        degree: int | None = None,
        ridge: float = 0,
        lasso: float = 0,
        through_origin: bool = False,
        weighting: Weighting = "precision",
    ) -> Model:
        """Return the polynomial that minimises (sse + ridge·‖b‖²) / 2Σw + lasso·‖b‖₁.

        b is the coefficients, sse the weighted sum of squared residuals, and Σw the total weight.

        Args:
            degree: From 0 to the accumulator's degree, which is the default.
            ridge: The L2 penalty on the coefficients other than the intercept.
            lasso: The L1 penalty on the same coefficients.
            through_origin: Whether to fix the intercept at 0, which makes r² uncentred.
            weighting: "precision" if weights are 1 / variance, or "frequency" if they count
                repeated observations.

        Returns:
            An immutable `Model` with the coefficients of x¹ … xᵈ. A time is in seconds.

        Raises:
            NoFitError: There are too few points, the lasso did not converge, or `ridge` is 0 and
                too few distinct x values leave the coefficients undetermined.
            ValueError: `degree` is out of range, a penalty is negative, or `weighting` is invalid.
        """
        if degree is None:
            degree = self.degree
        else:
            degree = read_bounded_int(degree, "degree", 0, self.degree)
        snapshot = self.take_snapshot()
        summary = self.product_summary
        basis = [*summary.basis[: degree + 1], _Y_TERM]
        problem = build_normal_equations(snapshot, summary.layout, basis, has_rounded_inputs=False)
        try:
            solution = solve_linear(problem, bool(through_origin), weighting, ridge, lasso)
        except CollinearError:
            required_count = f"{degree} besides 0" if through_origin else str(degree + 1)
            raise NoFitError(
                f"too few distinct x values: degree {degree} needs {required_count}"
            ) from None
        _, metadata = snapshot
        return Model(solution, metadata.axes[0])

    @overload
    def predict(self, x: Iterable[XInput]) -> list[float]: ...
    @overload
    def predict(self, x: XInput) -> float: ...
    def predict(self, x: XInput | Iterable[XInput]) -> float | list[float]:
        """Return the fitted y of the unpenalised polynomial of the full degree.

        The polynomial is cached until the points change.

        Args:
            x: A number or a time, of the same kind as the points' x, or a sequence of them.

        Returns:
            A float, or a list of floats if `x` is a sequence.

        Raises:
            BadPointError: An x is invalid, or of another kind.
            NoFitError: There are too few points, or too few distinct x values.
        """
        return self.get_cached_value(PolyFit.result).predict(x)

    @property
    def options(self) -> Mapping[str, object]:
        """{"degree": the constructor's argument}, which must match for a merge."""
        return {"degree": self.degree}


@lru_cache
def _build_polynomial_summary(degree: int) -> ProductSummary:
    """Return the `ProductSummary` (sum-update operations) for a polynomial of `degree`.

    It sums xᵏ for k up to 2·`degree`, xᵏ·y for k up to `degree`, and y². The result is cached.
    """
    x_powers = [_X_TERM * power for power in range(2 * degree + 1)]
    model_terms = x_powers[: degree + 1]
    xy_terms = [term + _Y_TERM for term in model_terms]
    layout = SumLayout([*x_powers, *xy_terms, _Y_TERM * 2])
    return ProductSummary(layout, [*model_terms, _Y_TERM])
