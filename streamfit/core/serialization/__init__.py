"""The saved format of accumulators, which docs/saved-state.md specifies.

Reading order:

1. `encoding`: exact numbers, counts and packed columns as JSON values.
2. `points`: individual points, for the accumulators that retain some.
3. `envelope`: the format number and checksum around a state.
4. `files`: `save`, `load` and `from_dict`, atomic writes, and the lock on a state file.

Saved data is untrusted. Decoders check sizes before they compute with a value, and any error during
decoding reaches the caller as a `StateError`.
"""
