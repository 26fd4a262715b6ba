"""The state of a `Trend`: a multi-resolution summary of all readings, in bounded memory.

The state is exact and depends only on the set of readings, so shards merge in any order.

Terms:

- A *reading* is one point (x, y, weight).
- A *cell* is a range of x on a `Grid`. Its width is one day times 2 ** level.
- A *bucket* holds the exact sums and the extremes of the readings in one cell.
- A *tier* is the buckets of one level. Finer tiers cover more recent ranges of x.
- A *slot* holds the sums of x and y over three hours, for estimating seasonality.
- A *bin* is the floating-point statistics of a range of readings, in normalized units.

Reading order:

1. `buckets`: grids, buckets, and the rule that assigns each reading to a bucket.
2. `state`: `History`, and the compaction of recent readings into buckets and slots.
3. `timeline`: sums over ranges of a history, and the detection of stray timestamps.
4. `bins`: the conversion of exact sums to normalized floats.
5. `serialization`: the saved formats.
"""
