"""Files as people have them give the clean file's table, or a message with the cause."""

import csv
import gzip
import io
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from copac.common import limits
from copac.common.data.cells import Numbers, Texts
from copac.common.errors import InputError
from copac.player.tables.reading import column
from copac.player.tables.reading.values import dates, numbers
from tests import harness

HEADER = ["age", "income", "change", "visit date", "city", "label"]


def sample(size):
    random = np.random.default_rng(0)
    return [
        [
            int(random.integers(20, 80)),
            round(float(random.uniform(900, 90_000)), 2) if i != 7 else "",
            round(float(random.normal()), 3),
            date(2023, 1, 1) + timedelta(int(random.integers(500))),
            str(random.choice(["Zürich", "São Paulo", "Washington, DC"])),
            str(random.choice(["sick", "well"])),
        ]
        for i in range(size)
    ]


def text(rows, header=HEADER, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


def respelled(rows, place, spell):
    return [[spell(c) if j == place and c != "" else c for j, c in enumerate(r)] for r in rows]


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def run(content, name="site.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return harness.cohort(path, **options)

    return run


def assert_holds(data, rows):
    age, income, change, day, city, label = zip(*rows, strict=True)
    found = {name.lower(): cells for name, cells in data.features.items()}
    assert sorted(found) == sorted(HEADER[:-1])
    days = [(d - date(1970, 1, 1)).days for d in day]
    income = [np.nan if value == "" else value for value in income]
    for name, values in zip(HEADER, (age, income, change, days), strict=False):
        np.testing.assert_array_equal(found[name].values, np.array(values, float), name)
    assert found["visit date"].date
    assert [found["city"].words[code] for code in found["city"].codes] == list(city)
    assert [data.label.words[code] for code in data.label.codes] == list(label)
    assert data.unlabelled == 0


FORMS = {
    "clean": text,
    "windows": lambda rows: text(rows, lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda rows: text(rows, lineterminator="\r"),
    "utf-8 with a mark": lambda rows: text(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "utf-16 with tabs": lambda rows: text(rows, delimiter="\t").encode("utf-16"),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
    "bars": lambda rows: text(rows, delimiter="|"),
    "spaces": lambda rows: text(rows, delimiter=" ", quoting=csv.QUOTE_NONNUMERIC),
    "padded": lambda rows: text(rows, delimiter=";", quoting=csv.QUOTE_ALL).replace(";", "; "),
    "titles": lambda rows: "Visits, by day\nExported,2024-01-05\n\n" + text(rows),
    "blank rows": lambda rows: text([*rows[:9], [], [""] * 6, *rows[9:], ["  "], [""] * 6]),
    "units": lambda rows: text([["years", "EUR", "-", "", "", ""], *rows]),
    "two files joined": lambda rows: text(rows[:-20]) + text(rows[-20:]),
    "footer": lambda rows: text(rows) + "End of report\n",
    "trailing separator": lambda rows: text(rows, lineterminator=",\n"),
    "row names": lambda rows: text([[f"r{i}", *row] for i, row in enumerate(rows)]),
    "header in capitals": lambda rows: text(rows, [f" {name.upper()} " for name in HEADER]),
    "question marks": lambda rows: text(rows).replace(",,", ",?,"),
    "whole numbers with a point": lambda rows: text(respelled(rows, 0, float)),
    "thousands": lambda rows: text(respelled(rows, 1, "${:,}".format)),
    "brackets": lambda rows: text(respelled(rows, 2, lambda v: f"({-v})" if v < 0 else v)),
    "decimal commas": lambda rows: text(
        respelled(respelled(rows, 1, european), 2, european), delimiter=";"
    ),
    **{
        form: lambda rows, form=form: text(respelled(rows, 3, lambda day: day.strftime(form)))
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%Y%m%d")
    },
    "serial dates": lambda rows: text(respelled(rows, 3, lambda d: (d - date(1899, 12, 30)).days)),
}


@pytest.mark.parametrize("size", [50, 700], ids=["short", "past the first block"])
@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_is_read_right(read, form, size):
    rows = sample(size)
    assert_holds(read(FORMS[form](rows)), rows)


def test_every_format_and_column_order_gives_the_same_table(read, tmp_path):
    rows = sample(600)
    frame = pd.DataFrame(rows, columns=HEADER).replace("", np.nan).astype({"income": float})
    frame["visit date"] = pd.to_datetime(frame["visit date"])
    with pd.ExcelWriter(tmp_path / "site.xlsx") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Visits", index=False, startrow=2, startcol=1)
    duckdb.from_df(frame.astype({"city": object, "label": object})).write_parquet(
        str(tmp_path / "site.parquet")
    )
    clean = read(text(rows))
    for table in (frame, frame.iloc[:, ::-1], tmp_path / "site.xlsx", tmp_path / "site.parquet"):
        data = harness.cohort(table)
        assert_holds(data, rows)
        assert data.table.fingerprint == clean.table.fingerprint
    rows[3][0] += 1
    assert read(text(rows)).table.fingerprint != clean.table.fingerprint


def test_a_parquet_path_is_no_pattern_and_its_names_are_no_sql(tmp_path):
    name = 'a"; SELECT 1 --'
    for stem, start in (("x1", 100), ("x[1]*", 1)):
        frame = pd.DataFrame({name: [start, start + 0.5], "label": [0, 1]})
        duckdb.from_df(frame).write_parquet(str(tmp_path / "new"))
        (tmp_path / "new").rename(tmp_path / f"{stem}.parquet")
    data = harness.cohort(tmp_path / "x[1]*.parquet")
    assert data.features[name].values.tolist() == [1, 1.5]


def test_a_frame_may_have_any_of_the_usual_types():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "mixed": [1.234, "2", None],
            "flag": pd.array([True, None, False], "boolean"),
            "kind": pd.Categorical(["a", None, "b"]),
            0: [5, 6, 6],
        }
    )
    data = harness.cohort(frame, label="0")
    np.testing.assert_array_equal(data.features["count"].values, [1, np.nan, 3])
    np.testing.assert_array_equal(data.features["mixed"].values, [1.234, 2, np.nan])
    assert data.features["flag"].codes.tolist() == [1, -1, 0]
    assert data.features["kind"].codes.tolist() == [0, -1, 1]
    assert data.label.words == ("5", "6")


@pytest.mark.parametrize("row", [0, 30, 650])
def test_one_bad_cell_is_reported_and_leaves_the_column_numeric(read, caplog, row):
    rows = sample(700)
    rows[row][2] = "see notes"
    cells = read(text(rows)).features["change"]
    assert np.flatnonzero(~cells.filled).tolist() == [row]
    assert cells.unreadable == 1
    assert (
        f"'change': 1 cell with no number taken as empty, first 'see notes' at row {row + 2}"
        in (caplog.text)
    )


def test_a_scale_with_a_word_in_it_is_text_and_says_so(read, caplog):
    data = read(text([[["0", "1", "2", "3+"][i % 4], i % 2] for i in range(80)], ["n", "label"]))
    assert data.features["n"].words == ("0", "1", "2", "3+")
    assert "'n' is read as text for '3+' at row 5" in caplog.text


def test_one_decimal_comma_does_not_turn_decimals_into_thousands(read):
    cells = ["1.234", "2.345", "12,5", "7.125"]
    data = read(text([[cell, "a"] for cell in cells], ["x", "label"]))
    assert data.features["x"].values.tolist() == pytest.approx([1.234, 2.345, 12.5, 7.125])


def test_late_rows_settle_the_order_of_day_and_month(read):
    moments = [datetime(2024, 1, 1) + timedelta(minutes=3 * i) for i in range(7000)]
    data = read(text([[f"{moment:%m/%d/%Y %H:%M}", "a"] for moment in moments], ["at", "label"]))
    assert np.ptp(data.features["at"].values) == pytest.approx(6999 * 3 / 1440, abs=0.01)


def test_spellings_that_fold_alike_are_one_word(read):
    labels = ["Yes", " yes ", "YES", "Yes", "1", "1.0", "none", "NA", ""]
    data = read(text([[i % 3, label] for i, label in enumerate(labels)], ["x", "label"]))
    assert data.label.words == ("1", "none", "Yes")
    assert (len(data), data.unlabelled) == (7, 2)


@pytest.mark.parametrize(
    ("first", "kind"), [(["3", "2.5"], Numbers), (["a", "b"], Texts), (["?", "oops"], Numbers)]
)
def test_a_table_with_no_header_keeps_its_first_row(read, first, kind):
    rest = [["a", "b"], ["b", "a"]] if kind is Texts else [["1", "2"], ["4", "3"]]
    data = read(text([[*row, "y"] for row in rest * 10], [*first, "y"]), label="3")
    assert (len(data), list(data.features)) == (21, ["1", "2"])
    assert isinstance(data.features["2"], kind)


def test_a_label_by_position_still_finds_the_header(read):
    rows = sample(30)
    assert_holds(read("# a, b, c, d\n# e\n" + text(rows), label="6"), rows)


def test_another_code_page_is_read_with_the_option(read, caplog):
    content = text([[1, "да"], [2, "нет"]], ["x", "label"]).encode("cp1251")
    assert read(content, encoding="cp1251").label.words == ("да", "нет")
    assert not caplog.text
    read(content)
    assert "--encoding" in caplog.text


def test_very_many_words_are_kept_only_as_equal_or_not(read, monkeypatch):
    monkeypatch.setattr(column, "SPELLINGS", column.SpellingLimits(to_keep=100))
    rows = [[f"w{i // 2}" if i else "", i % 7, i % 2] for i in range(3000)]
    data = read(text(rows, ["who", "x", "label"]), group="who")
    assert data.subjects.tolist() == [0, 1, *(1 + i // 2 for i in range(2, 3000))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("x,label\n", "a header but no rows"),
        ("x,y\n", "a header but no rows"),
        ("x,y\n1,2\n", "no column 'label' for --label; the columns are 'x', 'y'"),
        ("1,2\n3,4\n", "no header, so give a position from 1 to 2"),
        ("x,label\n1,\n2,?\n", "no row has a label"),
        ("label\na\nb\n", "no column to learn from"),
        ("x,Label ,label\n1,2,a\n", "two columns are named 'label'"),
        ("x,label\n1,a\n2,5,b\n3,a\n", "row 3 has 3 fields where the table has 2"),
        ('x,label\n1,a\n2,"b\n3,a\n', "the quotes from row 3"),
        ("x,label\n01/02/2024,a\n03/04/2024,b\n", "'01/02/2024' may have the day or the month"),
        ('x,label\n"1,234",a\n"5,678",b\n', "'1,234' may have a decimal mark or a thousands"),
        ("x,label\n1,well\n2,well.\n", "'well', 'well.' in column 'label' differ only"),
        (gzip.compress(b"x,label\n1,a\n" * 99, mtime=0)[:-9], "damaged gzip"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"PK\x03\x04 and no more", "damaged workbook or zip archive"),
        (",".join(f"c{j}" for j in range(2500)) + "\n" + "1," * 2499 + "1", "the limit is 2000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(InputError, match=r"site\.csv: ") as caught:
        read(content)
    assert cause in str(caught.value)


def test_a_missing_file_a_folder_and_a_mistyped_exclusion_are_refused(read, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        harness.cohort(tmp_path / "none.csv")
    with pytest.raises(InputError, match="Is a directory"):
        harness.cohort(tmp_path)
    with pytest.raises(InputError, match="no column 'cty' for --exclude"):
        read(text(sample(9)), exclude=("cty",))


@given(st.decimals(-(10**9), 10**9, places=2))
def test_both_conventions_read_a_number(value):
    assert numbers(f"{value:,}")[0] == numbers(european(value))[1] == float(value)


@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_both_orders_read_a_date(day):
    days = (day - date(1970, 1, 1)).days
    assert dates(f"{day:%d/%m/%Y}")[0] == dates(f"{day:%m-%d-%Y}")[1] == days


@given(st.text('12,;."\n\r\t -/a?e²', max_size=60), st.sampled_from(["", "x,label\n"]))
def test_any_text_is_read_or_refused(tmp_path_factory, body, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes((header + body).encode())
    try:
        data = harness.cohort(path, label="2")
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert {len(cells) for cells in data.features.values()} == {len(data)}


def test_a_workbook_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    path = tmp_path / "large.xlsx"
    pd.DataFrame({"dose": [1.5] * 2000, "label": "yes"}).to_excel(path, index=False)
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 2 * path.stat().st_size)
    with pytest.raises(InputError, match="save it as CSV or Parquet"):
        harness.cohort(path)
