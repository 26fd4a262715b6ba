"""Prometheus API responses. series/query_range.json is a real one; the others are synthetic."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EPOCH, run_python

from streamfit.io.parsing import prometheus

DEFAULT_SERIES_NAME = '{instance="a:9100",job="node"}'


def write_response(path, *series, **extra_fields):
    """Write a successful range query response that contains `series`, and return `path`."""
    data = {"resultType": "matrix", "result": list(series)}
    Path(path).write_text(json.dumps({"status": "success", "data": data, **extra_fields}))
    return path


def make_series(start, stop, increment=1, **labels):
    """Return a series with the value `increment * i`, every 15 s, for i in `range(start, stop)`."""
    values = [[EPOCH + 15 * i + 0.123, str(increment * i)] for i in range(start, stop)]
    return {"metric": labels or {"job": "node", "instance": "a:9100"}, "values": values}


def test_real_response_alerts_only_for_the_series_above_the_threshold(run_cli):
    result = run_cli("fit", "query_range.json", "--above", 100000, status=3)
    assert result.err.count("ALERT") == result.err.count('dir="root"') == 1
    text = Path("query_range.json").read_text()
    piped = run_python("-m", "streamfit", "fit", "--above", 100000, input=text, check=False)
    assert (piped.returncode, piped.stdout) == (3, result.out)


@pytest.mark.parametrize("variant", ["indented", "sorted", "reversed", "bom", "gzip", "utf-16"])
def test_reformatted_response_gives_the_same_fits(run_cli, variant):
    order_keys = reversed if variant == "reversed" else list
    original_text = Path("query_range.json").read_text()
    document = json.loads(original_text, object_pairs_hook=lambda pairs: dict(order_keys(pairs)))
    text = json.dumps(document, indent=2, sort_keys=variant == "sorted").replace("\n", "\r\n")
    if variant == "bom":
        text = "\ufeff" + text
    encoding = "utf-16" if variant == "utf-16" else "utf-8"
    data = text.encode(encoding)
    path = Path("response.json.gz" if variant == "gzip" else "response.json")
    path.write_bytes(gzip.compress(data) if variant == "gzip" else data)
    expected_fits = run_cli.json("fit", "query_range.json")
    assert run_cli.json("fit", path, "--encoding", encoding) == expected_fits


def test_samples_in_overlapping_responses_count_once(run_cli):
    [expected] = run_cli.json("fit", write_response("complete", make_series(0, 90)))
    assert (expected["key"], expected["n"], expected["slope"]) == (DEFAULT_SERIES_NAME, 90, 1 / 15)
    assert expected["forecast"]["now"].endswith(".123000+00:00")

    paths = write_response("b", make_series(40, 90)), write_response("a", make_series(0, 50))
    Path("concatenated").write_text("".join(Path(path).read_text() for path in paths))
    assert run_cli.json("fit", *paths) == run_cli.json("fit", "concatenated") == [expected]

    for path in *paths, write_response("c", make_series(50, 90)):
        run_cli("fit", path, "--save", f"{path}.state")
    assert "same rows" in run_cli("merge", "a.state", "b.state", status=1).err
    assert run_cli.json("merge", "c.state", "a.state") == [expected]


def test_merge_error_does_not_blame_a_state_that_has_no_overlap(run_cli):
    for name, start, stop in ("a", 0, 30), ("b", 30, 60), ("c", 50, 90):
        run_cli("fit", write_response(name, make_series(start, stop)), "--save", f"{name}.state")
    error = run_cli("merge", "a.state", "b.state", "c.state", status=1).err
    assert "an earlier state and c.state contain some of the same rows" in error


def test_non_finite_and_histogram_samples_are_skipped_and_reported(run_cli):
    series = make_series(0, 6)
    for index, value in enumerate(["NaN", "+Inf", "2e-07"]):
        series["values"][index][1] = value
    histogram = {"metric": {"le": "x"}, "histograms": [[EPOCH, {"count": "1", "sum": "2"}]]}
    path = write_response("response", series, histogram, warnings=["one store\x1b was down"])
    result = run_cli("fit", path, "--above", 99, "--json", status=1)
    assert [(fit["n"], fit["skipped"]) for fit in map(json.loads, result.lines)] == [(4, 2), (0, 1)]
    for message in "store\\x1b was down", "histogram", "no verdict":
        assert message in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"status":"success","data":{"resultType":"matrix","result":[]}}', "matched no series"),
        ('{"status":"error","errorType":"bad_data","error":"1:4: parse error"}', "parse error"),
        ('{"status":"success","data":{"resultType":"vector","result":[]}}', "query_range"),
        ('{"status":"success","data":{"resultType":"matrix","result":[{"met', "truncated"),
        ('{"status":"success","data":{"resultType":"matrix","result":[1]}}', "no samples"),
        ('{"data":{"result":[{"metric":{},"values":[[1e300,"1"]]}]}}', "not a valid reply"),
        ('{"data":{"result":[{"metric":{},"values":[[1,"one"]]}]}}', "not a valid reply"),
        ('{"data":{"resultType":"matrix","result":[]}}', "has no field 'status'"),
        ('{"status":"partial","data":{"resultType":"matrix"}}', "the query failed: partial"),
        ("", "no reading"),
    ],
)
def test_failed_or_empty_query_is_never_reported_as_clear(run_cli, text, message):
    Path("response").write_text(text)
    Path("metrics.prom").write_text("streamfit_alert 0\n")
    command = "fit", "response", "--above", 9
    assert message in run_cli(*command, status=1).err
    assert run_cli(*command, "--format", "nagios", status=3).out.startswith("STREAMFIT UNKNOWN: ")
    run_cli(*command, "--format", "prometheus", "--output", "metrics.prom", status=1)
    assert "\nstreamfit_alert NaN\n" in Path("metrics.prom").read_text()


def test_by_selects_labels_but_never_pools_series(run_cli):
    path = write_response(
        "response",
        make_series(0, 9, increment=1, host="a", job="j"),
        make_series(0, 9, increment=2, host="b", job="j"),
    )
    assert [fit["key"] for fit in run_cli.json("fit", path, "--by", "host")] == ["a", "b"]
    for flags in ("--by", "job"), ("--by", "rack"), ("-y", "value"), ("--plot", "plot.svg"):
        run_cli("fit", path, *flags, status=2)
    run_cli("fit", write_response("one_series", make_series(0, 9)), "--plot", "plot.svg")
    assert "only fit and backtest" in run_cli("watch", path, status=1).err
    assert len(run_cli.json("backtest", path, "--above", 7, "--within", "1m")) == 2


def test_json_log_with_a_status_field_is_not_a_response(run_cli):
    template = '{{"status": "error", "errorType": "disk", "t": {0}, "v": {0}}}\n'
    Path("log").write_text("".join(map(template.format, range(5))))
    assert run_cli.json("fit", "log", "-x", "t", "-y", "v")[0]["n"] == 5


def test_response_over_the_size_limit_is_rejected(run_cli, monkeypatch):
    monkeypatch.setattr(prometheus, "MAX_INPUT_BYTES", 1000)
    assert "is limited" in run_cli("fit", "query_range.json", status=1).err


@given(st.dictionaries(st.sampled_from(["__name__", "a"]) | st.text(), st.text(min_size=1)))
def test_labels_round_trip_through_the_series_name(labels):
    assert prometheus.parse_series_labels(prometheus.format_series_name(labels)) == labels


def test_one_failed_query_among_several_fails_the_run(run_cli):
    valid_path = write_response("valid", make_series(0, 9))
    Path("empty").write_text("")
    for failed_path in "empty", write_response("no_series"):
        assert failed_path in run_cli("fit", valid_path, failed_path, "--above", 99, status=1).err
