"""The alerting methods that `benchmarks.scenarios` and `benchmarks.streams` score.

Each class is constructed from arrays of Unix seconds and readings, and has `should_alert`. One that
also forecasts has `forecast_reading`.
"""

import numpy as np

import streamfit

MIN_WINDOW_READINGS = 3  # the linear method's window is extended to hold at least this many


class TrendMethod:
    """streamfit's `Trend` and `Alert`, with their default settings."""

    def __init__(self, xs, ys):
        self.trend = streamfit.Trend()
        self.trend.add_columns(xs, ys)
        self.forecast = self.trend.result()

    def forecast_reading(self, x):
        """Return (low, prediction, high): the 95% prediction interval at `x`, and its estimate."""
        low, high = self.forecast.prediction_interval(x)
        return low, self.forecast.predict(x), high

    def should_alert(self, side, threshold, horizon):
        """Return whether an `Alert` on `threshold` within `horizon` seconds fires on the trend.

        `side` is "above" or "below".
        """
        return streamfit.Alert(**{side: threshold}, within=horizon).check(self.trend).firing


class LinearMethod:
    """The baseline: Prometheus's `predict_linear`, over a window as long as the horizon."""

    def __init__(self, xs, ys):
        self.xs = xs
        self.ys = ys

    def should_alert(self, side, threshold, horizon):
        """Return whether a least-squares line is beyond `threshold`, `horizon` seconds ahead.

        The line is fitted to the last `horizon` seconds of readings. `side` is "above" or "below".
        """
        last_x = self.xs[-1]
        start = min(np.searchsorted(self.xs, last_x - horizon), len(self.xs) - MIN_WINDOW_READINGS)
        slope, current_level = np.polyfit(self.xs[start:] - last_x, self.ys[start:], 1)
        is_above = current_level + slope * horizon >= threshold
        return is_above if side == "above" else not is_above


METHODS = {"trend": TrendMethod, "linear": LinearMethod}
