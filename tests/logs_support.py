"""Helpers for tests of log tailing: synthetic logs, rotation, and running the commands on them."""

import contextlib
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import time
from typing import NamedTuple

import pytest
from support import ROOT

import streamfit
from streamfit import LineFit
from streamfit.cli import main

HEADER = "t,v\n"
# For subprocesses: import this checkout, and buffer the output as in production.
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and files")


def make_log_points(start, stop):
    """Return a point for each integer t in [start, stop), on a line with deterministic noise."""
    return [(t, 1000 + 2 * t + t * t % 7) for t in range(start, stop)]


def format_log_rows(start, stop):
    """Return `make_log_points(start, stop)` as CSV lines, without a header."""
    return "".join(f"{t},{v}\n" for t, v in make_log_points(start, stop))


def find_program(name):
    """Return the path of a program. If it is missing, skip the test, or in CI fail it."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not path:
        assert not os.environ.get("STREAMFIT_PROGRAMS"), f"{name} is not installed"
        pytest.skip(f"{name} is not installed")
    return path


def wait_until(condition, timeout=60):
    """Poll until `condition()` is true, and fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.02)


class CommandResult(NamedTuple):
    """The exit status, standard output and standard error of a command."""

    status: int
    out: str
    err: str

    @property
    def last_report(self):
        """The last line of the output, parsed as JSON."""
        return json.loads(self.out.splitlines()[-1])


class LogDirectory:
    """The working directory of a test, in which the log is "log" and the state file is "s".

    Each write advances the modification time by a second, so that the order of the files does not
    depend on the resolution of the file system's clock.
    """

    def __init__(self, path):
        self.path = path
        self.state_path = path / "s"
        self._mtime = 1_700_000_000

    def write_file(self, text, name="log", mode="wb"):
        """Write a string or bytes to the file `name`, and give it the newest modification time."""
        with open(self.path / name, mode) as file:
            file.write(text.encode() if isinstance(text, str) else text)
        self._mtime += 1
        os.utime(self.path / name, (self._mtime, self._mtime))

    def append_to_file(self, text, name="log"):
        self.write_file(text, name, "ab")

    def read_file(self, name="log"):
        """Return the bytes of the file `name`."""
        return (self.path / name).read_bytes()

    def rotate_log(self, copy=False, compress=False):
        """Renumber the rotations, move the log to "log.1" and leave it empty, as logrotate does.

        `copy` keeps the log's inode, like `copytruncate`. `compress` writes "log.1.gz" instead.
        """
        for path in sorted(self.path.glob("log.[0-9]*"), key=_get_rotation_number, reverse=True):
            number = _get_rotation_number(path)
            path.rename(path.with_name(path.name.replace(str(number), str(number + 1))))
        log_path = self.path / "log"
        if compress:
            self.write_file(gzip.compress(self.read_file()), "log.1.gz")
            if not copy:
                log_path.unlink()
        elif copy:
            self.write_file(self.read_file(), "log.1")
        else:
            log_path.rename(self.path / "log.1")
        self.write_file("")

    def run_cli(self, *arguments, status=0):
        """Run a command in this process, and assert its exit `status` unless that is None."""
        stdout, stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            actual_status = main(list(map(str, arguments)))
        assert status in (None, actual_status), stderr.getvalue()
        return CommandResult(actual_status, stdout.getvalue(), stderr.getvalue())

    def run_watch(self, name="log", *flags, status=0):
        """Run `watch` on the file `name` with the state file, printing only a final JSON report."""
        output_flags = "--json", "--every", 10**9
        return self.run_cli("watch", name, "--state", "s", *output_flags, *flags, status=status)

    def run_rejected_command(self, *arguments, status=1):
        """Assert that a command fails without changing the state file, and return its stderr."""
        original_state = self.state_path.read_bytes()
        result = self.run_cli(*arguments, status=status)
        assert self.state_path.read_bytes() == original_state
        return result.err

    def run_piped_watch(self, text, *flags, status=0):
        """Run `watch --json` with the state file in a subprocess, with `text` as its input."""
        with self.start_process("watch", "--state", "s", "--json", *flags) as process:
            stdout, stderr = process.communicate(text, timeout=60)
        assert status in (None, process.returncode), stderr
        return CommandResult(process.returncode, stdout, stderr)

    @contextlib.contextmanager
    def start_process(self, *arguments, **streams):
        """Run a command in a subprocess, and kill it on exit. Its streams default to pipes."""
        command = [sys.executable, "-m", "streamfit", *map(str, arguments)]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        with subprocess.Popen(command, text=True, env=ENVIRONMENT, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def count_saved_points(self):
        """Return the number of points in the state file, or 0 if there is none."""
        return streamfit.load(self.state_path).n if self.state_path.exists() else 0

    def has_exact_points(self, expected):
        """Assert the saved point count, and return whether the saved line is that of `expected`."""
        fit = streamfit.load(self.state_path)
        assert fit.n == len(expected)
        if isinstance(fit, LineFit):
            return fit == LineFit(expected)
        return len(expected) < 2 or fit.line == LineFit(expected).result()


def _get_rotation_number(path):
    """Return the counter in a name such as "log.2" or "log.2.gz"."""
    return int(path.name.split(".")[1])
