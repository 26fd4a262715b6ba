"""Saving and loading: damaged states, size limits, atomic writes, and subclasses."""

import errno
import json
import os
import pickle
from contextlib import suppress

import pytest
from support import generate_noisy_line
from test_laws import build_fit, for_each_subject

import streamfit
from streamfit import LineFit, StateError
from streamfit.core.serialization.envelope import add_envelope

CORRUPT_VALUES = [
    None, -1, 1.5, 10**30, True, "", "x", "0x1p99999999999", "-0x1p0", "0x1p-1074", [], {}, [[]],
]  # fmt: skip


class NamedLineFit(LineFit):
    """A user's subclass, with an extra attribute and an incompatible constructor."""

    def __init__(self, name):
        super().__init__([(1, 2)])
        self.name = name


@pytest.fixture
def state_path(tmp_path):
    return tmp_path / "state.json"


def iter_json_locations(value):
    """Yield `(container, key)` for each nested value; of a long container, only its ends."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys if len(keys) < 12 else [keys[0], keys[-1]]:
            yield value, key
            yield from iter_json_locations(value[key])


def iter_loadable_corruptions(document):
    """Replace each value in `document` with each corrupt value, and yield the fits that still load.

    Asserts that the checksum detects every edit. With a recomputed checksum, loading must either
    raise `StateError` or give a usable fit.
    """
    for container, key in list(iter_json_locations(document)):
        original_value = container[key]
        for corrupt_value in CORRUPT_VALUES:
            container[key] = corrupt_value
            if corrupt_value != original_value:
                with pytest.raises(StateError):
                    streamfit.from_dict(document)
            try:
                fit = streamfit.from_dict(add_envelope(document))
            except StateError:
                continue
            assert fit.ready in (True, False)
            assert streamfit.from_dict(fit.to_dict()) == fit
            yield fit
        container[key] = original_value


@for_each_subject
def test_corrupt_state_raises_state_error_or_loads_consistently(subject):
    document = build_fit(subject, generate_noisy_line(7)).to_dict()
    assert all(fit.n <= 7 for fit in iter_loadable_corruptions(document))


def test_corrupt_pending_time_jump_or_gate_state_raises_state_error_or_stays_usable():
    points = [(x, x % 3) for x in range(25)]
    points_with_jumps = [*points[:20], (10**6, 1), *points[20:23], (10**7, 1), points[23]]
    gate = streamfit.OutlierGate(streamfit.DecayFit(9))
    gate.extend([*points, (25, 99)])
    window = streamfit.RollingFit(points_with_jumps, span=5)
    for fit in window, streamfit.DecayFit(5, points_with_jumps), gate:
        for loaded_fit in iter_loadable_corruptions(fit.to_dict()):
            with suppress(streamfit.BadPointError):
                loaded_fit.extend((x, 1) for x in range(24, 32))


@pytest.mark.parametrize(
    ("n", "sums"),
    [
        (0, [1, 0, 0, 0, 0, 0]),
        (3, [0, 0, 0, 0, 0, 0]),
        (3, [3, 6, 0, 11, 0, 0]),
        (3, [3, 0, 0, 2, 3, 2]),
        (1, [1, 0, 0, 1, 0, 0]),
        (2, [2, 0, 0, 2, 0, 2]),
    ],
)
def test_from_dict_rejects_impossible_sums(n, sums):
    state = {"n": n, "sums": [f"{total:#x}p0" for total in sums]}
    with pytest.raises(StateError, match="impossible"):
        streamfit.from_dict(add_envelope(LineFit([(1, 1)]).to_dict() | {"state": state}))


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        ({"format": 4}, "format 4 is newer"),
        ({"format": 0}, "format must be an integer from 1 to 3; got 0"),
        ({"kind": "Other"}, "kind='Other' is not an accumulator class"),
        ({"axes": []}, "axes has length 0, but the model needs 1"),
        ({"axes": ["metres"]}, "an axis must be null or one of .*; got 'metres'"),
        ({"skip_bad": 1}, "skip_bad must be true or false; got 1"),
        ({"skipped": -1}, "count must be a non-negative integer.*; got -1"),
        ({"state": {}}, "the key '.+' is missing"),
    ],
)
def test_from_dict_error_names_the_invalid_field(edit, expected_message):
    with pytest.raises(StateError, match=expected_message):
        streamfit.from_dict(add_envelope(LineFit().to_dict() | edit))


def test_newer_format_is_reported_before_the_checksum_is_verified():
    with pytest.raises(StateError, match="newer"):
        streamfit.from_dict(LineFit().to_dict() | {"format": 4})


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xfe\xfd",
        b"[]",
        b'{"format": 1, "kind"',
        b"[" * 10**6,
        b'{"format":' + b"9" * 10**5 + b"}",
    ],
    ids=lambda content: repr(content[:12]),
)
def test_load_error_names_the_damaged_file(state_path, content):
    state_path.write_bytes(content)
    with pytest.raises(StateError, match=r"state\.json"):
        streamfit.load(state_path)


@pytest.mark.parametrize(("kind", "size"), [("LineFit", 17 * 2**20), ("Grouped", 2**33)])
def test_load_rejects_an_oversized_file_without_reading_it(state_path, kind, size):
    with open(state_path, "wb") as file:
        file.write(json.dumps({"format": 1, "kind": kind}).encode())
        file.truncate(size)
    with pytest.raises(StateError, match="too large"):
        streamfit.load(state_path)


def test_load_checks_the_requested_kind(state_path):
    streamfit.save(LineFit(), state_path)
    assert streamfit.load(state_path, LineFit) == LineFit()
    with pytest.raises(StateError, match=r"state\.json is a saved LineFit, not a PolyFit"):
        streamfit.load(state_path, streamfit.PolyFit)


def test_equal_fits_save_identical_bytes(tmp_path):
    fit_after_removal = LineFit([(1e-300, 5), (3.0, 0.5), (1, 2)])
    fit_after_removal.remove(1e-300, 5)
    streamfit.save(fit_after_removal, tmp_path / "a")
    streamfit.save(LineFit([(1.0, 2.0), (3, 0.5)]), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_count_above_double_precision_survives_json_round_trip():
    fit = LineFit([(1, 2), (2, 3), (4, 4)])
    for _ in range(60):
        fit += fit
    fit.add(0, 0)
    document = json.loads(json.dumps(fit.to_dict()), parse_int=float)
    assert streamfit.from_dict(document).n == 3 * 2**60 + 1


def test_failed_save_keeps_the_old_file_and_removes_the_temporary_file(state_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    streamfit.save(LineFit([(1, 2)]), state_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"state\.json"):
        streamfit.save(LineFit(), state_path)
    assert os.listdir(state_path.parent) == ["state.json"]
    assert streamfit.load(state_path).n == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and symbolic links")
def test_save_preserves_permissions_and_follows_a_symlink(tmp_path):
    target_path, link_path = tmp_path / "target", tmp_path / "link"
    target_path.touch(mode=0o600)
    link_path.symlink_to("target")
    streamfit.save(LineFit([(1, 2)]), link_path)
    assert streamfit.load(target_path).n == 1
    assert target_path.stat().st_mode & 0o777 == 0o600


def test_copy_and_pickle_preserve_a_subclass_and_its_attributes():
    fit = NamedLineFit("boiler")
    for restored in fit.copy(), pickle.loads(pickle.dumps(fit)):
        assert (type(restored), restored.name, restored.n) == (NamedLineFit, "boiler", 1)
