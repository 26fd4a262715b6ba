"""`streamfit fit`: read whole files, and report on them once."""

import os
from argparse import Namespace
from contextlib import closing

from streamfit.cli.output import Output, ProgressBar, publish_report_and_save_state
from streamfit.cli.settings import (
    build_read_options,
    build_report_options,
    create_empty_fit,
    create_optionally_grouped,
    get_input_paths,
)
from streamfit.core.errors import UsageError
from streamfit.io.parsing.options import ReadOptions
from streamfit.monitoring.ingestion.files import FileIngestor, open_inputs
from streamfit.monitoring.ingestion.state import check_distinct_files, lock_state_file
from streamfit.monitoring.monitor import (
    AuxiliaryAccumulators,
    ExtremePoints,
    Monitor,
    create_residual_bins,
)
from streamfit.monitoring.reports.builder import create_empty_sample
from streamfit.monitoring.reports.report import build_report
lazy from streamfit.analysis.diagnostics import Diagnostics
lazy from streamfit.monitoring.reports.plots import plot_report


def run_fit_command(flags: Namespace, output: Output) -> int:
    """Fit the input files, write the report and any plot or saved fit; return the exit status."""
    paths = get_input_paths(flags)
    read_options = build_read_options(flags)
    if flags.plot and flags.by:
        raise UsageError("--plot cannot be used with --by")
    if flags.save:
        check_distinct_files(filter(os.path.isfile, paths))
    empty_monitor = _create_monitor(flags)  # validates the model before any file is locked
    with lock_state_file("--save", flags.save, paths) as saved_state:
        ingestor = _read_inputs(paths, read_options, empty_monitor, flags)
        monitor, statistics = ingestor.state.monitor, ingestor.statistics
        if flags.retire and not monitor.is_keyed:
            raise UsageError("--retire requires --by")
        monitor.retire_keys(flags.retire)
        report = build_report(monitor, build_report_options(flags, monitor, statistics), statistics)
        if flags.plot and not report.no_fit_reason:
            plot_report(report, monitor).save(flags.plot)
        return publish_report_and_save_state(
            report, output, ingestor.state, flags.save, has_saved_state=bool(saved_state)
        )


def _read_inputs(
    paths: list[str], options: ReadOptions, empty_monitor: Monitor, flags: Namespace
) -> FileIngestor:
    """Read `paths` into `empty_monitor`, and return the ingestor, whose `state` has the fit.

    Prometheus responses define their own group keys, so for them this sets `flags.by` and creates
    another monitor.
    """
    inputs = open_inputs(paths, options)
    if isinstance(inputs, list):
        ingestor = FileIngestor(empty_monitor, options, should_record_checkpoints=bool(flags.save))
        with closing(ProgressBar.from_files(paths)) as progress:
            ingestor.read_sources(inputs, flags.jobs, progress.advance)
        return ingestor
    if flags.plot and len(inputs) > 1:
        raise UsageError(f"--plot requires one series; the query returned {len(inputs):,}")
    flags.by = [] if flags.plot else inputs.options.by
    ingestor = FileIngestor(
        _create_monitor(flags), options._replace(by=flags.by), should_record_checkpoints=False
    )
    ingestor.read_prometheus_responses(inputs)
    return ingestor


def _create_monitor(flags: Namespace) -> Monitor:
    """Return a monitor with an empty fit, and only the auxiliary accumulators that `flags` need.

    Those receive the same rows, for the residual test, `--check`, `--robust` and `--plot`.
    """
    fit = create_empty_fit(flags)
    if flags.window:  # a window retains its rows, so the auxiliaries are built from those
        return Monitor(fit)
    needs_residual_bins = flags.save or flags.predict or flags.until or not flags.independent
    needs_sample = flags.robust or flags.plot
    auxiliaries = AuxiliaryAccumulators(
        residual_bins=create_residual_bins(fit) if needs_residual_bins else None,
        diagnostics=create_optionally_grouped(Diagnostics, flags) if flags.check else None,
        sample=create_optionally_grouped(create_empty_sample, flags) if needs_sample else None,
        extremes=ExtremePoints() if flags.plot else None,
    )
    return Monitor(fit, auxiliaries)
