"""An MQTT gateway that forecasts each topic from its last six hours, and recovers from a crash.

    mosquitto -c examples/mosquitto.conf
    python -m examples.mqtt_gateway STATE [--limit Y] [--host HOST]      (needs paho-mqtt)

Devices publish {"t": Unix seconds, "value": number} to sensors/…, at QoS 1. The gateway publishes
to trends/… the level, the rate with its interval, and when the readings will reach --limit.

A message is acknowledged only once it is in a journal on disk, so after a crash the broker resends
the rest. Any message may arrive twice, with or without the DUP flag, so readings are deduplicated
by topic, time and value. To authenticate, give --username and set MQTT_PASSWORD.
"""

import argparse
import json
import os
import signal
import sys
import time
from contextlib import suppress
from datetime import timedelta

from paho.mqtt import client as mqtt

import streamfit

WINDOW_SPAN = timedelta(hours=6)
MAX_BATCH_SIZE = 500  # messages per fsync of the journal
# Seconds that a timestamp may be in the future. One that is further ahead would move the window
# past the readings that follow it.
MAX_CLOCK_SKEW = 300


def build_forecast_payload(window, threshold):
    """Return the forecast of a `RollingFit` as a dict, with its crossing of `threshold`, if any.

    Rates are per second, except for `per_hour`.
    """
    forecast = window.forecast()
    crossing = None if threshold is None else forecast.until(threshold).to_dict()
    return {**forecast.to_dict(), "per_hour": forecast.rate * 3600, "until": crossing}


class WindowStore:
    """A rolling window per topic, stored as a checkpoint and a journal of later readings."""

    def __init__(self, state_path):
        """Load the checkpoint at `state_path` if it exists, replay its journal, and save both."""
        self.state_path = state_path
        self.seen_points = {}  # topic: set of (timestamp, value)
        self.changed_topics = set()  # topics with readings that have not been published
        if os.path.exists(state_path):
            self.windows = streamfit.load(state_path)
        else:
            self.windows = streamfit.Grouped(lambda: streamfit.RollingFit(span=WINDOW_SPAN))
        self.journal = open(f"{state_path}.journal", "a+")  # noqa: SIM115
        self.journal.seek(0)
        for line in self.journal.readlines():
            with suppress(ValueError):  # a line truncated by a crash was never acknowledged
                self.add_reading(*json.loads(line))
        self.save_checkpoint()

    def add_reading(self, topic, timestamp, value):
        """Add a reading to its topic's window and to the journal, unless it is a duplicate."""
        seen_points = self._get_seen_points(topic)
        if (timestamp, value) in seen_points:
            return
        self.windows.add(topic, timestamp, value)
        seen_points.add((timestamp, value))
        self.changed_topics.add(topic)
        print(json.dumps([topic, timestamp, value]), file=self.journal)

    def _get_seen_points(self, topic):
        """Return the mutable set of (timestamp, value) that have been added to `topic`.

        It is rebuilt from the window on first use, and once it is over twice the window's size.
        """
        window = self.windows.get(topic)
        seen_points = self.seen_points.get(topic)
        if seen_points is None or (window and len(seen_points) > 2 * window.n):
            seen_points = set(window.points() if window else ())
            self.seen_points[topic] = seen_points
        return seen_points

    def sync_journal(self):
        """Flush the journal and fsync it, so that its readings survive a crash."""
        self.journal.flush()
        os.fsync(self.journal.fileno())

    def save_checkpoint(self):
        """Save all windows to the state file, and then empty the journal."""
        streamfit.save(self.windows, self.state_path)
        self.journal.truncate(0)


class Gateway:
    """An MQTT client that adds sensor readings to a `WindowStore`, and publishes forecasts."""

    def __init__(self, store, threshold, username):
        """Configure a client with a persistent session and manual acknowledgements."""
        self.store = store
        self.threshold = threshold
        self.unacknowledged = []  # (message ID, QoS)
        self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            "streamfit-gateway",
            clean_session=False,
            manual_ack=True,
        )
        self.client.username_pw_set(username, os.environ.get("MQTT_PASSWORD"))
        self.client.on_connect = self.handle_connect
        self.client.on_subscribe = self.handle_subscribe
        self.client.on_message = self.handle_message

    def handle_connect(self, client, userdata, flags, reason_code, properties):
        """Subscribe to sensors/#, or exit the program if the broker refused the connection."""
        if reason_code.is_failure:
            sys.exit(f"the broker refused the connection: {reason_code}")
        client.subscribe("sensors/#", qos=1)

    def handle_subscribe(self, client, userdata, message_id, reason_codes, properties):
        """Print "subscribed", or exit the program if the broker did not grant QoS 1."""
        [reason_code] = reason_codes
        if reason_code.value != 1:
            sys.exit(f"the broker refused a subscription at QoS 1: {reason_code}")
        print("subscribed", flush=True)

    def handle_message(self, client, userdata, message):
        """Queue the message's acknowledgement, and store its reading or log why it is invalid."""
        self.unacknowledged.append((message.mid, message.qos))
        try:
            reading = json.loads(message.payload)
            timestamp = reading["t"]
            if timestamp > time.time() + MAX_CLOCK_SKEW:
                raise ValueError(f"t={timestamp} is more than {MAX_CLOCK_SKEW} s in the future")
            self.store.add_reading(message.topic, timestamp, reading["value"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            print(f"ignored a message on {message.topic!r}: {error!r}", file=sys.stderr)

    def run_forever(self, host, port, checkpoint_interval):
        """Connect and receive readings, with a checkpoint and new forecasts when there are any.

        Checkpoints are at least `checkpoint_interval` seconds apart.
        """
        self.client.connect(host, port)
        next_checkpoint_time = time.monotonic() + checkpoint_interval
        while True:
            self.poll_broker()
            if self.store.changed_topics and time.monotonic() >= next_checkpoint_time:
                self.store.save_checkpoint()
                self.publish_forecasts()
                next_checkpoint_time = time.monotonic() + checkpoint_interval

    def poll_broker(self):
        """Run one iteration of the network loop, and reconnect if it fails.

        Pending messages are acknowledged if no further one arrived, or if the batch is full.
        """
        previous_count = len(self.unacknowledged)
        timeout = 0 if previous_count else 0.1
        if self.client.loop(timeout) != mqtt.MQTT_ERR_SUCCESS:
            self.reconnect_to_broker()
            return
        is_idle = len(self.unacknowledged) == previous_count
        is_batch_full = len(self.unacknowledged) == MAX_BATCH_SIZE
        if previous_count and (is_idle or is_batch_full):
            self.acknowledge_messages()

    def acknowledge_messages(self):
        """Sync the journal to disk, and then acknowledge all pending messages."""
        self.store.sync_journal()
        for message_id, qos in self.unacknowledged:
            self.client.ack(message_id, qos)
        self.unacknowledged.clear()

    def publish_forecasts(self):
        """Publish a retained forecast to trends/… for each changed topic that has enough points."""
        while self.store.changed_topics:
            topic = self.store.changed_topics.pop()
            window = self.store.windows[topic]
            if window.ready:
                payload = json.dumps(build_forecast_payload(window, self.threshold))
                self.client.publish(topic.replace("sensors", "trends", 1), payload, retain=True)

    def reconnect_to_broker(self):
        """Discard pending acknowledgements, wait a second, and try once to reconnect."""
        self.unacknowledged.clear()  # the broker will resend these messages
        time.sleep(1)
        try:
            self.client.reconnect()
        except OSError as error:
            print(f"cannot reach the broker: {error}", file=sys.stderr)


def main():
    """Run the gateway until SIGINT or SIGTERM, and then save a checkpoint."""
    parser = argparse.ArgumentParser()
    parser.add_argument("state")
    parser.add_argument("--limit", type=float, help="a value to forecast the time of")
    parser.add_argument("--host", default="localhost")
    parser.add_argument("--port", type=int, default=1883)
    parser.add_argument("--username")
    parser.add_argument("--every", type=float, default=5, help="seconds between checkpoints")
    options = parser.parse_args()
    store = WindowStore(options.state)
    print(f"starting with {store.windows.n} points", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        gateway = Gateway(store, options.limit, options.username)
        gateway.run_forever(options.host, options.port, options.every)
    except KeyboardInterrupt:
        store.save_checkpoint()


if __name__ == "__main__":
    main()
