"""Only a declaration changes data. A guess may withhold something, or stop with the remedy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import copac
from tests import harness

EXACT = {"privacy": "exact", "in_process": True}


def patients(seed, rows=400):
    random = np.random.default_rng(seed)
    creatinine = random.lognormal(0, 0.25, rows).round(2)
    age = random.normal(60, 10, rows).round()
    died = random.logistic(size=rows) < (age - 60) / 10 + np.log(creatinine)
    return pd.DataFrame({"age": age, "creatinine": creatinine, "died": died * 1})


def sites(**columns):
    """Two sites' patients, with more columns, each made from a random source."""
    random = np.random.default_rng(9)
    return {
        name: patients(seed).assign(**{column: make(random) for column, make in columns.items()})
        for seed, name in enumerate("ab")
    }


def column(report, name, stratum=None):
    stratum = stratum or report["baseline"]["overall"]
    return stratum["columns"][name]


def counts(figures):
    return {name: n["value"] for name, n in figures["categories"].items() if n["value"]}


def estimates(report):
    return {line["term"]: line["estimate"] for line in report["coefficients"]}


@pytest.fixture
def dictionary(tmp_path):
    def write(text):
        (tmp_path / "dictionary.toml").write_text(text)
        return tmp_path / "dictionary.toml"

    return write


@pytest.mark.parametrize("words", [("N", "T", "Y"), ("F", "no", "yes"), ("N", "T"), ("Y", "yes")])
def test_two_words_of_one_column_never_merge(words):
    tables = sites(left=lambda random: random.choice(words, 400))
    found = counts(column(copac.describe(tables, **EXACT).report, "left"))
    assert found == pd.concat(tables).left.value_counts().to_dict()


def test_another_sites_true_is_not_this_ones_transferred():
    tables = sites(left=lambda random: random.choice(["N", "T", "Y"], 400))
    own = tables["b"].left.value_counts()
    tables["a"]["left"] = ["T", "F", "F", "F"] * 100
    found = counts(column(copac.describe(tables, **EXACT).report, "left"))
    assert found == {"N": own["N"] + 300, "T": own["T"], "Y": own["Y"] + 100}


def test_a_label_with_two_spellings_of_yes_asks(dictionary):
    frame = harness.table(0).assign(label=["yes", "Y", "no"] * 100)
    with pytest.raises(copac.InputError, match="may mean the same"):
        harness.cohort(frame)
    merged = harness.cohort(frame, dictionary=dictionary('label.values = { Y = "yes" }'))
    assert merged.label.words == ("no", "yes")
    assert len(harness.cohort(frame, dictionary=dictionary('label.type = "text"')).label.words) == 3


def test_a_class_that_is_spelled_like_a_null_code_keeps_its_rows():
    cohort = harness.cohort(harness.table(0).assign(label=["MSK", "cardiac", "neuro"] * 100))
    assert (len(cohort), len(cohort.label.words)) == (300, 3)


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_repeating_id_changes_no_count(privacy):
    tables = sites(surgeon_id=lambda random: random.integers(60, size=400))
    report = copac.describe(tables, privacy=privacy, in_process=True).report
    assert report["baseline"]["overall"]["rows"]["value"] == 800


def test_a_repeating_id_changes_no_standard_error_but_is_named():
    tables = sites(surgeon_id=lambda random: random.integers(60, size=400))
    report = copac.regression(tables, "died", "logistic", **EXACT).report
    rows = pd.concat(tables)
    pooled = sm.Logit(rows.died, sm.add_constant(rows[["age", "creatinine"]])).fit(disp=False)
    assert [line["se"] for line in report["coefficients"]] == pytest.approx([*pooled.bse], rel=1e-4)
    assert "--group surgeon_id" in report["sites"]["a"]["notes"][0]


def test_the_label_is_read_by_its_entry_in_the_dictionary(dictionary):
    tables = sites(grams=lambda random: [f"3.{n}00" for n in random.integers(10, size=400)])
    job = {"dictionary": dictionary('grams.decimal = ","'), **EXACT}
    mean = column(copac.describe(tables, **job).report, "grams")["mean"]["value"]
    assert mean == pytest.approx(1000 * pd.concat(tables).grams.astype(float).mean())
    model = copac.train(tables, "grams", task="regress", model="linear", **job).shared
    assert model.predict(tables["a"]).mean() == pytest.approx(mean, rel=0.02)
    fit = copac.regression(tables, "grams", "linear", columns="died", **job).report
    assert estimates(fit)["(intercept)"] == pytest.approx(mean, rel=0.02)


def test_a_note_does_not_depend_on_its_columns_name():
    def level(random):
        return np.r_[[999] * 20, random.uniform(1, 9, 380).round(1)]

    tables = sites(free_drug=level, unbound_drug=level)
    notes = " ".join(copac.describe(tables, **EXACT).report["sites"]["a"]["notes"])
    assert "'free_drug'" in notes
    assert "'unbound_drug'" in notes
    unused = copac.regression(tables, "died", "logistic", columns="age", **EXACT).report
    assert unused["sites"]["a"]["notes"] == []


@pytest.mark.parametrize("low", [1_000_000, 200_000_000])
def test_a_column_that_an_option_names_as_a_quantity_is_one(low):
    tables = sites(people=lambda random: random.integers(low, 4 * low, 400))
    random = np.random.default_rng(0)
    for table in tables.values():
        table["cases"] = random.poisson(table.people / low * np.exp(table.age / 30))
    job = {"exposure": "people", "columns": "age", **EXACT}
    report = copac.regression(tables, "cases", "poisson", **job).report
    rows = pd.concat(tables, ignore_index=True)
    x, poisson = sm.add_constant(rows.age), sm.families.Poisson()
    pooled = sm.GLM(rows.cases, x, poisson, exposure=rows.people).fit()
    assert [*estimates(report).values()] == pytest.approx([*pooled.params])
    assert "people" in copac.describe(tables, **EXACT).report["sites"]["a"]["withheld"]


def test_the_square_of_a_year_is_a_number():
    tables = sites(year=lambda random: random.integers(1995, 2024, 400))
    tables = {name: table.assign(squared=table.year**2) for name, table in tables.items()}
    report = copac.regression(tables, "died", "logistic", **EXACT).report
    assert estimates(report)["squared"] is not None
    assert "--group" not in str(report["sites"])


@pytest.fixture
def with_dialysis():
    """A third site whose true creatinine is eight times the others'."""
    return sites() | {"dialysis": patients(2).assign(creatinine=lambda t: 8 * t.creatinine)}


def test_training_leaves_a_column_in_other_units_empty(with_dialysis, dictionary):
    def train(**options):
        result = copac.train(with_dialysis, "died", model="linear", **EXACT, **options)
        model, rows = result.models["dialysis"], with_dialysis["dialysis"]
        risks = [
            model.predict_proba(t)
            for t in (rows, rows.assign(creatinine=rows.creatinine.values[::-1]))
        ]
        return result.report["sites"]["dialysis"]["notes"], np.array_equal(*risks)

    (note,), ignored = train()
    assert ignored
    assert '`"creatinine".scale = FACTOR`' in note
    assert train(dictionary=dictionary("creatinine.scale = 1")) == ([], False)


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_describe_pools_no_column_in_other_units(with_dialysis, dictionary, privacy):
    job = {"privacy": privacy, "by": "died", "in_process": True}
    report = copac.describe(with_dialysis, **job).report
    for stratum in (None, *report["baseline"]["groups"].values()):
        figures = column(report, "creatinine", stratum)
        assert [figures[name] for name in ("mean", "sd", "median")] == [None] * 3
        assert column(report, "age", stratum)["mean"]
    assert "other units at dialysis" in " ".join(report["notes"])
    believed = copac.describe(with_dialysis, dictionary=dictionary("creatinine.scale = 1"), **job)
    true_mean = pd.concat(with_dialysis).creatinine.mean()
    assert column(believed.report, "creatinine")["mean"]["value"] == pytest.approx(true_mean, 0.1)


def test_the_other_kinds_stop_until_the_unit_is_declared(with_dialysis, dictionary):
    model = copac.train(sites(), "died", model="linear", **EXACT).shared
    dialysis = {"dialysis": with_dialysis["dialysis"]}
    for run in (
        lambda **given: copac.regression(with_dialysis, "died", "logistic", **EXACT, **given),
        lambda **given: copac.evaluate(model, dialysis, "died", **EXACT, **given),
        lambda **given: model.predict(dialysis["dialysis"], **given),
    ):
        with pytest.raises(copac.InputError, match=r"'creatinine' seems .*`scale = 1`"):
            run()
        run(dictionary=dictionary("creatinine.scale = 1"))


def test_a_childrens_hospital_is_in_no_other_unit():
    ages = np.random.default_rng(0).integers(1, 18, 400)
    tables = sites() | {"children": patients(2).assign(age=ages)}
    report = copac.regression(tables, "died", "logistic", **EXACT).report
    assert report["rows_used"] == 1200


def test_training_asks_which_class_of_a_censoring_flag_is_the_event():
    tables = {name: table.rename(columns={"died": "CNSR"}) for name, table in sites().items()}
    with pytest.raises(copac.InputError, match="seems to flag censoring"):
        copac.train(tables, "CNSR", model="linear", in_process=True)
    result = copac.train(tables, "CNSR", model="linear", positive="0", in_process=True)
    assert {model.certificate["positive"] for model in result.models.values()} == {"0"}
