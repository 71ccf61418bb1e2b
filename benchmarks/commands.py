"""Times the commands and the Python API on generated tables, and prediction beside XGBoost.

    python -m benchmarks.commands

It rewrites the tables in docs/benchmarks.md. No default was tuned on these tables.
"""

import logging
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

import copac
from benchmarks.bench import rivals
from benchmarks.bench.processes import ROOT
from benchmarks.reproduce import pages
from copac.common.models.model import Blend, Forest

SITES = 4
TABLES = {  # rows, columns of numbers, columns of 250 categories, classes
    "Small": (1200, 12, 0, 2),
    "Middling": (40_000, 20, 0, 2),
    "Large": (400_000, 20, 0, 2),
    "Wide": (10_000, 600, 0, 2),
    "Many classes": (20_000, 20, 0, 30),
    "Text-heavy": (40_000, 8, 8, 2),
}


def generate(rows: int, numbers: int, texts: int, classes: int) -> pd.DataFrame:
    informative = min(numbers + texts, 20) * 2 // 3
    x, y = make_classification(
        rows, numbers + texts, n_informative=informative, n_classes=classes, random_state=7
    )
    table, names = (
        pd.DataFrame(x.round(4)).add_prefix("x"),
        np.random.default_rng(0).permutation(250),
    )
    for name in table.columns[numbers:]:
        table[name] = [f"k{names[place]}x" for place in pd.qcut(table[name], 250, labels=False)]
    return table.assign(label=[f"c{label}" for label in y])


def seconds(work: Callable[[], object], repeat: int = 1) -> float:
    """The median of so many runs."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def command(*arguments: object) -> None:
    line = [sys.executable, "-m", "copac", *map(str, arguments)]
    subprocess.run(line, check=True, capture_output=True)


def time_commands(table: pd.DataFrame, folder: Path) -> dict[str, float]:
    frames = {f"site{i}": table[i::SITES] for i in range(SITES)}
    for site, frame in frames.items():
        frame.to_csv(folder / f"{site}.csv", index=False)
    files, model = sorted(folder.glob("*.csv")), folder / "train" / "shared.json"
    lines = {
        "train": (*files, "--label", "label", "--out", model.parent),
        "evaluate": (model, *files, "--label", "label", "--out", folder / "evaluate"),
        "describe": (*files, "--out", folder / "describe"),
        "predict": (model, files[0]),
    }
    found = {f"`{name}`": seconds(partial(command, name, *line)) for name, line in lines.items()}
    found["`copac.train`"] = seconds(partial(copac.train, frames, "label"))
    return found | {"`predict_proba`": seconds(partial(copac.load(model).predict_proba, table))}


def time_prediction(table: pd.DataFrame) -> list[str]:
    """Both models take a data frame, and XGBoost gets as many trees as copac's forest has."""
    import xgboost

    frames = {f"site{i}": table[i::SITES] for i in range(SITES)}
    ours = copac.train(frames, "label", privacy="exact", model="trees").shared
    model = ours.file.model
    (forest,) = model.members if isinstance(model, Blend) else [model]
    assert isinstance(forest, Forest)
    rows = pd.concat([table.drop(columns="label")] * 5)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    theirs = xgboost.XGBClassifier(n_estimators=len(forest.trees), enable_categorical=True)
    theirs.fit(rows[: len(table)], pd.factorize(table.label)[0])
    times = (
        1000 * seconds(partial(each.predict_proba, some), repeat)
        for some, repeat in ((rows[:1], 101), (rows, 5))
        for each in (ours, theirs)
    )
    return [str(len(forest.trees)), *(f"{value:.3g} ms" for value in times)]


def main() -> None:
    rivals.install()
    sys.path += map(str, rivals.ENVIRONMENT.glob("lib/*/site-packages"))
    logging.disable(logging.WARNING)
    lines, predictions = [], []
    for name, sizes in TABLES.items():
        table = generate(*sizes)
        with TemporaryDirectory() as folder:
            found = time_commands(table, Path(folder))
        size = f"{len(table):,} × {table.shape[1] - 1}"
        lines.append([name, size, *(f"{value:.2f} s" for value in found.values())])
        if name in ("Middling", "Text-heavy"):
            predictions.append([name, *time_prediction(table)])
    header = ["Table", "Trees", "One row", "XGBoost", "200,000 rows", "XGBoost"]
    for name, text in {
        "commands": pages.table(["Table", "Size", *found], lines),
        "prediction": pages.table(header, predictions),
    }.items():
        pages.fill(ROOT / "docs" / "benchmarks.md", name, text)
        print(text)


if __name__ == "__main__":
    main()
