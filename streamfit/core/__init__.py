"""The accumulator, exact arithmetic, input validation and serialization.

Every model in streamfit is an `Accumulator` that combines two parts. A *validator* converts the
user's values to plain numbers. A *summary* adds those numbers to an immutable *state*. The
accumulator holds the current state, and provides buffering, thread safety, merging and saving.
"Adding an accumulator" in docs/architecture.md has a complete example.

Reading order:

1. `summary`: the `Summary` protocol, which a new model implements.
2. `point_buffer`: the only mutable object, and why it needs no lock.
3. `accumulator`: `Accumulator`, which a new model subclasses, and its `metadata`.
4. `mergeable`: the interface that accumulators share with wrappers such as `Grouped`.
5. `inputs`: validation of numbers, times, columns and keys.
6. `serialization`: the saved format, and its files.
7. `exact`: sums of products without rounding.

`series_view` and `x_axis` describe a series to monitoring code. `errors` defines the exceptions,
and `formatting` the text of numbers, equations and tables.
"""
