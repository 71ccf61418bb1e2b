"""Sites that code a column differently are matched or named; other patients are left alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import copac
from copac.center.jobs.spelling import reconcile
from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource


def clinic(seed, rows=400):
    random = np.random.default_rng(seed)
    z, smoker = random.normal(size=(rows, 3)), random.integers(2, size=rows)
    return pd.DataFrame(
        {
            "glucose": (100 * np.exp(0.25 * z[:, 0])).round(),
            "age": (60 + 12 * z[:, 1]).round(),
            "weight": (75 * np.exp(0.17 * z[:, 2])).round(1),
            "smoker": smoker,
            "label": (random.logistic(size=rows) < z[:, 0] + z[:, 1] / 2 + smoker - 1) * 1,
        }
    )


def train(*tables, **options):
    sites = {f"s{i}": table for i, table in enumerate(tables)}
    return copac.train(sites, "label", model="linear", in_process=True, **options)


def unit_notes(result):
    sites = result.report["sites"].items()
    return {name: notes for name, site in sites if (notes := site["notes"])}


def in_mmol(table):
    return table.assign(glucose=(table.glucose / 18).round(1))


def agreed(*tables):
    """The schema that the reconciled offers give, and each site's cells under it."""
    data = [load(table, SiteOptions()) for table in tables]
    sources = [TableSource("", each, SiteOptions()) for each in data]
    offers = reconcile(
        {str(i): s.offer(TrainSettings(), 20) for i, s in enumerate(sources)}
    ).values()
    terms = [
        sorted(
            (s.column.name, s.column.kind, *sorted(s.column.categories))
            for s in (*o.columns, o.label)
        )
        for o in offers
    ]
    assert all(each == terms[0] for each in terms)
    first = next(iter(offers))
    columns = [summary.column for summary in first.columns]
    for column in columns:
        column.scale = 1
    schema = Schema(pb.Schema(columns=columns, label=first.label.column))
    return (
        schema,
        sources,
        [source.open(TrainSettings(), schema).training.take() for source in sources],
    )


def test_yes_and_no_and_the_punctuation_of_names_make_no_difference():
    table = clinic(0).rename(columns={"weight": "weight_kg"})
    tables = [
        table.assign(smoker=np.where(table.smoker, *words), label=np.where(table.label, *words))
        for words in (("Yes", "No"), ("TRUE", "FALSE"), ("Y", "N"))
    ]
    tables[1] = tables[1].rename(columns={"weight_kg": "Weight (kg)"})
    schema, sources, rows = agreed(table, *tables)
    for other in rows[1:]:
        np.testing.assert_array_equal(other.x, rows[0].x)
        np.testing.assert_array_equal(other.y, rows[0].y)
    assert sorted(sources[2].local_terms(TrainSettings(), schema).spellings) == ["FALSE", "TRUE"]


def test_serial_numbers_are_dates_where_another_site_has_dates():
    days = np.arange(400) * 7 % 365
    dated = clinic(0).assign(seen=pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"))
    _, _, rows = agreed(clinic(0).assign(seen=44927 + days), dated)
    np.testing.assert_array_equal(rows[0].x, rows[1].x)


@pytest.mark.parametrize(("one", "other"), [((1, 2), ("yes", "no")), ((0, 1), ("F", "M"))])
def test_other_codes_are_not_taken_for_yes_and_no(one, other):
    tables = [clinic(0).assign(smoker=np.resize(cells, 400)) for cells in (one, other)]
    with pytest.raises(AssertionError):
        agreed(*tables)


def test_a_model_takes_yes_and_no_in_any_spelling():
    table = clinic(0)
    spelled = [table.assign(smoker=np.where(table.smoker, *w)) for w in (("Y", "N"), (True, False))]
    for trained in table, spelled[0]:
        model = train(trained).models["s0"]
        for new in table, *spelled:
            np.testing.assert_array_equal(model.predict_proba(new), model.predict_proba(trained))


@pytest.mark.parametrize(
    ("column", "convert"),
    [
        ("glucose", lambda cells: (cells / 18).round(1)),
        pytest.param("glucose", lambda cells: cells.map("{:.0f}%".format), marks=pytest.mark.slow),
        pytest.param("weight", lambda cells: cells * 1000, marks=pytest.mark.slow),
        pytest.param("weight", lambda cells: cells * 2.2, marks=pytest.mark.slow),
    ],
)
def test_a_site_in_other_units_is_named_and_spoils_nothing(column, convert):
    tables, fresh = [clinic(seed) for seed in range(6)], clinic(9, 3000)
    clean = train(*tables).models["s0"].predict_proba(fresh)[:, 1]
    result = train(*tables[:5], tables[5].assign(**{column: convert(tables[5][column])}))
    assert list(unit_notes(result)) == ["s5"]
    assert f"{column!r} seems to be in other units" in unit_notes(result)["s5"][0]
    risk = result.models["s0"].predict_proba(fresh)[:, 1]
    assert roc_auc_score(fresh.label, risk) > roc_auc_score(fresh.label, clean) - 0.01
    # That site's model was certified with the column empty, and never reads it.
    own = result.models["s5"]
    risks = own.predict_proba(fresh.assign(**{column: convert(fresh[column])}))
    np.testing.assert_array_equal(risks, own.predict_proba(fresh.assign(**{column: np.nan})))
    assert not own.file.dictionary


@pytest.mark.parametrize("privacy", ["standard", "strict"])
def test_the_agreed_scale_is_that_of_the_common_unit(privacy):
    tables = [clinic(seed) for seed in range(6)]
    result = train(*tables[:5], tables[5].assign(glucose=18 * tables[5].glucose), privacy=privacy)
    (note,) = unit_notes(result).pop("s5")
    assert "left empty" in note
    model = result.models["s0"]
    (column,) = (c for c in model.file.schema.columns if c.name == "glucose")
    # It is 25, or near 50 where noise fills a far cell. With both units it would be near 700.
    assert 15 < column.scale < 100
    with pytest.raises(InputError, match="other units"):
        model.predict(tables[5].assign(glucose=18 * tables[5].glucose))


def test_a_job_matches_spellings_and_names():
    other = clinic(1).rename(columns={"weight": "Weight."})
    other = other.assign(smoker=other.smoker.map({0: "No", 1: "Yes"}), label=other.label > 0)
    report = train(clinic(0), other).report
    assert (len(report["columns"]), len(report["classes"]), report["notes"]) == (4, 2, [])


def test_of_two_sites_both_are_named_and_one_gives_way(tmp_path):
    tables = clinic(0), in_mmol(clinic(1))
    notes = unit_notes(train(*tables))
    assert sorted("left empty" in note for (note,) in notes.values()) == [False, True]
    (tmp_path / "s1.toml").write_text("glucose.scale = 18")
    assert not unit_notes(train(*tables, dictionary={"s1": tmp_path / "s1.toml"}))


def test_sites_with_other_patients_are_left_alone():
    ages = np.random.default_rng(0).integers(1, 18, 400)
    children = clinic(3).assign(age=ages, weight=lambda t: t.weight / 75 * (8 + 3 * ages))
    diabetics = clinic(4).assign(glucose=lambda t: 1.8 * t.glucose)
    toddlers = clinic(5).assign(weight=lambda t: t.weight / 6)
    assert not unit_notes(train(*map(clinic, range(3)), children, diabetics, toddlers))


@pytest.mark.parametrize("factor", [1 / 1000, 1 / 18, 18])
def test_predict_refuses_other_units_unless_told_to_go_on(factor, caplog):
    model, new = train(clinic(0)).models["s0"], clinic(1, 40)
    model.predict(new.assign(glucose=1.5 * new.glucose))
    new = new.assign(glucose=factor * new.glucose)
    with pytest.raises(InputError, match=r"'glucose' seems to be in other units.*--ignore-units"):
        model.predict(new)
    assert not caplog.text
    assert len(model.predict(new, ignore_units=True)) == 40
    assert len(model.predict(new[:1])) == 1
    assert caplog.text.count("is the unit the same?") == 2
