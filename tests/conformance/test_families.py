"""What every family must do. A new one is picked up by itself, as `Gamma` is here.

Its only part in this file is a line of `REFERENCES`: how to draw its labels, and statsmodels' fit.
"""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index

import copac
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families import by_name, by_task, family_named, family_of
from copac.common.families.family import FAMILIES, Label
from copac.common.families.links import LOG
from copac.common.families.quantity import Quantity
from copac.common.models.model import Forest, Linear, Network
from copac.export.onnx_file import to_onnx
from copac.reports.predictions import as_csv
from tests.harness import kinds


class Gamma(Quantity):
    """All that a new family's file holds, but for its `@register`."""

    name = "gamma"
    task = "gamma"
    link = LOG
    measure = "ratio of means"

    @classmethod
    def invalid_value(cls, values):
        return "a value that is not positive" if (values <= 0).any() else None

    def variance(self, mean):
        return mean**2

    def deviance(self, y, mean):
        return 2 * ((y - mean) / mean - np.log(y / mean))


@pytest.fixture(autouse=True)
def with_gamma(monkeypatch):
    monkeypatch.setitem(FAMILIES, Gamma.name, Gamma)


@dataclass(frozen=True)
class Reference:
    # Labels, given a random source and a signal between about −1 and 1; or times and their events.
    draw: Callable
    fit: Callable | None = None  # of a regression, given the rows and their terms


def glm(family):
    def fit(rows, x):
        exposure = rows.get("exposure")
        return sm.GLM(rows.label, sm.add_constant(x), family, exposure=exposure).fit(tol=1e-12)

    return fit


def events(random, signal):
    return 1 * (random.logistic(size=len(signal)) < 8 * signal)


def censored_times(random, signal):
    time, end = random.exponential(np.exp(-3 * signal)), random.uniform(0, 6, len(signal))
    return np.column_stack([np.minimum(time, end).round(4), time < end])


REFERENCES = {
    "survival": Reference(censored_times),
    "logistic": Reference(events, glm(sm.families.Binomial())),
    "linear": Reference(lambda r, signal: r.normal(20 * signal, 4), glm(sm.families.Gaussian())),
    "poisson": Reference(
        lambda r, signal: r.poisson(8 * np.exp(1.5 * signal)), glm(sm.families.Poisson())
    ),
    "gamma": Reference(
        lambda r, signal: r.gamma(15, 40 * np.exp(1.5 * signal)),
        glm(sm.families.Gamma(sm.families.links.Log())),
    ),
    "cox": Reference(
        events,
        lambda rows, x: sm.PHReg(rows.time, x, rows.label, strata=rows.site, ties="efron").fit(),
    ),
}
REGRESSIONS = {**by_name(), Gamma.name: Gamma}
ALL = REGRESSIONS | {family.name: family for family in by_task().values()}
TRAINED = [name for name, family in ALL.items() if family.task]
every_family = pytest.mark.parametrize("name", REGRESSIONS)
every_task = pytest.mark.parametrize("name", TRAINED)


def table(name, seed, rows=1000, curved=False):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, 3)).round(3)
    signal = 1 - 2 * np.abs(x[:, 0]) if curved else (x[:, 0] - x[:, 1]) / 1.5
    frame, drawn = pd.DataFrame(x, columns=list("abc")), REFERENCES[name].draw(random, signal)
    if drawn.ndim == 2:
        return frame.assign(time=drawn[:, 0], label=drawn[:, 1].astype(int))
    return frame.assign(label=drawn)


def train(name, curved=False, **options):
    tables = {f"s{i}": table(name, i, curved=curved) for i in range(2)}
    if "time" in tables["s0"]:
        options |= {"time": "time", "horizon": 1}
    return copac.train(tables, "label", task=ALL[name].task, in_process=True, **options)


# The loss


def schema_of(name, classes=2):
    categories = "abc"[:classes] if ALL[name].categorical else ()
    label = pb.Column(categories=categories, center=3, scale=2)
    column = pb.Column(name="x", kind=pb.KIND_NUMBER, scale=1)
    wire = pb.Schema(columns=[column], label=label, task=ALL[name].task)
    if name == "survival":
        times = {"cuts": [1, 2], "quantiles": [1, 3], "horizons": [1]}
        wire.survival.CopyFrom(pb.Survival(**times, rates=[0.5, 0.2, 0.3], event_share=0.6))
    return Schema(wire)


def labels(name, random, count, classes=2):
    if ALL[name].categorical:
        return random.integers(classes, size=count)
    return REFERENCES[name].draw(random, random.uniform(-1, 1, count))


CASES = [(name, 2, 0) for name in TRAINED] + [("logistic", 2, 0.2), ("logistic", 3, 0)]


@pytest.mark.parametrize(("name", "classes", "noise"), CASES)
def test_the_derivatives_are_those_of_the_loss(name, classes, noise):
    random, schema = np.random.default_rng(0), schema_of(name, classes)
    family, scores = family_of(schema, noise), random.normal(size=(40, schema.outputs))
    y = labels(name, random, 40, classes)
    gradient, hessian = family.row_derivatives(y, scores)
    assert (family.row_losses(y, scores) >= 0).all() and (hessian > 0).all()
    for j, step in enumerate(1e-5 * np.eye(schema.outputs)):
        slope = (family.row_losses(y, scores + step) - family.row_losses(y, scores - step)) / 2e-5
        assert gradient[:, j] == pytest.approx(slope, rel=1e-6, abs=1e-6)

        def curvature(y, j=j, step=step):
            above, below = (family.row_derivatives(y, scores + d)[0][:, j] for d in (step, -step))
            return (above - below) / 2e-5

        # The Hessian is the expectation over labels. A quantity's curvature is linear in them.
        if family.categorical:
            each = [np.full(40, label) for label in range(classes)]
            expected = sum(np.exp(-family.row_losses(c, scores)) * curvature(c) for c in each)
        elif y.ndim == 2:  # the curvature does not depend on the event
            expected = curvature(y)
        else:
            expected = curvature(family.predict(scores))
        assert hessian[:, j] == pytest.approx(expected, abs=1e-6)


def regression_rows(name, random, count=60):
    """Returns a family and its rows, with three terms, tied times, weights and an offset."""
    label = labels(name, random, count).astype(float)
    family = ALL[name](Label(label.mean(), label.std()))
    y = family.outcome(label, random.integers(1, 12, count).astype(float))
    weights = random.integers(1, 4, count).astype(float)
    x = random.normal(size=(count, 3))
    return family, Rows(None, x, y, weights=weights, offset=random.normal(0, 0.3, count))


def summed(likelihood):
    return np.r_[likelihood.loss, likelihood.gradient, likelihood.hessian.ravel()]


@every_family
@pytest.mark.parametrize("own_intercept", [False, True])
def test_the_derivatives_in_the_coefficients_are_those_of_the_likelihood(name, own_intercept):
    family, rows = regression_rows(name, np.random.default_rng(0))
    at = np.array([0.3, -0.2, 0.1])
    found = family.likelihood(rows, at, own_intercept)
    for j, step in enumerate(1e-5 * np.eye(3)):
        above, below = (
            summed(family.likelihood(rows, at + d, own_intercept)) for d in (step, -step)
        )
        slopes = (above - below) / 2e-5
        assert found.gradient[j] == pytest.approx(slopes[0], rel=1e-6)
        if name != "gamma":  # whose link is not canonical, so its Hessian is only the expected one
            assert found.hessian[j] == pytest.approx(slopes[1:4], rel=1e-5, abs=1e-6)


@every_family
@pytest.mark.parametrize("own_intercept", [False, True])
def test_a_weight_is_so_many_copies_of_a_row(name, own_intercept):
    family, rows = regression_rows(name, np.random.default_rng(1))
    if "time" in family.options:  # copies of an event would be ties, which have their own rule
        rows.weights[family.label_of(rows.y) > 0] = 1
    copies = replace(rows, weights=None)[np.arange(len(rows)).repeat(rows.weights.astype(int))]
    weighted, copied = (
        family.likelihood(each, np.array([0.3, -0.2, 0.1]), own_intercept)
        for each in (rows, copies)
    )
    assert summed(weighted) == pytest.approx(summed(copied))
    assert weighted.pearson == pytest.approx(copied.pearson)


@every_family
def test_an_offset_is_a_term_whose_coefficient_is_one(name):
    family, rows = regression_rows(name, np.random.default_rng(2))
    as_term = replace(rows, cells=np.column_stack([rows.x, rows.offset]), offset=None)
    found = family.likelihood(rows, np.array([0.3, -0.2, 0.1]), False)
    expected = family.likelihood(as_term, np.array([0.3, -0.2, 0.1, 1 / family.unit]), False)
    assert found.loss == pytest.approx(expected.loss)
    assert found.gradient == pytest.approx(expected.gradient[:3])


@every_task
def test_a_model_adds_the_offset_to_its_linear_predictor(name):
    schema, random = schema_of(name), np.random.default_rng(3)
    rows = Rows(schema, random.normal(size=(9, 1)), np.zeros(9))
    shifted, model = replace(rows, offset=random.normal(size=9)), Linear([[0.5], [0.2]])

    def linear_predictor(rows):
        mean = model.proba(rows)[:, 1] if schema.classes else model.predict(rows)
        return ALL[name].link.apply(mean)

    assert linear_predictor(shifted) - linear_predictor(rows) == pytest.approx(shifted.offset)


def test_rows_keep_their_weights_and_offsets_when_they_are_picked_and_joined():
    plain = Rows(None, np.zeros((2, 1)), np.zeros(2))
    marked = replace(plain, weights=np.array([2.0, 3.0]), offset=np.array([4.0, 5.0]))
    joined = Rows.concat([marked, plain])[1:]
    assert joined.weights.tolist() == [3, 1, 1] and joined.offset.tolist() == [5, 0, 0]
    assert Rows.concat([plain, plain]).weights is None


@pytest.mark.parametrize("classes", [2, 3])
def test_under_equalizing_weights_a_rows_worst_label_just_reaches_the_bound(classes):
    schema = schema_of("logistic", classes)
    family, scores = family_of(schema), np.random.default_rng(0).normal(0, 3, (200, schema.outputs))
    lengths = []
    for label in range(classes):
        gradient, hessian = family.row_derivatives(np.full(200, label), scores)
        terms = np.hstack([gradient, 1.5 * hessian]) * family.equalizing_weights(scores, 1.5)
        lengths.append(np.linalg.norm(terms, axis=1))
    assert np.max(lengths, axis=0) == pytest.approx(family.sensitivity(1.5))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_row_of_a_withheld_class_is_an_error_and_adds_nothing_to_the_loss(classes):
    schema = schema_of("logistic", classes)
    rows, scores = Rows(schema, np.zeros((1, 1)), np.array([-1])), np.ones((1, schema.outputs))
    family = family_of(schema)
    assert family.value(rows, scores) == 0 and not family.derivatives(rows, scores)[0].any()
    assert family.errors(rows.y, scores) == 1


# Regression


@every_family
def test_a_regression_equals_statsmodels(name):
    options = {option: option for option in ("time", "exposure") if option in ALL[name].options}
    random, tables = np.random.default_rng(0), {f"s{i}": table(name, i, 300) for i in range(2)}
    for frame in tables.values():
        for column in options:
            frame[column] = random.integers(1, 30, len(frame))
    report = copac.regression(tables, "label", name, in_process=True, **options).report
    rows = pd.concat(frame.assign(site=site) for site, frame in tables.items())
    expected = REFERENCES[name].fit(rows, rows[list("abc")])
    found = pd.DataFrame(report["coefficients"])
    errors = np.asarray(expected.bse)
    assert found.se.to_numpy() == pytest.approx(errors, rel=1e-3)
    assert (np.abs(found.estimate - np.asarray(expected.params)) < 1e-3 * errors).all()
    assert report["measure"] == ALL[name].measure
    assert found.ratio.notna().all() == ALL[name].link.gives_ratios


@pytest.mark.parametrize("name", ["poisson", "gamma"])
def test_a_regression_refuses_a_label_that_the_family_cannot_take(name):
    frame = table("linear", 0, 200)
    with pytest.raises(copac.InputError, match=r"the label has a .*(negative|not positive)"):
        copac.regression({"a": frame, "b": frame[::2]}, "label", name, in_process=True)


def test_an_unknown_family_or_task_is_refused_with_the_known_ones():
    with pytest.raises(copac.InputError, match="cox, gamma, linear, logistic, poisson, not 'beta'"):
        family_named("beta")
    frames = {"a": table("cox", 0, 100)}
    with pytest.raises(
        copac.InputError, match="classify, gamma, poisson, regress, survival, not 'linear'"
    ):
        copac.train(frames, "label", task="linear", in_process=True)
    with pytest.raises(copac.InputError, match=r"for regression only.*--family cox"):
        copac.train(frames, "label", task="cox", in_process=True)


# Training

KINDS = {"linear": Linear, "trees": Forest, "network": Network, "auto": Forest}
METHODS = [
    *(("local", "standard", model) for model in KINDS),
    *(("personalized", privacy, model) for privacy in ("standard", "exact") for model in KINDS),
    ("all-for-all", "exact", "linear"),
]


@every_task
@pytest.mark.parametrize(("strategy", "privacy", "model"), METHODS)
def test_every_kind_of_model_is_fitted_alone_and_together(name, strategy, privacy, model):
    curved = model != "linear"
    result = train(name, curved, strategy=strategy, privacy=privacy, model=model, steps=30)
    fresh, own = table(name, 9, 3000, curved), result.models["s0"]
    assert KINDS[model] in kinds(own) and (model == "auto" or len(kinds(own)) == 1)
    fitted = [own]
    if strategy == "personalized" and model != "network":  # which needs more rows under noise
        fitted.append(result.shared)
    for each in fitted:
        predictions = each.predict(fresh)
        if "time" in fresh:
            assert each.score(fresh, fresh[["time", "label"]]) > 0.76
            followed = KaplanMeierFitter().fit(fresh.time, fresh.label)
            assert each.predict_risk(fresh).mean() == pytest.approx(
                1 - followed.predict(1), rel=0.1
            )
            continue
        most = 0.6 if ALL[name].categorical else 0.3
        assert np.mean((predictions - fresh.label) ** 2) < most * fresh.label.var()
        means = each.predict_proba(fresh)[:, 1] if ALL[name].categorical else predictions
        assert abs(means.mean() - fresh.label.mean()) < 0.1 * fresh.label.std()
        assert predictions.min() >= ALL[name].link.lowest_mean


@pytest.mark.parametrize("privacy", ["standard", "exact"])
def test_counts_that_are_mostly_zero_get_their_mean_and_intervals_that_follow_it(privacy):
    def counts(seed, rows):
        frame = table("linear", seed, rows)
        mean = np.exp(2 * frame.a - 2)
        return frame.assign(label=np.random.default_rng(seed + 50).poisson(mean)), mean

    tables = {f"s{i}": counts(i, 2500)[0] for i in range(3)}
    result = copac.train(tables, "label", task="poisson", privacy=privacy, in_process=True)
    (fresh, mean), model = counts(9, 20_000), result.models["s0"]
    assert (fresh.label == 0).mean() > 0.75
    assert model.predict(fresh).mean() == pytest.approx(mean.mean(), rel=0.1)
    low, high = model.predict_interval(fresh).T
    assert low.min() == 0 and fresh.label.between(low, high).mean() >= 0.9
    widths = high - model.predict(fresh)
    assert widths[fresh.a > 0.5].mean() > 2 * widths[fresh.a < -0.5].mean()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "trees"])
def test_a_quantitys_unit_and_origin_make_no_difference(model):
    def error(unit, origin, seed):
        tables = {f"s{i}": table("poisson", i, 400, model == "trees") for i in range(3)}
        tables = {name: t.assign(label=origin + unit * t.label) for name, t in tables.items()}
        fresh = tables.pop("s2")
        job = {"task": "regress", "model": model, "seed": seed, "in_process": True}
        result = copac.train(tables, "label", **job)
        return np.sqrt(np.mean((result.models["s0"].predict(fresh) - fresh.label) ** 2)) / unit

    # The two tables get different noise, so their errors agree only on average.
    small = [error(1e-4, 0, seed) for seed in range(4)]
    large = [error(1e4, 1e6, seed) for seed in range(4)]
    assert np.mean(small) == pytest.approx(np.mean(large), rel=0.06), (small, large)


# Evaluation, `predict` and export


@every_task
@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_a_saved_model_is_evaluated_predicts_and_runs_in_onnx_runtime(name, kind, tmp_path):
    (path := tmp_path / "model.json").write_text(
        train(name, model=kind, steps=10).model_files["s0"]
    )
    model, fresh = copac.load(path), table(name, 9, 600)
    predictions = model.predict(fresh)

    parts = {"east": fresh[:300], "west": fresh[300:]}
    report = copac.evaluate(model, parts, "label", privacy="exact", in_process=True).report
    if ALL[name].categorical:
        assert report["error"] == pytest.approx(np.mean(predictions != fresh.label))
    elif "time" in fresh:
        c_index = concordance_index(fresh.time, -predictions, fresh.label)
        assert report["metrics"]["c_index"]["value"] == pytest.approx(c_index, abs=0.001)
    else:
        rmse = np.sqrt(np.mean((predictions - fresh.label) ** 2))
        assert report["metrics"]["rmse"]["value"] == pytest.approx(rmse, rel=1e-5)

    fresh.to_csv(tmp_path / "new.csv", index=False)
    written = list(csv.DictReader(io.StringIO("".join(as_csv(model, tmp_path / "new.csv")))))
    written = pd.DataFrame(written).astype(float)
    assert written.prediction.to_numpy() == pytest.approx(predictions)
    if not ALL[name].categorical and "time" not in fresh:
        assert written.low.min() >= ALL[name].link.lowest_mean
        assert fresh.label.between(written.low, written.high).mean() > 0.88

    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    exported, *risks = session.run(None, {c: fresh[[c]].to_numpy(np.float32) for c in "abc"})
    expected = model.predict_proba(fresh) if ALL[name].categorical else predictions[:, None]
    np.testing.assert_allclose(exported, expected, rtol=1e-5, atol=1e-4)
    assert len(risks) == ("time" in fresh)
    for risk in risks:
        np.testing.assert_allclose(risk[:, 0], written.risk_1, atol=1e-5)
