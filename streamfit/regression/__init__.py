"""Least-squares models: the accumulators that users create, their solvers and their results.

An accumulator holds sums. A solver turns those into a `Solution` of unrounded integer ratios, and a
result object rounds each statistic when it is requested.

Reading order:

1. `line`: `LineFit`, which shows the whole method for one x, and its base in `exact_accumulator`.
2. `line_solver`, `solution` and `distributions`: from sums to coefficients, intervals and p-values.
3. `functions` and `results`: prediction, and the `Line` that `LineFit.result` returns.
4. `multiple` and `polynomial`: `MultiFit` and `PolyFit`, with `linear_solver` and `model_results`.
5. `welford`: `WelfordFit`, the same line in floating point.
6. `windows`: `RollingFit` and `DecayFit`, which discard or down-weight old points.
7. `grouped`, `sample` and `compat`: one accumulator per key, a reservoir sample of the points, and
   the interfaces of scikit-learn and SciPy.
"""
