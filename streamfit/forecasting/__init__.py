"""`Trend` and its `Forecast`: the level, rate and threshold crossings of a time series.

A `Trend` accumulates readings into a multi-resolution history of bounded size. A `Forecast` fits
state-space models to that history at several time scales, and allows for random walks, level
shifts, seasonality and resets. docs/methods.md describes the algorithm.

Reading order:

1. `trend`: the accumulator.
2. `history`: its state, which is exact and independent of the order of the readings.
3. `forecast` and `crossing`: the public results, in the user's units.
4. `model`: the statistical model behind them, in normalized units.
5. `residual_tests`: whether the residuals of the least-squares line are independent.
6. `formatting`: estimates as text, rounded to their uncertainty.
"""
