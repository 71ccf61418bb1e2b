"""Dependent rows get a true bound or none, with the reason; independent ones raise no alarm."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import copac
from copac.common.data.schema import Schema
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.tables.dependence import Dependence
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from tests import harness


@pytest.fixture
def random():
    return np.random.default_rng(0)


def people(random, count, rarity=0):
    x = random.normal(size=(count, 5)).round(3)
    label = x[:, 0] - x[:, 1] + random.logistic(size=count) > rarity
    return pd.DataFrame(x).add_prefix("m").assign(label=label)


def patients(random, count):
    """Coarse traits, such as any table of visits has."""
    return pd.DataFrame(
        {
            "age": random.integers(20, 90, count),
            "sex": random.choice(["f", "m"], count),
            "height": random.normal(170, 9, count).round(),
            "weight": random.normal(75, 12, count).round(),
            "label": random.random(count) < 0.4,
        }
    )


def readings(random, count=1200):
    x = signal.lfilter([0.3], [1, -0.95], random.normal(size=(count, 5)), axis=0)
    return pd.DataFrame(x[:, :4]).add_prefix("m").assign(label=x[:, 0] + x[:, 4] > 0)


def visits_with_no_id(random):
    who = random.permutation(np.repeat(np.arange(300), random.integers(1, 9, 300)))
    return patients(random, 300).iloc[who].assign(pulse=random.integers(50, 120, len(who)))


def appended_exports(random):
    return pd.concat([people(random, 400)] * 2).assign(exported=random.random(800))


def test_suspected_visits_lose_the_bound_and_change_nothing_else(random):
    tables = {"a": visits_with_no_id(random)}
    job = {"model": "linear", "privacy": "exact", "in_process": True}
    guessed = copac.train(tables, "label", **job)
    declared = copac.train(tables, "label", independent_rows=True, **job)
    site = guessed.report["sites"]["a"]
    assert (site["error_bound"], site["rows"]) == (None, len(tables["a"]))
    assert "--group" in site["reason"]
    assert guessed.shared.file.dumps() == declared.shared.file.dumps()


def oversampled(random, copies):
    frame = people(random, 1200, rarity=4)
    return pd.concat([frame, *[frame[frame.label]] * copies])


def remeasured(random):
    frame = pd.concat([people(random, 250)] * 4)
    frame.iloc[:, :5] += random.normal(0, 0.04, (1000, 5))
    return frame.sample(frac=1, random_state=0)


def loosely_remeasured(random):
    frame = pd.concat([people(random, 150)] * 8)
    frame.iloc[:, :5] += random.normal(0, 0.2, (1200, 5))
    return frame.sample(frac=1, random_state=0)


def partly_remeasured(random):
    frame = pd.concat([people(random, 200)] * 8).assign(pulse=random.normal(size=1600))
    frame.iloc[:, :5] += random.normal(0, [0.03, 0.03, 0.03, 0.03, 1], (1600, 5))
    return frame.sample(frac=1, random_state=0)


def interpolated(random):
    frame = people(random, 800, rarity=4)
    rare = frame[frame.label].to_numpy(float)[:, :5]
    start = random.integers(len(rare), size=500)
    end = np.square(rare[:, None] - rare).sum(axis=2).argsort()[start, random.integers(1, 6, 500)]
    made = rare[start] + random.random((500, 1)) * (rare[end] - rare[start])
    return pd.concat([frame, pd.DataFrame(made).add_prefix("m").assign(label=True)])


def few_slow_readings(random):
    return readings(random).assign(**{f"n{j}": random.normal(size=1200) for j in range(5)})


def shuffled_readings(random):
    days = pd.date_range("2020-01-01", periods=1200)
    return readings(random).assign(day=days).sample(frac=1, random_state=0)


def uneven_visits(random):
    who = np.repeat(np.arange(300), random.geometric(0.2, 300))
    return patients(random, 300).iloc[who].assign(pulse=random.integers(50, 120, len(who)))


def first_row_ids(random):
    return people(random, 600).assign(patient_id=[None if i % 3 else f"P{i}" for i in range(600)])


def restated(random, **column):
    frame = people(random, 200)
    return frame.assign(**{n: np.where(frame.label, *cells) for n, cells in column.items()})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda random: oversampled(random, 1), "oversampling"),
        (lambda random: oversampled(random, 20), "oversampling"),
        (remeasured, "near copies"),
        (loosely_remeasured, "near copies"),
        (partly_remeasured, "near copies"),
        (interpolated, "SMOTE"),
        (readings, "time series"),
        (few_slow_readings, "time series"),
        (shuffled_readings, "time series"),
        (lambda random: pd.concat([people(random, 20)] * 9), "repeat others"),
        (uneven_visits, "repeat others"),
        (visits_with_no_id, "repeat others"),
        (appended_exports, "repeat others"),
        (first_row_ids, "only in a subject's first row"),
        (lambda random: restated(random, status=("dead", "alive")), "--exclude status"),
        (lambda random: restated(random, died=(random.random(200), np.nan)), "--exclude died"),
    ],
)
def test_no_bound_is_given_and_the_reason_is(random, make, reason):
    assert reason in harness.dependence(make(random)).warning


def test_the_options_that_the_reasons_name_lift_them_or_not(random):
    frame = restated(random, status=(2, 1))
    for options in {"keep": "status"}, {"exclude": "status"}:
        assert harness.dependence(frame, **options).warning is None
    assert "restates" in harness.dependence(frame, independent_rows=True).warning
    assert harness.dependence(readings(random), independent_rows=True).warning is None
    assert "first row" in harness.dependence(first_row_ids(random), group="patient_id").warning


def flags(random):
    frame = pd.DataFrame(random.integers(2, size=(1500, 8))).add_prefix("f")
    return frame.assign(age=random.integers(20, 90, 1500), label=frame.f0 ^ frame.f1)


@pytest.mark.parametrize(
    "make",
    [
        lambda random: people(random, 2000),
        lambda random: people(random, 2000).sort_values(["label", "m2"]),
        lambda random: people(random, 2000).round().sort_values(["m0", "m1", "m2", "m3", "m4"]),
        lambda random: patients(random, 3000),
        lambda random: patients(random, 1000).assign(pounds=lambda t: 2.2 * t.weight),
        lambda random: patients(random, 150)[["age", "label"]],
        lambda random: people(random, 500).assign(label=lambda t: t.m0 > 0),
        lambda random: people(random, 500).assign(test=lambda t: t.label ^ (t.index < 3)),
        flags,
    ],
)
def test_independent_rows_raise_no_alarm(random, make):
    assert harness.dependence(make(random)) == Dependence()


def test_sites_with_other_columns_draw_the_same_lots(random):
    frame = people(random, 500)
    wider = frame.assign(extra=random.random(500)).rename(columns={"m1": "M_1"}).iloc[::-1]
    model = copac.train({"a": frame}, "label", model="linear", in_process=True).models["a"]
    schema, options = Schema(model.file.schema.wire), SiteOptions()
    splits = [
        TableSource("", load(t, options), options).open(TrainSettings(), schema)
        for t in (frame, wider)
    ]
    first, second = (sorted(each.certificate.take().x.tolist()) for each in splits)
    assert first == second


def test_a_later_job_also_gives_the_bound_for_the_best_of_all():
    player = harness.player("a", harness.table(0))
    job = {"strategy": "local", "model": "stump", "privacy": "exact"}
    reports = [harness.run([player], **job, seed=seed) for seed in range(3)]
    assert reports[0]["sites"]["a"]["best_of_jobs_bound"] is None
    site = reports[2]["sites"]["a"]
    wrong, rows = round(site["error"] * site["bound_rows"]), site["bound_rows"]
    exact = stats.beta.isf(0.05 / 3, wrong + 1, rows - wrong)
    assert site["best_of_jobs_bound"] == pytest.approx(exact)
