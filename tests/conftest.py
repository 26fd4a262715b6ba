"""Hypothesis profiles, and the fixtures that all tests can use."""

import json
import shutil
import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from logs_support import LogDirectory
from support import ROOT, run_main

# Under nohup, child processes would inherit the ignored SIGHUP. They do not inherit a handler.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=2000)
settings.load_profile("seeded")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs `streamfit` in a temporary copy of tests/series.

    The copy becomes the working directory. `run_cli.json(...)` returns the parsed `--json` output.
    """
    shutil.copytree(ROOT / "tests" / "series", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        """Run `streamfit`, assert its exit `status`, and return its `out`, `err` and `lines`."""
        stdout, stderr = run_main(capsys, arguments, status)
        return SimpleNamespace(out=stdout, err=stderr, lines=stdout.splitlines())

    def run_json_command(*arguments, status=0):
        """Run `streamfit` with `--json`, assert its exit `status`, and return each line parsed."""
        return [json.loads(line) for line in run_command(*arguments, "--json", status=status).lines]

    run_command.json = run_json_command
    return run_command


@pytest.fixture
def log_directory(tmp_path, monkeypatch):
    """Change to an empty temporary directory, and return a `LogDirectory` of it."""
    monkeypatch.chdir(tmp_path)
    return LogDirectory(tmp_path)
