"""Alerts, log ingestion and reports: the layer between the accumulators and the command line.

Reading order:

1. `status` and `alert`: threshold rules and their results. `staleness` supplies the current time.
2. `groups`: uniform access to a single fit and to a `Grouped` one; `clocks`: expiry of keys.
3. `monitor`: adds parsed rows to a fit. `arrival_order` detects wrong timestamps for it.
4. `reports`: evaluates predictions, crossings and alerts for each key.
5. `formats`: renders a report as text, JSON, Nagios output or Prometheus metrics.
6. `ingestion` and `tail`: feed a monitor from files and growing logs, and save its state.
7. `replay` and `backtest`: score an alert on historical readings.
"""
