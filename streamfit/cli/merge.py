"""`streamfit merge`: combine saved states, and report on the result."""

from argparse import Namespace

from streamfit.cli.output import Output, publish_report_and_save_state
from streamfit.cli.settings import build_report_options
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.monitoring.ingestion.state import (
    check_distinct_files,
    lock_state_file,
    merge_state_files,
)
from streamfit.monitoring.reports.report import build_report


def run_merge_command(flags: Namespace, output: Output) -> int:
    """Merge the saved fits, write the report and any `--save` file, and return the exit status."""
    check_distinct_files(flags.files)
    with lock_state_file("--save", flags.save, flags.files) as saved_state:
        state = merge_state_files(flags.files, flags.renamed, flags.as_new)
        monitor = state.monitor
        monitor.retire_keys(flags.retire)
        statistics = ReadStatistics(state.schema)
        report = build_report(monitor, build_report_options(flags, monitor, statistics), statistics)
        return publish_report_and_save_state(
            report, output, state, flags.save, has_saved_state=bool(saved_state)
        )
