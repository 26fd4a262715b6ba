"""Parsing of delimited text, JSON Lines, logfmt and Prometheus responses into batches of values.

The format of a file is inferred once, from its first lines. Input that has two valid
interpretations raises an error that names the option to give. docs/files.md lists the rules.

Start with `reader`, which runs the pipeline, and `points`, its public interface. The stages are:

1. `source` decodes bytes into blocks of complete lines.
2. `tables` defines how a block becomes columns of text. `record_formats` implements this for JSON
   Lines, logfmt and regular expressions. `delimited` implements it for CSV and similar tables, with
   `fields` to split lines, `dialect` to find the header and `column_layout` to select the fields.
   `format_detection` chooses among them.
3. `cell_parser` converts a column of text to values. It uses `numerals` and `units` for numbers,
   and `timestamps` and `timestamp_parser` for times.

`options` holds the user's settings, and `problems` the errors of a single row. `parser_state` and
`schema` describe what was read, for the next file and for saved states. `option_values` parses
thresholds and times in flags, and `prometheus` replaces all three stages for API responses.

Terms used throughout:

- A *field* is the text between two delimiters. A *cell* is the text of one value, which can span
  several whitespace-separated fields, as in `2026-05-14 10:00:00`.
- A *numeral* is a number as text, and a *quantity* is a numeral with an optional unit.
- The *selected columns* are each x, then y, then the weight and the keys, if any.
- A *section timestamp* has a line of its own and dates the rows below it, as in the output of
  `date; df`.

Methods named `try_parse_*` are fast paths that convert many cells in one pass. They return None if
any cell is unusual, and the caller then parses the cells one at a time.
"""
