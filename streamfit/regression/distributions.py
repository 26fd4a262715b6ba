"""Tail probabilities of the t, F, χ² and normal distributions, and the inverse of the t tail.

The results have 12 significant digits for 1 to 1e12 degrees of freedom (`dof`), and for
probabilities down to 1e-300. The t and F tails come from the regularised incomplete beta function.
"""

from functools import lru_cache
from math import erfc, exp, inf, isnan, lgamma, log, log1p, nan, sqrt

_MAX_LOG_FLOAT = 709.0  # `exp` overflows just above this
_MAX_NEWTON_ITERATIONS = 100
_NEWTON_TOLERANCE = 1e-8  # on the step in log t; the remaining error is about its square
_MAX_FRACTION_TERMS = 10_000
_FRACTION_TOLERANCE = 4e-16  # on the relative change per term: about two units in the last place
_MIN_STIRLING_ARGUMENT = 20  # from this value, five terms of Stirling's series give full precision


def compute_t_tail(t: float, dof: float) -> float:
    """Return the two-sided tail P(|T| > |t|) of Student's t. It is NaN unless `dof` is positive."""
    if not dof > 0:
        return nan
    tail, _, _ = _compute_incomplete_beta(dof / 2, 0.5, abs(t) / sqrt(dof))
    return tail


def compute_f_tail(sqrt_f: float, model_dof: float, dof: float) -> float:
    """Return P(F > f), with `model_dof` numerator and `dof` denominator degrees of freedom.

    The argument is √f, which is finite even where f overflows. The result is NaN unless both
    degrees of freedom are positive.
    """
    if not (dof > 0 and model_dof > 0):
        return nan
    tail, _, _ = _compute_incomplete_beta(dof / 2, model_dof / 2, sqrt_f * sqrt(model_dof / dof))
    return tail


def compute_normal_tail(z: float) -> float:
    """Return the two-sided tail P(|Z| > |z|) of the standard normal distribution."""
    return erfc(abs(z) / sqrt(2))


def compute_chi2_tail(statistic: float, dof: int) -> float:
    """Return P(χ² > statistic). Raise `ValueError` unless `dof` is 1 or 2."""
    if dof == 1:
        return compute_normal_tail(sqrt(statistic))
    if dof == 2:
        return exp(-statistic / 2)
    raise ValueError(f"dof must be 1 or 2; got {dof!r}")


def compute_t_critical(level: float, dof: float) -> float:
    """Return the two-sided critical value of Student's t: the t with P(|T| < t) = `level`.

    It is NaN unless the degrees of freedom `dof` are positive.

    Raises:
        ValueError: `level` is not strictly between 0 and 1.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}")
    if level < 0.5:  # 1 - level would lose the digits of a small level
        return _invert_t_probability(level, True, dof)
    return invert_t_tail(1 - level, dof)


def invert_t_tail(tail: float, dof: float) -> float:
    """Return the t for which P(|T| > t) equals `tail`. It is NaN unless `dof` is positive."""
    return _invert_t_probability(tail, False, dof)


@lru_cache(maxsize=256)
def _invert_t_probability(probability: float, is_central: bool, dof: float) -> float:
    """Return the t at which P(|T| < t), if `is_central`, or else P(|T| > t), is `probability`.

    The result is infinite if t overflows, and NaN unless `dof` is positive.
    """
    if not dof > 0:
        return nan
    # Newton's method on log P against log t converges, because both curves are concave.
    t = probability * 1.25 if is_central else _estimate_t_from_tail(probability, dof)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        tail, central, prefactor = _compute_incomplete_beta(dof / 2, 0.5, t / sqrt(dof))
        current = central if is_central else tail
        if not (current and prefactor):  # underflow: move t towards a larger probability
            t *= 1.25 if is_central else 0.8
            continue
        log_step = log(current / probability) * current / (2 * prefactor)
        if is_central:
            log_step = -log_step
        if log(t) + log_step > _MAX_LOG_FLOAT:
            return inf
        t *= exp(min(log_step, _MAX_LOG_FLOAT))
        if abs(log_step) < _NEWTON_TOLERANCE:
            break
    return t


def _estimate_t_from_tail(tail: float, dof: float) -> float:
    """Return a rough approximation of the t for which P(|T| > t) is `tail`, as a starting value."""
    # Approximate the normal quantile z, and apply the first Cornish–Fisher correction.
    z_squared = -2 * log(tail)
    z_squared -= 0.9 * log1p(z_squared) if z_squared > 2 else 0.65 * z_squared
    return sqrt(z_squared) * (1 + (z_squared + 1) / (4 * dof))


def _compute_incomplete_beta(a: float, b: float, sqrt_odds: float) -> tuple[float, float, float]:
    """Return the regularised incomplete beta function Iₓ(a, b), 1 − Iₓ(a, b), and xᵃyᵇ / B(a, b).

    Here y = 1 − x, and `sqrt_odds` is √(y / x). Starting from the odds gives both x and y to full
    precision, however near 1 either of them is.
    """
    if isnan(sqrt_odds):
        return nan, nan, nan
    if sqrt_odds == 0:
        return 1.0, 0.0, 0.0
    if sqrt_odds == inf:
        return 0.0, 1.0, 0.0
    if sqrt_odds < 1:
        odds = sqrt_odds * sqrt_odds
        x, y = 1 / (1 + odds), odds / (1 + odds)
        log_x = -log1p(odds)
        log_y = log_x + 2 * log(sqrt_odds)
    else:
        inverse_odds = (1 / sqrt_odds) ** 2
        x, y = inverse_odds / (1 + inverse_odds), 1 / (1 + inverse_odds)
        log_y = -log1p(inverse_odds)
        log_x = log_y - 2 * log(sqrt_odds)
    prefactor = exp(a * log_x + b * log_y - _compute_log_beta(a, b))
    # The continued fraction converges quickly below the mean, so above it use the complement.
    if a * y - b * x > x - y:
        probability = prefactor / _evaluate_beta_fraction(a, b, x, y)
        return probability, 1 - probability, prefactor
    complement = prefactor / _evaluate_beta_fraction(b, a, y, x)
    return 1 - complement, complement, prefactor


def _evaluate_beta_fraction(a: float, b: float, x: float, y: float) -> float:
    """Return the continued fraction f for which Iₓ(a, b) = xᵃyᵇ / (B(a, b) · f), with y = 1 − x.

    This is DiDonato and Morris's form, whose terms do not cancel when `a` is very large.
    """
    leading_factor = a * y - b * x + 1
    value = a * leading_factor / (a + 1)
    # Lentz's method: c and d are the ratios of successive numerators and denominators.
    c = value
    d = 0.0
    for m in range(1, _MAX_FRACTION_TERMS):
        divisor = a + (2 * m - 1)
        common_term = m * (b - m) * x / divisor
        numerator = (a + (m - 1)) * (a + b + (m - 1)) * common_term * x / divisor
        denominator = m + common_term + (a + m) * (leading_factor + m * (1 + y)) / (divisor + 2)
        d = 1 / (denominator + numerator * d)
        c = denominator + numerator / c
        value *= c * d
        if abs(c * d - 1) < _FRACTION_TOLERANCE:
            break
    return value


def _compute_log_beta(a: float, b: float) -> float:
    """Return log B(a, b), accurately even if one argument is very large."""
    small, large = sorted((a, b))
    if large < _MIN_STIRLING_ARGUMENT:
        return lgamma(a) + lgamma(b) - lgamma(a + b)
    # lgamma(large + small) - lgamma(large) would cancel, so expand it with Stirling's series.
    log_gamma_ratio = (large - 0.5) * log1p(small / large) + small * (log(large + small) - 1)
    return (
        lgamma(small)
        - log_gamma_ratio
        - _compute_stirling_correction(large + small)
        + _compute_stirling_correction(large)
    )


def _compute_stirling_correction(z: float) -> float:
    """Return log Γ(z) minus Stirling's approximation of it, from five terms of the series."""
    w = 1 / (z * z)
    return (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w / 1188)))) / z
