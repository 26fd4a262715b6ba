"""Exact arithmetic on floats: sums of products as integers, and linear algebra on those sums.

A finite float is an integer times a power of two, so sums of products of floats fit in Python's
integers without rounding. The modules share these definitions:

- The *scale* of a column is an exponent s for which every `value * 2 ** s` is an integer.
- A *term* is a product of columns, such as x·y.
- A *total* is the weighted sum of one term over all points, computed from the scaled integers.

Reading order:

1. `rational` and `scaling`: ratios of integers, and conversion of float columns to integers.
2. `terms`: the representation of terms and their totals.
3. `layout`: the state of an exact accumulator, and the arithmetic on it.
4. `linear_algebra`: exact solvers for the Gram matrix that the totals form.

The other modules only make bulk input faster. `kernels` selects the algorithm that sums a chunk,
`compensated_sum` sums lists with `math.sumprod`, and `array_kernel` sums the NumPy arrays that
`vector` wraps.
"""
