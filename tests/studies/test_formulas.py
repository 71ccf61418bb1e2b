"""Formulas: their parser, and their fits against statsmodels' on the pooled rows."""

import json
import re

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import copac
from benchmarks.studies import pooled
from copac.common import formula as formulas
from copac.common.formula import parse_formula
from tests.studies.trial import changed, trial

FAMILIES = {
    "logistic": ("died", {}),
    "linear": ("change", {}),
    "poisson": ("visits", {"exposure": "years"}),
    "cox": ("died", {"time": "months"}),
}
FRAMES = changed(trial(north=900, south=600), grade=lambda t: 1 + t.index % 3)


def fit(right, family="logistic", frames=FRAMES, **options):
    label, more = FAMILIES[family]
    options |= {"family": family, "formula": f"{label} ~ {right}", "in_process": True, **more}
    return copac.regression(frames, **options).report


def terms(report):
    return {line["term"]: line for line in report["coefficients"]}


def joint_tests(report):
    return {test["term"]: test for test in report["tests"]}


def effects(text):
    return [":".join(v.column for v in effect) for effect in parse_formula(f"y ~ {text}").effects]


def reference(rows, x, family):
    """Fits a design that has an intercept with statsmodels."""
    rows = rows.loc[x.index]
    y = rows[FAMILIES[family][0]]
    if family == "cox":
        return sm.PHReg(rows.months, x.iloc[:, 1:], y, strata=rows.SITE, ties="efron").fit()
    if family == "linear":
        return sm.OLS(y, x).fit()
    if family == "poisson":
        return sm.GLM(y, x, sm.families.Poisson(), exposure=rows.years).fit(tol=1e-11)
    return sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-11)


def patsy_design(right, rows, report):
    """Has patsy build a formula's design, with the report's knots."""

    def natural_spline(x, knots):
        return np.asarray(
            patsy.cr(x, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
        )[:, 1:]

    def spline(found):
        return f"natural_spline({found[1]}, {report['splines'][found[1]]})"

    right = re.sub(r"factor\((\w+), ref=(.+?)\)", r"C(\1, Treatment(\2))", right)
    right = re.sub(r"spline\((\w+), \d+\)", spline, right.replace("factor(", "C("))
    names = patsy.EvalEnvironment([{"natural_spline": natural_spline}])
    return patsy.dmatrix(
        right, rows.dropna(subset=report["columns"]), names, return_type="dataframe"
    )


def our_name(patsy_name, report):
    """Returns the parts of one of patsy's columns, as the report names them."""
    parts = set()
    for part in patsy_name.split(":"):
        if found := re.fullmatch(r"natural_spline\((\w+),.*\)\[(\d+)\]", part):
            knot = report["splines"][found[1]][int(found[2]) + 1]
            parts.add(f"spline({found[1]})={knot:g}")
        elif found := re.fullmatch(r"(?:C\()?(\w+).*\[(?:T\.)?(.*)\]", part):
            parts.add(f"{found[1]}={found[2]}")
        else:
            parts.add(part.replace("Intercept", "(intercept)"))
    return frozenset(parts)


def assert_equals_statsmodels(right, family, report):
    rows = pooled(FRAMES)
    x = patsy_design(right, rows, report)
    expected = reference(rows, x, family)
    assert report["rows_used"] == len(x)
    assert report["log_likelihood"] == pytest.approx(expected.llf, abs=1e-5)
    skipped = 1 if family == "cox" else 0
    theirs = [our_name(name, report) for name in x.columns[skipped:]]
    ours = [frozenset(name.split(":")) for name in terms(report)]
    if set(ours) != set(theirs):  # without its margins, an interaction has several codings
        return False

    order = [theirs.index(name) for name in ours]
    values, covariance = np.asarray(expected.params), np.asarray(expected.cov_params())
    errors = np.sqrt(covariance.diagonal())[order]
    found = [line["estimate"] for line in report["coefficients"]]
    assert np.abs((found - values[order]) / errors).max() < 1e-3
    gaps = (report["covariance"] - covariance[np.ix_(order, order)]) / np.outer(errors, errors)
    assert np.abs(gaps).max() < 1e-3

    tests = []
    for columns in list(x.design_info.term_name_slices.values())[1:]:
        contrast = np.eye(x.shape[1])[columns, skipped:]
        chi2 = expected.wald_test(contrast, use_f=False, scalar=True).statistic
        p = expected.wald_test(contrast, use_f=family == "linear", scalar=True).pvalue
        tests.append((len(contrast), chi2, p))
    found = sorted((test["df"], test["chi2"], test["p"]) for test in report["tests"])
    np.testing.assert_allclose(found, sorted(tests), rtol=1e-3, atol=1e-4)
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_it_equals_statsmodels(family):
    right = "factor(stage, ref='II') * arm + spline(age, 3) + factor(grade, ref=2):crp"
    report = fit(right, family)
    assert assert_equals_statsmodels(right, family, report)
    assert joint_tests(report)["stage:arm"]["df"] == 2
    assert terms(report)["stage=I"]["reference"] == "II" and "stage=I:arm=drug" in terms(report)
    quantiles = pooled(FRAMES).age.quantile([0.05, 0.35, 0.65, 0.95])
    np.testing.assert_allclose(report["splines"]["age"], quantiles, atol=1.5)


@st.composite
def right_sides(draw):
    variables = [
        draw(st.sampled_from(["age", "spline(age, 2)", "spline(age, 4)"])),
        draw(st.sampled_from(["stage", "factor(stage)", "factor(stage, ref='III')"])),
        draw(st.sampled_from(["grade", "factor(grade)", "factor(grade, ref=3)"])),
        *("arm", "crp", "smoker"),
    ]

    def joined(sides):
        return st.builds("({} {} {})".format, sides, st.sampled_from("+:*"), sides)

    summands = st.recursive(st.sampled_from(variables), joined, max_leaves=3)
    return " + ".join(draw(st.lists(summands, min_size=1, max_size=3)))


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(right_sides(), st.sampled_from(list(FAMILIES)))
def test_random_formulas_equal_statsmodels(right, family):
    report = fit(right, family)
    x = patsy_design(right, pooled(FRAMES), report)
    assume(np.linalg.matrix_rank(x) == x.shape[1])
    assert_equals_statsmodels(right, family, report)


@given(
    st.recursive(
        st.sampled_from("abcd"),
        lambda s: st.builds("{}{}{}".format, s, st.sampled_from("+:*"), s) | s.map("({})".format),
        max_leaves=7,
    )
)
def test_formulas_multiply_out_as_patsy_has_them(right):
    expected = patsy.ModelDesc.from_formula(right).rhs_termlist[1:]
    found = sorted(sorted(effect.split(":")) for effect in effects(right))
    assert found == sorted(sorted(factor.code for factor in term.factors) for term in expected)


def test_names_may_be_quoted_and_effects_come_by_their_order():
    assert effects('b:`a b` + "c-d" + 1 + größe.1 + `a b`:b') == ["c-d", "größe.1", "b:a b"]


PIECES = "y ~ + : * ( ) , = [ ] ` ' \" a b 1 0 -1 3 1e999 factor( spline( ref= knots=[ df= \0 \n"


@settings(max_examples=150)
@given(
    st.text(max_size=30) | st.lists(st.sampled_from(PIECES.split(" "))).map(" ".join), st.booleans()
)
def test_any_text_is_parsed_or_refused_with_a_position(text, starts_well):
    text = f"y ~ {text}" if starts_well else text
    try:
        assert parse_formula(text).effects
    except copac.InputError as error:
        position = re.match(r"--formula \(at character (\d+)\)", str(error))[1]
        assert 1 <= int(position) <= len(text) + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ a +", r"character 8\): expected a column's name, and found the end"),
        ("y ~ a b", r"character 7\).*backquotes"),
        ("y ~ a - 1", r"character 7\)"),
        ("y ~ 0 + a", "intercept cannot be removed"),
        ("y ~ 1", "must be a column"),
        ("y ~ a + log(b)", r"character 9\).*--derive"),
        ("y ~ __import__('os')", "the functions are factor and spline"),
        ("Surv(t, y) ~ a", "--time"),
        ("y ~ a + y", "is the outcome"),
        ("y ~ factor(a) + a:b", "another way at character 12"),
        ("y ~ spline(a, 11)", "2 to 10 terms"),
        ("y ~ spline(a, 2.5)", "2 to 10 terms"),
        ("y ~ spline(a, knots=[1, 3, 2])", "must rise"),
        ("y ~ a:b:c:d:e", "at most 4 variables"),
        ("y ~ " + "(" * 5000 + "a", "at most 10 deep"),
        ("y ~ " + "a + " * formulas.LONGEST, "at most 10,000 characters"),
        ("y ~ " + "*".join(f"({n}a+{n}b+{n}c+{n}d+{n}e+{n}f+{n}g)" for n in "pqrs"), "300 effects"),
    ],
    ids=lambda value: value[:25],
)
def test_mistakes_are_told_with_their_position(text, message):
    with pytest.raises(copac.InputError, match=message):
        parse_formula(text)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("factor(stage, ref='IV')", {}, r"character 15\): ref='IV' is none .* 'I', 'II', 'III'"),
        ("spline(arm, 3)", {}, "a spline needs numbers"),
        ("spline(smoker, 3)", {}, "too few different values"),
        ("age", {"columns": ["age"]}, "takes no --columns"),
        ("age", {"label": "smoker"}, "--formula's outcome is 'died'"),
        ("age + agee", {}, r"--formula \(at character 14\) names 'agee'"),
    ],
)
def test_a_formula_that_does_not_suit_the_tables_is_refused(right, options, message):
    with pytest.raises(copac.InputError, match=message):
        fit(right, **options)


def test_knots_may_be_given_and_are_parted_where_most_values_are_tied():
    frames = changed(FRAMES, stays=lambda t: t.visits * (t.index % 3 == 0))
    report = fit("spline(age, knots=[45, 60, 75.5]) + spline(stays, 3)", frames=frames)
    assert report["splines"]["age"] == [45, 60, 75.5]
    assert terms(report)["spline(age)=75.5"]["reference"] == "45"
    knots = report["splines"]["stays"]
    assert knots[0] == 0 and len(set(knots)) == 4


def test_empty_cells_get_terms_of_their_own():
    report = fit("stage + crp * arm", missing="indicator")
    rows = pooled(FRAMES)
    rows = rows.assign(
        stage=rows.stage.fillna("z"), gap=1.0 * rows.crp.isna(), crp=rows.crp.fillna(7)
    )
    x = patsy.dmatrix("stage + (crp + gap) * arm", rows, return_type="dataframe")
    expected = reference(rows, x, "logistic")
    assert (report["rows_used"], report["rows_left_out"]) == (len(rows), 0)
    assert report["log_likelihood"] == pytest.approx(expected.llf)
    found = terms(report)
    assert found["crp:arm=drug"]["estimate"] == pytest.approx(expected.params["crp:arm[T.drug]"])
    assert found["stage=(empty)"]["se"] == pytest.approx(expected.bse["stage[T.z]"], rel=1e-4)
    assert "crp=(empty):arm=drug" in found


def test_rare_categories_are_merged_on_request():
    wards = np.array(["a"] * 20 + ["b"] * 27 + ["c", "d", "d"])
    frames = changed(FRAMES, ward=lambda t: wards[t.index % 50])
    assert list(terms(fit("ward", frames=frames)))[1:] == ["ward=b", "ward=c", "ward=d"]
    report = fit("ward", frames=frames, merge_rare=100)
    assert list(terms(report))[1:] == ["ward=b", "ward=(other)"]
    assert report["notes"] == ["(other) of 'ward' takes in 'c', 'd'."]
    rows = pooled(frames).replace({"ward": {"c": "d"}})
    expected = reference(rows, patsy.dmatrix("ward", rows, return_type="dataframe"), "logistic")
    assert terms(report)["ward=(other)"]["estimate"] == pytest.approx(expected.params["ward[T.d]"])


@pytest.mark.parametrize("reference_arm", ["control", "drug"])
def test_a_small_cell_of_an_interaction_is_refused(reference_arm):
    def ward(frame):
        return np.where((frame.arm == "control") & (frame.index % 2 == 0), "b", "a")

    frames = changed(FRAMES, ward=ward)
    frames["north"].loc[(frames["north"].arm == "drug").idxmax(), "ward"] = "b"
    with pytest.raises(copac.InputError, match=r"fewer than 5 subjects .* 'arm=drug:ward=b', and"):
        fit(f"factor(arm, ref='{reference_arm}') * ward", "linear", frames)


@pytest.mark.parametrize(
    ("usual", "odd", "named"),
    [(0, 1, "'rare'"), (1, 0, "'rare=0'"), (1, 2, r"'rare=\(not its commonest value\)'")],
)
def test_a_number_that_sets_a_few_subjects_apart_is_refused(usual, odd, named):
    frames = changed(FRAMES, rare=usual)
    frames["north"].loc[:3, "rare"] = odd
    with pytest.raises(copac.InputError, match=f"have {named}, and .*--drop"):
        fit("rare", "linear", frames)
    frames["south"].loc[0, "rare"] = odd
    expected = sm.OLS.from_formula("change ~ rare", pooled(frames)).fit().params["rare"]
    assert terms(fit("rare", "linear", frames))["rare"]["estimate"] == pytest.approx(expected)


def test_a_small_cell_of_two_flags_is_refused_and_a_few_zeros_of_a_measurement_are_not():
    frames = changed(FRAMES, flag=lambda t: 1 * ((t.smoker == 0) | (t.index % 2 == 0)))
    frames["north"].loc[frames["north"].smoker.idxmin(), ["flag", "age"]] = 0
    with pytest.raises(copac.InputError, match="have 'smoker=0:flag=0', and"):
        fit("smoker * flag", "linear", frames)
    assert len(terms(fit("smoker + flag + age", "linear", frames))) == 4


def test_a_few_rows_that_are_left_out_are_not_counted(tmp_path):
    frames = changed(FRAMES, age=lambda t: t.age.mask(t.index == 0))
    assert fit("age", frames=frames, out=tmp_path)["rows_left_out"] is None
    assert "a few" in (tmp_path / "report.html").read_text()


def test_the_command_shows_the_tests_and_the_log_likelihood(cli, tmp_path):
    for site, frame in FRAMES.items():
        frame.to_csv(tmp_path / f"{site}.csv", index=False)
    options = ["--family", "logistic", "--formula", "died ~ stage * arm", "--in-process"]
    ended = cli("regression", *tmp_path.glob("*.csv"), *options, "--out", tmp_path / "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    for text in (ended.stdout, (tmp_path / "out/report.html").read_text()):
        assert "stage = II × arm = drug" in text
        assert f"{joint_tests(report)['stage:arm']['chi2']:.2f}" in text
        assert f"log-likelihood is {report['log_likelihood']:,.2f}" in " ".join(text.split())
