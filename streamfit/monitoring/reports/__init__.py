"""Reports: the predictions, crossings and alert statuses of every key of a `Monitor`.

Reading order:

1. `finding`: `ReportOptions`, the queries, and `Finding`, their results for one key.
2. `builder`: computes a `Finding`, and chooses which intervals are valid.
3. `report`: `Report`, the findings of all keys.
4. `formatter`: formats the numbers of a finding in display units.
5. `reporters`: decide when `streamfit watch` writes a report.
6. `plots`: draws reports and backtests.
"""
