"""Analysis of a fit and its data: robust lines, outliers, tests of the assumptions, and plots.

The four parts can be read separately, each in the order given:

- `robust`, `theil_sen`: robust lines and outlier detection over whole columns.
- `outlier_gate`, `outlier_detector`: outlier rejection in a stream.
- `diagnostics`, `diagnosis`, `residual_bins`: tests of the least-squares assumptions.
- `plotting`: SVG figures of fits and forecasts.
"""
