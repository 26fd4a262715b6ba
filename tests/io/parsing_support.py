"""Helpers for the tests that parse logs from files, from pipes and across restarts."""

import json

from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ParserState
from streamfit.io.parsing.points import iter_batch_points
from streamfit.io.parsing.reader import RowReader
from streamfit.io.parsing.source import LineBlock, LineFeed
from streamfit.monitoring.ingestion import files


def write_input(directory, text, name="data.txt"):
    """Write `text` as UTF-8 to the file `name` in `directory`, and return its path."""
    path = directory / name
    path.write_text(text, "utf-8")
    return path


def split_into_line_blocks(text):
    """Return one `LineBlock` for each line of `text`, numbered from 1."""
    return [LineBlock(number, line) for number, line in enumerate(text.splitlines(True), 1)]


def iter_reader_points(reader):
    """Yield the (x, y) of each complete row from a `RowReader` that has one x and no key."""
    for batch in reader:
        yield from iter_batch_points(batch, is_keyed=False, has_feature_rows=False)


def list_reader_points(reader):
    """Return the (x, y) of each complete row from a `RowReader` that has one x and no key."""
    return list(iter_reader_points(reader))


def read_as_live_pipe(text, **options):
    """Return the points of `text` arriving line by line. `options` are `ReadOptions` fields."""
    feed = LineFeed("pipe", split_into_line_blocks(text))
    return list_reader_points(RowReader(feed, ReadOptions(**options), is_live=True))


def copy_state_through_json(parser_state):
    """Return `parser_state` as it would be after being saved in a state file and loaded."""
    return ParserState.from_json(json.loads(json.dumps(parser_state.to_json())))


def allow_small_job_parts(monkeypatch):
    """Make `--jobs` split files of a few lines, which it would otherwise read in one process."""
    monkeypatch.setattr(files, "_MIN_PART_SIZE", 60)


def run_failing_fit(run_cli, *arguments, status=1):
    """Run `fit --json`, check that it exits with `status`, and return its standard error."""
    return run_cli("fit", *arguments, "--json", status=status).err
