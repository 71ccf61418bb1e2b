"""`copac predict`, `copac inspect` and the predictor that Python users get."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common import pb
from copac.common.data.units import are_beyond, are_far
from copac.common.errors import InputError
from tests.harness import table


def fit(data, label="label", **options):
    options = {"strategy": "local", "model": "linear", "in_process": True, **options}
    return copac.train({"site": data}, label, **options).models["site"]


@pytest.fixture(scope="module")
def model():
    return fit(table(0))


@pytest.mark.parametrize(
    "classes", [(10, 9), (-1, 1), (0.5, 2.0), (True, False), ("b", "C"), ("1", "0"), ("+", "-")]
)
def test_labels_come_back_as_the_frame_holds_them(classes):
    frame = table(0).assign(label=lambda t: np.where(t.a > 0, *classes))
    model = fit(frame)
    predicted = model.predict(frame.drop(columns="label"))
    assert model.classes_.tolist() == sorted(classes)
    assert type(predicted.tolist()[0]) is type(classes[0])
    assert (predicted == frame.label).mean() > 0.9
    assert (model.classes_[model.predict_proba(frame).argmax(axis=1)] == predicted).all()


def test_the_command_prints_the_same_predictions_and_no_formula(cli, tmp_path):
    frame = table(0).assign(
        label=lambda t: np.select([t.a > 0.5, t.a > -0.5], ["=1+1", "-1"], "a,b")
    )
    result = copac.train({"site": frame}, "label", model="linear", in_process=True, out=tmp_path)
    frame.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    done = cli("predict", tmp_path / "models" / "site.json", tmp_path / "new.csv")
    printed = pd.read_csv(io.StringIO(done.stdout))
    expected = result.models["site"].predict(frame)
    assert set(expected) == {"=1+1", "-1", "a,b"}
    assert printed.iloc[:, 0].tolist() == [word.replace("=", "'=") for word in expected]
    assert printed.columns[0] == "prediction"
    np.testing.assert_allclose(printed.iloc[:, 1:].sum(axis=1), 1, atol=1e-5)


def test_extra_columns_and_their_order_are_ignored(model):
    frame = table(1)
    other = frame.assign(when="01/02/2024").iloc[:, ::-1].rename(columns=str.upper)
    np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(frame))


def test_one_row_is_predicted_as_it_is_among_many(model, tmp_path):
    frame = table(1)
    frame.loc[0, "b"] = np.nan
    frame[:1].to_csv(tmp_path / "one.csv", index=False)
    np.testing.assert_allclose(
        model.predict_proba(tmp_path / "one.csv"), model.predict_proba(frame)[:1]
    )


def test_a_few_cells_of_a_new_category_count_as_empty(model, caplog):
    new, empty = table(1), table(1)
    new.loc[:19, "colour"], empty.loc[:19, "colour"] = "mauve", None
    np.testing.assert_array_equal(model.predict_proba(new), model.predict_proba(empty))
    assert "'colour': 20 cells with a category that the model does not know" in caplog.text


LOSSES = {
    "respelled": ("colour", lambda t: "dark " + t.colour, "no cell is one of the model's"),
    "mostly respelled": (
        "colour",
        lambda t: t.colour.where(t.index < 20, "dark"),
        "few cells are one of the model's",
    ),
    "numbered": ("colour", lambda t: pd.factorize(t.colour)[0], "holds numbers, where the model"),
    "measured": ("colour", lambda t: t.a, "holds numbers, where the model"),
    "blank text": ("colour", None, "is empty in every row"),
    "blank numbers": ("b", np.nan, "is empty in every row"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_predictor_stops_predict_and_evaluate_until_it_is_declared(model, tmp_path, loss):
    name, cells, cause = LOSSES[loss]
    new = table(1).assign(**{name: cells})
    (tmp_path / "new.toml").write_text(f"{name}.may_be_empty = true")
    job = {"label": "label", "in_process": True}
    with pytest.raises(InputError, match=f"{name!r}.*may_be_empty = true"):
        model.predict(new)
    with pytest.raises(InputError, match=f"{name!r}.*{cause}.*may_be_empty = true") as refusal:
        copac.evaluate(model, {"new": new}, privacy="exact", **job)
    with pytest.raises(InputError, match=f"{name!r}.*may_be_empty = true") as noised_refusal:
        copac.evaluate(model, {"new": new}, **job)
    assert "dark" not in f"{refusal.value} {noised_refusal.value}"
    assert len(model.predict(new[-10:])) == 10
    assert len(model.predict(new, dictionary=tmp_path / "new.toml")) == len(new)
    result = copac.evaluate(model, {"new": new}, dictionary=tmp_path / "new.toml", **job)
    assert any(repr(name) in note for note in result.site_reports["new"]["notes"])


def test_the_line_in_the_refusal_maps_respelled_categories(model, tmp_path):
    new = table(1).assign(colour=lambda t: "dark " + t.colour)
    with pytest.raises(InputError, match=r'"colour".values = \{ "dark \w+" = "..." \}'):
        model.predict(new)
    lines = [f'colour.values."dark {word}" = "{word}"' for word in ("red", "green", "blue")]
    (tmp_path / "new.toml").write_text("\n".join(lines))
    mapped = model.predict_proba(new, dictionary=tmp_path / "new.toml")
    np.testing.assert_array_equal(mapped, model.predict_proba(table(1)))


def test_a_column_that_was_often_empty_may_be_blank(caplog):
    frame = table(0).assign(b=lambda t: t.b.where(t.index % 2 == 0))
    assert len(fit(frame).predict(frame.assign(b=np.nan))) == len(frame)
    assert "'b': every cell is empty" in caplog.text


def test_a_column_that_is_empty_or_in_another_unit_is_remarked_on(caplog):
    share = np.random.default_rng(0).random(300)
    model = fit(pd.DataFrame({"share": share, "label": share > 0.5}))
    model.predict(pd.DataFrame({"share": share}))
    assert not caplog.text
    model.predict(pd.DataFrame({"share": 100 * share}), ignore_units=True)
    assert "'share': most values are far from those in training" in caplog.text
    model.predict(pd.DataFrame({"share": np.nan, "other": share[:3]}))
    assert "'share': every cell is empty" in caplog.text


def test_models_left_by_another_job_are_named_and_kept(tmp_path, caplog):
    options = {"strategy": "local", "model": "linear", "out": tmp_path}
    copac.train({"a": table(0), "b": table(1)}, "label", **options)
    assert not caplog.text
    copac.train({"a": table(0)}, "label", **options)
    assert "also holds files of another job: 'models/b.json'" in caplog.text
    assert (tmp_path / "models" / "b.json").exists()


def test_missing_and_mistyped_columns_are_named(model):
    with pytest.raises(InputError, match="lacks columns that the model needs: 'a', 'colour'"):
        model.predict(table(1).drop(columns=["a", "colour"]))
    with pytest.raises(InputError, match="'a' should hold numbers, but has 'high' at row 1"):
        model.predict(table(1).assign(a="high"))


@pytest.mark.parametrize("place", [1, 3, 5])
@pytest.mark.parametrize("numbered", [False, True], ids=["", "last column withheld"])
def test_a_file_with_no_header_may_lack_its_label(tmp_path, place, numbered):
    frame = table(0).assign(n=range(300)) if numbered else table(0)
    frame.insert(place - 1, "label", frame.pop("label"))
    paths = tmp_path / "with", tmp_path / "without"
    frame.to_csv(paths[0], header=False, index=False)
    frame.drop(columns="label").to_csv(paths[1], header=False, index=False)
    model = fit(paths[0], place)
    assert (model.predict(paths[0]) == frame.label).mean() > 0.65
    np.testing.assert_array_equal(*map(model.predict_proba, paths))


def test_a_regression_predicts_values():
    frame = table(0).assign(label=lambda t: 3 * t.a + 100)
    model = fit(frame, task="regress")
    np.testing.assert_allclose(model.predict(frame), frame.label, atol=0.5)
    with pytest.raises(InputError, match="no probabilities"):
        model.predict_proba(frame)


def test_inspect_shows_what_would_leave(cli, tmp_path):
    frame = table(0).astype({"a": object}).assign(patient_id=np.arange(300) // 2, secret=1)
    frame.loc[0, ["a", "colour"]] = "oops", "mauve"
    frame.loc[1, "label"] = None
    frame.to_csv(tmp_path / "site.csv", index=False)
    command = "inspect", tmp_path / "site.csv", "--label", "label", "--exclude", "secret"
    done = cli(*command, "--json")
    found = json.loads(done.stdout)
    columns = {column["name"]: column for column in found["columns"]}
    assert (found["rows"], found["unlabelled_rows"]) == (299, 1)
    assert (columns["a"]["kind"], columns["a"]["unreadable"]) == ("number", 1)
    assert sorted(columns["colour"]["offered"]["categories"]) == ["blue", "green", "red"]
    assert list(found["withheld"]) == ["patient_id"]
    assert "'oops' at row 2" in done.stderr
    plain = cli(*command).stdout
    assert "1 rare withheld" in plain
    assert "No bound will be given" in plain
    assert "secret" not in plain + done.stdout


def test_a_table_that_mostly_has_the_least_whole_number_is_in_no_other_unit():
    column = pb.Column(kind=pb.KIND_NUMBER, name="day", cuts=np.arange(1.5, 60))
    days = np.r_[np.ones(380), np.arange(2, 22)]
    assert not are_far(days, column) and not are_beyond(days, column).any()
    assert are_far(days / 24, column)
