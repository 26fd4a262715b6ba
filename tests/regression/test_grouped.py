"""`Grouped`: keys, merges, concurrency and memory."""

import json
import pickle
import sys
import threading
import tracemalloc
from datetime import UTC, date, datetime, timedelta

import numpy
import pandas
import pytest
from support import generate_noisy_line
from test_laws import SUBJECTS, assert_same_fit, build_fit

import streamfit
from streamfit import (
    BadPointError,
    Grouped,
    LineFit,
    MergeError,
    RollingFit,
    StateError,
    WelfordFit,
)


@pytest.mark.parametrize(
    "subject",
    [subject for subject in SUBJECTS if subject.name != "Grouped"],
    ids=lambda subject: subject.name,
)
def test_grouped_supports_every_accumulator(subject):
    points = generate_noisy_line(60)
    rows = [("ab"[i % 2], *subject.adapt_point(*point)) for i, point in enumerate(points)]
    grouped = Grouped(lambda: subject.create_fit(), rows[:30])
    grouped = streamfit.from_dict(pickle.loads(pickle.dumps(grouped)).to_dict())
    grouped.add_columns(*map(list, zip(*rows[30:])))
    assert_same_fit(subject, grouped["a"], build_fit(subject, points[::2]))
    assert_same_fit(subject, grouped["b"], build_fit(subject, points[1::2]))
    grouped.add("new", *subject.adapt_point(1.0, 2.0))
    assert_same_fit(subject, grouped["new"], build_fit(subject, [(1.0, 2.0)]))


def test_keys_survive_a_json_round_trip():
    keys = [
        "1",
        1,
        -(2**80) - 1,
        ("1",),
        (1, ("a", 2**60 + 1), ()),
        "",
        "\ud800é\n",
        None,
        False,
        0.1,
        b"1",
        date(2026, 1, 1),
        (datetime(2026, 1, 1), timedelta(hours=1)),
        datetime(2026, 1, 1, 0, 0, 0, 5, tzinfo=UTC),
    ]
    rows = [(key, i, 0) for i, key in enumerate(keys)]
    grouped = Grouped(points=rows)
    loaded = streamfit.from_dict(json.loads(json.dumps(grouped.to_dict()), parse_int=float))
    assert sorted(map(repr, loaded)) == sorted(map(repr, keys))
    assert loaded == grouped
    assert Grouped(points=rows[::-1]).to_dict() == grouped.to_dict()
    assert list(streamfit.from_dict(Grouped(points=[(numpy.int64(7), 1, 2)]).to_dict())) == [7]
    with pytest.raises(StateError, match="cannot be saved"):
        Grouped(points=[(frozenset([1]), 1, 2)]).to_dict()


@pytest.mark.parametrize("row", [(["a"], 1, 2), (float("nan"), 1, 2), (pandas.NA, 1, 2), ("a", 1)])
def test_invalid_keys_and_rows_are_rejected_or_skipped(row):
    with pytest.raises(BadPointError, match="index 1"):
        Grouped(points=[("a", 0, 0), row])
    grouped = Grouped(points=[("a", 0, 0), row], skip_bad=True)
    assert (list(grouped), grouped.n, (grouped + grouped).skipped) == (["a"], 1, 2)


def test_failed_merge_changes_nothing():
    grouped = Grouped(points=[("a", 1, 1), ("b", 1, 1)])
    with pytest.raises(MergeError, match="key 'b'"):
        grouped.merge(Grouped(points=[("a", 2, 2), ("b", date(2026, 1, 1), 1)]))
    with pytest.raises(MergeError):
        grouped.merge(Grouped(WelfordFit))
    assert grouped == Grouped(points=[("a", 1, 1), ("b", 1, 1)])


def test_grouped_windows_support_at_advance_and_deletion():
    grouped = Grouped(lambda: RollingFit(span=10))
    grouped.add_columns(pandas.Series(["a", "a", "b"]), [1, 2, 3], [1, 3, 5], at=[0, 1, 8])
    assert {key: line.slope for key, line in grouped.result().items()} == {"a": 2}
    grouped.advance(15)
    assert (grouped["a"].n, grouped["b"].n, grouped.ready, "c" in grouped) == (0, 1, False, False)
    del grouped["a"]
    assert list(grouped) == ["b"]


def test_keys_do_not_share_the_object_that_the_factory_returns():
    shared_fit = LineFit()
    grouped = Grouped(lambda: shared_fit, [("a", 1, 1), ("b", 1, 1)])
    assert (grouped["a"].n, grouped["b"].n, shared_fit.n) == (1, 1, 0)


def test_concurrent_insertion_of_the_same_keys_loses_no_points():
    grouped = Grouped()
    original_interval = sys.getswitchinterval()
    rows = [(key, 1.0, 2.0) for key in range(3000)]
    threads = [threading.Thread(target=grouped.extend, args=[rows]) for _ in range(3)]
    threads.append(threading.Thread(target=grouped.add_columns, args=list(zip(*rows))))
    threads.append(threading.Thread(target=grouped.to_dict))
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(original_interval)
    assert [fit.n for fit in grouped.values()] == [4] * 3000


@pytest.mark.parametrize(
    ("key_count", "points_per_key", "max_bytes_per_key"), [(20, 1000, 4096), (1, 30_000, 65_536)]
)
def test_memory_per_key_stays_bounded(key_count, points_per_key, max_bytes_per_key):
    LineFit(generate_noisy_line(100)).result()  # excludes imports and caches from the trace
    tracemalloc.start()
    try:
        grouped = Grouped()
        peak_bytes = 0
        for i in range(points_per_key):
            for key in range(key_count):
                grouped.add(key, 1.76e9 + i / 7, i / 3)
            current_bytes, _ = tracemalloc.get_traced_memory()
            peak_bytes = max(peak_bytes, current_bytes)
    finally:
        tracemalloc.stop()
    assert peak_bytes / key_count < max_bytes_per_key
