"""Long sequences of writes, rotations and crashes, after which the state has each row once."""

import os
import random
import signal
import subprocess
import warnings

import pytest
from logs_support import requires_posix, wait_until
from support import approx_digits, get_public_data_path

from streamfit import Tail
from streamfit.core.serialization.files import lock_path
from streamfit.io.parsing import source
from streamfit.io.tailing import log_text
from streamfit.monitoring.ingestion.session import LogSession

SEED_COUNT = int(os.environ.get("STREAMFIT_ROTATION_SEEDS", "60"))
# The header, the row template and the column flags of each log format.
LOG_FORMATS = [
    ("t,v,note", "{},{},café", ("-x", "t", "-y", "v")),
    ("t,v", "{},{}", ()),
    ("", "{} {}", ()),
    ("", '{{"t": {}, "v": {}}}', ()),
]
DISK_WRITES_ROW_COUNT = 4730
DISK_WRITES_SLOPE = 4.918341175


class SimulatedCrash(BaseException):
    """Ends a run without any of the cleanup that an `Exception` would trigger."""


class LogSimulation:
    """A log writer that may pause at any byte, and random events with their expected results.

    Attributes:
        points: Every point generated, including those that are not completely written.
        pending_bytes: The bytes that the writer has yet to write.
        is_mid_line: Whether the writer has paused within a line.
        saved_count: The number of points in the state file.
        removed_count: The number of points that have left the log, by a rotation or a trim.
        is_loss_expected: Whether the next run must report a lost rotation.
        was_read_to_line_end: Whether the last run finished, with no unterminated line pending.
        is_trimmed: Whether the log has been trimmed since the last run.
    """

    def __init__(self, directory, seed, monkeypatch):
        self.directory = directory
        self.monkeypatch = monkeypatch
        self.rng = random.Random(seed)
        self.newline = self.rng.choice(["\n", "\n", "\r\n"])
        header, self.row_template, self.flags = self.rng.choice(LOG_FORMATS)
        self.header = (header + self.newline).encode() if header else b""
        self.points = []
        self.pending_bytes = b""
        self.is_mid_line = False
        self.saved_count = 0
        self.removed_count = 0
        self.is_loss_expected = False
        self.was_read_to_line_end = False
        self.is_trimmed = False
        directory.write_file(self.header)

    @property
    def written_points(self):
        """The points whose lines are terminated. The CR of a CRLF already terminates a line."""
        pending_count = self.pending_bytes.count(self.newline[0].encode())
        return self.points[: len(self.points) - pending_count]

    @property
    def saved_count_in_log(self):
        """The number of saved points whose lines are still in the log."""
        return self.saved_count - self.removed_count

    def format_row(self, t, value):
        return (self.row_template.format(t, value) + self.newline).encode()

    def append_rows(self):
        """Generate some points, and write all of the pending bytes or a random prefix of them."""
        for _ in range(self.rng.choice([1, 1, 2, 5, 30, 300])):
            point = 1000 + len(self.points), self.rng.randrange(-50, 2000)
            self.points.append(point)
            self.pending_bytes += self.format_row(*point)
        pending_size = len(self.pending_bytes)
        size = self.rng.choice([pending_size, self.rng.randrange(pending_size + 1)])
        data, self.pending_bytes = self.pending_bytes[:size], self.pending_bytes[size:]
        self.directory.append_to_file(data)
        if data:
            self.is_mid_line = not data.endswith(b"\n")

    def rotate_log(self):
        """Rotate the log in a random mode, and usually write the header to the new file."""
        self.directory.rotate_log(copy=self.rng.random() < 0.5, compress=self.rng.random() < 0.3)
        self.removed_count = len(self.written_points)
        if not self.is_mid_line and self.rng.random() < 0.7:
            self.directory.append_to_file(self.header)

    def trim_log(self):
        """Remove some saved rows from the start of the log, but never the last saved row."""
        if self.saved_count_in_log <= 1:
            return
        lines = self.directory.read_file().splitlines(keepends=True)
        if lines[0] == self.header:
            del lines[0]
        trim_count = self.rng.randint(1, self.saved_count_in_log - 1)
        header = self.rng.choice([self.header, b""])
        self.directory.write_file(header + b"".join(lines[trim_count:]))
        self.removed_count += trim_count
        self.is_trimmed = True

    def write_sibling_log(self):
        """Append to another writer's log, whose name resembles that of a rotation."""
        name = self.rng.choice(["log-2", "log-8081", "log_1001", "log2", "log-b.1"])
        start = 1000 + self.rng.randrange(len(self.points) + 5)
        header = b"" if os.path.exists(name) else self.header
        rows = b"".join(self.format_row(t, 5000 + t) for t in range(start, start + 9))
        self.directory.append_to_file(header + rows, name)

    def check_rewrite_is_rejected(self):
        """Rewrite the log with its values as floats, assert that `watch` fails, and restore it."""
        if self.saved_count_in_log <= 1:
            return
        original = self.directory.read_file()
        points = [*self.written_points[self.removed_count :], (10**6, 1)]
        rows = b"".join(self.format_row(t, float(value)) for t, value in points)
        self.directory.write_file(self.header + rows)
        message = self.directory.run_rejected_command("watch", "log", "--state", "s", *self.flags)
        assert "--as-new" in message
        self.directory.write_file(original)

    def check_lost_rotation_is_reported(self):
        """Replace the log, losing its unsaved rows, and assert that the next run reports that."""
        if self.saved_count_in_log <= 1 or self.pending_bytes or not self.was_read_to_line_end:
            return
        del self.points[self.saved_count :]
        self.directory.write_file(self.header)
        self.removed_count = self.saved_count
        self.is_loss_expected = True
        while len(self.written_points) == self.saved_count:
            self.append_rows()
        self.run_update()

    def run_update(self):
        """Run `watch` or a `Tail`, and assert that the state has exactly the written points."""
        if self.rng.random() < 0.5:
            result = self.directory.run_watch("log", *self.flags, status=None)
            should_fail = len(self.written_points) < 2 or self.is_loss_expected
            assert result.status == int(should_fail), result.err
            is_loss_reported = "lost" in result.err
        else:
            column_names = self.flags[1::2]
            with (
                warnings.catch_warnings(record=True) as caught_warnings,
                Tail("log", *column_names, state="s") as tail,
            ):
                warnings.simplefilter("always")
                assert tail.update() == len(self.written_points) - self.saved_count
            is_loss_reported = bool(caught_warnings)
        assert is_loss_reported == self.is_loss_expected
        assert self.directory.has_exact_points(self.written_points)
        self.saved_count = len(self.written_points)
        self.is_loss_expected = False
        self.was_read_to_line_end = not self.is_mid_line
        self.is_trimmed = False

    def simulate_crash(self):
        """Crash `watch` between two batches, and assert that the state has a prefix of the rows."""
        last_batch_index = self.rng.randrange(3)
        should_save = self.rng.random() < 0.7
        ingest_rows = LogSession._ingest_rows

        def run_until_crash(session, read_batches, should_save_periodically):
            """Replace `_ingest_rows`: add a few batches, perhaps saving after each, and crash."""

            def read_batches_until_crash():
                for index, rows in enumerate(read_batches()):
                    yield rows
                    if should_save:
                        session.save_state()
                    if index == last_batch_index:
                        break
                raise SimulatedCrash

            ingest_rows(session, read_batches_until_crash, should_save_periodically=False)

        with self.monkeypatch.context() as patch:
            patch.setattr(LogSession, "_ingest_rows", run_until_crash)
            with pytest.raises(SimulatedCrash):
                self.directory.run_watch("log", *self.flags)
        self.saved_count = self.directory.count_saved_points()
        self.was_read_to_line_end = False
        if self.saved_count:
            assert self.directory.has_exact_points(self.written_points[: self.saved_count])

    def check_second_writer_is_rejected(self):
        with lock_path("s"):
            assert "in use" in self.directory.run_watch("log", *self.flags, status=1).err

    def read_rotation_by_name(self):
        """If every row is saved, run `watch` on "log.1", and assert that it adds nothing."""
        is_up_to_date = self.saved_count == len(self.written_points) > 2
        # Under another name, a file that was trimmed to one line would look like a new source.
        if os.path.exists("log.1") and is_up_to_date and not self.is_trimmed:
            self.directory.run_watch("log.1", *self.flags, status=None)
            assert self.directory.has_exact_points(self.written_points)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_rotations_count_rows_once(log_directory, seed, monkeypatch):
    simulation = LogSimulation(log_directory, seed, monkeypatch)
    rng = simulation.rng
    monkeypatch.setattr(source, "_CHUNK_SIZE", rng.choice([50, 700, 2**16]))
    monkeypatch.setattr(log_text, "_MIN_SIZE_FOR_SEEK", rng.choice([1, 2**20]))
    simulation.run_update()
    event_weights = {
        simulation.append_rows: 8,
        simulation.run_update: 6,
        simulation.rotate_log: 2,
        simulation.trim_log: 2,
        simulation.simulate_crash: 2,
        simulation.check_second_writer_is_rejected: 0.5,
        simulation.read_rotation_by_name: 0.5,
        simulation.write_sibling_log: 2,
        simulation.check_rewrite_is_rejected: 2,
        simulation.check_lost_rotation_is_reported: 2,
    }
    for event in rng.choices(list(event_weights), list(event_weights.values()), k=36):
        # pytest shows this trace if the test fails.
        print(event.__name__, len(simulation.written_points), simulation.saved_count)
        event()
    simulation.run_update()


def write_disk_log_in_chunks(log_directory, rotates_at_line_end):
    """Append a real data set in 4 KiB chunks, with two rotations.

    After each chunk, yield the number of complete rows so far.
    """
    data = get_public_data_path("nab_disk_writes.csv").read_bytes()
    header = data[: data.index(b"\n") + 1]
    chunk_size = 4096
    for index, start in enumerate(range(0, len(data), chunk_size)):
        chunk = data[start : start + chunk_size]
        if index in (9, 21):
            split_position = chunk.index(b"\n", 2000) + 1 if rotates_at_line_end else 0
            log_directory.append_to_file(chunk[:split_position])
            log_directory.rotate_log(copy=index == 21)
            if rotates_at_line_end:
                chunk = header + chunk[split_position:]
        log_directory.append_to_file(chunk)
        yield data.count(b"\n", 0, start + chunk_size) - 1


def assert_complete_disk_log_fit(log_directory):
    report = log_directory.run_cli("merge", "s", "--json").last_report
    assert report["n"] == DISK_WRITES_ROW_COUNT
    assert report["slope"] == approx_digits(DISK_WRITES_SLOPE, 9)


@pytest.mark.parametrize("rotates_at_line_end", [True, False])
def test_periodic_runs_read_real_data_exactly_once(log_directory, rotates_at_line_end):
    for row_count in write_disk_log_in_chunks(log_directory, rotates_at_line_end):
        log_directory.run_watch()
        assert log_directory.count_saved_points() == row_count
    assert_complete_disk_log_fit(log_directory)


@requires_posix
@pytest.mark.parametrize("rotates_at_line_end", [True, False])
def test_follow_reads_real_data_exactly_once_across_signals(log_directory, rotates_at_line_end):
    def wait_for_saved_count(expected):
        wait_until(lambda: log_directory.count_saved_points() == expected)

    writer = write_disk_log_in_chunks(log_directory, rotates_at_line_end)
    command = "watch", "log", "--follow", "--state", "s", "--every", 1000
    for signal_name in ["SIGKILL", "SIGTERM", "SIGKILL", "SIGHUP", "SIGINT"]:
        with log_directory.start_process(*command, stdout=subprocess.DEVNULL) as process:
            for index, row_count in zip(range(7), writer):
                if index in (0, 4):
                    wait_for_saved_count(row_count)
            if signal_name == "SIGINT":  # the last process reads the rest of the data
                list(writer)
                wait_until(lambda: log_directory.count_saved_points() >= DISK_WRITES_ROW_COUNT)
            process.send_signal(getattr(signal, signal_name))
            assert process.wait(60) == (-signal.SIGKILL if signal_name == "SIGKILL" else 0)
            assert "lost" not in process.stderr.read()
    assert_complete_disk_log_fit(log_directory)
