"""`watch --state` on files and pipes: each complete row is added once, or the run fails."""

import gzip
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from itertools import count

import pytest
from logs_support import (
    ENVIRONMENT,
    HEADER,
    format_log_rows,
    make_log_points,
    requires_posix,
    wait_until,
)
from support import ROOT

from streamfit.io.parsing import reader, source
from streamfit.io.tailing import checkpoint, log_text, rotation

COLUMN_FLAGS = "-x", "t", "-y", "v"
WATCH_COMMAND = "watch", "log", "--state", "s"


@pytest.fixture
def saved_log(log_directory):
    """A `LogDirectory` whose state file contains all 300 rows of its log."""
    log_directory.write_file(HEADER + format_log_rows(0, 300))
    log_directory.run_watch("log", *COLUMN_FLAGS)
    return log_directory


def test_unterminated_line_is_deferred_until_complete(log_directory):
    log_directory.write_file("".join(f"{t},{1000 + 2 * t}\n" for t in range(11)) + "11,10")
    result = log_directory.run_watch()
    assert (result.last_report["n"], result.last_report["slope"]) == (11, 2)
    assert "unfinished" in result.err
    log_directory.append_to_file("22\n")
    result = log_directory.run_watch()
    assert (result.last_report["n"], result.last_report["slope"], result.err) == (12, 2, "")


def test_unterminated_line_is_read_without_state_file(log_directory):
    log_directory.write_file("1,2\n2,4")
    assert log_directory.run_cli("watch", "log", "--json").last_report["n"] == 2


def test_row_with_open_quote_is_deferred_until_complete(log_directory):
    log_directory.write_file('t,v,note\n1,2,a\n2,4,b\n3,6,"one\n9,9,two\n')
    assert log_directory.run_watch("log", *COLUMN_FLAGS).last_report["n"] == 2
    log_directory.append_to_file('three"\n4,8,c\n')
    log_directory.run_watch("log", *COLUMN_FLAGS)
    assert log_directory.has_exact_points([(1, 2), (2, 4), (3, 6), (4, 8)])


def test_run_without_new_rows_reports_and_does_not_save(saved_log):
    original_inode = saved_log.state_path.stat().st_ino
    result = saved_log.run_watch("log", *COLUMN_FLAGS)
    assert (result.last_report["n"], result.err) == (300, "")
    assert saved_log.state_path.stat().st_ino == original_inode  # a save replaces the file


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("kept_count", [1, 2, 50, 200, 299])
@pytest.mark.parametrize("new_count", [0, 7])
def test_trimmed_log_adds_only_new_rows(saved_log, header, kept_count, new_count):
    saved_log.write_file(header + format_log_rows(300 - kept_count, 300 + new_count))
    assert not saved_log.run_watch("log", *COLUMN_FLAGS).err
    saved_log.append_to_file(format_log_rows(300 + new_count, 320))
    saved_log.run_watch("log", *COLUMN_FLAGS)
    assert saved_log.has_exact_points(make_log_points(0, 320))


@pytest.mark.parametrize("size", range(100, 110))
def test_trim_within_a_line_adds_only_new_rows(saved_log, size):
    saved_log.write_file(saved_log.read_file()[-size:] + format_log_rows(300, 305).encode())
    saved_log.run_watch("log", *COLUMN_FLAGS)
    saved_log.append_to_file(format_log_rows(305, 310))
    saved_log.run_watch("log", *COLUMN_FLAGS)
    assert saved_log.has_exact_points(make_log_points(0, 310))


def test_untrimmed_archive_adds_only_new_rows(saved_log):
    saved_log.write_file(HEADER + format_log_rows(250, 400))
    saved_log.run_watch()
    for stop in 350, 400, 420:
        saved_log.write_file(HEADER + format_log_rows(0, stop), "archive")
        saved_log.run_watch("archive")
        assert saved_log.has_exact_points(make_log_points(0, max(stop, 400)))
    saved_log.append_to_file(format_log_rows(400, 430))
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 430))


def test_many_files_share_one_state(log_directory):
    names = [f"host{number}.csv" for number in range(checkpoint.MAX_OTHER_SOURCES + 8)]
    for round_index in range(3):
        for file_index, name in enumerate(names):
            start = 30 * file_index + 10 * round_index
            log_directory.append_to_file(format_log_rows(start, start + 10), name)
            assert not log_directory.run_watch(name).err
    assert log_directory.has_exact_points(make_log_points(0, 30 * len(names)))


def test_logs_with_equal_timestamps_are_separate_sources(log_directory):
    rng = random.Random(1)
    series = [[(t, rng.randrange(6)) for t in range(400)] for _ in "ab"]
    for stop in range(100, 401, 50):
        for name, points in zip("ab", series):
            log_directory.write_file("".join(f"{t},{v}\n" for t, v in points[:stop]), name)
            log_directory.run_watch(name)
    assert log_directory.has_exact_points(series[0] + series[1])


def test_rotation_read_by_name_counts_rows_once(saved_log):
    saved_log.append_to_file(format_log_rows(300, 310))
    saved_log.rotate_log()
    saved_log.append_to_file(HEADER + format_log_rows(310, 320))
    for name in "log.1", "log", "log.1", "log":
        assert not saved_log.run_watch(name).err
    assert saved_log.has_exact_points(make_log_points(0, 320))


@pytest.mark.parametrize(
    "name", ["log.1", "log.1.gz", "log-20260101", "log.2026-01-01_10.gz", "log.old", "old-log"]
)
@pytest.mark.parametrize("header", [HEADER, ""])
def test_rows_appended_before_rotation_are_read(saved_log, name, header):
    content = saved_log.read_file() + format_log_rows(300, 310).encode()
    saved_log.write_file(gzip.compress(content) if name.endswith(".gz") else content, name)
    saved_log.write_file(header + format_log_rows(310, 320))
    assert not saved_log.run_watch("log", *COLUMN_FLAGS).err
    assert saved_log.has_exact_points(make_log_points(0, 320))


def test_several_rotations_between_runs_are_read_in_order(log_directory):
    log_directory.write_file(
        HEADER + format_log_rows(900, 910)
    )  # older than the state, so not read
    log_directory.rotate_log()
    log_directory.append_to_file(HEADER + format_log_rows(0, 10))
    log_directory.run_watch()
    for start in 10, 20, 30:
        log_directory.append_to_file(format_log_rows(start, start + 10))
        log_directory.rotate_log(compress=start == 10)
    result = log_directory.run_cli(*WATCH_COMMAND, "--json")
    assert [json.loads(line)["n"] for line in result.out.splitlines()] == list(range(11, 41))
    assert log_directory.has_exact_points(make_log_points(0, 40))


def test_late_writes_to_rotated_file_are_read(saved_log):
    saved_log.rotate_log()
    saved_log.append_to_file(HEADER + format_log_rows(400, 410))
    saved_log.run_watch()
    saved_log.append_to_file(format_log_rows(300, 305), "log.1")
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 305) + make_log_points(400, 410))


def test_missing_rotation_fails_one_run(saved_log):
    saved_log.write_file(HEADER + format_log_rows(310, 320))
    assert "rows added to it since the last run are lost" in saved_log.run_watch(status=1).err
    assert saved_log.has_exact_points(make_log_points(0, 300) + make_log_points(310, 320))
    assert not saved_log.run_watch().err


def test_remainder_of_lost_line_is_skipped(saved_log):
    saved_log.append_to_file("30")
    saved_log.run_watch()
    saved_log.write_file("0,1600\n" + format_log_rows(301, 310))
    assert "left out" in saved_log.run_watch(status=1).err
    assert saved_log.has_exact_points(make_log_points(0, 300) + make_log_points(301, 310))


def test_unterminated_line_is_not_joined_to_complete_row(saved_log):
    saved_log.append_to_file("300,16")
    saved_log.rotate_log()
    saved_log.append_to_file(format_log_rows(301, 310))
    assert "unfinished" in saved_log.run_watch().err
    assert saved_log.has_exact_points(make_log_points(0, 300) + make_log_points(301, 310))


def test_missing_log_is_tolerated_while_its_rotation_exists(saved_log):
    saved_log.append_to_file(format_log_rows(300, 310))
    os.rename("log", "log.1")
    assert "not there" in saved_log.run_watch().err
    assert saved_log.has_exact_points(make_log_points(0, 310))
    os.remove("log.1")
    assert "No such file" in saved_log.run_rejected_command(*WATCH_COMMAND)


def test_nul_padding_from_copytruncate_is_skipped(saved_log):
    size = len(saved_log.read_file())
    saved_log.rotate_log(copy=True)
    saved_log.append_to_file(bytes(size) + format_log_rows(300, 310).encode())
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 310))


@pytest.mark.parametrize("row_counts", [[1, 400], [2, 3, 400], [400]], ids=str)
def test_new_log_with_same_first_row_is_a_new_source(saved_log, row_counts):
    saved_log.rotate_log()
    new_points = make_log_points(0, 1) + [(t, -t) for t in range(1, 400)]
    for stop in row_counts:
        saved_log.write_file(HEADER + "".join(f"{t},{v}\n" for t, v in new_points[:stop]))
        saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 300) + new_points)


def test_rotation_between_duplicate_rows_keeps_both(saved_log):
    saved_log.rotate_log()
    saved_log.append_to_file(HEADER + format_log_rows(299, 310))
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 300) + make_log_points(299, 310))


@pytest.mark.parametrize("row_index", [0, 21, 150, 299])
@pytest.mark.parametrize("replacement", ["", "7,7\n"])
def test_edited_log_is_rejected(saved_log, row_index, replacement):
    rows = format_log_rows(0, row_index) + replacement + format_log_rows(row_index + 1, 310)
    saved_log.write_file(HEADER + rows)
    if row_index == 0 and not replacement:  # deleting the first row is a trim
        saved_log.run_watch()
        assert saved_log.has_exact_points(make_log_points(0, 310))
    else:
        assert "the file was edited" in saved_log.run_rejected_command(*WATCH_COMMAND)


def test_trim_among_duplicate_rows_requires_as_new(log_directory):
    log_directory.write_file(format_log_rows(0, 10) + "5,5\n" * 10)
    log_directory.run_watch()
    log_directory.write_file("5,5\n" * 6 + format_log_rows(10, 12))
    assert "--as-new" in log_directory.run_rejected_command(*WATCH_COMMAND)
    assert log_directory.run_watch("log", "--as-new").last_report["n"] == 28
    assert log_directory.run_watch().last_report["n"] == 28


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_newlines_can_be_split_at_any_byte(
    log_directory, encoding, newline, monkeypatch
):
    monkeypatch.setattr(log_text, "_MIN_SIZE_FOR_SEEK", 1)
    data = ("t,°C\n" + format_log_rows(0, 9)).replace("\n", newline).encode(encoding)
    for stop in [*range(1, len(data), 5), len(data)]:
        log_directory.write_file(data[:stop])
        log_directory.run_watch("log", "--encoding", encoding, status=None)
    assert log_directory.has_exact_points(make_log_points(0, 9))


def test_invalid_row_is_reported_by_line_and_state_is_unchanged(saved_log):
    saved_log.append_to_file(format_log_rows(300, 305) + "305,oops\n" + format_log_rows(306, 310))
    assert "log, line 307" in saved_log.run_rejected_command(*WATCH_COMMAND)
    assert saved_log.run_watch("log", "--skip-bad").last_report["skipped"] == 1
    assert saved_log.run_watch().last_report["skipped"] == 1
    assert saved_log.has_exact_points(make_log_points(0, 305) + make_log_points(306, 310))


def test_covered_rows_of_large_file_are_not_parsed_or_read_again(log_directory, monkeypatch):
    log_directory.write_file(HEADER + format_log_rows(0, 150_000))
    log_directory.run_cli("fit", "log", "--save", "s")
    log_directory.run_watch()
    log_directory.append_to_file(format_log_rows(150_000, 150_003))
    parsed_lines, chunk_sizes = [], []
    iter_batches = reader.RowReader.__iter__

    def record_parsed_lines(row_reader):
        for rows in iter_batches(row_reader):
            parsed_lines.extend(rows.line_numbers)
            yield rows

    def record_chunk_sizes(*arguments):
        for chunk in source.read_byte_chunks(*arguments):
            chunk_sizes.append(len(chunk))
            yield chunk

    monkeypatch.setattr(reader.RowReader, "__iter__", record_parsed_lines)
    monkeypatch.setattr(log_text, "read_byte_chunks", record_chunk_sizes)
    assert log_directory.run_watch().last_report["n"] == 150_003
    assert parsed_lines == [150_002, 150_003, 150_004]
    assert sum(chunk_sizes) < len(log_directory.read_file()) / 4


def test_copytruncate_during_a_run_counts_rows_once(saved_log, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_SIZE", 100)
    saved_log.append_to_file(format_log_rows(300, 900))
    iter_batches = reader.RowReader.__iter__
    has_rotated = False

    def rotate_between_batches(row_reader):
        """Yield the reader's batches, and rotate the log once, after line 500."""
        nonlocal has_rotated
        for rows in iter_batches(row_reader):
            yield rows
            if rows.line_numbers[-1] > 500 and not has_rotated:
                has_rotated = True
                saved_log.rotate_log(copy=True)
                saved_log.append_to_file(format_log_rows(900, 2000))

    monkeypatch.setattr(reader.RowReader, "__iter__", rotate_between_batches)
    saved_log.run_watch()
    assert has_rotated
    assert saved_log.has_exact_points(make_log_points(0, 2000))


def test_checkpoints_are_bounded_and_contain_no_row_text(log_directory):
    sizes = []
    for index in range(checkpoint.MAX_OTHER_SOURCES + 40):
        rows = format_log_rows(200 * index, 200 * index + 200).replace("\n", ",secret\n")
        log_directory.write_file("t,v,who\n" + rows)
        # Each replacement of the log is reported as a lost rotation.
        log_directory.run_watch("log", *COLUMN_FLAGS, status=1 if index > 0 else 0)
        sizes.append(log_directory.state_path.stat().st_size)
    assert sizes[-1] < min(1.1 * sizes[checkpoint.MAX_OTHER_SOURCES], 40_000)
    assert "secret" not in log_directory.state_path.read_text()


def test_file_with_evicted_checkpoint_is_rejected(log_directory, monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_EXISTING_FILES", 2)
    monkeypatch.setattr(checkpoint, "MAX_OTHER_SOURCES", 1)
    for index, name in enumerate("abcd"):
        log_directory.write_file(format_log_rows(10 * index, 10 * index + 10), name)
        log_directory.run_watch(name)
    assert "or is a different file" in log_directory.run_rejected_command(
        "watch", "a", "--state", "s"
    )


def test_replayed_pipe_rows_count_once(log_directory):
    log_directory.run_piped_watch(HEADER + format_log_rows(0, 300) + "300,16")
    assert log_directory.run_piped_watch(HEADER + format_log_rows(0, 300)).last_report["n"] == 300
    log_directory.run_piped_watch(HEADER + format_log_rows(0, 320))
    log_directory.run_piped_watch(format_log_rows(310, 330))  # as from tail -f
    log_directory.run_piped_watch(format_log_rows(330, 331))
    log_directory.run_piped_watch(format_log_rows(330, 331))
    log_directory.run_piped_watch(format_log_rows(100, 340))
    assert log_directory.has_exact_points(make_log_points(0, 340))
    assert (
        log_directory.run_piped_watch(format_log_rows(339, 340), "--as-new").last_report["n"] == 341
    )


def test_rows_count_once_across_files_redirects_and_pipes(saved_log):
    saved_log.append_to_file(format_log_rows(300, 310))
    with (
        open("log") as file,
        saved_log.start_process("watch", "--state", "s", stdin=file) as process,
    ):
        assert process.wait(60) == 0
    saved_log.rotate_log()
    saved_log.append_to_file(HEADER + format_log_rows(310, 330))
    saved_log.run_watch()
    saved_log.run_piped_watch(
        saved_log.read_file("log.1").decode()
        + saved_log.read_file().decode()
        + format_log_rows(330, 335)
    )
    saved_log.append_to_file(format_log_rows(330, 340))
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 340))


@requires_posix
def test_slow_replay_is_buffered_until_new_rows_start(saved_log):
    with saved_log.start_process("watch", "--state", "s", "--json") as process:
        for part in (
            HEADER + format_log_rows(0, 1),
            format_log_rows(1, 170),
            format_log_rows(170, 301),
        ):
            process.stdin.write(part)
            process.stdin.flush()
            time.sleep(0.5)
        assert json.loads(process.stdout.readline())["n"] == 301


@requires_posix
def test_invalid_row_saves_earlier_rows_only_for_live_pipe(log_directory):
    with log_directory.start_process("watch", "--state", "s") as process:
        process.stdin.write(format_log_rows(0, 5))
        process.stdin.flush()
        wait_until(lambda: log_directory.count_saved_points() == 5)
        process.communicate(format_log_rows(5, 8) + "8,oops\n", 60)
    assert process.returncode == 1
    assert log_directory.has_exact_points(make_log_points(0, 8))
    # A pipe that ends at once is taken for a batch job, which can be run again.
    log_directory.run_piped_watch(format_log_rows(8, 10) + "10,oops\n", status=1)
    assert log_directory.has_exact_points(make_log_points(0, 8))


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGTERM"])
def test_signal_saves_unsaved_rows(log_directory, signal_name):
    with log_directory.start_process("watch", "--state", "s") as process:
        for t in range(3):
            process.stdin.write(format_log_rows(t, t + 1))
            process.stdin.flush()
            process.stdout.readline()
        process.send_signal(getattr(signal, signal_name))
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert log_directory.has_exact_points(make_log_points(0, 3))


@requires_posix
def test_run_blocked_on_output_can_be_stopped_and_resumed(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 20_000))
    with log_directory.start_process(*WATCH_COMMAND) as process:
        process.stdout.readline()
        time.sleep(0.3)
        process.terminate()
        wait_until(log_directory.count_saved_points)
    assert log_directory.count_saved_points() < 20_000
    log_directory.run_watch()
    assert log_directory.has_exact_points(make_log_points(0, 20_000))


@requires_posix
def test_follow_waits_for_missing_log_and_reads_deleted_log(log_directory):
    with log_directory.start_process(
        *WATCH_COMMAND, "--follow", stdout=subprocess.DEVNULL
    ) as process:
        assert "not there" in process.stderr.readline()
        log_directory.write_file(HEADER + format_log_rows(0, 10))
        wait_until(lambda: log_directory.count_saved_points() == 10)
        process.send_signal(signal.SIGSTOP)
        log_directory.append_to_file(format_log_rows(10, 20))
        os.remove("log")
        log_directory.write_file(format_log_rows(20, 30))
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: log_directory.count_saved_points() == 30)
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert log_directory.has_exact_points(make_log_points(0, 30))


def test_follow_does_not_reopen_idle_file(saved_log, monkeypatch):
    sleep_durations, opened_texts = [], []
    initialize_text = log_text.LogText.__init__

    def record_sleep(seconds):
        """Record `seconds` without sleeping, and send SIGINT on the 50th call."""
        sleep_durations.append(seconds)
        if len(sleep_durations) == 50:
            signal.raise_signal(signal.SIGINT)

    def record_open(text, *arguments):
        opened_texts.append(text)
        initialize_text(text, *arguments)

    monkeypatch.setattr(time, "sleep", record_sleep)
    monkeypatch.setattr(log_text.LogText, "__init__", record_open)
    saved_log.run_watch("log", "--follow")
    assert len(opened_texts) == 1
    assert len(sleep_durations) == 50
    assert min(sleep_durations) >= 0.1


def test_time_of_day_rolls_over_across_runs_and_files(log_directory):
    timestamps = ["23:58:00", "23:59:00", "00:00:00", "00:01:00", "00:02:00"]
    for index, timestamp in enumerate(timestamps):
        log_directory.append_to_file(f"{timestamp},{60 * index}\n")
        if index == 3:
            log_directory.rotate_log()
        result = log_directory.run_watch(status=None)
    assert (result.last_report["n"], result.last_report["slope"]) == (5, 1)


def test_regex_allows_runs_without_matching_lines(log_directory):
    flags = "--regex", r"t=(?P<t>\d+) took (?P<v>\d+)"
    for lines in "starting\n", "t=1 took 2\nnoise\nt=2 took 4\n", "noise\n", "t=3 took 6\n":
        log_directory.append_to_file(lines)
        log_directory.run_watch("log", *flags, status=int(lines == "starting\n"))
    assert log_directory.has_exact_points([(1, 2), (2, 4), (3, 6)])


@requires_posix
@pytest.mark.parametrize("code_block", ["crontab", "ini"])
def test_documented_cron_and_systemd_commands_save_state(log_directory, code_block):
    page = (ROOT / "docs" / "logs.md").read_text(encoding="utf-8").partition(f"```{code_block}")[2]
    command = re.search(r"/usr/local/bin/streamfit (.*)", page)[1]
    command = command.replace("/var/log/disk.csv", "log").replace("/var/lib/streamfit/", "")
    command = command.replace("%%", "%")  # as systemd does
    log_directory.state_path = log_directory.path / "disk.json"
    log_directory.write_file(HEADER + "".join(f"{int(time.time()) + t},50%\n" for t in range(9)))
    shell = "sh", "-c", f'exec "$0" -m streamfit {command}', sys.executable
    with subprocess.Popen(shell, env={**ENVIRONMENT, "HOME": str(log_directory.path)}) as process:
        try:
            wait_until(lambda: log_directory.count_saved_points() == 9)
            if "--follow" in command:
                process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_rotation_partly_read_as_a_copy_counts_rows_once(saved_log):
    saved_log.rotate_log()
    saved_log.append_to_file(HEADER + format_log_rows(300, 310))
    saved_log.write_file(saved_log.read_file(), "copy")
    saved_log.run_watch("copy")
    saved_log.append_to_file(format_log_rows(310, 320))
    saved_log.rotate_log()
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 320))


@requires_posix
def test_symlink_to_daily_file_is_followed(log_directory):
    for day in range(1, 4):
        log_directory.write_file(
            HEADER + format_log_rows(10 * day, 10 * day + 1), f"log-2026010{day}"
        )
        (log_directory.path / "log").unlink(missing_ok=True)
        os.symlink(f"log-2026010{day}", "log")
        assert "lost" not in log_directory.run_watch(status=None).err
        log_directory.append_to_file(format_log_rows(10 * day + 1, 10 * day + 10))
    log_directory.run_watch()
    assert log_directory.has_exact_points(make_log_points(10, 40))


@pytest.mark.parametrize(
    ("copy", "initial_text"),
    [(True, format_log_rows(310, 330)[2:]), (False, "0,1"), (True, "")],
    ids=["copied", "renamed", "empty"],
)
def test_rotation_at_any_point_of_a_run_counts_rows_once(
    log_directory, copy, initial_text, monkeypatch
):
    def write_and_rotate():
        """Write the rows up to 350, with a rotation in the middle of row 339."""
        log_directory.append_to_file(format_log_rows(310, 340)[2 + len(initial_text) : -4])
        log_directory.rotate_log(copy=copy)
        log_directory.append_to_file(
            format_log_rows(339, 350)[len(format_log_rows(339, 340)) - 4 :]
        )

    def patch_with_countdown(module, name):
        """Make each call of a function decrement `remaining_calls`, and rotate when it is 0."""
        function = getattr(module, name)

        def call_with_countdown(*arguments):
            nonlocal remaining_calls
            remaining_calls -= 1
            if remaining_calls == 0:
                write_and_rotate()
            return function(*arguments)

        monkeypatch.setattr(module, name, call_with_countdown)

    remaining_calls = 0
    patch_with_countdown(log_text, "read_byte_chunks")
    patch_with_countdown(rotation, "list_rotation_candidates")
    for call_number in count(1):
        for path in log_directory.path.iterdir():
            path.unlink()
        log_directory.write_file(HEADER + format_log_rows(0, 300))
        log_directory.run_watch()
        log_directory.append_to_file(format_log_rows(300, 305))
        log_directory.rotate_log()
        log_directory.append_to_file(format_log_rows(305, 310) + "31")
        log_directory.rotate_log()
        log_directory.append_to_file(initial_text)
        remaining_calls = call_number
        stderr = log_directory.run_watch().err
        if remaining_calls > 0:  # the run makes fewer calls than that
            break
        assert "lost" not in stderr + log_directory.run_watch().err
        assert log_directory.has_exact_points(make_log_points(0, 350))
    assert call_number > 10


def test_two_rotations_keep_duplicate_row_at_first_boundary(saved_log):
    saved_log.rotate_log()
    saved_log.append_to_file(HEADER + format_log_rows(299, 310))
    saved_log.rotate_log()
    saved_log.run_watch()
    assert saved_log.has_exact_points(make_log_points(0, 300) + make_log_points(299, 310))


@requires_posix
def test_replay_after_new_rows_and_a_pause_is_rejected(saved_log):
    with saved_log.start_process("watch", "--state", "s", "--every", 1000) as process:
        process.stdin.write(HEADER + format_log_rows(500, 505))
        process.stdin.flush()
        wait_until(lambda: saved_log.count_saved_points() == 305)
        assert "after a pause" in process.communicate(format_log_rows(0, 300), 60)[1]
    assert saved_log.has_exact_points(make_log_points(0, 300) + make_log_points(500, 505))
