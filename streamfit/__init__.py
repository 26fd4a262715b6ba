"""Least squares for streams: exact, mergeable, in pure Python.

>>> import streamfit
>>> streamfit.LineFit([(1, 2), (2, 3), (3, 5), (4, 4), (5, 6)]).predict(6)
6.7
"""

from streamfit.pickle_migrations import register_released_modules

# Each name is imported on first use, so a program loads only the modules that it needs.
lazy from streamfit.analysis.diagnosis import Diagnosis
lazy from streamfit.analysis.diagnostics import Diagnostics
lazy from streamfit.analysis.outlier_gate import OutlierGate
lazy from streamfit.analysis.plotting.figure import Figure, plot
lazy from streamfit.analysis.residual_bins import ResidualBins, seems_independent
lazy from streamfit.analysis.robust import RansacLine, RobustLine, outliers, ransac
lazy from streamfit.analysis.theil_sen import theil_sen
lazy from streamfit.core.errors import (
    BadPointError,
    ColumnError,
    MergeError,
    NoFitError,
    ReadError,
    StateError,
    StreamfitError,
    UsageError,
)
lazy from streamfit.core.serialization.files import from_dict, load, save
lazy from streamfit.forecasting.crossing import Crossing
lazy from streamfit.forecasting.forecast import Forecast
lazy from streamfit.forecasting.trend import Trend
lazy from streamfit.io.parsing.points import read_points
lazy from streamfit.monitoring.alert import Alert
lazy from streamfit.monitoring.backtest import Backtest, backtest
lazy from streamfit.monitoring.reports.report import Report
lazy from streamfit.monitoring.status import Status
lazy from streamfit.monitoring.tail import Tail
lazy from streamfit.pickle_migrations import _as_subclass, to_value  # noqa: F401 - named by pickles
lazy from streamfit.regression.compat import SimpleLinearRegression, linregress
lazy from streamfit.regression.grouped import Grouped
lazy from streamfit.regression.line import LineFit
lazy from streamfit.regression.model_results import Model
lazy from streamfit.regression.multiple import MultiFit
lazy from streamfit.regression.polynomial import PolyFit
lazy from streamfit.regression.results import Line
lazy from streamfit.regression.sample import Sample
lazy from streamfit.regression.welford import WelfordFit
lazy from streamfit.regression.windows.decay import DecayFit
lazy from streamfit.regression.windows.rolling_columns import rolling
lazy from streamfit.regression.windows.rolling_fit import RollingFit

__version__ = "0.4.0"

# Written out, since type checkers and editors read it for `import *`.
__all__ = [
    "Alert", "Backtest", "BadPointError", "ColumnError", "Crossing", "DecayFit", "Diagnosis",
    "Diagnostics", "Figure", "Forecast", "Grouped", "Line", "LineFit", "MergeError", "Model",
    "MultiFit", "NoFitError", "OutlierGate", "PolyFit", "RansacLine", "ReadError", "Report",
    "ResidualBins", "RobustLine", "RollingFit", "Sample", "SimpleLinearRegression", "StateError",
    "Status", "StreamfitError", "Tail", "Trend", "UsageError", "WelfordFit", "backtest",
    "from_dict", "linregress", "load", "outliers", "plot", "ransac", "read_points", "rolling",
    "save", "seems_independent", "theil_sen",
]  # fmt: skip

register_released_modules()
