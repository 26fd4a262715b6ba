"""Unit tests of `LogSession`, with a simulated clock and a listener that records its events."""

import os
import sys
from contextlib import ExitStack
from itertools import islice

import pytest
from logs_support import HEADER, format_log_rows, make_log_points

from streamfit import Grouped, LineFit, ReadError, RollingFit
from streamfit.io.parsing.options import ReadOptions
from streamfit.monitoring.ingestion import checkpointer
from streamfit.monitoring.ingestion.checkpointer import TailOptions
from streamfit.monitoring.ingestion.session import (
    BatchAdded,
    BatchStarted,
    Heartbeat,
    KeyExpired,
    LogSession,
    Notice,
    PollStarted,
    RowAdded,
)
from streamfit.monitoring.ingestion.state import MonitorState

START_TIME = 1_800_000_000.0  # Unix seconds
POLL_INTERVAL = 0.25  # seconds; exact in binary, and a quarter of the minimum save interval
KEYED_HEADER = "t,v,host\n"


class SimulatedClock:
    """A `SystemClock` that advances only in `sleep`, which returns at once."""

    def __init__(self):
        self.elapsed_seconds = 0.0

    def time(self):
        return START_TIME + self.elapsed_seconds

    def monotonic(self):
        return self.elapsed_seconds

    def sleep(self, seconds):
        self.elapsed_seconds += seconds


class RecordingListener:
    """A `SessionListener` that records each event, and then calls any callback for its type."""

    def __init__(self):
        self.is_stopped = False
        self.row_event_interval = 0
        self.allows_expiry = True
        self.events = []
        self.callbacks = {}

    def handle_event(self, event):
        self.events.append(event)
        if callback := self.callbacks.get(type(event)):
            callback(event)

    def list_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def pop_event_types(self):
        """Return the types of the recorded events in order, and clear the record."""
        event_types = [type(event) for event in self.events]
        self.events.clear()
        return event_types

    def stop_session(self, _event):
        self.is_stopped = True


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def listener():
    return RecordingListener()


@pytest.fixture
def create_session(log_directory, clock, listener):
    """A factory that returns a session and its state. It closes the sessions after the test."""

    def create_session(fit=None, path="log", is_saved=False, retired_keys=()):
        """Start from `fit` (a `LineFit` by default), or with `is_saved` from the state file."""
        if is_saved:
            state = MonitorState.load_file("s")
        else:
            state = MonitorState.from_fit(LineFit() if fit is None else fit)
        key_column = "host" if state.monitor.is_keyed else None
        read_options = ReadOptions.from_arguments("t", "v", None, key_column, ())
        options = TailOptions(path, read_options, state_path="s")
        session = LogSession(state, options, is_saved, listener, retired_keys, clock)
        sessions.callback(session.close)
        return session, state

    with ExitStack() as sessions:
        yield create_session


@pytest.fixture
def save_times(clock, monkeypatch):
    """The elapsed seconds at each write of the state file."""
    times = []
    save_file = MonitorState.save_file

    def record_save(state, *arguments):
        times.append(clock.elapsed_seconds)
        save_file(state, *arguments)

    monkeypatch.setattr(MonitorState, "save_file", record_save)
    return times


@pytest.fixture
def stdin_writer(monkeypatch):
    """The unbuffered write end of a pipe that replaces standard input."""
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor) as read_end, open(write_descriptor, "wb", buffering=0) as write_end:
        monkeypatch.setattr(sys, "stdin", read_end)
        yield write_end


def run_polls(polls, count):
    """Advance the generator of `follow_file` by `count` checks."""
    assert len(list(islice(polls, count))) == count


def format_keyed_rows(start, stop, keys):
    return "".join(f"{t},{t},{key}\n" for t in range(start, stop) for key in keys)


def create_keyed_window():
    return Grouped(lambda: RollingFit(span=5))


# Order of events


def test_poll_sends_batch_events_around_adding_the_rows(log_directory, create_session, listener):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, state = create_session()
    point_counts = []

    def record_point_count(_event):
        point_counts.append(state.monitor.fit.n)

    listener.callbacks = {BatchStarted: record_point_count, BatchAdded: record_point_count}
    session.poll_file()
    assert listener.pop_event_types() == [PollStarted, BatchStarted, BatchAdded]
    assert point_counts == [0, 5]


def test_poll_without_new_rows_sends_no_batch_events(log_directory, create_session, listener):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, _ = create_session()
    session.poll_file()
    listener.events.clear()
    session.poll_file()
    assert listener.pop_event_types() == [PollStarted]


def test_batch_events_count_skipped_rows(log_directory, create_session, listener):
    log_directory.write_file(HEADER + "1,2\n2,NA\n3,6\n")
    session, _ = create_session()
    session.poll_file()
    [started] = listener.list_events(BatchStarted)
    assert started.statistics.missing_count == 1
    assert listener.list_events(BatchAdded) == [BatchAdded(row_count=3, skipped_count=1)]


def test_row_events_identify_the_latest_row_of_each_key(log_directory, create_session, listener):
    log_directory.write_file(KEYED_HEADER + "1,10,a\n1,20,b\n2,11,a\n")
    listener.row_event_interval = 1
    session, _ = create_session(Grouped(LineFit))
    session.poll_file()
    assert listener.list_events(RowAdded) == [
        RowAdded("a", (1, 10), row_count=1, is_latest=False),
        RowAdded("b", (1, 20), row_count=1, is_latest=True),
        RowAdded("a", (2, 11), row_count=1, is_latest=True),
    ]
    assert listener.pop_event_types() == [PollStarted, BatchStarted, *[RowAdded] * 3, BatchAdded]


def test_row_event_interval_continues_across_batches(log_directory, create_session, listener):
    listener.row_event_interval = 3
    session, state = create_session()
    point_counts = []
    listener.callbacks[RowAdded] = lambda _: point_counts.append(state.monitor.fit.n)
    for text in HEADER + format_log_rows(0, 7), format_log_rows(7, 12):
        log_directory.append_to_file(text)
        session.poll_file()
    assert point_counts == [3, 6, 7, 9, 12]  # every third row, and the last of each batch
    assert [event.row_count for event in listener.list_events(RowAdded)] == [3, 3, 1, 2, 3]


def test_notice_repeats_only_after_new_rows(log_directory, create_session, listener):
    log_directory.write_file(HEADER + format_log_rows(0, 5) + "5,")
    session, _ = create_session()
    session.poll_file()
    assert listener.pop_event_types() == [PollStarted, BatchStarted, BatchAdded, Notice]
    session.poll_file()
    assert listener.pop_event_types() == [PollStarted]
    log_directory.append_to_file("1014\n6,")
    session.poll_file()
    assert listener.pop_event_types() == [PollStarted, BatchStarted, BatchAdded, Notice]


def test_untracked_read_records_no_checkpoint(log_directory, create_session, listener):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, state = create_session()
    session.read_untracked(lambda batches: next(batches, None))
    assert listener.pop_event_types() == [BatchStarted, BatchAdded]
    assert state.monitor.fit.n == 5
    assert state.checkpoint_list.checkpoints == []


# Stopping and errors


def test_stop_completes_the_batch_and_saves_a_resumable_state(
    log_directory, create_session, listener
):
    log_directory.write_file(HEADER + format_log_rows(0, 20_000))  # several batches
    session, _ = create_session()
    listener.callbacks[BatchStarted] = listener.stop_session
    assert list(session.follow_file(POLL_INTERVAL)) == []
    [batch] = listener.list_events(BatchAdded)
    assert session.is_consistent
    session.save_state()
    assert log_directory.count_saved_points() == batch.row_count < 20_000

    listener.is_stopped = False
    listener.callbacks.clear()
    resumed_session, _ = create_session(is_saved=True)
    resumed_session.poll_file()
    resumed_session.save_state()
    assert log_directory.has_exact_points(make_log_points(0, 20_000))


def test_invalid_row_leaves_the_session_consistent(log_directory, create_session):
    log_directory.write_file(HEADER + format_log_rows(0, 5) + "5,oops\n")
    session, state = create_session()
    with pytest.raises(ReadError, match="line 7"):
        session.poll_file()
    assert session.is_consistent
    assert state.monitor.fit.n == 5


def test_error_within_a_batch_makes_the_session_inconsistent(
    log_directory, create_session, listener
):
    def raise_broken_pipe(_event):
        raise BrokenPipeError

    log_directory.write_file(HEADER + format_log_rows(0, 5))
    listener.row_event_interval = 1
    listener.callbacks[RowAdded] = raise_broken_pipe
    session, _ = create_session()
    with pytest.raises(BrokenPipeError):
        session.poll_file()
    assert not session.is_consistent


# Saving


def test_single_poll_saves_only_on_request(log_directory, create_session, clock, save_times):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, _ = create_session()
    clock.sleep(60)
    session.poll_file()
    assert save_times == []
    session.save_state()
    assert log_directory.has_exact_points(make_log_points(0, 5))


def test_unchanged_state_is_not_saved_again(log_directory, create_session, save_times):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, _ = create_session()
    run_polls(session.follow_file(POLL_INTERVAL), 20)
    session.save_state()
    resumed_session, _ = create_session(is_saved=True)
    resumed_session.poll_file()
    resumed_session.save_state()
    assert save_times == [0]


def test_follow_saves_at_once_and_then_every_second(log_directory, create_session, save_times):
    log_directory.write_file(HEADER)
    session, _ = create_session()
    polls = session.follow_file(POLL_INTERVAL)
    saved_counts = []
    for t in range(10):
        log_directory.append_to_file(format_log_rows(t, t + 1))
        next(polls)
        saved_counts.append(log_directory.count_saved_points())
    assert save_times == [0, 1, 2]
    assert saved_counts == [1, 1, 1, 1, 5, 5, 5, 5, 9, 9]


def test_follow_saves_pending_rows_while_idle(log_directory, create_session, save_times):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, _ = create_session()
    polls = session.follow_file(POLL_INTERVAL)
    next(polls)
    log_directory.append_to_file(format_log_rows(5, 8))
    run_polls(polls, 12)
    assert save_times == [0, 1]
    assert log_directory.has_exact_points(make_log_points(0, 8))


def test_follow_saves_between_the_batches_of_a_long_poll(
    log_directory, create_session, listener, clock
):
    log_directory.write_file(HEADER + format_log_rows(0, 20_000))
    session, state = create_session()
    counts = []

    def record_counts_and_sleep(_event):
        counts.append((log_directory.count_saved_points(), state.monitor.fit.n))
        clock.sleep(1)

    listener.callbacks[BatchStarted] = record_counts_and_sleep
    session.poll_file(is_following=True)
    assert len(counts) > 1
    assert all(saved_count == added_count for saved_count, added_count in counts)


def test_slow_save_lengthens_the_save_interval(
    log_directory, create_session, clock, save_times, monkeypatch
):
    save_file = MonitorState.save_file

    def save_slowly(state, *arguments):
        save_file(state, *arguments)
        clock.sleep(0.5)

    monkeypatch.setattr(MonitorState, "save_file", save_slowly)
    log_directory.write_file(HEADER)
    session, _ = create_session()
    polls = session.follow_file(POLL_INTERVAL)
    for t in range(25):
        log_directory.append_to_file(format_log_rows(t, t + 1))
        next(polls)
    assert save_times == [0, 5.5]  # the save itself, and then ten times its duration


# Expiry and retirement of keys


@pytest.mark.parametrize("row_event_interval", [0, 1, 7])
def test_key_without_recent_rows_expires_while_reading(
    log_directory, create_session, listener, row_event_interval
):
    listener.row_event_interval = row_event_interval
    session, state = create_session(create_keyed_window())
    log_directory.write_file(KEYED_HEADER + format_keyed_rows(0, 10, "abcd"))
    session.poll_file()
    assert listener.list_events(KeyExpired) == []
    log_directory.append_to_file(format_keyed_rows(10, 200, "bcd"))
    session.poll_file()
    assert listener.list_events(KeyExpired) == [KeyExpired("a")]
    assert sorted(state.monitor.fit) == ["b", "c", "d"]


def test_keys_expire_only_when_the_listener_allows_it(log_directory, create_session, listener):
    listener.allows_expiry = False
    session, state = create_session(create_keyed_window())
    rows = format_keyed_rows(0, 10, "abcd") + format_keyed_rows(10, 200, "bcd")
    log_directory.write_file(KEYED_HEADER + rows)
    session.poll_file()
    session.expire_keys()
    session.save_state()
    assert listener.list_events(KeyExpired) == []
    assert "a" in state.monitor.fit

    listener.allows_expiry = True
    session.expire_keys()
    assert listener.list_events(KeyExpired) == [KeyExpired("a")]
    session.save_state()  # the removal alone must make the state dirty
    assert sorted(MonitorState.load_file("s").monitor.fit) == ["b", "c", "d"]


def test_keys_of_a_fit_without_a_window_never_expire(log_directory, create_session, listener):
    session, state = create_session(Grouped(LineFit))
    rows = format_keyed_rows(0, 10, "abcd") + format_keyed_rows(10, 200, "bcd")
    log_directory.write_file(KEYED_HEADER + rows)
    session.poll_file()
    session.expire_keys()
    assert listener.list_events(KeyExpired) == []
    assert "a" in state.monitor.fit


def test_retired_key_is_removed_and_its_rows_are_ignored(log_directory, create_session, listener):
    log_directory.write_file(KEYED_HEADER + format_keyed_rows(0, 3, "ab"))
    session, _ = create_session(Grouped(LineFit))
    session.poll_file()
    session.save_state()
    listener.events.clear()

    log_directory.append_to_file(format_keyed_rows(3, 5, "ab"))
    resumed_session, state = create_session(is_saved=True, retired_keys=["a"])
    resumed_session.poll_file()
    assert list(state.monitor.fit) == ["b"]
    assert listener.list_events(BatchAdded) == [BatchAdded(row_count=2, skipped_count=0)]


# Idle input


def test_idle_file_gets_heartbeats_and_is_not_read(log_directory, create_session, listener, clock):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, _ = create_session()
    polls = session.follow_file(POLL_INTERVAL)
    next(polls)
    assert listener.pop_event_types() == [PollStarted, BatchStarted, BatchAdded, Heartbeat]
    run_polls(polls, 4)
    assert all(heartbeat.is_idle for heartbeat in listener.list_events(Heartbeat))
    assert listener.pop_event_types() == [Heartbeat] * 4
    assert clock.elapsed_seconds == 4 * POLL_INTERVAL


def test_follow_waits_for_a_missing_file(log_directory, create_session, listener):
    session, _ = create_session()
    polls = session.follow_file(POLL_INTERVAL)
    run_polls(polls, 2)
    assert listener.pop_event_types() == [PollStarted, Notice, Heartbeat, Heartbeat]
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    next(polls)
    assert listener.pop_event_types() == [PollStarted, BatchStarted, BatchAdded, Heartbeat]


def test_idle_time_counts_from_the_last_row(log_directory, create_session, clock):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, state = create_session()
    polls = session.follow_file(poll_interval=10)
    run_polls(polls, 4)
    assert state.monitor.activity.get_idle_seconds(clock.time()) == 30
    log_directory.append_to_file(format_log_rows(5, 6))
    next(polls)
    assert state.monitor.activity.get_idle_seconds(clock.time()) == 0
    next(polls)
    assert state.monitor.activity.get_idle_seconds(clock.time()) == 10


def test_time_in_the_listener_is_not_idle_time(log_directory, create_session, listener, clock):
    log_directory.write_file(HEADER + format_log_rows(0, 5))
    session, state = create_session()
    listener.callbacks[BatchAdded] = lambda _: clock.sleep(60)
    session.poll_file()
    assert state.monitor.activity.get_idle_seconds(clock.time()) == 0


def test_pipe_gets_a_heartbeat_after_each_batch_and_when_idle(
    log_directory, create_session, listener, stdin_writer
):
    def close_pipe_when_idle(heartbeat):
        if heartbeat.is_idle:
            stdin_writer.close()

    stdin_writer.write((HEADER + format_log_rows(0, 5)).encode())
    listener.callbacks[Heartbeat] = close_pipe_when_idle
    session, _ = create_session(path="-")
    session.read_pipe()
    after_batch, when_idle, *_ = listener.list_events(Heartbeat)
    assert (after_batch.is_idle, when_idle.is_idle) == (False, True)
    assert listener.pop_event_types()[:4] == [BatchStarted, BatchAdded, Heartbeat, Heartbeat]
    assert log_directory.has_exact_points(make_log_points(0, 5))  # saved on becoming idle


@pytest.mark.parametrize(("open_seconds", "expected_count"), [(0, 0), (2, 5)])
def test_invalid_row_saves_earlier_rows_only_if_the_pipe_is_long_lived(
    log_directory, create_session, listener, clock, stdin_writer, monkeypatch,
    open_seconds, expected_count,
):  # fmt: skip
    monkeypatch.setattr(checkpointer, "_MIN_SAVE_INTERVAL", 60)  # rules out a periodic save
    stdin_writer.write((HEADER + format_log_rows(0, 5) + "5,oops\n").encode())
    stdin_writer.close()
    session, _ = create_session(path="-")
    listener.callbacks[BatchAdded] = lambda _: clock.sleep(open_seconds)
    with pytest.raises(ReadError, match="line 7"):
        session.read_pipe()
    assert log_directory.count_saved_points() == expected_count
