"""State files on the command line: resuming, merging, locking, saving, and older formats."""

import errno
import json
import os
import shutil
import stat
import subprocess
import sys
import types
from pathlib import Path

import pytest
from logs_support import (
    ENVIRONMENT,
    HEADER,
    format_log_rows,
    make_log_points,
    requires_posix,
    wait_until,
)
from support import ROOT, approx_digits

import streamfit
from streamfit import LineFit
from streamfit.cli import main
from streamfit.core.serialization import files as serialization_files
from streamfit.core.serialization.envelope import add_envelope
from streamfit.monitoring.ingestion import files, session

SAVED_DIRECTORY = ROOT / "tests" / "saved"
WATCH_COMMAND = "watch", "log", "--state", "s"
THREE_COLUMN_CSV = "t,cpu,mem\n" + "".join(f"{t},{t % 3},{2 * t}\n" for t in range(9))


@pytest.mark.parametrize("jobs", [1, 2])
def test_watch_resumes_state_saved_by_fit(log_directory, jobs, monkeypatch):
    monkeypatch.setattr(files, "_MIN_PART_SIZE", 500)
    log_directory.write_file(HEADER + format_log_rows(0, 300))
    log_directory.write_file(HEADER + format_log_rows(400, 500), "other")
    log_directory.run_cli("fit", "log", "other", "--save", "s", "--jobs", jobs)
    log_directory.append_to_file(format_log_rows(300, 310))
    for name in "log", "other":
        assert not log_directory.run_watch(name).err
    assert log_directory.has_exact_points(make_log_points(0, 310) + make_log_points(400, 500))


def test_watch_resumes_merge_of_pipe_and_file_states(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 50))
    with log_directory.start_process("fit", "--save", "a") as process:
        process.communicate(HEADER + format_log_rows(0, 40), 60)
    log_directory.write_file(HEADER + format_log_rows(100, 120), "other")
    log_directory.run_cli("fit", "other", "--save", "b")
    log_directory.run_cli("merge", "a", "b", "--save", "s")
    log_directory.run_watch()
    log_directory.run_watch("other")
    assert log_directory.has_exact_points(make_log_points(0, 50) + make_log_points(100, 120))


@pytest.mark.parametrize("missing_length", [1, 3])
def test_unterminated_line_saved_by_fit_rebuilds_state_only_if_it_grows(
    log_directory, missing_length
):
    text = HEADER + format_log_rows(0, 20)
    log_directory.write_file(text[:-missing_length])
    assert log_directory.run_cli("fit", "log", "--save", "s", "--json").last_report["n"] == 20
    assert log_directory.run_watch().last_report["n"] == 20
    log_directory.write_file(text + format_log_rows(20, 25))
    is_rebuilt = "half written" in log_directory.run_watch().err
    assert is_rebuilt == (missing_length > 1)  # a missing newline alone does not change the row
    assert log_directory.has_exact_points(make_log_points(0, 25))


def test_partial_line_in_rotated_file_is_rejected(log_directory):
    log_directory.write_file(format_log_rows(0, 20)[:-3])
    log_directory.run_cli("fit", "log", "--save", "s")
    log_directory.write_file(format_log_rows(0, 25))
    log_directory.rotate_log()
    assert "log.1, line 20" in log_directory.run_rejected_command(*WATCH_COMMAND)


def test_partial_line_with_other_sources_is_rejected(log_directory):
    log_directory.write_file(format_log_rows(50, 60), "other")
    log_directory.write_file(format_log_rows(0, 20)[:-3])
    log_directory.run_cli("fit", "other", "log", "--save", "s")
    log_directory.write_file(format_log_rows(0, 25))
    message = log_directory.run_rejected_command(*WATCH_COMMAND)
    assert "log, line 20: the state holds this line as it stood half" in message


@pytest.mark.parametrize("new_rows", ["", "9,0,18\n"])
@pytest.mark.parametrize(
    ("has_header", "saved_y", "requested_y", "expected_fragments"),
    [
        (True, "cpu", "mem", ["'cpu'", "'mem'"]),
        (True, 2, 3, ["'cpu'", "'mem'"]),
        (False, 2, 3, ["-y 2", "-y 3"]),
    ],
)
def test_different_column_is_rejected(
    log_directory, new_rows, has_header, saved_y, requested_y, expected_fragments
):
    log_directory.write_file(
        THREE_COLUMN_CSV if has_header else THREE_COLUMN_CSV.partition("\n")[2]
    )
    log_directory.run_watch("log", "-x", 1, "-y", saved_y)
    log_directory.append_to_file(new_rows)
    message = log_directory.run_rejected_command(
        *WATCH_COMMAND, "-x", 1, "-y", requested_y, status=2
    )
    assert all(fragment in message for fragment in expected_fragments)


def test_renamed_column_requires_flag_once(log_directory):
    log_directory.write_file(THREE_COLUMN_CSV)
    log_directory.run_watch("log", "-x", "t", "-y", "mem")
    log_directory.run_watch("log", "-x", "T", "-y", 3)
    log_directory.rotate_log()
    log_directory.append_to_file("t,cpu,memory\n9,0,18\n")
    assert "--renamed" in log_directory.run_rejected_command(
        *WATCH_COMMAND, "-x", "t", "-y", "memory", status=2
    )
    log_directory.run_watch("log", "-x", "t", "-y", "memory", "--renamed")
    assert log_directory.run_watch("log", "-x", "t", "-y", "memory").last_report["n"] == 10
    assert "--weight" in log_directory.run_rejected_command(
        *WATCH_COMMAND, "-x", 1, "-y", 3, "--weight", 2, "--renamed", status=2
    )


def test_merge_rejects_different_columns(log_directory):
    for name, text in ("cpu", THREE_COLUMN_CSV), ("mem", "t,mem\n20,1\n21,2\n"):
        log_directory.write_file(text, f"{name}.csv")
        log_directory.run_cli("fit", f"{name}.csv", "-x", "t", "-y", name, "--save", name)
    message = log_directory.run_cli("merge", "cpu", "mem", status=2).err
    assert "cpu holds -x 't' -y 'cpu', but mem has -x 't' -y 'mem'" in message
    assert "mem = " in log_directory.run_cli("merge", "cpu", "mem", "--renamed").out


def test_merge_rejects_duplicate_rows(log_directory):
    for name, stop in ("s", 300), ("longer", 400):
        log_directory.write_file(HEADER + format_log_rows(0, stop))
        log_directory.run_cli("fit", "log", "--save", name)
    shutil.copy("s", "copy")
    assert "are the same file" in log_directory.run_cli("merge", "s", "./s", status=2).err
    for name in "copy", "longer":
        assert "same rows" in log_directory.run_cli("merge", "s", name, status=1).err
    assert log_directory.run_cli("merge", "s", "copy", "--as-new", "--json").last_report["n"] == 600


@pytest.mark.parametrize(
    "content",
    [
        '{"kind": "cpu", "t": 1, "v": 2}\n{"kind": "cpu", "t": 2, "v": 3}\n',
        '{"apiVersion": "v1", "kind": "Pod"}',
    ],
)
def test_file_that_is_not_a_state_is_not_overwritten(log_directory, content):
    log_directory.write_file(format_log_rows(0, 5))
    log_directory.run_cli("fit", "log", "--save", "valid")
    log_directory.write_file(content, "s")
    for command in ("fit", "log", "--save", "s"), ("merge", "valid", "--save", "s"), WATCH_COMMAND:
        assert "is not a state file" in log_directory.run_rejected_command(*command, status=2)


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (HEADER, [], 1),
        (format_log_rows(0, 1), [], 1),
        (format_log_rows(0, 5) + "5,oops\n", [], 1),
        (format_log_rows(0, 5), ["--predict", "soon"], 2),
    ],
)
def test_failed_fit_leaves_state_unchanged(log_directory, text, flags, status):
    log_directory.write_file(format_log_rows(0, 9))
    log_directory.run_cli("fit", "log", "--save", "s")
    log_directory.write_file(text)
    log_directory.run_rejected_command("fit", "log", "--save", "s", *flags, status=status)
    assert sorted(os.listdir()) == ["log", "s"]


def test_states_with_one_row_can_be_merged(log_directory):
    for name, start in ("a", 0), ("b", 1):
        log_directory.write_file(format_log_rows(start, start + 1))
        log_directory.run_cli("fit", "log", "--save", name, status=1)
    assert log_directory.run_cli("merge", "a", "b", "--json").last_report["n"] == 2


@requires_posix
def test_second_writer_is_rejected_until_first_exits(log_directory):
    log_directory.write_file(format_log_rows(0, 5))
    with log_directory.start_process("watch", "--state", "s") as process:
        wait_until(log_directory.state_path.exists)
        for command in WATCH_COMMAND, ("fit", "log", "--save", "./s"):
            assert "in use" in log_directory.run_rejected_command(*command)
        process.kill()
    assert log_directory.run_watch().last_report["n"] == 5


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_workers_exit_with_parent_process(log_directory, stop_method):
    log_directory.write_file(format_log_rows(0, 1000) * 3000)
    with log_directory.start_process("fit", "log", "--jobs", 2) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        wait_until(lambda: len(children.read_text().split()) == 2)
        getattr(process, stop_method)()
        process.communicate(timeout=30)  # waits for the workers too, which inherit its pipes
        assert process.returncode < 0


@requires_posix
@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit log >&-", 1, "output is closed"),
        ("fit <&-", 2, "name a FILE"),
        ("watch <&-", 2, "name a FILE"),
        ("fit - <&-", 1, "closed"),
        ("fit log 2>&-", 0, ""),
        ("fit log --save s <&-", 0, ""),
    ],
)
def test_closed_standard_streams_give_no_traceback(log_directory, command, status, message):
    log_directory.write_file(format_log_rows(0, 5))
    shell = "sh", "-c", f'"$0" -m streamfit {command}', sys.executable
    result = subprocess.run(shell, env=ENVIRONMENT, text=True, capture_output=True, check=False)
    assert result.returncode == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_windows_broken_pipe_error_still_saves_state(log_directory, monkeypatch):
    def raise_invalid_argument(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    log_directory.write_file(format_log_rows(0, 5))
    monkeypatch.setattr(
        sys, "stdout", types.SimpleNamespace(write=raise_invalid_argument, flush=lambda: None)
    )
    assert main(WATCH_COMMAND) == main(["fit", "log", "--save", "saved"]) == 0
    assert log_directory.count_saved_points() == streamfit.load("saved").n == 5


def test_save_tolerates_unsupported_directory_fsync(log_directory, monkeypatch):
    def reject_directory_fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", reject_directory_fsync)
    streamfit.save(LineFit([(1, 2)]), "s")
    assert log_directory.count_saved_points() == 1


def test_save_retries_replace_after_permission_error(log_directory, monkeypatch):
    remaining_failures = 2
    replace = os.replace

    def replace_after_failures(*paths):
        """Fail twice, as Windows does while a reader has the file open, and then replace it."""
        nonlocal remaining_failures
        if remaining_failures:
            remaining_failures -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_after_failures)
    streamfit.save(LineFit([(1, 2)]), "s")
    assert log_directory.count_saved_points() == 1


def test_save_uses_full_fsync_on_macos(log_directory, monkeypatch):
    calls = []
    fake_fcntl = types.SimpleNamespace(
        F_FULLFSYNC=51, fcntl=lambda _, command: calls.append(command)
    )
    monkeypatch.setattr(serialization_files, "fcntl", fake_fcntl)
    monkeypatch.setattr(sys, "platform", "darwin")
    streamfit.save(LineFit(), "s")
    assert set(calls) == {51}


@pytest.mark.parametrize("command", ["fit", "watch"])
def test_key_count_limit_is_enforced(log_directory, command, monkeypatch):
    monkeypatch.setattr(files, "MAX_KEY_COUNT", 50)
    monkeypatch.setattr(session, "MAX_FOLLOWED_KEYS", 50)
    log_directory.write_file("t,v,id\n" + "".join(f"{t},1,k{t}\n" for t in range(51)))
    assert "limit of 50 keys" in log_directory.run_cli(command, "log", "--by", "id", status=1).err


def install_released_state(log_directory, name, version=1):
    """Copy the state fixture `name` of a format `version` to "s", and write a log of 50 rows."""
    shutil.copy(SAVED_DIRECTORY / f"format-{version}" / "bookmarks" / f"{name}.json", "s")
    log_directory.write_file(HEADER + format_log_rows(0, 50))


@pytest.mark.parametrize("name", ["line", "half-line", "fit", "pipe"])
@pytest.mark.parametrize("input_kind", ["file", "rotated", "pipe"])
def test_format_1_resumes_from_file_rotation_or_pipe(log_directory, name, input_kind):
    install_released_state(log_directory, name)
    if input_kind == "rotated":
        log_directory.rotate_log(compress=True)
    log_directory.append_to_file(format_log_rows(50, 60))

    def run_watch(status):
        if input_kind == "pipe":
            return log_directory.run_piped_watch(log_directory.read_file().decode(), status=status)
        return log_directory.run_watch(status=status)

    if name == "half-line" and input_kind != "file":  # a state is rebuilt only from the log itself
        original_state = log_directory.read_file("s")
        assert "half written" in run_watch(status=1).err
        assert log_directory.read_file("s") == original_state
        return
    for _ in range(2):
        run_watch(status=0)
        assert log_directory.has_exact_points(make_log_points(0, 60))


@pytest.mark.parametrize(
    ("name", "flags"), [("window", ["--window", 10]), ("decay", ["--half-life", 10])]
)
def test_format_1_resumes_window_and_decay(log_directory, name, flags):
    install_released_state(log_directory, name)
    resumed = log_directory.run_cli(*WATCH_COMMAND, *flags, "--json")
    assert len(resumed.out.splitlines()) == 10
    expected = log_directory.run_cli("watch", "log", *flags, "--json")
    assert resumed.last_report["slope"] == approx_digits(expected.last_report["slope"])


def test_format_1_resumes_keys_times_weights_and_missing_values(log_directory):
    install_released_state(log_directory, "keyed")
    lines = [
        f"2026-05-14 00:{t:02}:00,{'NA' if t == 7 else t * t / 8},{'ab'[t % 2]},{1 + t % 3}\n"
        for t in range(46)
    ]
    log_directory.write_file("time,v,host,w\n" + "".join(lines))
    flags = "-x", "time", "-y", "v", "--by", "host", "--weight", "w", "--window", "20m", "--json"
    resumed = log_directory.run_cli(*WATCH_COMMAND, *flags).out.splitlines()
    assert resumed == log_directory.run_cli("watch", "log", *flags).out.splitlines()[40:]


def test_format_1_rejects_changed_log_and_finds_original_later(log_directory):
    install_released_state(log_directory, "line")
    log_directory.write_file(HEADER + format_log_rows(30, 50))
    assert "x values overlap" in log_directory.run_rejected_command(*WATCH_COMMAND)
    log_directory.write_file(HEADER + format_log_rows(0, 20) + format_log_rows(21, 50))
    assert "has changed" in log_directory.run_rejected_command(*WATCH_COMMAND)
    log_directory.write_file(HEADER + format_log_rows(40, 50), "next")
    log_directory.run_watch("next")
    log_directory.write_file(HEADER + format_log_rows(0, 40))
    log_directory.run_watch()
    assert log_directory.has_exact_points(make_log_points(0, 50))


@pytest.mark.parametrize(
    ("version", "name"), [(2, "rotated"), (2, "fit"), (3, "fit"), (3, "rotated")]
)
def test_formats_2_and_3_resume(log_directory, version, name):
    install_released_state(log_directory, name, version)
    log_directory.run_watch()
    assert log_directory.has_exact_points(make_log_points(0, 50))
    assert "'v'" in log_directory.run_rejected_command(
        *WATCH_COMMAND, "-x", "v", "-y", "t", status=2
    )


@pytest.mark.parametrize(
    "corrupt_keys",
    [
        {"sources": []},
        {"sources": {"marks": [{"start": 1, "lines": 5}], "forgotten": 0, "whole": True}},
        {"columns": {"each": [["-x", 1, 2]], "unit": ""}},
        {"checkpoints": {"each": [{"first": 1, "last": 5}], "horizon": None}},
        {"bookmark": [1]},
        {"arrivals": {"runs": [], "blanks": [[None, "", 1, True]]}},
        {"heard": []},
    ],
    ids=str,
)
def test_corrupt_state_keys_are_rejected(log_directory, corrupt_keys):
    install_released_state(log_directory, "rotated", version=2)
    document = add_envelope(json.loads(log_directory.read_file("s")) | corrupt_keys)
    log_directory.write_file(json.dumps(document, separators=(",", ":")), "s")
    assert "streamfit: s: " in log_directory.run_rejected_command(*WATCH_COMMAND)
