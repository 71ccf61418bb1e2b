"""A row is skipped only where it cannot be a patient's, and no word is taken for empty unsaid."""

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.errors import InputError
from copac.common.settings.describe import DescribeSettings
from tests import harness

SIZES = [40, 301, 2500]  # within the first rows, just past the first block, and read in bulk
FIRST_COLUMNS = {
    "category": lambda random, rows: random.choice(["North", "South"], rows),
    "category with Total": lambda random, rows: np.resize(["Partial", "Total", "Total"], rows),
    "id": lambda random, rows: [f"P{i:04}" for i in range(rows)],
    "number": lambda random, rows: random.integers(20, 90, rows),
}


def patients(rows, first):
    random = np.random.default_rng(rows)
    labs = random.uniform(3, 6, (rows, 4)).round(2)
    labs[random.random(labs.shape) < 0.6] = np.nan
    table = pd.DataFrame({"first": first(random, rows), "age": random.integers(20, 90, rows)})
    table["cost"] = random.lognormal(6, 1, rows).round(2)
    return table.assign(died=random.integers(2, size=rows)).join(pd.DataFrame(labs).add_prefix("x"))


def summary(heading, table, statistic):
    figures = table.iloc[:, 1:].agg(statistic).round(2)
    return f"{heading}," + ",".join(map(str, figures)) + "\n"


@pytest.fixture
def load(tmp_path):
    def run(text, **options):
        (tmp_path / "site.csv").write_text(text)
        return harness.source(tmp_path / "site.csv", label="", **options).table

    return run


def notes(table):
    return [note.public(1) for note in table.notes]


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("word", ["Total", "Subtotal", "Mean", "Average", "All", "Hip Total"])
@pytest.mark.parametrize("order", ["mixed", "sorted"])
def test_a_category_that_is_spelled_like_a_heading_keeps_its_rows(load, rows, word, order):
    table = patients(rows, lambda random, rows: random.choice(["Hip", word], rows))
    if order == "sorted":
        table = table.sort_values("first", key=lambda cells: cells == word)
    found = load(table.to_csv(index=False))
    assert (len(found), notes(found)) == (rows, [])


@pytest.mark.parametrize("place", [1, 20, 39])
def test_one_patient_with_such_a_word_is_kept_with_a_note(load, place):
    table = patients(40, FIRST_COLUMNS["category"])
    table.loc[place, "first"] = "Total"
    found = load(table.to_csv(index=False))
    assert len(found) == 40
    assert "may hold totals" in found.notes[0].text
    assert f"row {place + 2}" in found.notes[0].detail


def test_a_word_among_numbers_does_not_cost_its_row(load):
    table = patients(40, FIRST_COLUMNS["number"]).astype({"first": object})
    table.loc[[5, 25], "first"] = "total", "max"
    found = load(table.to_csv(index=False))
    assert (len(found), found.columns["first"].unreadable) == (40, 2)


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("first", FIRST_COLUMNS)
def test_a_real_footer_gives_the_clean_table(load, rows, first):
    table = patients(rows, FIRST_COLUMNS[first])
    text = table.to_csv(index=False)
    clean = load(text).fingerprint
    total, mean = summary("Total", table, "sum"), summary("Mean", table, "mean")
    for footer in (
        total,
        summary("", table, "sum"),
        mean + summary("SD", table, "std") + summary("Max", table, "max"),
        total + mean + "Source: the registry,,,,,,,\n",
        f"Total,,{table.cost.sum():.0f},,,,,\n",
    ):
        found = load(text + footer)
        assert found.fingerprint == clean, footer
        assert "of totals" in notes(found)[0]


@pytest.mark.parametrize("heading", ["{} Total", "Subtotal"])
def test_subtotals_between_groups_are_skipped(load, heading):
    table = patients(900, lambda random, rows: np.repeat(["A", "B", "C"], [5, 400, 495]))
    text = table[:0].to_csv(index=False)
    for name, group in table.groupby("first"):
        text += group.to_csv(index=False, header=False)
        text += summary(heading.format(name), group, "sum")
    found = load(text + summary("Grand Total", table, "sum"))
    assert found.fingerprint == load(table.to_csv(index=False)).fingerprint
    assert notes(found) == ["skipped 4 rows of totals"]


def test_one_patient_under_two_treatments_is_no_sum(load):
    assert len(load("surgery,age,bmi\nPartial,61,27.35\nTotal,61,27.35\n")) == 2


@pytest.mark.parametrize("row", ["P9999,,,", "P9999,<5,,", "P9999"])
def test_a_patient_with_no_number_is_no_row_of_units_and_no_remark(load, row):
    table = patients(40, FIRST_COLUMNS["id"]).iloc[:, :4]
    header, *lines = table.to_csv(index=False).splitlines()
    assert len(load("\n".join([header, row, *lines, row]))) == 42


def test_a_header_with_no_rows_is_named_by_describe(tmp_path):
    (tmp_path / "a.csv").write_text("age,sex,died\n")
    with pytest.raises(InputError, match=r"a\.csv: it has a header but no rows"):
        copac.describe([tmp_path / "a.csv"], in_process=True)


def test_titres_are_no_times_of_day(load):
    found = load("titre,x\n" + "1:40,1\n1:80,2\n1:160,3\n" * 20)
    assert found.columns["titre"].words == ("1:160", "1:40", "1:80")


@pytest.mark.parametrize("rows", [40, 2500])
def test_the_notes_name_the_words_that_were_taken_for_empty(load, tmp_path, rows):
    cells = {
        "prior": ["None", 1, 2, 3],
        "dose": ["Not Done", "refused", "", *np.arange(rows - 3) / 8],
        "region": ["NA", "EU"],
    }
    table = pd.DataFrame({name: np.resize(column, rows) for name, column in cells.items()})
    found = load(table.to_csv(index=False))
    assert notes(found) == [
        f"column 'prior': {rows // 4} cells with the word 'none' taken as empty",
        "column 'dose': 2 cells with 'not done', 'refused' taken as empty",
        "cells with 'NA' are taken as empty",
    ]
    (tmp_path / "site.toml").write_text(found.notes[0].detail.split("`")[1])
    declared = load(table.to_csv(index=False), dictionary=tmp_path / "site.toml")
    assert declared.columns["prior"].values[:4].tolist() == [0, 1, 2, 3]


def test_a_label_says_which_of_its_words_are_no_class():
    frame = harness.table(0)
    (note,) = harness.cohort(frame.assign(label=["yes", "no", "Unknown"] * 100)).notes
    assert note.public(5) == "column 'label': 100 cells with 'unknown' taken as empty"
    graded = harness.cohort(frame.assign(label=["None", "1", "2"] * 100))
    assert (len(graded), graded.notes) == (300, [])


def test_small_whole_numbers_that_may_be_categories_get_a_note(tmp_path):
    frame = harness.table(0).assign(
        discharge_disposition_id=[1, 3, 6, 18, 22] * 60,
        smoking=[1, 2, 3] * 100,
        visits=[0, 1, 2, 3] * 75,
        sex_code=[1, 2] * 150,
    )
    job = {"privacy": "exact", "in_process": True}
    report = copac.regression({"a": frame}, "label", "logistic", **job).report
    noted = [note for note in report["sites"]["a"]["notes"] if "whole numbers" in note]
    assert [note.split("'")[1] for note in noted] == ["discharge_disposition_id", "smoking"]
    (tmp_path / "a.toml").write_text("\n".join(note.split("`")[1] for note in noted))
    cohort = harness.source(frame, dictionary=tmp_path / "a.toml").cohort(DescribeSettings())
    assert (cohort.columns["smoking"].words, cohort.notes) == (("1", "2", "3"), [])


def test_titles_of_two_cells_are_skipped_where_no_label_marks_the_header(tmp_path):
    rows = [f"{'ab'[i % 2]},{'xyz'[i % 3]},{20 + i},{i / 7:.2f},{i * i % 13}" for i in range(40)]
    titles = ["Ward report,Spring,,,", "Printed,today,,,"]
    (tmp_path / "t.csv").write_text("\n".join([*titles, "arm,ward,age,dose,stay", *rows]))
    table = harness.source(tmp_path / "t.csv", label="").table
    assert (list(table.columns), len(table)) == (["arm", "ward", "age", "dose", "stay"], 40)
