"""Matching checkpoints against sources that resemble or overlap those in a state."""

import csv
import os
import sys

import pandas
import pytest
from logs_support import HEADER, format_log_rows, make_log_points, requires_posix

import streamfit
from streamfit import DecayFit, LineFit, Trend
from streamfit.io.tailing import checkpoint

WATCH_COMMAND = "watch", "log", "--state", "s", "--json"


@pytest.mark.parametrize("fit_class", [LineFit, Trend])
@pytest.mark.parametrize("is_piped", [False, True])
def test_state_without_checkpoints_rejects_overlap_and_accepts_later_rows(
    log_directory, fit_class, is_piped
):
    streamfit.save(fit_class(make_log_points(0, 20)), log_directory.state_path)
    for start, expected_status, expected_count in (10, 1, 20), (20, 0, 30):
        rows = format_log_rows(start, 30)
        log_directory.write_file(rows)
        if is_piped:
            log_directory.run_piped_watch(rows, status=expected_status)
        else:
            log_directory.run_watch(status=expected_status)
        assert log_directory.count_saved_points() == expected_count


def test_decay_fit_without_checkpoints_rejects_replay(log_directory):
    streamfit.save(DecayFit(10.0, make_log_points(0, 20)), log_directory.state_path)
    log_directory.write_file(format_log_rows(5, 22))
    assert "--as-new" in log_directory.run_rejected_command(*WATCH_COMMAND, "--half-life", "10s")


def test_fragment_from_crashed_writer_is_not_joined_to_complete_row(log_directory):
    log_directory.write_file(format_log_rows(0, 21) + "2")
    log_directory.run_cli(*WATCH_COMMAND)
    log_directory.rotate_log()
    log_directory.write_file(format_log_rows(22, 30))
    assert "may be a complete row" in log_directory.run_rejected_command(*WATCH_COMMAND)
    expected = LineFit(make_log_points(0, 21) + make_log_points(22, 30))
    assert log_directory.run_cli(*WATCH_COMMAND, "--as-new").last_report["slope"] == expected.slope


def test_merge_rejects_partially_overlapping_states(log_directory):
    for state_name, start, stop in ("a", 1, 301), ("b", 211, 501):
        log_directory.write_file(format_log_rows(start, stop))
        log_directory.run_cli("fit", "log", "--save", state_name)
    assert "same rows" in log_directory.run_cli("merge", "a", "b", status=1).err


def test_fit_rejects_same_file_twice_when_saving(log_directory):
    log_directory.write_file(format_log_rows(0, 9))
    assert (
        "are the same file"
        in log_directory.run_cli("fit", "log", "./log", "--save", "s", status=2).err
    )


def test_overlapping_pipe_reads_do_not_evict_another_source(log_directory):
    log_directory.run_piped_watch(format_log_rows(1000, 1020))
    for stop in range(20, 55):
        log_directory.run_piped_watch(format_log_rows(stop - 20, stop))
    assert log_directory.run_piped_watch(format_log_rows(1000, 1022)).last_report["n"] == 76


@pytest.mark.parametrize(
    ("older_name", "newer_name"), [("log.1", "log.2"), ("log-31-01-2027", "log-01-02-2027")]
)
def test_rotations_are_ordered_by_mtime_not_by_name(log_directory, older_name, newer_name):
    log_directory.write_file(format_log_rows(0, 20))
    log_directory.run_cli(*WATCH_COMMAND)
    os.rename(log_directory.path / "log", log_directory.path / older_name)
    log_directory.write_file(format_log_rows(20, 30), newer_name)
    log_directory.write_file(format_log_rows(30, 35))
    assert log_directory.run_cli(*WATCH_COMMAND).last_report["n"] == 35


@requires_posix
def test_log_is_recognised_through_directory_symlink(log_directory):
    (log_directory.path / "link").symlink_to(".")
    log_directory.write_file(format_log_rows(0, 20))
    log_directory.run_cli(*WATCH_COMMAND)
    log_directory.append_to_file(format_log_rows(20, 25))
    log_directory.rotate_log()
    log_directory.write_file(format_log_rows(25, 30))
    assert log_directory.run_cli("watch", "link/log", *WATCH_COMMAND[2:]).last_report["n"] == 30


def test_file_with_ip_address_suffix_is_not_a_rotation(log_directory):
    log_directory.write_file(format_log_rows(0, 20))
    log_directory.run_cli(*WATCH_COMMAND)
    log_directory.write_file(format_log_rows(500, 520), "log-10.0.0.2")
    log_directory.write_file(format_log_rows(20, 25))
    assert log_directory.run_cli(*WATCH_COMMAND, status=1).last_report["n"] == 25


def test_one_shared_line_does_not_match_two_files(log_directory):
    log_directory.write_file(format_log_rows(0, 20), "other")
    log_directory.run_cli("watch", "other", *WATCH_COMMAND[2:])
    log_directory.write_file(format_log_rows(19, 39))
    assert log_directory.run_cli(*WATCH_COMMAND).last_report["n"] == 40


@pytest.mark.parametrize("change", ["floats", "column", "sorted", "quoted"])
@pytest.mark.parametrize("backup_name", [None, "log.bak", "log.1"])
def test_log_rewritten_by_pandas_is_rejected(log_directory, change, backup_name):
    log_directory.write_file(HEADER + format_log_rows(0, 50))
    log_directory.run_watch("log", "-x", "t", "-y", "v")
    if backup_name:
        log_directory.write_file(log_directory.read_file(), backup_name)
    table = pandas.concat([pandas.read_csv("log"), pandas.DataFrame({"t": [50], "v": [1101]})])
    rewritten_table = {
        "floats": table.astype({"v": float}),
        "column": table.assign(host="a"),
        "sorted": table[::-1],
        "quoted": table,
    }[change]
    quoting = csv.QUOTE_ALL if change == "quoted" else csv.QUOTE_MINIMAL
    log_directory.write_file(rewritten_table.to_csv(index=False, quoting=quoting))
    assert "--as-new" in log_directory.run_rejected_command(
        "watch", "log", "--state", "s", "-x", "t", "-y", "v"
    )


@pytest.mark.parametrize("max_sources", [checkpoint.MAX_OTHER_SOURCES, 8])
def test_replay_of_many_single_row_pipes_adds_nothing(log_directory, max_sources, monkeypatch):
    def run_with_stdin(text):
        """Run `watch` in this process, with `text` in a pipe as its standard input."""
        read_descriptor, write_descriptor = os.pipe()
        os.write(write_descriptor, text.encode())
        os.close(write_descriptor)
        with open(read_descriptor) as file:
            monkeypatch.setattr(sys, "stdin", file)
            return log_directory.run_watch("-", status=None)

    monkeypatch.setattr(checkpoint, "MAX_OTHER_SOURCES", max_sources)
    for t in range(40):
        run_with_stdin(format_log_rows(t, t + 1))
    # Rows whose checkpoints were evicted cannot be matched, so their replay is an error.
    expected_status = 1 if max_sources < 40 else 0
    assert run_with_stdin(format_log_rows(0, 40)).status == expected_status
    for t in range(40):
        run_with_stdin(format_log_rows(t, t + 1))
    assert log_directory.has_exact_points(make_log_points(0, 40))


def format_float_rows(start, stop, suffix=""):
    """Return `format_log_rows(start, stop)` with v written as a float, followed by `suffix`."""
    return "".join(f"{t},{v}.0{suffix}\n" for t, v in make_log_points(start, stop))


@pytest.mark.parametrize("backup_name", ["log.bak-20260101", "log.1"])
def test_rewrite_that_drops_a_row_is_rejected_despite_backup(log_directory, backup_name):
    log_directory.write_file(HEADER + format_log_rows(0, 20))
    log_directory.run_watch()
    log_directory.write_file(log_directory.read_file(), backup_name)
    log_directory.write_file(HEADER + format_float_rows(1, 21))
    assert "--as-new" in log_directory.run_rejected_command(*WATCH_COMMAND)


def test_rewrite_is_rejected_when_last_timestamp_is_zero(log_directory):
    log_directory.write_file(HEADER + format_log_rows(10, 20) + "0,5\n")
    log_directory.run_watch()
    log_directory.write_file(HEADER + format_float_rows(10, 21))
    assert "--as-new" in log_directory.run_rejected_command(*WATCH_COMMAND)


def test_rewrite_that_reformats_keys_is_rejected(log_directory):
    log_directory.write_file("t,v,id\n" + format_log_rows(0, 20).replace("\n", ",1\n"))
    log_directory.run_watch("log", "--by", "id")
    log_directory.write_file("t,v,id\n" + format_float_rows(0, 21, ",1.0"))
    assert "--as-new" in log_directory.run_rejected_command(*WATCH_COMMAND, "--by", "id")


def test_far_future_timestamp_does_not_reject_later_rows(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 99) + "9000000,5\n")
    log_directory.run_watch()
    log_directory.write_file(HEADER + format_log_rows(99, 110))
    assert "are lost" in log_directory.run_watch(status=1).err
    assert log_directory.count_saved_points() == 111


def test_polynomial_without_checkpoints_rejects_overlap(log_directory):
    streamfit.save(streamfit.PolyFit(2, make_log_points(0, 20)), "s")
    log_directory.write_file(HEADER + format_log_rows(10, 21))
    assert "--as-new" in log_directory.run_rejected_command(*WATCH_COMMAND, "--degree", 2)


def test_state_without_checkpoints_compares_last_x_per_key(log_directory):
    points = [("a", t, t) for t in range(20)] + [("b", t, t) for t in range(40)]
    streamfit.save(streamfit.Grouped(points=points), "s")
    log_directory.write_file("t,v,id\n" + format_log_rows(20, 25).replace("\n", ",a\n"))
    log_directory.run_watch("log", "--by", "id")
    assert log_directory.count_saved_points() == 65
