from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hpcmfp.errors import InputError
from hpcmfp.readers.tables import files as table_files
from hpcmfp.readers.tables.dates import read_times
from hpcmfp.readers.tables.numbers import CellError
from hpcmfp.readers.tables.tables import read_columns

EXPECTED = {"depth": [1250.5, 3, 0.25], "y": [-2, np.nan, 4]}


def read(content, **settings):
    Path("runs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_columns(Path("runs.csv"), ["depth", "y"], gaps=["y"], **settings)


@pytest.mark.parametrize(
    "content",
    [
        "depth,y\n1250.5,-2\n3,\n0.25,4",
        "\ufeffDepth , Y \r\n1250.5 , -2\r\n\r\n3,NA\r\n0.25,4\r\n,\r\n",
        "depth,y\r1250.5,-2\r3\r.25,+4\r",
        "depth\ty\n1250.5\t-2\n3\t-999\n0.25\t4\n".encode("utf-16"),
        "T (°C);depth;y\n1;1.250,5;-2\n1;3;#N/A\n1;0,25;4\n".encode("cp1252"),
        'depth,y\n"1,250.5",\N{MINUS SIGN}2\n3,inf\n2.5D-1,4\n',
        "sep=;\nRuns of depth and y;\n\ndepth;y\nmm;-\n1 250,5;-2\n3;-9999,0\n0,25;4\nTotal;2\nSource: our model\n",
        "# depth y\n1250.5   -2\n# a comment\n  3 nan\n0.25 4\n",
        '"depth" "y"\n"1" 1250.5 -2\n"2" 3 NA\n"3" 0.25 4\n',
        ",depth,y\n0,1250.5,-2\n1,3,\n,depth,y\n2,0.25,4\nMean,418,1\n",
        'depth,y,note\n1250.5,-2,"wet,\nthen dry"\n3,,\n0.25,4,5" of rain\n',
        "depth,y\n1250.5,-2,\n3,,\n0.25,4,\n",
    ],
)
def test_tables_as_people_save_them(content):
    np.testing.assert_equal(read(content), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("depth,y\n1,2\n\nabout 3,4\n", "line 4, column depth: 'about 3' is not a number"),
        ("depth,y\n1,2\n-999,4\n", "line 3, column depth: '-999' gives no value"),
        ('depth,y\n12,2\n"1,234",4\n', "line 3, column depth: '1,234' could be 1234 or 1.234. Set decimal"),
        ("depth;y\n1.234;2\n", "could be 1.234 or 1234"),
        ("depth;y\n1,5;2\n1.5;4\n", "line 3.*another decimal mark"),
        ("depth,y,note\n1,2,\n1,234,5,\n3,4,\n4,5,\n", "line 3, has 4 cells for 3"),
        ("depth y z\n1 2 3\n1 3\n", "line 3, has 2 cells for 3"),
        ('depth,y,note\n1,2,"wet\n3,4,\n5,6,\n', "line 2.*closing quote"),
        ("dept,y\n1,2\n", "no column 'depth'. Did you mean 'dept'"),
        ("depth,y,y\n1,2,3\n", "2 columns named 'y'"),
        ("name,depth,y\nlow,1,2\nmax,3,4\n", "line 3: 'max' may sum up"),
        ("depth,y\n1,\n", "column y has no values"),
        ("depth,y\n", "no rows of values"),
        (b"\x89PNG\0\0\x81", "not text"),
    ],
)
def test_faults_are_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_settings_and_other_cells_settle_what_is_in_doubt():
    assert read("depth;y\n1,234;1\n", decimal=",")["depth"] == 1.234
    assert read("depth;y\n1,234;1\n", decimal=".")["depth"] == 1234
    assert read("depth;y\n1,234;0,5\n")["depth"] == 1.234
    assert_array_equal(read("depth;y\n1,234;1\n0,5;1\n")["depth"], [1.234, 0.5])
    assert_array_equal(read("depth,y\n1,failed\n2,-1\n3,4", missing=["Failed", -1])["y"], [np.nan, np.nan, 4])
    assert list(read("depth,y,Z\n1,2,3\n", optional=["z", "w"])) == ["depth", "y", "z"]


@given(st.lists(st.floats(0, 1e12), min_size=1), st.sampled_from([",.", ";,", "\t.", "\t,", " .", "|."]))
def test_numbers_come_back_exactly(values, marks):
    rows = [f"{value!r}{marks[0]}0.5".replace(".", marks[1]) for value in values]
    assert_array_equal(read("\n".join([f"depth{marks[0]}y", *rows]))["depth"], values)


@given(st.text('depthy,;\t "#\r\n019.-e', max_size=60))
def test_any_text_is_read_or_refused(text):
    try:
        columns = read("depth,y\n" + text)
    except InputError:
        return
    assert np.isfinite(columns["depth"]).all()


def test_a_workbook():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Runs")
    for row in [], [None, "Depth", "y"], [None, 1.234, "0,5"], [None, 3, None]:
        sheet.append(row)
    book.save("runs.xlsx")
    np.testing.assert_equal(
        read_columns(Path("runs.xlsx"), ["depth", "y"], gaps=["y"]), {"depth": [1.234, 3], "y": [0.5, np.nan]}
    )
    book.copy_worksheet(sheet)
    book.save("runs.xlsx")
    with pytest.raises(InputError, match="Set sheet"):
        read_columns(Path("runs.xlsx"), ["depth"])
    with pytest.raises(InputError, match="line 4, column y"):
        read_columns(Path("runs.xlsx"), ["y"], sheet="runs")
    sheet["XFD9000"] = 1
    book.save("runs.xlsx")
    with pytest.raises(InputError, match="reaches to XFD9000"):
        read_columns(Path("runs.xlsx"), ["depth"], sheet="runs")


def test_size_limits():
    with pytest.raises(InputError, match="5,000,000 rows"):
        read("depth,y" + "\n" * (table_files.MAX_ROWS + 1))
    with pytest.raises(InputError, match="characters in a line"):
        read("depth,y\n" + "1," * table_files.MAX_LINE)
    with Path("huge.csv").open("wb") as stream:
        stream.truncate(table_files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="bytes for a table"):
        read_columns(Path("huge.csv"), ["depth"])


SPELLINGS = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y/%m/%d %H:%M:%S.000",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%y %H:%M",
    "%d-%b-%Y %H:%M",
    "%a, %B %d, %Y %H:%M",
    "%d%b%Y %H:%M",
    "%Y%m%d%H%M",
    "%Y-%m-%d|%H:%M",
    "%Y%m%d|%H%M",
    "%Y|%m|%d|%H|%M",
    "%Y.0|%m.00|%d.000e+00|%H|%M",
    "%Y|%j|%H%M",
    "%Y|%j|%H|%M",
    "%Y-%m-%d|%H|%M",
    "%d/%m/%Y|%H|%M|%S",
    "%Y%m%d|%H|%M",
]


@given(st.datetimes(datetime(1940, 1, 1), datetime(2039, 1, 1)), st.sampled_from(SPELLINGS))
def test_dates_in_any_spelling(start, spelling):
    times = [start.replace(second=0, microsecond=0) + timedelta(hours=20 * step) for step in range(80)]
    columns = zip(*(time.strftime(spelling).split("|") for time in times), strict=True)
    assert read_times(dict(zip("abcde", columns, strict=False)), None)[0].tolist() == times


@given(st.datetimes(datetime(1940, 1, 1), datetime(2039, 1, 1)), st.sampled_from(["%Y%j %H.%M", "%Hh%M|%y-%d-%m"]))
def test_any_spelling_can_be_given(start, spelling):
    times = [start.replace(year=2004, second=0, microsecond=0) + timedelta(hours=20 * step) for step in range(9)]
    columns = dict(zip("ab", zip(*(time.strftime(spelling).split("|") for time in times), strict=True), strict=False))
    assert read_times(columns, None, spelling.replace("|", " "))[0].tolist() == times


def test_days_of_the_year_are_told_from_months_and_checked():
    assert read_times({"year": ["2003"], "DOY": ["2"]}, None)[0] == np.datetime64("2003-01-02")
    with pytest.raises(CellError, match="not a date"):
        read_times({"year": ["2003"], "month": ["2"]}, None)
    for day in "0", "366":
        with pytest.raises(CellError, match="not a day of that row's year"):
            read_times({"year": ["2003"], "yday": [day]}, None)


def test_numbers_that_fill_their_fixed_widths_are_parted():
    rows = [(5, 1.5), (1250, -99.25), (3, 4)]
    columns = read("depth y\n" + "".join(f"{depth:4d}{y:6.2f}\r\n" for depth, y in rows))
    assert list(zip(columns["depth"], columns["y"], strict=True)) == rows


def test_ambiguous_dates_need_a_setting():
    with pytest.raises(CellError, match=r'"dmy" for 2003-02-01 or "mdy" for 2003-01-02'):
        read_times({"date": ["01/02/2003", "02/02/2003"]}, None)
    assert read_times({"date": ["01/02/2003"]}, "mdy")[0] == np.datetime64("2003-01-02")


def test_clocks():
    assert read_times({"date": ["2003-01-31 24:00"]}, None)[0] == np.datetime64("2003-02-01")
    assert read_times({"date": ["2003-01-31T09:00-03:30"]}, None) == (np.datetime64("2003-01-31T12:30"), True)
    times, _ = read_times({"date": ["2003-01-31"] * 2, "time": ["15", "115"]}, None)
    assert_array_equal(times, np.array(["2003-01-31T00:15", "2003-01-31T01:15"], "M8[s]"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2003", "14/01/2003", "01/15/2003"], "2.*not a date with the day first"),
        (["2003-02-28", "2003-02-29"], "1.*not a date with the year first"),
        (["37633"], "count of days"),
        (["2003-01-31 25:00"], "not a date"),
        (["2003-11-01", "2003-12-01", "2003-01-13", "2003-01-14"], "day and month are swapped"),
    ],
)
def test_bad_dates(cells, message):
    with pytest.raises(CellError, match=message):
        read_times({"date": cells}, None)
