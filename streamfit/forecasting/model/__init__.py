"""The statistical model behind a `Forecast`. All values are in the normalized units of `Bin`.

Terms:

- A *scale* is a sequence of bins of one width: all of history, or a recent part in finer bins.
- An *increment* is the change from one bin's mean to the next, less the trend.
- A *jump* is an unusually large increment. A *level shift* is a jump that lasts, unlike a spike.
- A *reset* is a large level shift against the trend. Recurring resets form a *sawtooth*.
- An *envelope* is a line through the peaks of a series.
- A *horizon* is a distance in t after the last reading. An infinite horizon means never.
- `tail` is the probability beyond one bound of an interval, such as 0.025 for 95%.
- `sign` is 1 or -1. Multiplying y by it turns a problem about falling into one about rising.

The heuristic rules are separate predicates, whose docstrings say which case each is for.

Reading order:

1. `series`: a history divided into scales.
2. `scale`: the robust rate, jumps and level shifts of one scale.
3. `mixture`: the state-space models of one scale, their Kalman filter, and their weights.
4. `posterior`: the predictive distributions of one scale.
5. `seasonality`, `resets` and `peaks`: the structure that the state-space models omit.
6. `forecaster`: the level, rate and future readings, from all scales together.
7. `threshold_crossing`: when the readings reach a threshold.
"""
