"""Identifying a log's rotations, with the real logrotate and among files with similar names."""

import bz2
import lzma
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from logs_support import HEADER, find_program, format_log_rows, make_log_points, wait_until
from support import ROOT

COLUMN_FLAGS = "-x", "t", "-y", "v"
COMPRESS_DIRECTIVES = "compress\ncompresscmd {}\ncompressext {}"
LOGROTATE_MODES = {
    "create": "",
    "copytruncate": "copytruncate",
    "compress": "compress",
    "delaycompress": "compress\ndelaycompress",
    "copytruncate and compress": "copytruncate\ncompress",
    "start 0": "start 0",
    "extension": "extension .csv",
    "addextension": "addextension .old",
    "addextension and compress": "addextension .old\ncompress",
    "dateformat %s": "dateext\ndateformat -%s",
    "dateformat and extension": "dateext\ndateformat -%Y-%m-%d-%s\nextension .csv",
    "olddir": "olddir old\ncreateolddir",
    "olddir and compress": "olddir old\ncreateolddir\ncompress",
    "xz": COMPRESS_DIRECTIVES.format(shutil.which("xz"), ".xz"),
    "bzip2": COMPRESS_DIRECTIVES.format(shutil.which("bzip2"), ".bz2"),
    "zstd": COMPRESS_DIRECTIVES.format(shutil.which("zstd"), ".zst"),
}


def update_mtime(name):
    """Create or touch the file `name`, and return its new modification time in nanoseconds."""
    Path(name).touch()
    return os.stat(name).st_mtime_ns


def run_logrotate(log_directory, directives):
    """Force a rotation of "web.csv" by the real logrotate, with `directives` as its options."""
    if "%s" in directives:  # two rotations within one second would get the same name
        last_second = max(int(path.stat().st_ctime) for path in log_directory.path.iterdir())
        wait_until(lambda: update_mtime("clock") > (last_second + 1) * 10**9)
    Path("conf").write_text(
        f'"{log_directory.path}/web.csv" {{\nrotate 9\ncreate\n{directives}\n}}\n'
    )
    Path("conf").chmod(0o644)
    subprocess.run([find_program("logrotate"), "--force", "--state", "status", "conf"], check=True)


def append_as_newest(text, name="web.csv"):
    """Append `text`, and make the file the newest by the real clock, which logrotate uses."""
    newest_mtime = max((path.stat().st_mtime_ns for path in Path().rglob("*")), default=0)
    with open(name, "a") as file:
        file.write(text)
    wait_until(lambda: update_mtime(name) > newest_mtime)


@pytest.mark.parametrize("mode", LOGROTATE_MODES)
def test_logrotate_modes_are_followed_and_sibling_logs_ignored(log_directory, mode):
    flags = ["--rotated", "old/web.csv*"] if "olddir" in mode else []
    row_count = 0
    for rotation_count in 0, 2, 1, 0:
        for file_index in range(rotation_count + 1):
            if file_index > 0:
                run_logrotate(log_directory, LOGROTATE_MODES[mode])
            header = HEADER if file_index > 0 or row_count == 0 else ""
            append_as_newest(header + format_log_rows(row_count, row_count + 10))
            row_count += 10
            for sibling in "web-2.csv", "web-8081.csv", "web2.csv":
                append_as_newest(
                    HEADER + format_log_rows(900 + row_count, 905 + row_count), sibling
                )
        assert not log_directory.run_watch("web.csv", *COLUMN_FLAGS, *flags).err
        assert log_directory.has_exact_points(make_log_points(0, row_count))


@pytest.mark.parametrize("mode", ["olddir", "zstd"])
def test_unreadable_rotation_fails_one_run_and_reading_continues(log_directory, mode, monkeypatch):
    monkeypatch.setitem(sys.modules, "compression.zstd", None)  # as in a build without libzstd
    append_as_newest(HEADER + format_log_rows(0, 10))
    log_directory.run_watch("web.csv")
    append_as_newest(format_log_rows(10, 20))
    run_logrotate(log_directory, LOGROTATE_MODES[mode])
    append_as_newest(HEADER + format_log_rows(20, 30))
    assert "lost" in log_directory.run_watch("web.csv", status=1).err
    assert not log_directory.run_watch("web.csv").err
    assert log_directory.has_exact_points(make_log_points(0, 10) + make_log_points(20, 30))


def test_alert_status_takes_precedence_over_lost_rows(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 10))
    log_directory.run_watch()
    log_directory.write_file(HEADER + format_log_rows(20, 30))
    assert "lost" in log_directory.run_watch("log", "--above", 5, status=3).err


@pytest.mark.parametrize("sibling", ["web-2.csv", "web-8081.csv", "web.2.csv", "web_1001.csv"])
@pytest.mark.parametrize("event", ["dateext", "trim", "replaced"])
def test_sibling_log_is_not_a_rotation(log_directory, sibling, event):
    log_directory.write_file(HEADER + format_log_rows(0, 10), "web.csv")
    log_directory.run_watch("web.csv")
    if event == "dateext":
        os.rename("web.csv", "web.csv-20260101")
    log_directory.write_file(HEADER + format_log_rows(500, 510), sibling)
    log_directory.write_file(HEADER + format_log_rows(5 if event == "trim" else 10, 20), "web.csv")
    log_directory.run_watch("web.csv", status=int(event == "replaced"))
    assert log_directory.has_exact_points(make_log_points(0, 20))


@pytest.mark.parametrize(("suffix", "compress"), [(".xz", lzma.compress), (".bz2", bz2.compress)])
def test_fit_reads_xz_and_bz2_and_rejects_truncated_archives(log_directory, suffix, compress):
    log_directory.write_file(compress((HEADER + format_log_rows(0, 50)).encode()), "log" + suffix)
    assert log_directory.run_cli("fit", "log" + suffix, "--json").last_report["n"] == 50
    log_directory.write_file(log_directory.read_file("log" + suffix)[:-20], "log" + suffix)
    assert "cannot be read" in log_directory.run_cli("fit", "log" + suffix, status=1).err


@pytest.mark.parametrize("flags", [[], ["--save", "s"], ["--jobs", 2]], ids=str)
def test_fit_skips_nul_padding_from_copytruncate(log_directory, flags):
    log_directory.write_file(bytes(3_000_000) + format_log_rows(300, 310).encode())
    assert log_directory.run_cli("fit", "log", "--json", *flags).last_report["n"] == 10


@pytest.mark.skipif(
    not os.environ.get("STREAMFIT_CRON"),
    reason="set STREAMFIT_CRON=1: needs root, and takes a minute",
)
def test_documented_crontab_line_alerts_under_real_cron(log_directory):
    page = (ROOT / "docs" / "logs.md").read_text(encoding="utf-8")
    line = re.search(r"```crontab\n\S+ \S+ \S+ \S+ \S+ (.*)", page)[1]
    line = line.replace("/usr/local/bin/streamfit", f"{sys.executable} -m streamfit")
    log_directory.write_file(
        "t,v\n" + "".join(f"2026-01-0{day},{80 + day}%\n" for day in range(1, 9))
    )
    line = line.replace("/var/log/disk.csv", str(log_directory.path / "log"))
    # In a mount namespace, so that cron sees only this job and changes nothing on the host.
    log_directory.write_file(
        f"HOME={log_directory.path}\nPYTHONPATH={ROOT}\n* * * * * root {line} 2>mail\n", "crontab"
    )
    masked_paths = "/run", "/etc/cron.d", "/var/spool/cron"
    script = "".join(f"mount -t tmpfs -o mode=755 none {path} && " for path in masked_paths)
    script += f"mount --bind crontab /etc/crontab && exec {find_program('cron')} -f"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script]) as cron:
        try:
            wait_until(lambda: cron.poll() is not None or Path("disk.json").exists(), timeout=90)
        finally:
            cron.terminate()
    assert "ALERT: reaches 90% in 2 days" in Path("mail").read_text()


@pytest.mark.parametrize(
    "names",
    [
        ["log.csv.2026-01-01", "log.csv.2026-01-02", "log.csv.2026-01-03_10"],
        ["log.csv.3.old", "log.csv.2.old", "log.csv.1.old"],
        ["log.csv-20260101", "log.csv-20260101.1", "log.csv-20260101.2"],
        ["old/1/log.csv", "old/2/log.csv", "old/3/log.csv"],
        ["log-431.csv", "log-432.csv", "log-433.csv"],
        ["log.3.csv", "log.2.csv", "log.1.csv"],
    ],
    ids=lambda names: names[0],
)
@pytest.mark.parametrize("initial_log", ["complete", "trimmed", "empty"])
def test_three_rotations_between_runs_are_read_or_reported(log_directory, names, initial_log):
    flags = "log.csv", "--rotated", "old/*/log.csv"
    initial_count = 0 if initial_log == "empty" else 20
    log_directory.write_file(HEADER + format_log_rows(0, initial_count), "log.csv")
    log_directory.run_watch(*flags, status=None)
    first_start = 15 if initial_log == "trimmed" else 0
    for name, (start, stop) in zip(names, [(first_start, 25), (25, 35), (35, 45)]):
        log_directory.write_file(HEADER + format_log_rows(start, stop), "log.csv")
        os.renames("log.csv", name)
    log_directory.write_file(HEADER + format_log_rows(45, 50), "log.csv")
    result = log_directory.run_watch(*flags, status=None)
    if initial_log == "empty" and names[0] == "log-431.csv":  # named like sibling logs
        assert log_directory.has_exact_points(make_log_points(45, 50))
    elif initial_log == "empty" and names[0] == "log.3.csv":
        assert result.status == 1
        assert "log.1.csv" in result.err
    else:
        assert result.err == ""
        assert log_directory.has_exact_points(make_log_points(0, 50))


def test_sibling_with_distant_counter_is_not_a_rotation(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 10), "web.csv")
    log_directory.run_watch("web.csv")
    os.rename("web.csv", "web.1.csv")
    log_directory.write_file(HEADER + format_log_rows(500, 510), "web.443.csv")
    log_directory.write_file(HEADER + format_log_rows(10, 20), "web.csv")
    log_directory.run_watch("web.csv")
    assert log_directory.has_exact_points(make_log_points(0, 20))


@pytest.mark.parametrize("is_rotation_read", [True, False])
def test_loss_is_reported_at_most_once_while_log_stays_empty(log_directory, is_rotation_read):
    log_directory.write_file(HEADER + format_log_rows(0, 10))
    log_directory.run_watch()
    log_directory.rotate_log()
    if is_rotation_read:
        log_directory.run_watch()
    os.remove("log.1")
    statuses = [log_directory.run_watch(status=None).status for _ in range(3)]
    assert statuses == ([0, 0, 0] if is_rotation_read else [1, 0, 0])


def test_late_writes_to_old_suffix_are_read_after_duplicate_timestamp(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 10))
    log_directory.run_watch()
    os.rename("log", "log.old")
    log_directory.write_file(HEADER + "9,5\n" + format_log_rows(20, 25))
    log_directory.run_watch()
    log_directory.append_to_file(format_log_rows(10, 12), "log.old")
    log_directory.run_watch()
    assert log_directory.has_exact_points(
        [(9, 5), *make_log_points(0, 12), *make_log_points(20, 25)]
    )
