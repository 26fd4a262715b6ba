"""Groups of synthetic hosts: ranking by urgency, the table of keys, and restoring their states."""

import random

import pytest
from support import make_hourly_points, write_csv

import streamfit
from streamfit import Alert, Grouped, LineFit, MergeError, RollingFit, Trend

# The initial level and the hourly rate of each host.
HOST_TRENDS = {
    "a-flat": (20, 0),
    "b-slow": (50, 0.05),
    "c-full": (92, 0),
    "d-soon": (60, 0.6),
    "e-fuller": (99, 0),
    "f-sooner": (55, 0.8),
    "g-high": (80, 0),
}
HOSTS_BY_URGENCY = ["e-fuller", "c-full", "f-sooner", "d-soon", "b-slow", "g-high", "a-flat"]
HEADER = "host,t,v"
COLUMN_FLAGS = "-x", "t", "-y", "v", "--by", "host"


def generate_fleet_rows():
    """Return 40 noisy hourly `(host, x, y)` rows for each host in `HOST_TRENDS`."""
    rng = random.Random(1)
    rows = []
    for host, (level, rate) in HOST_TRENDS.items():
        ys = [level + rate * hour + rng.gauss(0, 0.05) for hour in range(40)]
        rows += [(host, x, y) for x, y in make_hourly_points(ys)]
    return rows


def list_first_cells(lines):
    return [line.split()[0] for line in lines]


def test_rank_puts_the_most_urgent_key_first():
    [single_point] = make_hourly_points([5])
    fleet = Grouped(Trend, [*generate_fleet_rows(), ("new", *single_point)])
    alert = Alert(above=90, within=86400)
    ranked = alert.rank(fleet)
    assert [key for key, _ in ranked] == [*HOSTS_BY_URGENCY[:4], "new", *HOSTS_BY_URGENCY[4:]]
    assert all(status == alert.check(fleet[key]) for key, status in ranked)

    much_later, _ = make_hourly_points([0] * 900)[-1]
    _, least_urgent_status = alert.rank(fleet, now=much_later)[-1]
    assert least_urgent_status.state == "unknown"


def test_rank_rejects_a_single_fit():
    with pytest.raises(TypeError, match="fleet must be a Grouped"):
        Alert(above=90).rank(Trend())


@pytest.mark.parametrize(
    ("queries", "status"), [(("--above", 90, "--within", "1d"), 3), (("--until", 90), 0)], ids=str
)
def test_table_has_one_row_for_each_key_by_urgency(run_cli, queries, status):
    inputs = write_csv("fleet.csv", generate_fleet_rows(), HEADER), *COLUMN_FLAGS
    result = run_cli("fit", *inputs, *queries, "--predict", "+1d", "--save", "state", status=status)
    assert list_first_cells(result.lines) == ["host", *HOSTS_BY_URGENCY, "7"]
    for command in ("fit", *inputs), ("watch", *inputs), ("merge", "state"):
        arguments = *command, *queries, "--top", 3
        _, *table_rows, _ = run_cli(*arguments, status=status).lines
        assert list_first_cells(table_rows) == HOSTS_BY_URGENCY[:3]
        records = run_cli.json(*arguments, status=status)
        assert [record["key"] for record in records] == sorted(HOSTS_BY_URGENCY[:3])


def test_top_requires_a_threshold(run_cli):
    path = write_csv("fleet.csv", generate_fleet_rows(), HEADER)
    assert "--top requires" in run_cli("fit", path, *COLUMN_FLAGS, "--top", 3, status=2).err


def test_table_escapes_control_characters_in_keys(run_cli):
    path = write_csv("fleet.csv", [('"a\x1b[2J\nb"', t, t) for t in range(5)], HEADER)
    assert run_cli("fit", path, *COLUMN_FLAGS, "--until", 9).lines[1].startswith(r"a\x1b[2J\nb ")


def test_grouped_accepts_copies_of_saved_members_with_the_same_model():
    fleet = Grouped(Trend, generate_fleet_rows())
    saved = {key: fit.to_dict() for key, fit in fleet.items()}
    restored = Grouped(Trend, {key: streamfit.from_dict(state) for key, state in saved.items()})
    assert restored == fleet == Grouped(Trend, fleet)

    restored["new"] = fleet["a-flat"]
    restored.add("new", *make_hourly_points([0])[0])
    assert restored["new"].n == 41
    assert fleet["a-flat"].n == 40

    windows = Grouped(lambda: RollingFit(size=5))
    for grouped, member in (restored, LineFit()), (restored, saved), (windows, RollingFit(size=6)):
        with pytest.raises(MergeError, match="key 'x' must be a"):
            grouped["x"] = member
        assert "x" not in grouped
