"""A model outside copac: in ONNX Runtime, and in scikit-learn's tools."""

import json
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn import calibration, inspection, metrics, model_selection

import copac
from copac.common.data.dictionary import parse
from copac.common.data.schema import Schema
from copac.common.models.model import Forest, Model, Tree, Vote
from copac.common.models.shape import Shape, Split
from copac.export.models import scores
from copac.export.onnx_file import to_onnx
from copac.predictor import Predictor
from tests.harness import table

STORED = Path(__file__).parents[1] / "stored"
LABELS = {
    "two": lambda t: t.label,
    "three": lambda t: np.select([t.a > 0.5, t.ward < "w2"], [10, 9], 2),
    "quantity": lambda t: 100 + 3 * t.a + (t.colour == "red") + (t.ward < "w2"),
}


def mixed(seed, label="two"):
    """Numbers, dates, few and many categories, and yes and no, with empty cells in all."""
    random, frame = np.random.default_rng(seed), table(seed, 600)
    frame["ward"] = [f"w{i}" for i in random.integers(40, size=600)]
    frame["smokes"] = np.where(frame.a + random.normal(size=600) > 0, "Yes", "No")
    frame["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((frame.b * 300).round(), "D")
    labels = LABELS[label](frame)
    return frame.mask(random.random(frame.shape) < 0.1).assign(label=labels)


def fit(frame, **options):
    options = {"strategy": "local", "model": "linear", "in_process": True, **options}
    return copac.train({"site": frame}, "label", **options).models["site"]


def run(content, frame):
    session = onnxruntime.InferenceSession(content)
    inputs = {}
    for given in session.get_inputs():
        cells = frame[given.name]
        if given.type == "tensor(string)":
            inputs[given.name] = cells.fillna("").astype(str).to_numpy(object)[:, None]
            continue
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)).dt.days
        inputs[given.name] = cells.to_numpy(np.float32)[:, None]
    name = session.get_outputs()[0].name
    return name, session.run([name], inputs)[0]


def assert_same(model, frame):
    onnx.checker.check_model(exported := to_onnx(model), full_check=True)
    name, found = run(exported.SerializeToString(), frame)
    if len(model.classes_):
        assert name == "probabilities"
        np.testing.assert_allclose(found, model.predict_proba(frame), atol=1e-5)
    else:
        assert name == "prediction"
        np.testing.assert_allclose(found[:, 0], model.predict(frame), atol=1e-4)


@pytest.fixture(scope="module")
def linear():
    return fit(mixed(0))


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_onnx_runtime_predicts_as_copac_does(kind, label):
    model = fit(mixed(0, label), model=kind, task="regress" if label == "quantity" else "classify")
    new = mixed(1, label)
    new.loc[:9, "colour"], new.loc[10:19, "colour"], new.loc[20:29, "ward"] = "mauve", " RED", "W 1"
    new.loc[40:44, "a"], new.loc[45:49, "b"] = 1e6, np.inf
    new["smokes"] = new.smokes.map({"Yes": "y", "No": "n"})
    cuts = next(column.cuts for column in model.file.schema.columns if column.name == "a")
    new.loc[100 : 99 + len(cuts), "a"] = list(cuts)
    assert_same(model, new)


@pytest.mark.parametrize("label", ["two", "three"])
def test_any_trees_and_votes_of_votes(label):
    model, random = fit(mixed(0, label)), np.random.default_rng(0)
    schema = model.file.schema

    def grow(depth):
        if not depth:
            return [None]
        j, left = int(random.integers(len(schema.columns))), bool(random.integers(2))
        split = Split(j, left, int(random.integers(schema.bin_counts[j])))
        split = Split(j, left, members=random.bytes(5)) if schema.text[j] else split
        return [split, *grow(random.integers(depth)), *grow(depth - 1)]

    def forest(size):
        shapes = [Shape.of(tuple(grow(i % 6))) for i in range(size)]
        trees = [Tree(s, random.normal(size=(s.size, schema.outputs)) / 4) for s in shapes]
        return Forest(random.normal(size=schema.outputs), trees)

    inner = Vote([forest(6), forest(5), model.file.model], [1, 2, 1.5])
    for made in (forest(0), forest(100), inner, Vote([inner, forest(4), forest(9)], [3, 2, 2])):
        assert_same(Predictor(replace(model.file, model=made)), mixed(1, label))


def test_every_kind_of_model_can_be_exported():
    assert set(Model.__subclasses__()) <= scores.registry.keys()


def test_the_sites_dictionary_goes_with_the_model(linear):
    entries = {
        "A": {"missing": [-99], "scale": 0.5, "values": {"-98": 0.1}},
        "colour": {"values": {"r": "red", "green": "blue"}, "missing": ["blue"]},
    }
    new = mixed(1)
    new.loc[:9, "a"], new.loc[10:19, "a"], new.loc[20:29, "colour"] = -99, -98, "R"
    assert_same(Predictor(replace(linear.file, dictionary=parse(entries))), new)


def test_a_column_that_was_left_empty_in_training_is_empty_in_the_export(linear):
    wire = deepcopy(linear.file.schema.wire)
    next(column for column in wire.columns if column.name == "a").left_empty = True
    model = Predictor(replace(linear.file, schema=Schema(wire)))
    assert (model.predict(mixed(1)) != linear.predict(mixed(1))).any()
    assert_same(model, mixed(1))


def test_names_and_categories_stay_text():
    words = {"red": "a.*(", "green": "Größe é", "blue": "\\Q|"}
    frame = table(0).assign(colour=lambda t: t.colour.map(words))
    frame = frame.rename(columns={"a": "_constant0", "b": "âge (y)"})
    model = fit(frame)
    frame.loc[:9, "colour"], frame.loc[10:19, "colour"] = "abc(", "GRO\u0308SSE E\u0301"
    assert_same(model, frame)


@pytest.mark.parametrize(
    "path", [*STORED.glob("*/*/models/*.json"), *STORED.glob("*/model.json")], ids=lambda p: p.stem
)
def test_stored_models(path):
    rows = next((STORED / path.relative_to(STORED).parts[0]).glob("*.csv"))
    frame = pd.read_csv(rows)
    frame.loc[:3, "b"], frame.loc[2:5, "colour"], frame.loc[6, "colour"] = np.nan, "mauve", None
    assert_same(copac.load(path), frame)


@pytest.mark.slow
def test_the_command(cli, linear, tmp_path):
    (path := tmp_path / "model.json").write_text(linear.file.dumps())
    assert cli("export", path, "--onnx", tmp_path / "model.onnx").returncode == 0
    found = run(tmp_path / "model.onnx", mixed(1))[1]
    np.testing.assert_allclose(found, linear.predict_proba(mixed(1)), atol=1e-5)
    facts = {p.key: json.loads(p.value) for p in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert facts == {"classes": ["no", "yes"], "certificate": linear.certificate}
    assert "would overwrite the model" in cli("export", path, "--onnx", path).stderr


def test_the_command_names_the_extra_and_prediction_needs_no_scikit_learn():
    script = f"""
import sys
sys.modules["onnx"] = sys.modules["sklearn"] = None
import copac, copac.cli
path = {str(STORED / "0.1.0-regression")!r}
copac.load(path + "/model.json").predict(path + "/rows.csv")
sys.argv[1:] = "export", path + "/model.json", "--onnx", "unwritten.onnx"
copac.cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "pip install 'copac[onnx]'" in done.stderr) == (2, True)


def test_scikit_learn_scores_a_classifier(linear):
    x = mixed(1)
    y, risks = x.pop("label"), linear.predict_proba(x)[:, 1]
    assert metrics.get_scorer("roc_auc")(linear, x, y) == metrics.roc_auc_score(y, risks)
    assert metrics.get_scorer("neg_log_loss")(linear, x, y) == -metrics.log_loss(y, risks)
    assert linear.score(x, y) == metrics.get_scorer("accuracy")(linear, x, y)
    found = inspection.permutation_importance(linear, x, y, n_repeats=1, random_state=0)
    assert x.columns[found.importances_mean.argmax()] == "a"
    with pytest.raises((copac.InputError, TypeError)):
        model_selection.cross_val_score(linear, x, y, error_score="raise")


@pytest.mark.slow
def test_scikit_learn_scores_a_regression():
    x = mixed(1, "quantity")
    y, model = x.pop("label"), fit(mixed(0, "quantity"), task="regress")
    assert model.score(x, y) == pytest.approx(metrics.get_scorer("r2")(model, x, y))
    slope = inspection.partial_dependence(model, x, ["a"], custom_values={"a": [0, 1]})
    assert np.diff(slope["average"][0]) == pytest.approx(3, abs=0.3)
    assert metrics.PredictionErrorDisplay.from_estimator(model, x, y).y_pred.std() > 2


def test_scikit_learn_draws_a_classifier(linear):
    x = mixed(1)
    y = x.pop("label")
    assert metrics.RocCurveDisplay.from_estimator(linear, x, y).roc_auc > 0.7
    assert metrics.PrecisionRecallDisplay.from_estimator(linear, x, y).average_precision > 0.7
    assert metrics.ConfusionMatrixDisplay.from_estimator(linear, x, y).confusion_matrix.sum() == 600
    assert np.diff(calibration.CalibrationDisplay.from_estimator(linear, x, y).prob_true).sum() > 0


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("level", ["exact", "standard"])
def test_a_network_and_its_blend_give_the_same(label, level):
    task = "regress" if label == "quantity" else "classify"
    options = {"model": "network", "steps": 4, "privacy": level, "in_process": True, "task": task}
    assert_same(copac.train({"site": mixed(0, label)}, "label", **options).shared, mixed(1))
