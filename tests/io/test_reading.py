"""`read_points` gives the same points for every variant of a file, or an error with the cause."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import pytest
from support import ROOT

from streamfit import ColumnError, Grouped, LineFit, MultiFit, ReadError, read_points
from streamfit.io.parsing import source

EXPECTED_POINTS = [(1, 2.5), (2, 3.25), (4, -5), (1000, 1234.5)]
CSV_ROWS = "1,2.5\n2,3.25\n4,-5\n1000,1234.5\n"
CLEAN_CSV = "step,level\n" + CSV_ROWS


@pytest.fixture(params=[2**16, 7], ids=["one block", "7-byte blocks"])
def read_content(request, tmp_path, monkeypatch):
    """A function that writes text or bytes to a file, and returns the list of its points."""
    monkeypatch.setattr(source, "_CHUNK_SIZE", request.param)

    def write_and_read(content, *columns, name="data.csv", **options):
        """Write `content` to the file `name`; list `read_points(path, *columns, **options)`."""
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_points(path, *columns, **options))

    return write_and_read


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "bom and crlf": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "bare cr, no last newline": CLEAN_CSV.strip().replace("\n", "\r"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "vertical bars": CLEAN_CSV.replace(",", " | "),
    "spaces": CLEAN_CSV.replace(",", "    ").replace("\n", "\n  "),
    "spaces and decimal commas": CLEAN_CSV.replace(",", " ").replace(".", ","),
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "grouped thousands": "step;level\n1;2,5\n2;3,25\n4;−5\n1 000;1.234,5\n",
    "quoted decimal commas": 'step,level\n1,"2,5"\n2,"3,25"\n4,-5\n1000,"1234,5"\n',
    "quoted thousands": CLEAN_CSV.replace("1234.5", '"1,234.5"'),
    "all quoted": "".join('"' + line.replace(",", '" , "') + '"\n' for line in CLEAN_CSV.split()),
    "sep line": "sep=:\n" + CLEAN_CSV.replace(",", ":"),
    "titles": "Tank report, step and level\nExported 2026-01-02 10:00\n\n" + CLEAN_CSV,
    "title padded by a spreadsheet": "Tank 7,\n,\n" + CLEAN_CSV,
    "title above spaces": "level against step for tank 7\n" + CLEAN_CSV.replace(",", " "),
    "comments": '# a "quote\n' * 300 + CLEAN_CSV.replace("\n4", "\n  # note, 5\n4"),
    "commented header": "# " + CLEAN_CSV,
    "empty rows": "\n" + CLEAN_CSV.replace("\n", "\n\n,\n \n"),
    "names in another case, with spaces": " Step , LEVEL \n" + CSV_ROWS,
    "trailing delimiters": "step,level\n" + CSV_ROWS.replace("\n", ",\n"),
    "an unnamed index": ",step,level\n"
    + "".join(f"{i},{row}\n" for i, row in enumerate(CSV_ROWS.split())),
    "concatenated files": CLEAN_CSV.replace("\n4", "\n\ufeffstep,level\n4"),
    "missing values": CLEAN_CSV + "5,\n6,NA\n,1\n7, null \n8,NaN\n9,unavailable\n10,#N/A\n",
    "json": "".join(json.dumps({"step": x, "level": y}) + "\n" for x, y in EXPECTED_POINTS),
    "irregular json": '\ufeff{"step": 0}\r\n\n{"level": "2.5", "step": 1}\n'
    '{"STEP": 2, "Level": 3.25}\n{"step": 3, "level": null}\n'
    '{"step": 4, "level": -5}\n{"step": 1000, "level": 1234.5}',
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variants_give_the_same_points(read_content, content):
    assert read_content(content, "step", "level") == read_content(content) == EXPECTED_POINTS


def test_columns_are_selected_by_number_with_or_without_a_header(read_content):
    assert (
        read_content(CSV_ROWS)
        == read_content(CLEAN_CSV, 1, 2)
        == read_content("Tank 7\n" + CSV_ROWS, y=2)
        == EXPECTED_POINTS
    )
    assert read_content(CSV_ROWS, 2, 1) == [(y, x) for x, y in EXPECTED_POINTS]
    assert read_content("year,2020,2021\n1,2,3\n2,3,5\n", "year", 2021) == [(1, 3), (2, 5)]


def test_gzip_and_other_encodings_are_decoded_or_rejected(read_content):
    assert read_content(gzip.compress(CLEAN_CSV.encode()), name="data.csv.gz") == EXPECTED_POINTS
    assert read_content(CLEAN_CSV.encode("utf-16"), encoding="utf-16") == EXPECTED_POINTS
    for content in (
        CLEAN_CSV.encode("utf-16"),
        CLEAN_CSV.encode("utf-16-le"),
        ("é" + CLEAN_CSV).encode("cp1252"),
    ):
        with pytest.raises(ReadError, match="--encoding"):
            read_content(content)
    with pytest.raises(ReadError, match="cannot be read"):
        read_content(gzip.compress(CLEAN_CSV.encode())[:-9], name="data.csv.gz")


def test_large_integers_are_not_rounded(read_content):
    points = read_content("t,v\n1760000000000000001,0.5\n1760000000000000003,9007199254740993\n")
    assert points == [(1760000000000000001, 0.5), (1760000000000000003, 9007199254740993)]


def test_quoted_field_can_contain_delimiters_quotes_and_line_breaks(read_content):
    content = 'note,x,y\n"a, ""b""\n# c\n\n9,9,9",1,2\n5" pipe,2,3\n"' + "z" * 200_000 + '",3,5\n'
    assert read_content(content, "x", "y") == [(1, 2), (2, 3), (3, 5)]


def test_quoted_hash_is_a_comment_only_without_other_fields(read_content):
    assert read_content('room,x,y\n"# a comment, saved again",,\n"#ops",1,2\n', "x", "y") == [
        (1, 2)
    ]


def test_nested_json_field_can_first_appear_after_the_sampled_lines(read_content):
    records = [{"t": 0}] * 150 + [
        {"t": 1, "disk": {"used": 5}},
        {"t": 2, "disk.used": 7},
        {"t": 3, "disk": 1},
    ]
    content = "\n".join(map(json.dumps, records))
    assert read_content(content, "t", "Disk.Used", name="data.json") == [(1, 5), (2, 7)]
    with pytest.raises(ColumnError, match="no field 'free'; the columns are 1 't'"):
        read_content(content, "t", "free")


EXPECTED_TIME = datetime(2026, 3, 14, 15, 9)


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-14T15:09", "2026-03-14 15:09:00.000", "20260314T150900", "2026/3/14 15:09",
        "14.03.2026 15:09",
        "14/03/2026 15:09", "3/14/2026 3:09:00 PM", "14 Mar 2026 15:09", "14-MAR-2026 15:09:00",
        "March 14th, 2026 at 3:09 pm", "Sat Mar 14 15:09:00 2026", "2026-03-14 15:09:00,000",
    ],
)  # fmt: skip
def test_naive_timestamp_formats_are_inferred(read_content, timestamp):
    assert (
        read_content(f"when;v\n{timestamp};1\n")
        == read_content(f"v\twhen\n1\t{timestamp}\n")
        == [(EXPECTED_TIME, 1)]
    )


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-14T15:09:00Z", "2026-03-14 20:39+05:30", "2026-03-14 15:09:00 UTC",
        "2026-03-14 10:09:00 -0500", "[14/Mar/2026:16:09:00 +0100]",
        "Sat, 14 Mar 2026 15:09:00 GMT", "2026/03/14 14:39 -00:30", "2026/03/14 16:09 GMT+1",
    ],
)  # fmt: skip
def test_aware_timestamp_formats_are_inferred(read_content, timestamp):
    assert read_content(f'when,v\n"{timestamp}",1\n') == [(EXPECTED_TIME.replace(tzinfo=UTC), 1)]


def test_ambiguous_times_are_resolved_by_time_format_or_a_later_row(read_content):
    assert read_content("t,v\n03/04/2026,1\n", time_format="%d/%m/%Y") == [
        (datetime(2026, 4, 3), 1)
    ]
    assert read_content("t,v\n03/04/2026,1\n03/13/2026,2\n")[0] == (datetime(2026, 3, 4), 1)
    assert read_content("t,v\n20260304,1\n", time_format="%Y%m%d") == [(datetime(2026, 3, 4), 1)]
    assert read_content("t,v\n20260304,1\n", time_format="number") == [(20260304, 1)]
    assert read_content("t,v\n86400500,1\n", time_format="epoch-ms") == [
        (datetime(1970, 1, 2, 0, 0, 0, 500_000, UTC), 1)
    ]


def test_timestamps_keep_their_nanoseconds(read_content):
    for rows, options in [
        ("2026-01-01T00:00:00.000000001Z,1\n2026-01-01T00:00:00.000000003Z,2\n", {}),
        ("1760000000.000000001,1\n1760000000.000000003,2\n", {"time_format": "epoch"}),
    ]:
        assert LineFit(read_content(rows, **options)).slope == 5e8


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", ()),
        ("", (1, 3)),
        ("when v\n", ("when", "v")),
        ("date time v\n", ("date", "v")),
        ("date time v\n", ()),
    ],
)
def test_timestamp_split_by_whitespace_is_one_cell(read_content, header, columns):
    rows = "".join(f"{EXPECTED_TIME + timedelta(hours=i)} {i}\n" for i in range(3))
    assert read_content(header + rows, *columns) == [
        (EXPECTED_TIME + timedelta(hours=i), i) for i in range(3)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n2,abc\n", r"data\.csv, line 3, column 2 'y': 'abc' is not a number"),
        ("x,y\n1,abc\n2,3\n", "line 2, column 2"),
        ("1,abc\n2,3\n3,4\n", "line 1, column 2"),
        ("a,1,2,z\nb,2\n3,4\n5,6\n", "line 1: .* 4 field"),
        ('x,y\n1,2\n3,"\n' + '",a,"\n' * 3000, "line 3: a quote opens"),
        ("x,y\n1\n2,3\n3,4\n", "line 2: '1' has 1 field"),
        ("x,y\n1,2\n2,3,4\n5\n6,7\n", "line 3: '2,3,4' has 3 field"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "line 2: .* 4 field"),
        ("x,y\n1,2\n2,1_0\n", "'1_0' is not a number"),
        ("x,y\n1,2.0\n2,1.0e999\n", "'1.0e999' is not a number"),
        ("x,y\n1,2\n#DIV/0!,3\n", "'#DIV/0!' is not a number"),
        ("x,y\n1,2\n2,inf\n", "'inf' is not a number"),
        ("x,y\n1,2\n2," + "9" * 400 + "\n", "beyond the limit"),
        ("x,y\n1,2\n2026-01-01,3\n3,4\n", "line 3.*not a number"),
        ("x,y\n2026-01-01,2\n2026-02-30,3\n", "line 3.*not a time"),
        ('x,y\n1,2\n2,"3\n4,5\n', "line 3: a quote opens"),
        ('{"x": 1, "y": 2}\n{"x": 2, "y": true}\n', "line 2, field 'y': 'true' is not a number"),
        ('{"x": 1, "y": 2}\n{"x": 2, "y"\n', "line 2: .* is not a JSON record"),
        ('{"x": 1, "y": 2}\n' + "[" * 100_000, "line 2: .* is not a JSON record"),
        ('[{"x": 1, "y": 2}, {"x": 2, "y": 3}]', "not JSON Lines"),
        ('[\n  {"x": 1, "y": 2},\n  {"x": 2, "y": 3}\n]', "not JSON Lines"),
        ("a,b,c\n1,2,3\n", "select the columns.*1 'a', 2 'b', 3 'c'"),
        ("v\n1\n2\n", "only one column"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_input_error_names_the_location_and_cause(read_content, content, message):
    with pytest.raises(ReadError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("03/04/2026,1\n04/04/2026,2\n", "--time-format"),
        ("03/04/26,1\n", "--time-format"),
        ("20260131,1\n20260201,2\n", "--time-format"),
        ('1,"1,234"\n', "--decimal"),
        ("1,5;1.234\n", "--decimal"),
        ("1;950\n2;1.050\n", "--decimal"),
        ("2026-01-01T00:00,1\n2026-01-02T00:00Z,2\n", "cannot be mixed"),
    ],
)
def test_ambiguous_input_raises_even_with_skip_bad(read_content, rows, message):
    with pytest.raises(ReadError, match=message):
        read_content(rows, skip_bad=True)


def test_decimal_option_sets_the_decimal_mark(read_content):
    assert read_content("1;1.234\n2;1,234\n", decimal=",") == [(1, 1234), (2, 1.234)]
    assert read_content("1;1.234\n2;1,234\n", decimal=".") == [(1, 1.234), (2, 1234)]


def test_skipped_rows_are_counted_and_earlier_points_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,NA\n3,-99.990\n4,8\n5,oops\n6\n7,ERR\n8,16\n")
    points = read_points(tmp_path / "a.csv", missing=[-99.99, "err"], skip_bad=True)
    assert (list(points), points.skipped) == ([(1, 2), (4, 8), (8, 16)], 5)
    fit = LineFit()
    with pytest.raises(ReadError, match="line 6"):
        fit.extend(read_points(tmp_path / "a.csv", missing=-99.99))
    assert fit == LineFit([(1, 2), (4, 8)])


def test_key_weight_and_feature_columns_are_read(read_content):
    content = "host,a,b,y,w\nNA,1,0,3,1\n,9,9,9,9\nweb,2,1,4,0.5\n"
    assert Grouped(points=read_content(content, "a", "y", by="host", weight="w")) == Grouped(
        points=[("NA", 1, 3), ("web", 2, 4, 0.5)]
    )
    assert MultiFit(2, read_content(content, ["a", "b"], "y")).n == 3
    with pytest.raises(ReadError, match="negative weight"):
        read_content("x,y,w\n1,2,-1\n", weight="w")


def test_overlong_line_is_rejected_before_it_is_fully_read(tmp_path):
    with open(tmp_path / "a.csv", "wb") as file:
        file.write(CLEAN_CSV.encode())
        file.truncate(2**33)  # a sparse 8 GiB line of NUL bytes
    with pytest.raises(ReadError, match="line 6: longer than the limit"):
        list(read_points(tmp_path / "a.csv"))


def test_example_file_has_55_points_and_one_skipped_row():
    points = read_points(ROOT / "examples" / "disk_usage.csv")
    assert (LineFit(points).n, points.skipped) == (55, 1)
