"""Threads, interrupts and SIGKILL never lose, duplicate or partially add a point."""

import itertools
import random
import runpy
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
from support import ROOT, approx_digits

import streamfit
from streamfit import (
    DecayFit,
    Diagnostics,
    Grouped,
    LineFit,
    MultiFit,
    OutlierGate,
    PolyFit,
    RollingFit,
    Sample,
    WelfordFit,
)
from streamfit.core import accumulator, point_buffer


class SingleKeyGrouped(Grouped):
    """A `Grouped` that supplies a fixed key, so that it takes the calls of other accumulators."""

    def add(self, *point, at=None):
        if point[0] != "key":  # `Grouped.extend` calls this method with the key
            point = "key", *point
        super().add(*point)

    def extend(self, points):
        super().extend(("key", *point) for point in points)

    def add_columns(self, xs, ys):
        super().add_columns(["key"] * len(xs), xs, ys)


# The options are so large that no point is evicted, decayed or left out of the sample.
FIT_FACTORIES = {
    "LineFit": LineFit,
    "WelfordFit": WelfordFit,
    "span window": partial(RollingFit, span=1e12),
    "size window": partial(RollingFit, size=10**9),
    "polynomial window": partial(RollingFit, span=1e12, model=PolyFit(2)),
    "DecayFit": partial(DecayFit, 1e200),
    "PolyFit": partial(PolyFit, 2),
    "MultiFit": partial(MultiFit, 1),
    "Diagnostics": Diagnostics,
    "Sample": partial(Sample, 10**6),
    "Grouped": SingleKeyGrouped,
    "OutlierGate": lambda: OutlierGate(LineFit(), min_scale=1),
}
WRITE_METHODS = "add", "extend", "add_columns", "merge"
# The file name suffixes of the modules that update shared state.
STATEFUL_FILES = "accumulator.py", "point_buffer.py", "outlier_gate.py", "grouped.py"
SAVE_LOOP_SCRIPT = """
import sys, streamfit
fit = streamfit.load(sys.argv[1])
while True:
    fit.add(fit.n, 2 * fit.n + 1)
    streamfit.save(fit, sys.argv[1])
    print(fit.n, flush=True)
"""

for_each_factory = pytest.mark.parametrize("create_fit", FIT_FACTORIES.values(), ids=FIT_FACTORIES)
requires_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")


@pytest.fixture(autouse=True, params=["default_swap", "locked_swap"])
def select_swap_implementation(request, monkeypatch):
    """Run each test with this build's `compare_and_swap`, then with the free-threaded build's."""
    if request.param == "default_swap":
        return
    with monkeypatch.context() as patch:
        patch.setattr(sys, "_is_gil_enabled", lambda: False)
        namespace = runpy.run_path(point_buffer.__file__)
    assert namespace["compare_and_swap"] is not namespace["_swap_under_gil"]
    for module in accumulator, point_buffer:
        for name in "compare_and_swap", "IS_GIL_ENABLED":
            monkeypatch.setattr(module, name, namespace[name])


@pytest.fixture
def short_switch_interval():
    """Make the interpreter switch threads every 10 microseconds."""
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous_interval)


@pytest.fixture
def set_alarm_handler():
    """Provide a function that installs a SIGALRM handler, and restore the old one afterwards."""
    previous_handler = signal.getsignal(signal.SIGALRM)
    yield partial(signal.signal, signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous_handler)


def add_line_points(fit, xs, method, create_fit=None):
    """Add y = 2x + 1 at each of `xs` in order, using one of `WRITE_METHODS`.

    "merge" builds shards with `create_fit`. A size window cannot merge, and uses "add_columns".
    """
    if method == "add":
        for x in xs:
            fit.add(x, 2 * x + 1)
    elif method == "extend":
        fit.extend((x, 2 * x + 1) for x in xs)
    else:
        for start in range(0, len(xs), 70):
            batch_xs = xs[start : start + 70]
            batch_ys = [2 * x + 1 for x in batch_xs]
            if method == "add_columns" or "size" in fit.options:
                fit.add_columns(batch_xs, batch_ys)
            else:
                shard = create_fit()
                shard.add_columns(batch_xs, batch_ys)
                fit.merge(shard)


def assert_has_first_points(fit, count):
    """Assert that `fit` holds y = 2x + 1 exactly once for each x in `range(count)`."""
    assert fit.n == count
    if count < 4:
        return
    if isinstance(fit, Sample):
        assert sorted(zip(fit.xs, fit.ys)) == [(x, 2 * x + 1) for x in range(count)]
        return
    fit = fit["key"] if isinstance(fit, Grouped) else getattr(fit, "fit", fit)
    fit = getattr(fit, "model", fit)
    if hasattr(fit, "sxx"):
        expected_moments = (count - 1) / 2, count * (count**2 - 1) / 12, 2
        assert (fit.mean_x, fit.sxx, fit.slope) == approx_digits(expected_moments, 10)
    else:
        sequential_fit = fit.copy()
        sequential_fit.clear()
        add_line_points(sequential_fit, range(count), "extend")
        assert fit.to_dict()["state"]["sums"] == sequential_fit.to_dict()["state"]["sums"]


def run_with_preemption(fit, action, preempt, line_index, traced_files):
    """Call `action(fit)`, and call `preempt(fit)` before the traced line number `line_index`.

    Lines are counted from 0 as they execute, in files whose names end with one of `traced_files`.
    A KeyboardInterrupt from `preempt` aborts `action`. Return whether that line was reached.
    """
    line_counter = itertools.count()

    def trace_lines(frame, event, _):
        if not frame.f_code.co_filename.endswith(traced_files):
            return None
        if event == "line" and next(line_counter) == line_index:
            preempt(fit)
        return trace_lines

    sys.settrace(trace_lines)
    try:
        action(fit)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return next(line_counter) > line_index


def iter_preempted_fits(prepare_fit, action, preempt, traced_files=STATEFUL_FILES):
    """For each traced line that `action` executes, yield a new fit that was preempted there."""
    for line_index in itertools.count():
        fit = prepare_fit()
        if not run_with_preemption(fit, action, preempt, line_index, traced_files):
            assert line_index > 5
            return
        yield fit


@pytest.mark.parametrize("select_swap_implementation", ["default_swap"], indirect=True)
def test_every_stateful_file_exists():
    """A renamed module would otherwise drop out of the line-by-line tests without a failure."""
    for name in STATEFUL_FILES:
        assert list((ROOT / "streamfit").rglob(name))


@for_each_factory
@pytest.mark.parametrize("method", WRITE_METHODS)
@pytest.mark.parametrize(("initial_count", "is_flushed"), [(0, False), (30, True), (32, False)])
def test_write_and_query_at_every_line_of_a_write(create_fit, method, initial_count, is_flushed):
    """This fails if the comparison is removed from any compare-and-swap."""

    def prepare_fit():
        fit = create_fit()
        add_line_points(fit, range(initial_count), "add")
        if is_flushed:
            assert fit.n
        return fit

    def add_two_points(fit):
        add_line_points(fit, range(initial_count, initial_count + 2), method, create_fit)
        assert fit.n

    def add_third_point(fit):
        add_line_points(fit, [initial_count + 2], "add")
        assert fit.n

    for fit in iter_preempted_fits(prepare_fit, add_two_points, add_third_point):
        assert_has_first_points(fit, initial_count + 3)


@pytest.mark.parametrize("method", ["add", "add_columns"])
def test_gate_accepts_a_level_shift_atomically(method):
    ys = [x % 3 for x in range(40)] + [100 + x % 3 for x in range(5)]

    def prepare_gate():
        gate = OutlierGate(LineFit())
        gate.extend(enumerate(ys[:44]))
        return gate

    def add_confirming_point(gate):
        if method == "add":
            gate.add(44, ys[44])
        else:
            gate.add_columns([44], ys[44:])

    def assert_before_or_after_shift(gate):
        restored = streamfit.from_dict(gate.to_dict())
        assert (restored.n, restored.rejected) in [(40, 4), (45, 0)]

    def raise_interrupt(gate):
        assert_before_or_after_shift(gate)
        raise KeyboardInterrupt

    # point_buffer.py is not traced, because a trace function can raise where no signal can, which
    # would leave the lock of `compare_and_swap` held.
    traced_files = "accumulator.py", "outlier_gate.py"
    for gate in iter_preempted_fits(
        prepare_gate, add_confirming_point, raise_interrupt, traced_files
    ):
        assert_before_or_after_shift(gate)


def test_concurrent_prune_keeps_a_new_point():
    def prepare_grouped():
        grouped = Grouped(lambda: RollingFit(span=5), [("key", 0, 1)])
        grouped.advance(100)
        return grouped

    def add_point(grouped):
        grouped.add("key", 100, 1)

    for action, preempt in (add_point, Grouped.prune), (Grouped.prune, add_point):
        for grouped in iter_preempted_fits(prepare_grouped, action, preempt):
            assert grouped["key"].points() == [(100, 1)]


@for_each_factory
def test_concurrent_writer_and_reader_threads(create_fit, short_switch_interval):
    fit = create_fit()
    point_count, writer_count = 8000, 5
    writers_finished = threading.Event()

    def query_until_finished():
        previous_count = 0
        while not writers_finished.is_set():
            count = fit.copy().n
            assert count >= previous_count
            assert count < 2 or abs(getattr(fit, "slope", 2) - 2) < 1e-9
            previous_count = count

    readers = [threading.Thread(target=query_until_finished) for _ in range(2)]
    writers = [
        threading.Thread(
            target=add_line_points,
            args=(fit, range(offset, point_count, writer_count), method, create_fit),
        )
        for offset, method in zip(range(writer_count), itertools.cycle(WRITE_METHODS))
    ]
    for thread in readers + writers:
        thread.start()
    for thread in writers:
        thread.join()
    writers_finished.set()
    for thread in readers:
        thread.join()
    assert_has_first_points(fit, point_count)


@for_each_factory
@requires_timer
# Python discards an interrupt that is raised in a finalizer or a garbage collection callback.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_keyboard_interrupt_leaves_a_prefix_of_the_points(create_fit, set_alarm_handler):
    def raise_interrupt(*_):
        if is_armed:  # a signal that was delivered to another thread may be handled late
            raise KeyboardInterrupt

    set_alarm_handler(raise_interrupt)
    fit = create_fit()
    rng = random.Random(0)
    interrupt_count = 0
    for method in [*WRITE_METHODS, "add and query"] * 100:
        if fit.n > 500:
            fit = create_fit()
        xs = range(fit.n, fit.n + 20_000)
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 4e-4))
            if method == "add and query":
                for x in xs:
                    fit.add(x, 2 * x + 1)
                    assert fit.n
            else:
                add_line_points(fit, xs, method, create_fit)
            is_armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            is_armed = False
            interrupt_count += 1
        assert_has_first_points(fit, fit.n)
    assert interrupt_count > 250


@for_each_factory
@requires_timer
def test_signal_handler_can_save_during_any_call(create_fit, set_alarm_handler, tmp_path):
    fit = create_fit()
    saved_counts = []

    def save_and_verify(*_):
        streamfit.save(fit, tmp_path / "state.json")
        loaded_fit = streamfit.load(tmp_path / "state.json")
        assert_has_first_points(loaded_fit, loaded_fit.n)
        saved_counts.append(loaded_fit.n)
        signal.setitimer(signal.ITIMER_REAL, 3e-4 if len(saved_counts) < 12 else 0)

    set_alarm_handler(save_and_verify)
    signal.setitimer(signal.ITIMER_REAL, 3e-4)
    methods = itertools.cycle(WRITE_METHODS)
    point_count = 0
    while len(saved_counts) < 12:
        add_line_points(fit, range(point_count, point_count + 300), next(methods), create_fit)
        point_count += 300
    assert saved_counts == sorted(saved_counts)
    assert_has_first_points(fit, point_count)


# The child process imports its own `compare_and_swap`, so the locked variant would add nothing.
@pytest.mark.parametrize("select_swap_implementation", ["default_swap"], indirect=True)
def test_kill_during_save_leaves_a_valid_state_file(tmp_path):
    path = tmp_path / "state.json"
    streamfit.save(LineFit(), path)
    for attempt in range(10):
        command = [sys.executable, "-c", SAVE_LOOP_SCRIPT, path]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
            first_line = process.stdout.readline()
            time.sleep(attempt / 1500)
            process.kill()
            last_reported_count = int((first_line + process.stdout.read()).split()[-1])
        fit = streamfit.load(path)
        assert fit.n in (last_reported_count, last_reported_count + 1)
        assert_has_first_points(fit, fit.n)
