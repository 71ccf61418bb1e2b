"""That an exact description shows no small group, even to one who subtracts."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import copac
from benchmarks.studies import covered, figures, pooled, survivals
from copac.common.stats.suppression import hidden_cells, hidden_parts, shown_times
from tests.studies.trial import trial

LEAST = 5


def describe(frames, **options):
    return copac.describe(frames, privacy="exact", in_process=True, **options)


def largest_possible(table, hidden, hidden_columns, cell):
    """The most that a cell could be, given the cells shown and the totals that are known."""
    rows, columns = np.indices(table.shape)
    sums = [rows == i for i in range(len(table))]
    sums += [columns == j for j in np.flatnonzero(~hidden_columns)]
    sums = np.array([mask.ravel() for mask in sums], float)
    bounds = [(0, None) if h else (n, n) for n, h in zip(table.flat, hidden.flat, strict=True)]
    aim = np.zeros(table.shape)
    aim[cell] = -1
    return -linprog(aim.ravel(), A_eq=sums, b_eq=sums @ table.ravel(), bounds=bounds).fun


def test_no_arithmetic_shows_that_a_cell_is_small():
    random = np.random.default_rng(0)
    shown = []
    for _ in range(60):
        table = random.choice(
            [0, 1, 3, 6, 40], random.integers(2, 6, 2), p=[0.2, 0.05, 0.05, 0.2, 0.5]
        )
        table = table[table.sum(axis=1) >= LEAST].astype(float)
        columns = hidden_parts(table.sum(axis=0), LEAST)
        hidden = hidden_cells(table, table.sum(axis=1), table.sum(axis=0), LEAST, columns)
        for cell in np.argwhere((table > 0) & (table < LEAST)):
            assert largest_possible(table, hidden, columns, tuple(cell)) > LEAST - 1e-6
        shown.append(1 - hidden.mean())
    assert np.mean(shown) > 0.6


def test_no_two_running_totals_differ_by_a_small_group():
    random = np.random.default_rng(0)
    shares = []
    for _ in range(100):
        sizes = random.choice([0, 1, 2, 7, 20], (3, 7), p=[0.2, 0.1, 0.1, 0.3, 0.3]).astype(float)
        shown = shown_times(sizes, np.ones((4, 6), bool), LEAST)
        totals = np.c_[np.zeros(3), sizes.cumsum(axis=1)]
        known = np.c_[np.ones(4, bool), shown, np.ones(4, bool)]
        for first, second in set(combinations(range(8), 2)) - {(0, 7)}:
            whole, *parts = known[:, first] & known[:, second]
            gains = totals[:, second] - totals[:, first]
            derived = [*gains[parts], gains[~np.array(parts)].sum() if whole else 0]
            assert not [gain for gain in derived if 0 < gain < LEAST]
        shares.append(shown.mean())
    assert np.mean(shares) > 0.5


def small_counts(report):
    """Each count under the least, and each total less the counts shown that is."""
    baseline = report["baseline"]
    groups = list(baseline["groups"].values())
    sites = [site for site in baseline["sites"].values() if site["rows"]["value"] >= LEAST]

    def line(stratum, name):
        found = stratum["columns"][name]
        cells = [*found.get("categories", {}).values(), found["empty"]]
        return np.array([cell["value"] if cell else np.nan for cell in cells])

    found = [group["rows"]["value"] for group in groups]
    for name in baseline["overall"]["columns"]:
        for stratum in (baseline["overall"], *groups, *sites):
            counts = line(stratum, name)
            found += [*counts, stratum["rows"]["value"] - np.nansum(counts)]
        for parts in filter(None, (groups, sites)):
            shown = np.nansum([line(part, name) for part in parts], axis=0)
            found += [*(line(baseline["overall"], name) - shown)]
    if report["survival"]:
        for points in (report["survival"]["overall"], *report["survival"]["groups"].values()):
            events = np.cumsum([point["events"]["value"] for point in points])
            left = [
                p["at_risk"]["value"] + n
                for p, n in zip(points, events, strict=True)
                if p["at_risk"]
            ]
            found += [*np.diff(events, prepend=0), *-np.diff(left)]
    return [count for count in found if 0 < count < LEAST]


@pytest.mark.parametrize("by", [None, "stage", "arm"])
def test_an_exact_description_has_no_small_count(by):
    frames = trial(north=150, south=90, east=40, west=3)
    frames["north"].loc[0, "stage"] = "secret"
    frames["north"].loc[1:2, "age"] = np.nan
    report = describe(frames, by=by, time="months", label="died").report
    assert not small_counts(report)
    assert "secret" not in json.dumps(report)
    rows = pooled(frames)
    assert all(covered(f, truth) for _, f, truth in figures(rows, report) if f)
    points = list(survivals(rows, report))
    assert len(points) > 3 and all(p["survival"] == pytest.approx(truth) for p, truth in points)


def test_a_small_group_is_merged_with_the_next_and_the_report_says_so(tmp_path):
    frames = trial(north=300, south=200)
    frames["north"]["ward"] = ["a"] * 200 + ["b"] * 92 + ["c"] * 6 + [None] * 2
    frames["south"]["ward"] = ["a"] * 194 + ["c"] * 6
    report = describe(frames, by="ward", min_group=6, out=tmp_path).report
    rows = {name: group["rows"]["value"] for name, group in report["baseline"]["groups"].items()}
    assert rows == {"a": 394, "b": 92, "(other or empty)": 14}
    assert report["baseline"]["overall"]["columns"]["ward"]["categories"]["c"] is None
    assert any("takes in 'c'" in note for note in report["notes"])
    assert report["min_group"] == 6
    assert "fewer than 6 subjects (--min-group)" in (tmp_path / "report.html").read_text()


def test_the_many_rows_of_one_subject_are_a_small_group():
    frames = {site: t.assign(patient=t.index) for site, t in trial(north=300, south=200).items()}
    visits = frames["north"].iloc[[0] * 20].assign(patient=-1, arm="secret", years=np.nan)
    frames["north"] = pd.concat([frames["north"], visits], ignore_index=True)
    baseline = describe(frames, group="patient").report["baseline"]
    for stratum in (baseline["overall"], baseline["sites"]["north"]):
        assert stratum["columns"]["arm"]["categories"]["(other)"] is None
        assert stratum["columns"]["years"]["empty"] is None


def test_no_mean_gives_away_the_one_value_that_differs():
    frames = {site: t.assign(cost=0) for site, t in trial(north=300, south=200).items()}
    frames["north"].loc[0, "cost"] = 987
    baseline = describe(frames, by="arm").report["baseline"]
    for stratum in (baseline["overall"], *baseline["groups"].values(), *baseline["sites"].values()):
        mean = stratum["columns"]["cost"]["mean"]
        assert mean is None or mean["value"] == 0
    assert baseline["overall"]["columns"]["cost"]["median"]["value"] == 0
