"""What every loss must do. A newly registered one is picked up by itself, as `count` is here."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

import copac
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families import LOSSES, family_of, has_classes
from copac.common.families.family import Family
from copac.common.models.model import Forest, Linear, Network
from tests.harness import kinds


class PoissonLoss(Family):
    """Scores are the logarithm of a count over the mean count."""

    max_hessian = 4.0

    def predict(self, scores):
        return self.center * np.exp(scores[:, 0].clip(-20, 20))

    def row_losses(self, y, scores):
        mean = self.predict(scores)
        return (xlogy(y, y / mean) + mean - y) * self.center / self.scale**2

    def row_derivatives(self, y, scores):
        mean, unit = self.predict(scores)[:, None], self.center / self.scale**2
        return (mean - y[:, None]) * unit, mean * unit


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(LOSSES, "count", PoissonLoss)


every_task = pytest.mark.parametrize("task", [*LOSSES, "count"])


def schema_of(task, classes):
    label = pb.Column(categories="abc"[:classes] * has_classes(task), center=3, scale=2)
    column = pb.Column(name="x", kind=pb.KIND_NUMBER, scale=1)
    return Schema(pb.Schema(columns=[column], label=label, task=task))


@every_task
@pytest.mark.parametrize(("classes", "noise"), [(2, 0), (2, 0.2), (3, 0)])
def test_the_derivatives_are_those_of_the_loss(task, classes, noise):
    random, schema = np.random.default_rng(0), schema_of(task, classes)
    loss, scores = family_of(schema, noise), random.normal(size=(40, schema.outputs))
    y = random.integers(classes, size=40)
    gradient, hessian = loss.row_derivatives(y, scores)
    assert (loss.row_losses(y, scores) >= 0).all() and (hessian > 0).all()
    for j, nudge in enumerate(1e-5 * np.eye(schema.outputs)):
        slope = (loss.row_losses(y, scores + nudge) - loss.row_losses(y, scores - nudge)) / 2e-5
        assert gradient[:, j] == pytest.approx(slope, abs=1e-6)

        def curvature(y, j=j, nudge=nudge):
            above, below = (loss.row_derivatives(y, scores + d)[0][:, j] for d in (nudge, -nudge))
            return (above - below) / 2e-5

        expected = curvature(y)
        if loss.categorical:  # the Hessian is the expectation over labels
            labels = [np.full(40, label) for label in range(classes)]
            expected = sum(np.exp(-loss.row_losses(c, scores)) * curvature(c) for c in labels)
        assert hessian[:, j] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_evened_rows_worst_label_just_reaches_the_bound(classes):
    schema = schema_of("classify", classes)
    loss, scores = family_of(schema), np.random.default_rng(0).normal(0, 3, (200, schema.outputs))
    lengths = []
    for label in range(classes):
        gradient, hessian = loss.row_derivatives(np.full(200, label), scores)
        terms = np.hstack([gradient, 1.5 * hessian]) * loss.equalizing_weights(scores, 1.5)
        lengths.append(np.linalg.norm(terms, axis=1))
    assert np.max(lengths, axis=0) == pytest.approx(loss.sensitivity(1.5))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_row_of_a_withheld_class_is_an_error_and_adds_nothing_to_the_loss(classes):
    schema = schema_of("classify", classes)
    rows, scores = Rows(schema, np.zeros((1, 1)), np.array([-1])), np.ones((1, schema.outputs))
    loss = family_of(schema)
    assert loss.value(rows, scores) == 0 and not loss.derivatives(rows, scores)[0].any()
    assert loss.errors(rows.y, scores) == 1


def table(seed, task, curved, rows=700):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, 3)).round(3)
    signal = 1 - 2 * np.abs(x[:, 0]) if curved else (x[:, 0] - x[:, 1]) / 1.5
    label = random.poisson(20 * np.exp(signal))
    frame = pd.DataFrame(x, columns=list("abc"))
    return frame.assign(label=label > 20 if has_classes(task) else label)


@every_task
@pytest.mark.parametrize(
    ("strategy", "model", "kind"),
    [
        *(
            (s, m, k)
            for s in ("local", "personalized")
            for m, k in (
                ("linear", Linear),
                ("trees", Forest),
                ("network", Network),
                ("auto", Forest),
            )
        ),
        ("all-for-all", "linear", Linear),
    ],
)
def test_a_loss_fits_every_kind_of_model_alone_and_together(task, strategy, model, kind):
    tables = {f"s{i}": table(i, task, kind is not Linear, 1000) for i in range(2)}
    options = {"task": task, "strategy": strategy, "model": model, "steps": 30}
    result = copac.train(tables, "label", in_process=True, **options)
    fresh, fitted = table(9, task, kind is not Linear), result.models["s0"]
    assert kind in kinds(fitted) and (model == "auto" or kinds(fitted) == {kind})
    y, models = fresh.label.astype(float), [fitted]
    if strategy == "personalized" and model != "network":  # which needs more rows under noise
        models.append(result.shared)
    for each in models:
        most = 0.6 if fitted.classes_.size else 0.3
        assert np.mean((each.predict(fresh) - y) ** 2) < most * y.var()


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_a_quantitys_unit_and_origin_make_no_difference(model):
    def error(unit, origin):
        tables = {f"s{i}": table(i, "regress", model == "trees", 400) for i in range(3)}
        tables = {name: t.assign(label=origin + unit * t.label) for name, t in tables.items()}
        fresh = tables.pop("s2")
        result = copac.train(tables, "label", task="regress", model=model, in_process=True)
        return np.sqrt(np.mean((result.models["s0"].predict(fresh) - fresh.label) ** 2)) / unit

    assert error(1e-4, 0) == pytest.approx(error(1e4, 1e6), rel=0.06)
