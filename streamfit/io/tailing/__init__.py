"""Incremental reading of logs, so that each row is added to a state exactly once.

Between two runs, a log may be appended to, rotated, compressed, trimmed or replayed through a pipe.
Paths and inodes do not survive that, so a file is recognised by its content.

Terms:
    source: One file or pipe from which rows have been read.
    covered line: A line whose row is already in the state.
    unterminated line: A last line that has no newline yet.
    trim: The removal of lines from the start of a log.

Reading order:
    1. `checkpoint`: What is saved about each source.
    2. `log_text`: A snapshot of one open file, as numbered lines.
    3. `resume_plan`: Matches checkpoints against a text, to find its covered lines.
    4. `log_reader`: Parses the other lines, and advances the checkpoint with each batch.
    5. `rotation`: Lists the files that a log may have been rotated to.
    6. `log_file` and `pipe`: The entry points for a file and for a pipe.
"""
