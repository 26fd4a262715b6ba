"""Input from files and pipes. Nothing in this package fits a model or evaluates an alert.

Read the subpackages in this order:

1. `parsing` converts text to batches of numbers and timestamps.
2. `tailing` finds the new lines of a growing or rotated log, and passes them to `parsing`.
"""
