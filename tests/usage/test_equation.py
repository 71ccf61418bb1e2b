"""The equation of `train --model linear`, worked out from its file as a reader would."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import copac
from copac.reports.equation import equation_file, equation_of
from tests.studies.trial import trial

INVERSES = {
    "identity": lambda s: s[:, 0],
    "log": lambda s: np.exp(s[:, 0]),
    "logit": lambda s: expit(s[:, 0]),
    "softmax": lambda s: softmax(s, axis=1),
}


def by_hand(source, rows):
    equation = pd.read_csv(source)
    sums = []
    for _, terms in equation.groupby("outcome", sort=False):
        total = np.zeros(len(rows))
        for term in terms.itertuples():
            if term.term == "(intercept)":
                values = 1
            elif pd.notna(term.category):
                values = rows[term.column] == term.category
            elif pd.notna(term.low):
                values = rows[term.column].clip(term.low, term.high).fillna(0)
            elif (listed := terms.category[terms.column == term.column].dropna()).size:
                values = ~rows[term.column].isin(listed)
            else:
                values = rows[term.column].isna()
            total = total + term.coefficient * values
        sums.append(total)
    return INVERSES[equation.link[0]](np.column_stack(sums))


def predicted(model, rows):
    if not len(model.classes_):
        return model.predict(rows)
    chances = model.predict_proba(rows)
    return chances[:, 1] if chances.shape[1] == 2 else chances


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("died", {}),
        ("change", {"task": "regress", "privacy": "exact"}),
        pytest.param("visits", {"task": "poisson"}, marks=pytest.mark.slow),
        pytest.param("stage", {"privacy": "exact"}, marks=pytest.mark.slow),
    ],
)
def test_it_reproduces_predict(label, options, tmp_path):
    frames = trial(north=900, south=700)
    result = copac.train(frames, label, model="linear", in_process=True, out=tmp_path, **options)
    rows = trial(7, new=200)["new"]
    rows.loc[0, ["age", "arm"]] = np.nan
    rows.loc[1, ["crp", "arm"]] = 1e6, "unheard of"
    found = by_hand(tmp_path / "equation.csv", rows)
    np.testing.assert_allclose(found, predicted(result.shared, rows), rtol=1e-4, atol=1e-5)
    assert "arm=drug" in [term["term"] for term in result.report["equation"]["terms"]]
    assert "arm=drug" in (tmp_path / "report.html").read_text()

    own = io.StringIO(equation_file(equation_of(result.models["north"].file)))
    expected = predicted(result.models["north"], rows)
    np.testing.assert_allclose(by_hand(own, rows), expected, rtol=1e-4, atol=1e-5)
