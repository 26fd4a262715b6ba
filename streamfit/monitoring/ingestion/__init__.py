"""Adds the rows of files and logs to a `Monitor`, and keeps the result in a state file.

Reading order:
    1. `state`: The contents of a state file, and loading, saving, merging and locking it.
    2. `files`: Reads whole files once, for `streamfit fit`.
    3. `session`: The loop that follows a log, for `streamfit watch` and `Tail`.
    4. `checkpointer`: Connects a session's state to `streamfit.io.tailing`, and schedules saves.
    5. `state_migrations`: Support for states that have no checkpoints.
"""
