"""Identifiers stay at the site, and repeated subjects never give a false certificate."""

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.tables.dependence import Dependence
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from tests import harness


def people(random, count):
    x = random.normal(size=(count, 6))
    label = x[:, 0] + random.normal(size=count) > 0
    return pd.DataFrame(x).add_prefix("x").assign(label=label)


def visits(seed, count=150, name="patient_id", spell=lambda i: i):
    """Each subject has 1 to 40 near-identical rows."""
    random = np.random.default_rng(seed)
    who = random.permutation(np.repeat(np.arange(count), random.integers(1, 41, count)))
    frame = people(random, count).iloc[who].reset_index(drop=True)
    frame.iloc[:, :6] += random.normal(0, 0.02, (len(who), 6))
    return frame.assign(**{name: [spell(i) for i in who]})


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("patient_id", int),
        ("MRN", lambda i: 100_000_000 + i),
        ("deviceId", int),
        ("who", "P{:04}".format),
        ("who", lambda i: f"{chr(97 + i % 26)}{'aeiouy'[i // 26]}"),
        ("nr", int),
    ],
)
def test_a_repeating_id_is_withheld_and_raises_a_doubt(name, spell):
    frame = visits(0, name=name, spell=spell)
    cohort = harness.cohort(frame)
    assert (list(cohort.withheld), cohort.subjects) == ([name], None)
    warning = harness.dependence(frame).warning
    assert all(word in warning for word in (repr(name), "--group", "--independent-rows"))
    for options in {"group": name}, {"independent_rows": True}:
        assert list(harness.cohort(frame, **options).withheld) == [name]
        assert harness.dependence(frame, **options).warning is None


def test_scattered_numbers_that_mark_subjects_raise_a_doubt():
    assert "'k'" in harness.dependence(visits(0, name="k", spell=lambda i: i**2)).warning


def test_excluding_the_id_hides_it_but_keeps_the_doubt():
    assert not harness.cohort(visits(0), exclude="patient_id").withheld
    warning = harness.dependence(visits(0), exclude="patient_id").warning
    assert "--exclude" in warning
    assert "patient_id" not in warning
    options = {"exclude": "patient_id", "group": "patient_id"}
    cohort = harness.cohort(visits(0), **options)
    assert (cohort.withheld, cohort.subjects.max()) == ({}, 149)
    assert harness.dependence(visits(0), **options).warning is None


def test_unique_ids_are_withheld_and_ordinary_columns_are_not():
    random, size = np.random.default_rng(0), 1000
    ids = {
        "CustomerId": 15_000_000 + random.permutation(size),
        "RowNumber": np.arange(size),
        "Surname": [f"{chr(65 + i % 26)}son" for i in random.integers(99, size=size)],
        "contact": [f"p{i}@example.org" for i in range(size)],
        "code": random.integers(10**8, 10**9, size),
    }
    ordinary = {
        "weight": random.integers(12_000, 1_500_000, size),
        "patient_age": random.integers(18, 90, size),
        "admission_type_id": random.integers(1, 6, size),
        "paid": random.integers(40, size=size),
        "phone": random.choice(["yes", "no"], size),
        "country": [f"land {min(i, 40)}" for i in random.zipf(2, size)],
        "admitted": 20240100 + random.integers(1, 29, size),
        "timestamp": 1_700_000_000 + random.integers(10**7, size=size),
    }
    frame = people(random, size).assign(**ids, **ordinary)
    data = harness.cohort(frame)
    assert (set(data.withheld), harness.dependence(frame)) == (set(ids), Dependence())
    assert "RowNumber" in harness.cohort(frame, keep=("rownumber",)).features


def test_a_few_copies_widen_the_bound_and_many_withhold_it():
    frame = people(np.random.default_rng(0), 200).round(1)
    many, few = pd.concat([frame] * 20), pd.concat([frame, frame[:30]])
    assert "many rows repeat others" in harness.dependence(many).warning
    found = harness.dependence(few)
    assert (found.warning, found.copies.tolist()) == (None, [*range(200), *range(30)])
    assert harness.cohort(many).subjects is harness.cohort(few).subjects is None


def test_rows_that_agree_by_chance_are_independent():
    cells = np.random.default_rng(0).integers(12, size=(8000, 3))
    frame = pd.DataFrame(cells).add_prefix("x").assign(label=cells[:, 0] > 5)
    assert (harness.cohort(frame).withheld, harness.dependence(frame)) == ({}, Dependence())


def test_one_suspected_subjects_remark_is_no_category():
    frame = visits(0)
    who = frame.patient_id.value_counts().index[0]
    frame["remark"] = np.where(frame.patient_id == who, "ask qx", frame.x0.gt(0).map(str))

    def named(**options):
        result = copac.describe({"a": frame}, privacy="exact", in_process=True, **options)
        return "ask qx" in str(result.report)

    assert not named()
    assert named(independent_rows=True)


def test_a_subject_lies_on_one_side_and_is_certified_once():
    options = SiteOptions(group="patient_id")
    source = TableSource("a", load(visits(0), options), options)
    schema = copac.train({"a": visits(0)}, "label", group="patient_id", model="stump",
                         strategy="local", in_process=True).models["a"].file.schema  # fmt: skip
    piles = source.open(TrainSettings(privacy="exact"), schema)
    sides = [p.take().subjects for p in (piles.training, piles.steering, piles.certificate)]
    assert [len(set(side)) for side in sides] == [105, 15, 30]
    assert len(set(np.concatenate(sides))) == 150
    assert len(sides[2]) == 30


def test_without_the_option_models_come_with_no_bound():
    result = copac.train({"a": visits(1, 60)}, "label", model="linear", in_process=True)
    site = result.report["sites"]["a"]
    assert site["error_bound"] is None
    assert "--group patient_id" in site["reason"]
    assert len(result.models["a"].predict(visits(2, 5)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "seeds", "allowed"),
    [({"group": "patient_id"}, 100, range(13)), ({"independent_rows": True}, 5, range(5, 6))],
    ids=["by subject", "by row, which shows that the test can fail"],
)
def test_bounds_by_subject_hold(options, seeds, allowed):
    fresh, false = people(np.random.default_rng(1000), 20_000), 0
    for seed in range(seeds):
        result = copac.train({"a": visits(seed)}, "label", seed=seed, in_process=True, **options)
        error = (result.models["a"].predict(fresh) != fresh.label).mean()
        false += result.report["sites"]["a"]["error_bound"] < error
    print(f"{false} of {seeds} bounds are under the true error")
    assert false in allowed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adult", "skin", "stroke", "letter26", "shuttle", "parkinsons"])
def test_public_tables_raise_no_false_alarm(case, name):
    for path in (case(name) / "train").iterdir():
        assert (harness.cohort(path).withheld, harness.dependence(path)) == ({}, Dependence())
