"""SVG figures of fits and forecasts, with no dependencies.

Read `figure` first: it has `plot`, which dispatches to `fit_plot` or `forecast_plot`. Both lay out
their panels with `axes`, which draws with the primitives in `svg`.
"""
