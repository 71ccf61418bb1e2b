"""Exports of real systems are read right, or refused with the line that settles them."""

import gzip
import re
import struct
import tracemalloc
import zipfile
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import copac
from copac.common.data.dictionary import Declared
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.table import load
from tests import harness

ROWS = 120
WHOLE = (np.arange(ROWS) * 37 % 101 + 20).tolist()
DAYS = [date(1936, 1, 20) + timedelta(171 * i) for i in range(ROWS)]


def frame(cells, name="x", **columns):
    random = np.random.default_rng(0)
    cells = np.resize(np.array(cells, object), max(ROWS, len(cells)))
    pulse, label = random.integers(50, 120, len(cells)), random.integers(2, size=len(cells))
    return pd.DataFrame({name: cells, "pulse": pulse, "label": label} | columns)


@pytest.fixture
def read(tmp_path):
    def run(table, dictionary="", **dialect):
        text = table if isinstance(table, str) else table.to_csv(index=False, **dialect)
        (tmp_path / "site.csv").write_text(text)
        (tmp_path / "site.toml").write_text(dictionary)
        return harness.cohort(tmp_path / "site.csv", dictionary=f"{tmp_path}/site.toml")

    return run


def words(cells):
    return [cells.words[code] if code >= 0 else None for code in cells.codes]


def advised(message):
    return re.search("put `(.*?)` in --dictionary", str(message))[1]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("x", ["042", "0042", "42", "389"]),
        ("x", ["250.00", "250.0", "250.01", "V30.0", "E880", "V45.1"]),
        ("x", ["422504002", "422504003", "38341003", "1000119107"]),
        ("x", ["1", "2", "3", "1,3", "2,3", "1,2,3"]),
        ("x", ["1", "01", "2", "02", "10"]),
        ("x", ["1234567890", "1234567900", "1234567910"]),
        ("dx", ["36.1", "36.10", "250.1", "250.10", "81.54"]),
        ("problem", ["44054006", "38341003", "195967001", "13645005", "8411400"]),
        ("x", [f"C{n}" for n in (340, 341, 343, 349, 500, 504, 180, 187, 619)]),
        ("x", [f"{stem}{end} Oral" for stem in ("Li", "Ra", "Ato") for end in ("pril", "statin")]),
        ("x", ["0", "1+", "2+", "3+"]),
        ("x", ["1", "2", "2a", "2b", "3"]),
        ("x", ["<65", "≥65"]),
        ("x", [f"{letter}{n}9" for letter in "EIJKN" for n in (11, 25, 44)]),
        ("drug_concept_id", [str(313_217 + 97_531 * i) for i in range(12)]),
        ("drug", [f"{stem}{end} Sodium" for stem in "ABCDEFGH" for end in ("pril", "olol", "ine")]),
    ],
)
def test_codes_are_distinct_categories_and_no_identifiers(read, name, codes):
    table = frame(np.random.default_rng(1).choice(codes, ROWS), name)  # seed 0 draws the pulse
    data = read(table)
    assert words(data.features[name]) == table[name].tolist()
    assert harness.dependence(table).warning is None


def test_lists_in_any_order_are_text_where_decimals_have_a_point(read):
    table = frame(["3,1", "1", "1,5", "5", "3"], bmi=np.linspace(18, 40, ROWS).round(1))
    assert words(read(table).features["x"]) == table.x.tolist()


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["250.1", "250.10", "401.9"], "lack a last zero"),
        ([f"51.50000{i}" for i in range(10, 40)], "near values may merge"),
        ([*range(100, 2100), 422504002, 422504003], "near values may merge"),
        (["0,8", "1,1", "1,25"], "a comma is taken"),
    ],
)
def test_no_values_merge_or_change_silently(read, cells, said):
    table = frame(cells)
    (note,) = read(table.assign(bmi=np.linspace(18, 40, len(table)).round(1))).notes
    assert said in note.text
    assert 'type = "text"' in note.detail


def test_halves_with_a_decimal_comma_are_no_list(read):
    data = read(frame(["1", "1,5", "2", "2,5", "5"]), sep=";")
    assert data.features["x"].values[:5].tolist() == [1, 1.5, 2, 2.5, 5]


@pytest.mark.parametrize("repeats", [1, 9], ids=["short", "past the first block"])
@pytest.mark.parametrize(
    "spell",
    [
        "{} mg/dL".format,
        "{}kg".format,
        "{} x10^9/L".format,
        "{} mL/min/1.73 m2".format,
        "{} K/uL".format,
        lambda v: f"{v} µmol/L" if v > 60 else f"{v} umol/L",
        lambda v: f"GREATER THAN {v}" if v > 100 else f"{v} or less" if v < 25 else v,
        lambda v: f"{v}+" if v > 100 else v,
        lambda v: f"{v} H" if v > 90 else f"{v}L" if v < 30 else v,
        lambda v: f"{v} mmol/L (H)" if v > 90 else f"{v} mmol/L",
        lambda v: f"> {v}" if v > 40 else f"<={v}" if v < 25 else v,
    ],
)
def test_a_measurement_may_carry_a_unit_a_flag_or_a_limit(read, spell, repeats):
    values = [value + i / 16 for i in range(repeats) for value in WHOLE]
    data = read(frame([spell(value) for value in values]))
    np.testing.assert_allclose(data.features["x"].values, values, rtol=1e-6)
    assert any("'x'" in note.text for note in data.notes)


def test_a_limit_in_most_rows_stays_apart_from_the_number(read):
    values = read(frame([">90"] * 100 + ["90", "45", "<15", "15"] * 5)).features["x"].values
    assert values[0] > values[100] == 90
    assert values[102] < values[103] == 15


@pytest.mark.parametrize("code", ["UNK", "NASK", ".", ".a", "Not done"])
def test_a_code_for_missing_is_empty_in_a_column_and_in_the_label(read, code):
    data = read(frame([code, code, code, 0, 1]))
    np.testing.assert_array_equal(data.features["x"].values[2:5], [np.nan, 0, 1])
    data = read(frame(WHOLE, label=[code, "yes", "no"] * 40))
    assert (data.label.words, data.unlabelled) == (("no", "yes"), 40)


def test_any_word_in_most_rows_leaves_a_measurement_numeric(read):
    assert read(frame(WHOLE[:30] + ["hemolysed"] * 90)).features["x"].unreadable == 90


@pytest.mark.parametrize("code", [999, -9, -1, -4, 999.9])
def test_a_far_off_code_is_noted_and_the_advice_empties_it(read, code):
    table = frame([code] * 12 + WHOLE[12:])
    (note,) = read(table).notes
    assert note.count == 12
    assert str(code) not in note.public(5)
    blank = read(frame([""] * 12 + WHOLE[12:]))
    assert read(table, advised(note)).table.fingerprint == blank.table.fingerprint


@pytest.mark.parametrize(
    ("table", "dialect", "expected"),
    [
        (frame(["950", "4.250", "11.300", "5.704"]), {"sep": ";"}, [950, 4250]),
        (frame(["55%", "41"]), {}, [55, 41]),
        (frame(["01/02/2024", "03/04/2024"]), {}, [19754, 19816]),
        (frame(["1/13/29", "1/13/30"]), {}, [-14963, -14598]),
        (frame([f"{v} {'g' if v % 2 else 'mg'}" for v in WHOLE]), {}, WHOLE[:2]),
    ],
    ids=["thousands", "percent", "day or month", "century", "units"],
)
def test_a_refusal_gives_the_line_that_settles_it(read, table, dialect, expected):
    with pytest.raises(InputError, match="column 'x'") as refusal:
        read(table, **dialect)
    assert (
        read(table, advised(refusal.value), **dialect).features["x"].values[:2].tolist() == expected
    )


def test_a_far_off_label_is_refused_until_it_is_declared(read):
    table = frame(WHOLE, label=[0, 1, -9] * 40)
    with pytest.raises(InputError, match="the label 'label' has -9") as refusal:
        read(table)
    assert read(table, advised(refusal.value)).unlabelled == 40
    assert len(read(table, "label.missing = []").label.words) == 3


@pytest.mark.parametrize(
    "form", ["%d%b%Y", "%d%b%y", "%d%b%Y:00:00:00", "%d%b%Y 00:00:00", "%m/%d/%y"]
)
def test_the_dates_of_statistics_packages_and_short_years(read, form):
    data = read(frame([day.strftime(form).upper() for day in DAYS]))
    assert data.features["x"].values.tolist() == [(day - date(1970, 1, 1)).days for day in DAYS]
    assert any("1930 to 2029" in note.text for note in data.notes) == ("%y" in form)


@pytest.mark.parametrize(
    "cells",
    [
        ["1h 30min", "45 min", "5 days 1 h"],
        ["0 days 01:30:00", "0 days 00:45:00", "5 days 01:00:00"],
        ["1:30:00", "0:45:00", "121:00:00"],
        ["PT1H30M", "PT45M", "P5DT1H"],
        [timedelta(hours=hours) for hours in (1.5, 0.75, 121)],
    ],
)
def test_durations_are_hours(read, cells):
    for data in read(frame(cells)), harness.cohort(frame(cells).infer_objects()):
        assert data.features["x"].values[:3].tolist() == [1.5, 0.75, 121]


@pytest.mark.parametrize("rows", [120, 900])
def test_totals_and_further_headers_are_no_data(read, rows):
    table = frame(np.arange(rows) / 8 % 50, sex=np.resize(["f", "m", "m"], rows))
    header, *lines = table.to_csv(index=False).splitlines()
    sums = ",".join(map(str, table.iloc[:, :3].sum()))
    questions = ["Dose,Your pulse,Event,Sex", "QID1,QID2,QID3,QID4"]
    for variant in (
        [*questions, *lines],
        [*lines[:-9], "Subtotal,1234,56,", *lines[-9:], "Mean:,80.1,0.5,"],
        [*lines, f"{sums},All"],
    ):
        data = read("\n".join([header, *variant]))
        assert data.table.fingerprint == read(table).table.fingerprint
        assert "skipped" in data.notes[0].text


@pytest.mark.parametrize(
    "footer", ["TOTAL (n=120),1,2", "Overall,85.2,0.5", "Mean,85,0.5\nSD,20,0.5\nMax,120,1"]
)
def test_summary_rows_are_no_data(read, footer):
    assert len(read(frame(WHOLE).to_csv(index=False) + footer)) == ROWS


def test_subtotals_are_no_data(read):
    wards = [frame([ward] * 400).to_csv(index=False, header=False) for ward in ("East", "West")]
    text = f"x,pulse,label\n{wards[0]}East Total,3400,1\n{wards[1]}West Total,3300,0\n"
    assert read(text).features["x"].words == ("East", "West")


@pytest.mark.parametrize("cell", ["APR1980", "APR80", "April 1980", "1980q2", "1980-04", "1980m4"])
def test_a_period_is_its_first_day(read, cell):
    cells = read(frame([cell])).features["x"]
    assert (cells.date, cells.values[0]) == (True, (date(1980, 4, 1) - date(1970, 1, 1)).days)


def test_a_code_for_missing_among_worded_labels_is_refused(read):
    with pytest.raises(InputError, match=r"missing = \[-9\]"):
        read(frame(WHOLE, label=["dead", "alive", "-9"] * 40))


def test_many_ordered_numbers_are_not_taken_for_classes(tmp_path):
    random = np.random.default_rng(0)
    x, number = random.normal(size=(600, 3)), random.integers(15, size=600)

    def train(cells, label, **options):
        table = pd.DataFrame(cells).add_prefix("x").assign(label=label)
        options |= {"strategy": "local", "model": "stump", "in_process": True}
        return copac.train({"a": table}, "label", **options).report

    for days in number, random.poisson(6 * np.exp(x[:, 0] / 3)), (4 * x[:, 0]).round():
        with pytest.raises(InputError, match="--task regress") as refusal:
            train(x, days)
    (tmp_path / "site.toml").write_text(advised(refusal.value))
    assert len(train(x, number, dictionary=tmp_path / "site.toml")["classes"]) == 15
    assert len(train(x + 3 * random.normal(size=(15, 3))[number], number)["classes"]) == 15


def test_total_may_be_a_category(read):
    assert len(read(frame(["Total", "Partial"]))) == ROWS


def test_repeated_names_are_numbered_and_all_excluded_together(read, tmp_path):
    table = frame(WHOLE, a=["u", "v"] * 60, b=["v", "w", "w"] * 40, c=range(ROWS), d=range(ROWS))
    table.columns = ["x", "pulse", "label", "Done?", "Done?", "mrn", "mrn"]
    data = read(table)
    assert words(data.features["Done? (2)"])[:2] == ["v", "w"]
    assert list(data.withheld) == ["mrn", "mrn (2)"]
    data = harness.cohort(tmp_path / "site.csv", exclude=("Done?", "mrn"))
    assert (list(data.features), data.notes) == (["x", "pulse"], [])


def test_merged_cells_fill_their_rows(tmp_path):
    table = frame(WHOLE, patient_id=np.arange(ROWS) // 4)
    table.to_excel(tmp_path / "site.xlsx", index=False)
    book = openpyxl.load_workbook(tmp_path / "site.xlsx")
    for row in range(2, ROWS + 2, 4):
        book.active.merge_cells(f"D{row}:D{row + 3}")
    book.save(tmp_path / "site.xlsx")
    options = SiteOptions(group="patient_id")
    assert load(tmp_path / "site.xlsx", options).fingerprint == load(table, options).fingerprint


@pytest.mark.parametrize("package", ["sav", "dta", "xport", "zip"])
def test_statistics_files_and_a_zipped_csv(read, tmp_path, package):
    table = frame([np.nan, *WHOLE[1:]], day=DAYS, sex=["f", "m"] * 60).astype({"x": float})
    path = tmp_path / "site.data"
    if package == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export/site.csv", table.to_csv(index=False))
            archive.writestr("__MACOSX/export/._site.csv", "")
    else:
        getattr(pyreadstat, f"write_{package}")(table, path)
    assert harness.cohort(path).table.fingerprint == read(table).table.fingerprint
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"cannot be read|damaged"):
        harness.cohort(path)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "R data file"),
        (b'[{"x": 1, "label": 0}]', "JSON"),
        (b"%PDF-1.7", "PDF"),
        (b"ARROW1\0\0", "Feather"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, content, name):
    (tmp_path / "site").write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*export the table as CSV"):
        harness.cohort(tmp_path / "site")


def test_a_long_line_and_a_far_cell_are_refused_unread(tmp_path):
    (tmp_path / "site.gz").write_bytes(gzip.compress(b"1" * 10**6) * 1000)
    tracemalloc.start()
    with pytest.raises(InputError, match="limit of 1,000,000 characters"):
        harness.cohort(tmp_path / "site.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["Z1000000"] = "note"
    book.save(tmp_path / "site.xlsx")
    with pytest.raises(InputError, match="row 1,000,000 and column 26"):
        harness.cohort(tmp_path / "site.xlsx")


def test_a_long_cell_is_refused_past_the_first_rows(read):
    with pytest.raises(InputError, match="row 902 is over the limit"):
        read(frame(["a", "b", "c"] * 300 + ["x" * 200_000]))


@pytest.mark.parametrize(
    ("part", "content"),
    [
        (
            "content.xml",
            b'<table:table-row table:number-rows-repeated="999999"/><table:table-row>'
            b'<table:table-cell table:number-columns-repeated="89"/>'
            b'<table:table-cell office:value-type="string"/>',
        ),
        ("xl/worksheets/sheet1.bin", b"\x94\x01\x10" + struct.pack("<4I", 0, 999_999, 0, 89)),
    ],
    ids=["ods", "xlsb"],
)
def test_a_far_cell_is_refused_in_other_workbooks(tmp_path, part, content):
    with zipfile.ZipFile(tmp_path / "far", "w") as archive:
        archive.writestr("mimetype", "")
        archive.writestr(part, content)
    with pytest.raises(InputError, match="row 1,000,000 and column 90"):
        harness.cohort(tmp_path / "far")


def test_a_dictionary_renames_respells_and_scales(read):
    table = frame([5, 999, "7.5"], "GLU", s=[1, 2, 2] * 40, zip_area=[101, 102] * 60)
    dictionary = """
        glucose = { names = ["glu"], missing = [999], scale = 18, range = [0, 500] }
        sex = { names = "s", values = { 1 = "male", 2 = "female" } }
        zip_area.type = "number"
        label.categories = [0, 1]
        absent.type = "text"
    """
    data = read(table, dictionary)
    np.testing.assert_array_equal(data.features["glucose"].values[:3], [90, np.nan, 135])
    assert words(data.features["sex"])[:2] == ["male", "female"]
    assert data.features["zip_area"].values[0] == 101
    assert data.declared("glucose").range == (0, 500)
    assert data.declared("label") == Declared(categories=("0", "1"))
    assert "absent" not in data.table.declared


@pytest.mark.parametrize(
    ("dictionary", "cause"),
    [
        ("x.scale = 0", "needs a line such as scale = 18.016"),
        ("x.scale = 1e300", "between 1e-30 and 1e30"),
        ("x.range = [3, 1]", "needs a line such as range"),
        ("x.mising = [9]", "has the key 'mising'"),
        ("scale = 2", "outside any column"),
        ("[x", "line 1|end of document"),
    ],
)
def test_a_wrong_dictionary_is_refused(read, dictionary, cause):
    with pytest.raises(InputError, match=f"site.toml: .*({cause})"):
        read(frame(WHOLE), dictionary)


def test_a_scale_that_takes_numbers_too_far_is_refused(read):
    with pytest.raises(InputError, match="scale takes column 'x' past"):
        read(frame(WHOLE), "x.scale = 1e29")


def test_the_report_has_the_notes_and_the_model_has_the_dictionary(tmp_path):
    (tmp_path / "a.toml").write_text('dose = { names = ["x"], missing = [999], scale = 2 }')
    table = frame([f"{value} mg" for value in WHOLE], label=np.array(WHOLE) + [9, -9] * 60 > 70)
    table.loc[0, "x"] = "ask Dr Who"
    options = {"model": "linear", "strategy": "local", "in_process": True, "out": tmp_path}
    result = copac.train({"a": table}, "label", dictionary={"a": tmp_path / "a.toml"}, **options)
    assert result.report["sites"]["a"]["notes"] == [
        "column 'dose': fewer than 5 cells with no number taken as empty",
        "column 'dose': 119 cells with a unit taken as numbers",
    ]
    assert "119 cells with a unit" in (tmp_path / "report.html").read_text()
    model = copac.load(tmp_path / "models" / "a.json")
    new = pd.DataFrame({"x": ["30", "<30 mg", "110 mg H", "999", None], "pulse": 80})
    risk = model.predict_proba(new)[:, 1]
    assert risk[0] == pytest.approx(risk[1], abs=1e-4)
    assert risk[0] < 0.5 < risk[2]
    assert risk[3] == risk[4]
