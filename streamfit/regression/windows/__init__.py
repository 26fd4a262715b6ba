"""Fits that discard or down-weight old points: sliding windows and exponential decay.

Reading order:

1. `base`: the window protocol, and `TimedAccumulator`, which adds `at=`, `now` and `advance`.
2. `size_window` and `span_window`: the summaries of the last N points and of the last time span.
3. `clock_guard`: a wrapper that protects a time-based summary from outlier timestamps.
4. `rolling_fit`: `RollingFit`, the accumulator over either window.
5. `rolling_columns`: `rolling`, the fit of a window after each row of a table.
6. `decay`: `DecayFit`, its summary and its standard errors.
"""
