"""The metrics of `--format prometheus`, and a round trip through a local Prometheus server."""

import json
import re
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from math import inf, isnan, nan
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from logs_support import HEADER, find_program, format_log_rows, requires_posix, wait_until
from support import EPOCH, ROOT, approx_digits, write_csv

from streamfit.core.serialization.files import lock_path

SPECIAL_LABEL_VALUES = ['say "hi"', "C:\\new", "a|b", "two\nlines", "tab\tand é"]
FORMAT_FLAGS = "--format", "prometheus"


def parse_samples(text):
    """Map each series in `text`, without "streamfit_", to its value. Assert that none repeats."""
    lines = [line for line in text.split("\n")[:-1] if not line.startswith("#")]
    pairs = (line.removeprefix("streamfit_").rsplit(" ", 1) for line in lines)
    samples = {series: float(value) for series, value in pairs}
    assert len(samples) == len(lines)
    return samples


def assert_valid_metrics(text):
    """Assert that `promtool check metrics` accepts `text`."""
    command = [find_program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr


def write_fleet_file():
    """Write hosts that are beyond, due, clear and stale; return the arguments that read them."""
    # The initial level, the rise per minute and the row count.
    hosts = {"full": (95, 0, 30), "filling": (50, 1, 30), "flat": (9, 0, 30), "stale": (9, 0, 5)}
    rows = [
        (EPOCH + 60 * minute, host, level + rate * minute)
        for host, (level, rate, row_count) in hosts.items()
        for minute in range(row_count)
    ]
    return write_csv("fleet.csv", sorted(rows), "t,host,v"), "-x", "t", "-y", "v", "--by", "host"


def find_free_address():
    """Return "127.0.0.1:PORT" for a port that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        host, port = server.getsockname()
        return f"{host}:{port}"


@contextmanager
def start_prometheus(textfile_directory):
    """Run a Prometheus server that scrapes `textfile_directory`, and yield its address."""
    exporter_address = find_free_address()
    server_address = find_free_address()
    job = {
        "job_name": "node",
        "honor_labels": True,
        "static_configs": [{"targets": [exporter_address]}],
    }
    configuration = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]}
    Path("prometheus.yml").write_text(json.dumps(configuration))
    exporter_command = [
        find_program("prometheus-node-exporter"),
        f"--web.listen-address={exporter_address}",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={textfile_directory}",
    ]
    server_command = [
        find_program("prometheus"),
        f"--web.listen-address={server_address}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
    ]
    with ExitStack() as stack:
        for command in exporter_command, server_command:
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        yield server_address


def fetch_response(address, endpoint, **parameters):
    """Return the body of a Prometheus API response, or an empty result if the server is not up."""
    url = f"http://{address}/api/v1/{endpoint}?{urlencode(parameters)}"
    with suppress(URLError, ConnectionError):
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
                return response.read()
        except HTTPError as error:  # 503 during startup; the exception owns the response
            error.close()
    return b'{"data": {"result": []}}'


def fetch_values_by_mount(address, query):
    """Run an instant query, and map the `mount` label of each series (or None) to its value."""
    result = json.loads(fetch_response(address, "query", query=query))["data"]["result"]
    return {series["metric"].get("mount"): float(series["value"][1]) for series in result}


def test_fit_watch_and_merge_give_the_same_gauges(run_cli):
    inputs = write_fleet_file()
    flags = "--above", 90, "--within", "1h", *FORMAT_FLAGS
    text = run_cli("fit", *inputs, "--save", "state", *flags, status=3).out
    assert run_cli("watch", *inputs, *flags, status=3).out == text
    assert run_cli("merge", "state", *flags, status=3).out == text
    samples = parse_samples(text)
    hosts = "full", "filling", "flat", "stale"
    expected_values = {
        "level": [95, 79, 9, 9],
        "rate_per_second": [0, 1 / 60, 0, 0],
        "seconds_until_limit": [0, 660, inf, nan],
        "alert": [1, 1, 0, nan],
        "last_reading_timestamp_seconds": [EPOCH + 1740] * 3 + [EPOCH + 240],
    }
    for metric, expected in expected_values.items():
        values = [samples[f'{metric}{{host="{host}"}}'] for host in hosts]
        assert values == approx_digits(expected, 9)
    assert_valid_metrics(text)


@pytest.mark.parametrize(
    "column", ["1st host", "__name__", "le", "limit", "hostName", "é", "check"]
)
def test_any_column_name_and_key_give_valid_labels(run_cli, column):
    keys = [*SPECIAL_LABEL_VALUES, "\x1b[2J\r!"]
    records = [{"t": t, "v": t, column: key} for key in keys for t in range(5)]
    Path("keys.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    flags = "-x", "t", "-y", "v", "--by", column, "--until", 9, "--until", 20, "--label", "check=x"
    text = run_cli("fit", "keys.jsonl", *flags, *FORMAT_FLAGS).out
    samples_per_key = 8  # the level, the rate, and three waits for each threshold
    assert len(parse_samples(text)) == len(keys) * samples_per_key
    assert "\x1b" not in text
    assert "\r" not in text
    assert_valid_metrics(text)


@requires_posix
@pytest.mark.parametrize("source_arguments", [("log", "--follow"), ("-",)], ids=["file", "pipe"])
def test_watch_output_keeps_every_key_and_detects_staleness(log_directory, source_arguments):
    output_path = Path("metrics.prom")

    def read_alert_values():
        """Return the alert gauges in the output file as strings, so that NaN compares equal."""
        samples = parse_samples(output_path.read_text() if output_path.exists() else "")
        return [str(value) for series, value in samples.items() if series.startswith("alert")]

    def send_rows(text):
        """Append `text` to both possible sources: the log file and standard input."""
        log_directory.append_to_file(text)
        process.stdin.write(text)
        process.stdin.flush()

    flags = "--by", "h", "--above", 2000, "--stale", "2s", "--output", output_path, *FORMAT_FLAGS
    with log_directory.start_process("watch", *source_arguments, *flags) as process:
        send_rows("t,v,h\n" + format_log_rows(0, 9).replace("\n", ",a\n"))
        wait_until(lambda: read_alert_values() == ["0.0"])
        send_rows("9,5000,b\n")
        wait_until(lambda: read_alert_values() == ["nan", "1.0"])
        process.terminate()
        assert process.wait(60) == 0
    assert sorted(path.name for path in log_directory.path.iterdir()) == ["log", output_path.name]


def test_output_overwrites_neither_an_input_nor_a_state(log_directory):
    log_text = HEADER + format_log_rows(0, 9)
    log_directory.write_file(log_text)
    log_directory.run_watch()
    for path in "log", log_directory.state_path:
        log_directory.run_rejected_command("fit", "log", "--output", path, *FORMAT_FLAGS, status=2)
    assert log_directory.read_file().decode() == log_text


def test_follow_requires_an_output_file(run_cli):
    result = run_cli("watch", "cleanup.csv", "--follow", *FORMAT_FLAGS, status=2)
    assert "--follow requires --output" in result.err


def test_alerting_rules_in_the_manual_are_valid(tmp_path):
    page = (ROOT / "docs" / "prometheus.md").read_text(encoding="utf-8")
    rule_blocks = re.findall(r"```yaml\n(groups:.*?)```", page, re.DOTALL)
    assert rule_blocks
    rules_path = tmp_path / "rules.yml"
    for rules in rule_blocks:
        rules_path.write_text(rules)
        subprocess.run([find_program("promtool"), "check", "rules", rules_path], check=True)


@requires_posix
def test_gauges_round_trip_through_a_prometheus_server(log_directory):
    start_time = time.time()

    def publish_gauges_and_count_scrapes():
        """Write a gauge for each mount, which rises by its index per second; count its samples."""
        escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
        lines = [
            f'used{{mount="{mount.translate(escapes)}"}} {rate * (time.time() - start_time)}\n'
            for rate, mount in enumerate(SPECIAL_LABEL_VALUES)
        ]
        log_directory.write_file("".join(lines), "used.tmp")
        Path("used.tmp").replace("textfiles/used.prom")
        return min(fetch_values_by_mount(address, "count_over_time(used[1m])").values(), default=0)

    Path("textfiles").mkdir()
    with start_prometheus("textfiles") as address:
        wait_until(lambda: publish_gauges_and_count_scrapes() >= 30)
        response = fetch_response(
            address, "query_range", query="used", start=start_time, end=time.time() - 1, step=0.4
        )
        log_directory.write_file(response, "response.json")
        flags = "--above", 10**6, "--within", "4d", "--output", "textfiles/streamfit.prom"
        log_directory.run_cli("fit", "response.json", *flags, *FORMAT_FLAGS, status=3)
        assert_valid_metrics(log_directory.read_file("textfiles/streamfit.prom").decode())
        wait_until(lambda: fetch_values_by_mount(address, "streamfit_alert"))
        assert fetch_values_by_mount(address, "node_textfile_scrape_error") == {None: 0}
        alerts = fetch_values_by_mount(address, "streamfit_alert")
        rates = fetch_values_by_mount(address, "streamfit_rate_per_second")
    flat_mount, slowest_mount, *_, fastest_mount = SPECIAL_LABEL_VALUES
    assert [alerts[flat_mount], alerts[slowest_mount], alerts[fastest_mount]] == [0, 0, 1]
    assert [rates[mount] for mount in SPECIAL_LABEL_VALUES] == pytest.approx(range(5), rel=0.3)


def test_key_with_an_expired_window_stays_in_the_metrics(run_cli):
    arguments = *write_fleet_file(), "--window", "10m", "--above", 5, *FORMAT_FLAGS
    assert run_cli("watch", *arguments, status=3).out == run_cli("fit", *arguments, status=3).out


@pytest.mark.parametrize("invalid_flag", ["--bogus", "--within=1x", "--plot=p.png"])
def test_usage_error_replaces_the_previous_metrics(run_cli, invalid_flag):
    flags = "--above", 999, *FORMAT_FLAGS, "--label", "a=b", "--output", "metrics"
    run_cli("fit", "cleanup.csv", *flags)
    run_cli("fit", "cleanup.csv", *flags, invalid_flag, status=2)
    assert any(map(isnan, parse_samples(Path("metrics").read_text()).values()))


def test_error_empties_the_previous_json_output(run_cli):
    run_cli("fit", "cleanup.csv", "--json", "--output", "report.json")
    run_cli("fit", "missing", "--json", "--output", "report.json", status=1)
    assert Path("report.json").read_text() == ""


def test_run_that_cannot_lock_the_state_leaves_the_output_intact(run_cli):
    other_output = "# HELP streamfit_alert"
    Path("metrics").write_text(other_output)
    flags = "--state", "state", *FORMAT_FLAGS, "--output", "metrics"
    with lock_path("state"):
        run_cli("watch", "cleanup.csv", *flags, status=1)
    assert Path("metrics").read_text() == other_output


def test_waits_are_in_seconds_for_epoch_milliseconds(run_cli):
    path = write_csv("ms.csv", [((EPOCH + 60 * minute) * 1000, minute) for minute in range(31)])
    samples = parse_samples(run_cli("fit", path, "--until", 70, *FORMAT_FLAGS).out)
    assert samples["seconds_until_limit"] == 2400


def test_waits_are_infinite_for_a_crossing_in_the_past(run_cli):
    path = write_csv("falling.csv", enumerate([10, 9.1, 7.9, 7, 6.1, 5]))
    samples = parse_samples(run_cli("fit", path, "--until", 70, *FORMAT_FLAGS).out)
    assert {value for series, value in samples.items() if "until" in series} == {inf}
