"""Measures the default job where noise most threatens its risks, for docs/relay.md.

python -m benchmarks.calibration [--seeds 20]

The tables are generated, so the true risks are known, and fresh rows measure each model.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from benchmarks.audit.jobs import run
from benchmarks.cases import Tables
from benchmarks.reproduce.pages import fill, table
from benchmarks.tuned import score, tuned

PAGE = Path(__file__).parents[1] / "docs" / "relay.md"
FRESH_ROWS = 20_000
EFFECTS = np.array([1.0, 0.7, -0.5, 0.3, 0, 0, 0, 0])


def patients(seed: object, rows: int, intercept: float) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, len(EFFECTS))).round(3)
    event = random.random(rows) < expit(intercept + x @ EFFECTS)
    return pd.DataFrame(x).add_prefix("x").assign(label=event.astype(int))


def costs(seed: object, rows: int, paying: float) -> pd.DataFrame:
    """Returns log-normal costs, which are zero for all but a share of the rows."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, len(EFFECTS))).round(3)
    cost = 1000 * random.lognormal(x @ EFFECTS / 2, 0.8) * (random.random(rows) < paying)
    return pd.DataFrame(x).add_prefix("x").assign(label=cost.round(2))


def visits(seed: object, rows: int) -> pd.DataFrame:
    """Returns counts, which are zero for all but about 4.5% of the rows."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, len(EFFECTS))).round(3)
    count = random.poisson(3 * np.exp(x @ EFFECTS / 2)) * (random.random(rows) < 0.05)
    return pd.DataFrame(x).add_prefix("x").assign(label=count)


def slope(seed: int) -> float:
    """Returns the mean calibration slope of the models of 3 sites of 200 rows."""
    sites = {f"s{i}": patients((seed, i), 200, -1) for i in range(3)}
    fresh = patients((seed, 99), FRESH_ROWS, -1)
    slopes = []
    for model in run(sites, seed, seed=seed).models.values():
        scores = logit(model.predict_proba(fresh)[:, 1:])
        slopes.append(LogisticRegression(C=np.inf).fit(scores, fresh.label).coef_.item())
    return float(np.mean(slopes))


def rare_events(seed: int, rows: int = 200) -> list[float]:
    """Returns observed over expected at sites of 2,400 rows in all, net of their event rate."""
    sites = {f"s{i}": patients((seed, i), rows, -4.75) for i in range(2400 // rows)}
    fresh = patients((seed, 99), FRESH_ROWS, -4.75)
    rate = pd.concat(sites).label.mean()
    models = run(sites, seed, seed=seed).models.values()
    return [rate / model.predict_proba(fresh)[:, 1].mean() for model in models]


def shared_level(seed: int, rows: int = 4000) -> float:
    """Returns observed over expected of the shared linear model of 3 sites of so many rows."""
    sites = {f"s{i}": patients((seed, i), rows, -4.75) for i in range(3)}
    fresh = patients((seed, 99), FRESH_ROWS, -4.75)
    model = run(sites, seed, seed=seed, model="linear").shared
    return pd.concat(sites).label.mean() / model.predict_proba(fresh)[:, 1].mean()


def predicted_costs(seed: int, paying: float) -> tuple[Tables, pd.DataFrame, np.ndarray]:
    """Returns 4 sites of 3,000 rows, fresh rows, and what the first site's model predicts."""
    sites = {f"s{i}": costs((seed, i), 3000, paying) for i in range(4)}
    fresh = costs((seed, 99), FRESH_ROWS, paying)
    result = run(sites, seed, seed=seed, task="regress")
    return sites, fresh, result.models["s0"].predict(fresh)


def heavy_tail(seed: int) -> float:
    """Returns the RMSE over that of tuned LightGBM."""
    sites, fresh, predicted = predicted_costs(seed, paying=1)
    reference = tuned(sites, {"s0": fresh}, "label", regress=True)
    return score(predicted, fresh.label, np.empty(0)).loss / reference.loss


def mostly_zero(seed: int) -> float:
    """Returns the mean prediction over the mean label."""
    _, fresh, predicted = predicted_costs(seed, paying=0.1)
    return predicted.mean() / fresh.label.mean()


def nearly_all_zero(seed: int, task: str = "poisson") -> float:
    """Returns the shared linear model's mean prediction, over the mean of 4 sites of 600 rows."""
    sites = {f"s{i}": visits((seed, i), 600) for i in range(4)}
    model = run(sites, seed, seed=seed, task=task, model="linear").shared
    return model.predict(visits((seed, 99), FRESH_ROWS)).mean() / pd.concat(sites).label.mean()


MEASURES = {
    "Calibration slope, at 3 sites of 200 rows": slope,
    "A site's observed over expected, at 12 sites of 200 rows with 2% events": rare_events,
    "The shared linear model's, at 3 sites of 4,000 rows with 2% events": shared_level,
    "The same, at 3 sites of 400 rows": partial(shared_level, rows=400),
    "RMSE over tuned LightGBM's, for a log-normal cost": heavy_tail,
    "Predicted over true mean, for a cost that is zero in 90% of rows": mostly_zero,
    "The shared linear model's, for a count with about 110 rows above zero": nearly_all_zero,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    logging.disable(logging.WARNING)
    lines = []
    for name, measure in MEASURES.items():
        found = np.ravel([measure(seed) for seed in seeds])
        lines.append([name, *(f"{x:.2f}" for x in (found.mean(), found.min(), found.max()))])
    print(text := table(["Figure", "Mean", "Lowest", "Highest"], lines))
    fill(PAGE, "calibration", text)


if __name__ == "__main__":
    main()
