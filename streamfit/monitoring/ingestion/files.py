"""Reads whole files or Prometheus responses into a monitor, in one process or several."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import closing, suppress
from copy import deepcopy
from itertools import chain
from math import inf
from threading import Thread
lazy import multiprocessing
lazy from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from streamfit.core.errors import BadPointError, ReadError, StreamfitError
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.reader import RowBatch, RowReader
from streamfit.io.parsing.source import (
    PROMETHEUS_RESPONSE_START,
    SNIFF_BYTES,
    LineFeed,
    Source,
    has_ascii_newlines,
    read_source_bytes,
    split_file,
)
from streamfit.io.tailing.checkpoint import Checkpoint, find_max_x
from streamfit.monitoring.ingestion.state import MonitorState
from streamfit.monitoring.monitor import Monitor
lazy from streamfit.io.parsing.prometheus import PrometheusResponses
lazy from streamfit.io.tailing.log_reader import CheckpointRecorder, compute_checkpoint

MAX_KEY_COUNT = 1_000_000  # bounds the memory if `--by` names a column of unique values

_MIN_PART_SIZE = 2**19  # minimum bytes per part; less would not offset a task's overhead
_MAX_PART_SIZE = 2**24  # bytes; progress and errors are reported only when a part ends
_MAX_WORKER_COUNT = 61  # the limit of `ProcessPoolExecutor` on Windows

# Rows per combined batch: enough to amortize the fixed cost for each key, in bounded memory.
_MIN_BATCH_ROWS = 16_000
_BATCH_ROWS_PER_KEY = 768
_MAX_BATCH_ROWS = 500_000

type ProgressCallback = Callable[[int], None]  # receives the number of bytes just read


class FileIngestor:
    """Adds the rows of whole files to a monitor.

    Args:
        monitor: An empty monitor. It may be replaced, so read the result from `state`.
        options: How to parse the files.
        should_record_checkpoints: Whether to record checkpoints, for `watch` to resume from.

    Attributes:
        state: The monitor with the rows so far, their schema and any checkpoints.
        statistics: The parser's counts and notes for all the files so far.
    """

    def __init__(
        self, monitor: Monitor, options: ReadOptions, should_record_checkpoints: bool
    ) -> None:
        """Prepare to add files, parsed with `options`, to the empty `monitor`.

        If `should_record_checkpoints`, also record which lines were read, for `watch` to resume
        from.
        """
        self.state = MonitorState(monitor)
        self.statistics = ReadStatistics()
        self._empty_monitor = deepcopy(monitor)
        self._options = options
        self._should_record_checkpoints = should_record_checkpoints
        self._max_x = -inf  # of all the rows so far; tracked only for checkpoints

    def read_prometheus_responses(self, responses: PrometheusResponses) -> None:
        """Add the samples of `responses` to the fit; as one series if the fit is not grouped."""
        monitor = self.state.monitor
        for rows in responses:
            monitor.add_rows(rows if monitor.is_keyed else rows._replace(columns=rows.columns[:2]))
        self.statistics = responses.statistics
        schema = self.statistics.schema
        if not monitor.is_keyed:
            schema = schema._replace(columns=schema.columns[:2])
        self.state.schema = schema

    def read_sources(
        self, sources: Sequence[Source], jobs: int, progress: ProgressCallback
    ) -> None:
        """Add the rows of `sources` in order, with up to `jobs` processes where possible.

        `progress` receives each number of bytes read from a seekable file, and a negative
        correction if a parallel read fails and is repeated sequentially.
        """
        paths = [source.path for source in sources]
        parts = []
        if jobs > 1 and self._can_merge_parts() and all(map(os.path.isfile, paths)):
            parts = [part for path in paths for part in self._split_into_parts(path, jobs)]
        if len(parts) < 2 or not self._read_in_parallel(parts, jobs, progress):
            for source in sources:
                self._read_file(source, progress)
        self.state.schema = self.statistics.schema

    def _read_file(self, source: Source, progress: ProgressCallback) -> None:
        """Add the rows of `source` in this process, and if required record which lines were read.

        `progress` receives each number of bytes read, if `source` is seekable.
        """
        if not self._should_record_checkpoints:
            self._add_rows(source, progress)
            return
        recorder = CheckpointRecorder(source, self._options)
        self._add_rows(LineFeed(source.name, recorder.read_blocks(progress)))
        self._store_checkpoint(recorder.checkpoint, self._max_x)

    def _read_part(self, part: Source) -> FileIngestor:
        """In a worker, add the rows of `part`, a byte range of a file, and return `self`."""
        self._add_rows(part)
        return self

    def _add_rows(
        self, source: Source | LineFeed, progress: ProgressCallback | None = None
    ) -> None:
        """Parse `source`, add its rows to the monitor, and update `statistics`.

        `progress` receives each number of bytes read, if `source` is a seekable `Source`.
        """
        monitor = self.state.monitor
        # A file may be older than the ones named before it. A time window would take that for a
        # clock reset, so each later file is read into its own monitor and then merged.
        needs_merge = bool(monitor.time_constant and self.statistics.schema.columns)
        if needs_merge:
            monitor = deepcopy(self._empty_monitor)
        reader = RowReader(
            source, self._options, progress=progress, parser_state=self.statistics.parser_state
        )
        has_trend = any(isinstance(fit, Trend) for fit in (monitor.fit, *monitor.auxiliaries))
        batches = _combine_batches(reader, monitor) if monitor.is_keyed or has_trend else reader
        for rows in batches:
            try:
                monitor.add_rows(rows)
            except BadPointError as error:
                raise ReadError(f"{source.name}: {error.cause}") from None
            monitor.check_key_count(MAX_KEY_COUNT)
            if self._should_record_checkpoints:
                self._max_x = find_max_x(rows, self._max_x)
        if needs_merge:
            self.state.monitor.merge_later(monitor)
        self.statistics = self.statistics.merge_with(reader.statistics)

    def _store_checkpoint(self, checkpoint: Checkpoint, max_x: float) -> None:
        """Store `checkpoint`, the record of the lines read from one file, as the most recent.

        It gets `max_x`, the greatest x so far, and the formats that the parser has detected.
        """
        checkpoint = checkpoint._replace(parser_state=self.statistics.parser_state, max_x=max_x)
        self.state.checkpoint_list.checkpoints.insert(0, checkpoint)

    def _can_merge_parts(self) -> bool:
        """Return whether parts of the input can be fitted separately and then merged.

        They cannot if an accumulator, such as a window or a sample, needs all the rows in order.
        """
        monitor = self._empty_monitor
        _, *order_dependent = monitor.auxiliaries  # all but the residual bins
        has_order_dependent = any(auxiliary is not None for auxiliary in order_dependent)
        return not (monitor.traits.is_window or has_order_dependent)

    def _split_into_parts(self, path: str, jobs: int) -> list[Source]:
        """Split `path` into byte ranges for `jobs` workers.

        Return the whole file as one part if it is compressed, or its newlines are not ASCII.
        """
        if Source(path).compression or not has_ascii_newlines(self._options.encoding):
            return [Source(path)]
        size = os.path.getsize(path)
        parts_per_job = -(-size // (jobs * _MAX_PART_SIZE))  # rounded up
        return split_file(path, min(jobs * parts_per_job, size // _MIN_PART_SIZE))

    def _read_in_parallel(
        self, parts: Sequence[Source], jobs: int, progress: ProgressCallback
    ) -> bool:
        """Fit `parts`, byte ranges of files, in up to `jobs` processes; return whether that worked.

        A worker knows neither its line numbers nor whether its part starts inside a quoted field.
        So after a `StreamfitError` or a worker crash, the fit is left unchanged, the bytes reported
        to `progress` are subtracted again, and the caller must read the files sequentially.
        """
        context = multiprocessing.get_context(_choose_start_method())
        worker_count = min(jobs, len(parts), _MAX_WORKER_COUNT)
        pool = ProcessPoolExecutor(worker_count, mp_context=context, initializer=_initialize_worker)
        monitor = deepcopy(self._empty_monitor)
        statistics = ReadStatistics()
        max_x = self._max_x
        max_x_by_path = {}
        reported_size = 0
        try:
            results = pool.map(self._read_part, parts)
            checkpoints = self._compute_checkpoints(parts)  # while the workers run
            for part, result in zip(parts, results):
                if not statistics.has_same_parser_state(result.statistics):
                    raise ReadError("the workers detected different formats in their parts")
                monitor.merge_later(result.state.monitor)
                statistics = statistics.merge_with(result.statistics)
                max_x = max(max_x, result._max_x)
                max_x_by_path[part.path] = max_x
                part_size = min(part.stop, os.path.getsize(part.path)) - part.start
                progress(part_size)
                reported_size += part_size
        except StreamfitError, BrokenExecutor:
            progress(-reported_size)
            return False
        finally:
            pool.shutdown(cancel_futures=True)
        self.state.monitor = monitor
        self.statistics = statistics
        for path, checkpoint in checkpoints.items():
            self._store_checkpoint(checkpoint, max_x_by_path[path])
        return True

    def _compute_checkpoints(self, parts: Sequence[Source]) -> dict[str, Checkpoint]:
        """Return by path a record of the lines that `parts` cover, or {} if none is required."""
        if not self._should_record_checkpoints:
            return {}
        # A log may be growing, so its checkpoint must end where its last part does.
        stop_by_path = {part.path: part.stop for part in parts}
        return {
            path: compute_checkpoint(Source(path, 0, stop), self._options)
            for path, stop in stop_by_path.items()
        }


def _combine_batches(batches: Iterable[RowBatch], monitor: Monitor) -> Iterator[RowBatch]:
    """Yield the same rows in larger batches, whose size grows with the key count of `monitor`.

    This amortizes the cost that each batch has for every key, and for every bucket of a `Trend`.
    """
    pending: list[RowBatch] = []
    pending_row_count = 0
    for rows in batches:
        # With many keys, even a large batch takes less memory than their fits do.
        key_count = len(monitor.fit) if isinstance(monitor.fit, Sized) else 0
        target_count = max(_MIN_BATCH_ROWS, min(_BATCH_ROWS_PER_KEY * key_count, _MAX_BATCH_ROWS))
        if pending and (pending_row_count >= target_count or rows.axes != pending[0].axes):
            yield _concatenate_batches(pending)
            pending = []
            pending_row_count = 0
        pending.append(rows)
        pending_row_count += len(rows.columns[0])
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[RowBatch]) -> RowBatch:
    """Return one batch with the rows of `batches`, whose kinds of x match, without line numbers."""
    columns: list[list[object]] = [[] for _ in batches[0].columns]
    skipped_indices: list[int] = []
    for rows in batches:
        offset = len(columns[0])
        skipped_indices += [offset + index for index in rows.skipped_indices]
        for column, values in zip(columns, rows.columns):
            column.extend(values)
    return RowBatch(columns, batches[0].axes, skipped_indices, line_numbers=())


def _choose_start_method() -> str | None:
    """Return "fork" in a single-threaded Linux process, else None for the platform's default.

    Forked workers skip interpreter startup and imports, but can deadlock on a lock that another
    thread held. /proc also lists native threads, which `threading.active_count` omits.
    """
    try:
        is_fork_safe = sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    except OSError:  # /proc is not mounted
        return None
    return "fork" if is_fork_safe else None


def _initialize_worker() -> None:
    """Make this worker exit when its parent does, and on Ctrl-C without a traceback."""

    def wait_for_parent() -> None:
        """Block until the parent process ends, and then exit this process immediately."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Thread(target=wait_for_parent, daemon=True).start()


def open_inputs(paths: Sequence[str], options: ReadOptions) -> list[Source] | PrometheusResponses:
    """Return `paths` as Prometheus query responses if the first starts like one, else as sources.

    It reads only the start of the first input to decide that, in the encoding of `options`.
    """
    first, *others = map(Source, paths)
    chunks = read_source_bytes(first)
    head = b""
    if os.path.isfile(first.path):
        with closing(chunks), suppress(OSError, ReadError):  # the actual read reports any error
            head = next(chunks, b"")
    else:  # a pipe cannot be reopened, so the source keeps the bytes that were consumed
        while len(head) < SNIFF_BYTES and (chunk := next(chunks, b"")):
            head += chunk
        first = first._replace(open_stream=chain([head], chunks))
    sources = [first, *others]
    if PROMETHEUS_RESPONSE_START.match(head[:SNIFF_BYTES].decode(options.encoding, "replace")):
        return PrometheusResponses(sources, options)
    return sources
