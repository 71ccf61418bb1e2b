"""The reference for accuracy: LightGBM on all the pooled rows, told each row's site."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.cases import Tables
from copac.common.arrays import Floats

SETTINGS = {"learning_rate": 0.05, "num_leaves": 63, "feature_fraction": 0.6, "verbose": -1}
MOST_TREES, PATIENCE, STOPPING_SHARE = 1000, 40, 0.15


@dataclass(frozen=True)
class Score:
    loss: float  # log loss; for a quantity, the root-mean-square error
    error: float


def score(guesses: Floats, labels: pd.Series, classes: np.ndarray) -> Score:
    """Scores each class's probability; or with no classes, quantities."""
    if not len(classes):
        return Score(*[float(np.sqrt(np.mean((guesses - labels.to_numpy()) ** 2)))] * 2)
    truth = labels.to_numpy()[:, None] == classes
    chances = (guesses * truth).sum(axis=1).clip(1e-6)
    return Score(-np.log(chances).mean(), (classes[guesses.argmax(axis=1)] != labels).mean())


def tuned(train: Tables, test: Tables, label: str, regress: bool = False) -> Score:
    """Finds its number of trees on a part of the rows, and then fits all of them."""
    known, fresh = (
        pd.concat([table.assign(**{"(site)": site}) for site, table in tables.items()])
        for tables in (train, test)
    )
    x = pd.get_dummies(pd.concat([known, fresh]).drop(columns=label)).to_numpy(np.float32)
    x, unseen = x[: len(known)], x[len(known) :]
    classes, y = np.unique(known[label], return_inverse=True)
    settings = SETTINGS | {"objective": "binary", "n_jobs": 1}
    if regress:
        classes, y, settings["objective"] = classes[:0], known[label].to_numpy(), "l2"
    elif len(classes) > 2:
        settings |= {"objective": "multiclass", "num_class": len(classes)}
    held = np.random.default_rng(0).random(len(y)) < STOPPING_SHARE
    rest, stopping = (lightgbm.Dataset(x[part], y[part]) for part in (~held, held))
    patience = [lightgbm.early_stopping(PATIENCE, verbose=False)]
    trees = lightgbm.train(
        settings, rest, MOST_TREES, [stopping], callbacks=patience
    ).best_iteration
    guesses = lightgbm.train(settings, lightgbm.Dataset(x, y), trees).predict(unseen)
    guesses = np.column_stack([1 - guesses, guesses]) if len(classes) == 2 else guesses
    return score(guesses, fresh[label], classes)
