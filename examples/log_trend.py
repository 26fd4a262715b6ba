"""Tail a log and check an alert on it: `python -m examples.log_trend [FILE [STATE]] [--follow]`.

The file has a time and a value on each line. With a STATE file, each run reads only the new rows,
even if the log has been rotated since the previous run.
"""

import sys
from datetime import timedelta
from pathlib import Path

from streamfit import Alert, Tail

ALERT = Alert(above=345, within=timedelta(days=7))
DEFAULT_LOG_PATH = Path(__file__).with_name("disk_usage.csv")


def main(log_path=None, state_path=None, should_follow=False):
    """Read the log's new rows, and print its forecast, slope and alert status.

    With `should_follow`, keep waiting for rows, and print the status after each update.
    """
    with Tail(log_path or DEFAULT_LOG_PATH, state=state_path) as log:
        print(f"{log.update()} new rows")
        if log.fit.ready:
            print(log.fit.result())
            print(
                f"the line of all {log.fit.n} points has a slope of {log.fit.slope:.10g} a second"
            )
        print(ALERT.check(log.fit))
        if should_follow:
            for _ in log.follow():
                print(ALERT.check(log.fit), flush=True)


if __name__ == "__main__":
    paths = [argument for argument in sys.argv[1:] if argument != "--follow"]
    main(*paths, should_follow="--follow" in sys.argv)
