"""The MQTT gateway example, with synthetic readings and a private Mosquitto broker on loopback.

Without paho-mqtt and Mosquitto these tests are skipped; with STREAMFIT_ENGINES=required they fail.
"""

import getpass
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from logs_support import ENVIRONMENT, wait_until
from support import ROOT

import streamfit
from streamfit import Grouped, RollingFit

MOSQUITTO_PATH = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
LOOPBACK_HOST = "127.0.0.1"
EXIT_TIMEOUT = 30  # seconds to wait for a process to exit
START_TIME = int(time.time()) - 6000  # in the past, because the gateway rejects future timestamps
# (topic, timestamp, value), where sensors/k rises by k / 8 per second.
READINGS = [(f"sensors/{i % 3}", START_TIME + i, i % 3 * i / 8) for i in range(5000)]


class MqttHarness:
    """Runs a broker and gateways in a temporary directory, on a free loopback port."""

    def __init__(self, directory):
        self.directory = directory
        self.state_path = directory / "state.json"
        with socket.create_server((LOOPBACK_HOST, 0)) as server:
            _, self.port = server.getsockname()

    @contextmanager
    def run_broker(self, allow_anonymous=True):
        """Run Mosquitto with the example's configuration, for the duration of a `with` block.

        It is stopped with SIGTERM, so that it saves its queued messages.
        """
        config = (ROOT / "examples" / "mosquitto.conf").read_text()
        config = config.replace("listener 1883", f"listener {self.port}")
        if not allow_anonymous:
            config = config.replace("allow_anonymous true", "allow_anonymous false")
        (self.directory / "broker.conf").write_text(f"{config}user {getpass.getuser()}\n")
        command = MOSQUITTO_PATH, "-c", "broker.conf"
        with self._run_process(*command, stderr=subprocess.DEVNULL) as process:
            wait_until(self._is_broker_listening)
            yield
            process.terminate()
            process.wait(EXIT_TIMEOUT)

    def run_gateway(self, checkpoint_interval):
        """Return a context manager that starts the gateway, yields its `Popen`, and kills it."""
        command = sys.executable, "-m", "examples.mqtt_gateway", self.state_path
        broker_flags = "--host", LOOPBACK_HOST, "--port", self.port
        forecast_flags = "--every", checkpoint_interval, "--limit", 2000
        return self._run_process(
            *command, *broker_flags, *forecast_flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    def publish_readings(self, readings):
        """Publish each (topic, timestamp, value) as the JSON message that a device would send."""
        self.publish_messages(
            (topic, json.dumps({"t": timestamp, "value": value}))
            for topic, timestamp, value in readings
        )

    def publish_messages(self, messages):
        """Publish each (topic, payload) to the broker at QoS 1."""
        from paho.mqtt import publish

        publish.multiple(
            [{"topic": topic, "payload": payload, "qos": 1} for topic, payload in messages],
            hostname=LOOPBACK_HOST,
            port=self.port,
        )

    def assert_saved_readings(self, readings):
        """Wait until the checkpoint has `len(readings)` points; assert that it holds `readings`."""
        wait_until(lambda: streamfit.load(self.state_path).n >= len(readings))
        expected = Grouped(lambda: RollingFit(span=6 * 3600), readings)
        assert streamfit.load(self.state_path) == expected

    def _is_broker_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK_HOST, self.port)) == 0

    @contextmanager
    def _run_process(self, *command, **streams):
        """Start `command` in the directory, yield its `Popen`, and kill it when the block ends."""
        options = {"cwd": self.directory, "env": ENVIRONMENT, "text": True, **streams}
        with subprocess.Popen(list(map(str, command)), **options) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def harness(tmp_path):
    """Return an `MqttHarness`, or skip or fail the test if paho-mqtt or Mosquitto is missing."""
    if not (MOSQUITTO_PATH and importlib.util.find_spec("paho")):
        message = "requires mosquitto, and paho-mqtt from the 'engines' extra"
        if os.environ.get("STREAMFIT_ENGINES") == "required":
            pytest.fail(message)
        pytest.skip(message)
    return MqttHarness(tmp_path)


def wait_until_subscribed(gateway):
    """Read the output of the process `gateway` up to "subscribed", and return its first line."""
    startup_line = gateway.stdout.readline()
    assert gateway.stdout.readline() == "subscribed\n"
    return startup_line


def test_gateway_saves_whole_burst_and_publishes_forecast(harness):
    from paho.mqtt import subscribe

    with harness.run_broker(), harness.run_gateway(checkpoint_interval=0.2) as gateway:
        assert wait_until_subscribed(gateway) == "starting with 0 points\n"
        harness.publish_readings(READINGS)
        harness.assert_saved_readings(READINGS)
        message = subscribe.simple("trends/2", hostname=LOOPBACK_HOST, port=harness.port)
    forecast = json.loads(message.payload)
    assert forecast["per_hour"] == 900
    assert forecast["direction"] == "rising"
    assert forecast["until"]["x"] == pytest.approx(START_TIME + 8000, abs=1e-3)


def test_readings_survive_gateway_kill_and_broker_restart(harness):
    journal_path = harness.directory / "state.json.journal"
    with harness.run_broker():
        with harness.run_gateway(checkpoint_interval=600) as gateway:
            wait_until_subscribed(gateway)
            harness.publish_readings(READINGS[:110])
            wait_until(lambda: journal_path.read_text().count("\n") == 110)
            assert streamfit.load(harness.state_path).n == 0
        harness.publish_readings(READINGS[110:])
    with journal_path.open("a") as journal:
        journal.write('["sensors/0", 17')  # a record truncated by a crash
    with harness.run_broker(), harness.run_gateway(checkpoint_interval=0.2) as gateway:
        assert gateway.stdout.readline() == "starting with 110 points\n"
        harness.assert_saved_readings(READINGS)


def test_gateway_ignores_duplicate_and_invalid_messages_but_adds_late_readings(harness):
    invalid_payloads = [
        "junk",
        '{"t": 1e12, "value": 1}',
        '{"t": 1, "value": null}',
        '{"t": 1, "value": []}',
    ]
    with harness.run_broker():
        with harness.run_gateway(checkpoint_interval=0.1) as gateway:
            wait_until_subscribed(gateway)
            harness.publish_readings(READINGS[30:60] + READINGS[50:60])
            harness.assert_saved_readings(READINGS[30:60])
        harness.publish_messages(("sensors/0", payload) for payload in invalid_payloads)
        harness.publish_readings(READINGS[40:60] + READINGS[:30])
        with harness.run_gateway(checkpoint_interval=0.1):
            harness.assert_saved_readings(READINGS[:60])


def test_gateway_exits_when_broker_rejects_login(harness):
    with (
        harness.run_broker(allow_anonymous=False),
        harness.run_gateway(checkpoint_interval=1) as gateway,
    ):
        assert gateway.wait(EXIT_TIMEOUT) == 1
        assert "refused the connection: Not authorized" in gateway.stderr.read()
