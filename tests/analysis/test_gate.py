"""`OutlierGate`: which readings it rejects, during and after the warm-up, and after a restore."""

import pickle
import random
from datetime import datetime, timedelta

import pytest
from support import approx_digits

import streamfit
from streamfit import (
    DecayFit,
    Diagnostics,
    LineFit,
    MultiFit,
    OutlierGate,
    PolyFit,
    RollingFit,
    Sample,
    WelfordFit,
)

FIRST_SPIKE_INDEX = 30  # after the default warm-up of 20
SPIKE_PERIOD = 15


def add_readings(gate, ys, start=0):
    """Add `ys` at consecutive x from `start`, and return whether each one was accepted."""
    return [gate.add(x, y) for x, y in enumerate(ys, start)]


def find_rejected_indices(gate, ys):
    """Add `ys` at x = 0, 1, 2 and so on, and return the indices of those that were rejected."""
    return [index for index, is_accepted in enumerate(add_readings(gate, ys)) if not is_accepted]


def generate_noise(count, level=0.0, seed=0):
    """Return normal values with mean `level` and standard deviation 1."""
    rng = random.Random(seed)
    return [level + rng.gauss(0, 1) for _ in range(count)]


def generate_quantized_noise(count, level):
    """Return values that equal `level` 80% of the time, and otherwise differ from it by 0.5."""
    rng = random.Random(2)
    return [level + rng.choice([0] * 8 + [0.5, -0.5]) for _ in range(count)]


def list_spike_indices(count):
    """Return the indices at which `add_spikes` changes a list of `count` values."""
    return list(range(FIRST_SPIKE_INDEX, count, SPIKE_PERIOD))


def add_spikes(ys, height):
    """Return a copy of `ys` with `height` added at regular intervals after the warm-up."""
    spiked_ys = list(ys)
    for index in list_spike_indices(len(ys)):
        spiked_ys[index] += height
    return spiked_ys


@pytest.mark.parametrize(
    "fit",
    [
        LineFit(),
        WelfordFit(),
        RollingFit(size=10),
        DecayFit(30),
        PolyFit(2),
        MultiFit(1),
        Sample(9),
        Diagnostics(),
    ],
    ids=repr,
)
def test_only_spikes_are_rejected_for_any_accumulator(fit):
    ys = [y + 0.5 * x + (40 if x % 50 == 49 else 0) for x, y in enumerate(generate_noise(600))]
    gate = OutlierGate(fit)
    assert find_rejected_indices(gate, ys) == list(range(49, 600, 50))
    assert gate.rejected == 12
    assert gate.fit == fit


def test_spike_during_warmup_is_accepted_without_inflating_the_noise_estimate():
    gate = OutlierGate(LineFit())
    assert all(add_readings(gate, [*generate_noise(5), 1e6, *generate_noise(300)]))
    assert not gate.add(306, 12)


@pytest.mark.parametrize("level", [20.0, 0.0])
def test_small_changes_are_accepted_after_a_run_of_identical_readings(level):
    rng = random.Random(1)
    noisy_ys = [level + rng.choice([0, 0, 0, 0.1, -0.1]) for _ in range(300)]
    gate = OutlierGate(LineFit())
    assert all(add_readings(gate, [level] * 500 + noisy_ys + [level] * 1000 + noisy_ys))
    assert not gate.add(2100, level + 5)


def test_spike_on_a_constant_signal_is_rejected():
    assert find_rejected_indices(OutlierGate(LineFit()), [20.0] * 50 + [500, 20.0]) == [50]


def test_spike_on_an_exact_line_is_rejected():
    ys = [0.1 * x for x in range(900)] + [500]
    assert find_rejected_indices(OutlierGate(LineFit()), ys) == [900]


def test_min_scale_sets_the_threshold_on_a_constant_signal():
    gate = OutlierGate(LineFit(), min_scale=1)
    assert find_rejected_indices(gate, [0] * 50 + [3, 0, 99]) == [52]


def test_level_shift_is_accepted_without_inflating_the_noise_estimate():
    ys = generate_noise(300) + generate_noise(300, level=100, seed=1)
    gate = OutlierGate(LineFit(), patience=5)
    assert add_readings(gate, ys) == [True] * 300 + [False] * 4 + [True] * 296
    assert gate.rejected == 0
    assert gate.fit == LineFit(enumerate(ys))
    assert not gate.add(600, 110)


@pytest.mark.parametrize(
    "fit",
    [
        LineFit(enumerate(generate_noise(50))),
        WelfordFit(enumerate(generate_noise(50))),
        RollingFit(enumerate(generate_noise(50)), size=40),
    ],
    ids=repr,
)
def test_existing_points_of_the_fit_count_as_the_warmup(fit):
    gate = streamfit.from_dict(OutlierGate(fit).to_dict())
    assert add_readings(gate, [30, 1], start=50) == [False, True]


def test_restored_gate_continues_a_run_of_rejections():
    ys = generate_noise(50) + generate_noise(20, level=100)
    timestamps = [datetime(2026, 1, 1) + timedelta(minutes=index) for index in range(70)]
    uninterrupted = OutlierGate(DecayFit(600))
    uninterrupted.add_columns(range(70), ys, at=timestamps)
    saved = OutlierGate(DecayFit(600))
    saved.extend(enumerate(ys[:53]), at=timestamps[:53])
    for restored in streamfit.from_dict(saved.to_dict()), pickle.loads(pickle.dumps(saved)):
        assert restored.rejected == 3
        restored.extend(enumerate(ys[53:], 53), at=timestamps[53:])
        assert restored.n == 70
        assert restored.result().slope == approx_digits(uninterrupted.result().slope)


def test_saved_gate_uses_the_released_keys():
    saved = OutlierGate(LineFit()).to_dict()
    assert {"model", "fit", "judge", "held", "rejected"} <= saved.keys()
    assert list(saved["model"]) == ["z", "warmup", "min_scale", "patience"]


@pytest.mark.parametrize("create_fit", [LineFit, lambda: PolyFit(2)], ids=["line", "polynomial"])
@pytest.mark.parametrize(
    ("base_ys", "spike_height"),
    [
        pytest.param([85, *generate_quantized_noise(400, 20)], 65, id="first outlier"),
        pytest.param(
            [85, *[20] * 30, *generate_quantized_noise(400, 20)], 10, id="outlier, then constant"
        ),
        pytest.param([0] * 400, 65535, id="constant zero"),
        pytest.param([0, 0, 65535, 0, 0, 0, 65535, *[0] * 400], 65535, id="zero with outliers"),
        pytest.param([*generate_noise(5), 1e6, 1e6, *generate_noise(400)], 12, id="two outliers"),
    ],
)
def test_outliers_during_warmup_do_not_mask_later_spikes(create_fit, base_ys, spike_height):
    ys = add_spikes(base_ys, spike_height)
    assert find_rejected_indices(OutlierGate(create_fit()), ys) == list_spike_indices(len(ys))


@pytest.mark.parametrize("zero_index", [0, 7, 22, 100])
@pytest.mark.parametrize("slope", [0, 5])
def test_one_zero_timestamp_does_not_mask_spikes(zero_index, slope):
    timestamps = [1.76e9 + index for index in range(300)]
    timestamps[zero_index] = 0
    ys = add_spikes([y + slope * index for index, y in enumerate(generate_noise(300))], 12)
    gate = OutlierGate(LineFit())
    rejected_indices = {index for index, y in enumerate(ys) if not gate.add(timestamps[index], y)}
    expected_indices = set(list_spike_indices(300))
    if zero_index >= 20:  # after the warm-up, the timestamp itself is an outlier
        expected_indices.add(zero_index)
    assert rejected_indices == expected_indices


def test_readings_after_a_long_gap_are_all_accepted():
    gate = OutlierGate(LineFit())
    add_readings(gate, generate_noise(50))
    add_readings(gate, generate_noise(50), start=10**6)
    assert (gate.n, gate.rejected) == (100, 0)


def test_fast_path_for_a_line_matches_the_general_path():
    rng = random.Random(5)
    ys = [rng.gauss(0, 1) * rng.choice([1] * 9 + [4]) for _ in range(100)]
    rejected_indices = find_rejected_indices(OutlierGate(LineFit(), z=2.5), ys)
    assert rejected_indices == find_rejected_indices(OutlierGate(PolyFit(1), z=2.5), ys)
    assert rejected_indices


def test_two_gates_share_one_fit_but_not_their_detectors():
    fit = LineFit()
    low_gate, high_gate = OutlierGate(fit), OutlierGate(fit)
    for x, y in enumerate(generate_noise(50)):
        assert low_gate.add(x, y)
        assert high_gate.add(x, y + 100)
    assert not low_gate.add(50, 100)
    assert high_gate.add(50, 100)
    assert fit.n == 101
