"""Validation of user input, and its conversion to plain ints, floats and nanoseconds.

Reading order:

1. `types`: the types in public signatures.
2. `scalars`: one number, or one numeric option.
3. `times`: one time as x, the *axis* that records the kind of x, and lengths of time.
4. `validators`: the x of a model: a scalar, a row of features, or either with a separate time.
5. `containers`: uniform access to sequences and to NumPy, pandas, polars and Arrow columns.
6. `columns`: validation of one column, a slice at a time.
7. `points`: the arguments of `add`, `extend` and `add_columns`.
8. `keys`: the keys of a `Grouped`, and grouping rows by key.

Lists and arrays take different paths, which must give the same states and the same error positions.
No module here imports an array library.
"""
