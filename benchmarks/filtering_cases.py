"""Test loss of all-for-all on files, beside each site's linear model learned alone.

    python -m benchmarks.filtering_cases CASE... [--task regress] [--strategy all-for-one]

Each CASE is a folder with train/SITE.csv and test/SITE.csv; the figures are means over them.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import copac


def measure(case: Path, task: str, strategy: str, label: str = "label") -> float:
    """The error, or in regression the mean squared error, over all sites' test rows."""
    files = sorted(case.glob("train/*.csv"))
    result = copac.train(
        files, label, in_process=True, task=task, strategy=strategy, model="linear"
    )
    losses = []
    for site, model in result.models.items():
        path = case / "test" / f"{site}.csv"
        guess, truth = model.predict(path), pd.read_csv(path)[label].to_numpy()
        losses.append((guess - truth) ** 2 if task == "regress" else guess != truth)
    return float(np.concatenate(losses).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", type=Path, metavar="CASE")
    parser.add_argument("--label", default="label")
    parser.add_argument("--task", default="classify")
    parser.add_argument("--strategy", default="all-for-all")
    given = parser.parse_args()
    for strategy in (given.strategy, "local"):
        losses = [measure(case, given.task, strategy, given.label) for case in given.cases]
        print(f"{strategy}: {np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
