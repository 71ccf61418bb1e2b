"""Identifiers stay at the site, and repeated subjects never give a false certificate."""

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.settings.jobs import TrainSettings
from copac.common.settings.site import SiteOptions
from copac.player.tables.dataset import load
from copac.player.tables.table_source import TableSource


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
    data = load(frame, SiteOptions())
    assert list(data.withheld) == [name]
    assert all(word in data.doubt for word in (repr(name), "--group", "--independent-rows"))
    for options in (SiteOptions(group=name), SiteOptions(independent_rows=True)):
        data = load(frame, options)
        assert (data.doubt, list(data.withheld)) == (None, [name])


def test_scattered_numbers_that_mark_subjects_raise_a_doubt():
    assert "'k'" in load(visits(0, name="k", spell=lambda i: i**2), SiteOptions()).doubt


def test_excluding_the_id_hides_it_but_keeps_the_doubt():
    data = load(visits(0), SiteOptions(exclude=("patient_id",)))
    assert not data.withheld
    assert "--exclude" in data.doubt
    assert "patient_id" not in data.doubt
    data = load(visits(0), SiteOptions(exclude=("patient_id",), group="patient_id"))
    assert (data.withheld, data.doubt, data.subjects.max()) == ({}, None, 149)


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
    data = load(frame, SiteOptions())
    assert (set(data.withheld), data.doubt, data.subjects) == (set(ids), None, None)
    assert "RowNumber" in load(frame, SiteOptions(keep=("rownumber",))).features


def test_copies_of_a_row_are_one_subject():
    frame = people(np.random.default_rng(0), 200).round(1)
    data = load(pd.concat([frame] * 20), SiteOptions())
    assert (data.doubt, data.copies, data.subjects.tolist()) == (None, False, [*range(200)] * 20)
    data = load(pd.concat([frame, frame[:30]]), SiteOptions())
    assert (data.doubt, data.subjects.tolist()) == (None, [*range(200), *range(30)])


def test_rows_that_agree_by_chance_are_independent():
    cells = np.random.default_rng(0).integers(12, size=(8000, 3))
    data = load(pd.DataFrame(cells).add_prefix("x").assign(label=cells[:, 0] > 5), SiteOptions())
    assert (data.withheld, data.doubt, data.subjects) == ({}, None, None)


def test_a_subject_lies_on_one_side_and_is_certified_once():
    options = SiteOptions(group="patient_id")
    source = TableSource("a", load(visits(0), options), options)
    schema = copac.train({"a": visits(0)}, "label", group="patient_id", model="stump",
                         strategy="local", in_process=True).models["a"].file.schema  # fmt: skip
    piles = source.open(TrainSettings(), schema)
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
        data = load(path, SiteOptions())
        assert (data.withheld, data.doubt, data.subjects) == ({}, None, None)
