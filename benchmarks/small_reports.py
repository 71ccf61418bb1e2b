"""Measures how often the noised intervals of a few held-out rows miss, for docs/evidence.md.

python -m benchmarks.small_reports [--jobs 40] [--verdicts]

Each job evaluates a model whose risks are true, at two sites. A sharp model is the hard case: its
scores are spread so thinly that the noised histogram loses many of them. With `--verdicts`, it
counts instead how often true risks, and wrong ones, are called untrustworthy.
"""

import argparse
import logging
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

import copac
from benchmarks.evidence import JOB, misses, reference
from benchmarks.reproduce.pages import table
from copac.predictor import Predictor
from copac.reports.calibration import verdict

METRICS = ("auc", "average_precision", "observed_expected", "calibration_slope")
SHARPNESS = (1, 4, 20)  # which give AUCs of about 0.80, 0.97 and 0.999
# What the true log-odds are, given the model's.
TRUTHS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "True risks": lambda scores: scores,
    "Log-odds 0.4 too low": lambda scores: scores + 0.4,
    "Slope of 0.7": lambda scores: 0.7 * scores,
    "A bent curve": lambda scores: scores + 0.9 * np.sin(2.5 * scores),
}


def patients(seed: object, rows: int, sharpness: float, truth: str = "True risks") -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    risks = 1 / (1 + np.exp(-TRUTHS[truth](sharpness * (x @ [1.2, -0.7] - 0.4))))
    return pd.DataFrame(x, columns=["x", "y"]).assign(event=1 * (random.random(rows) < risks))


def measure(rows: int, sharpness: float, jobs: int) -> pd.DataFrame:
    """Returns a line for each job: whether each interval missed, or NaN where none was given."""
    training = {"a": patients(1, 6000, sharpness)}
    model = copac.train(training, "event", privacy="exact", model="linear", **JOB).shared
    fresh = patients(2, 50_000, sharpness)
    risks = model.predict_proba(fresh)[:, 1].astype(float).clip(1e-12, 1 - 1e-12)
    true = reference(fresh.event.to_numpy(), risks)
    lines = []
    for job in range(jobs):
        sites = {f"s{i}": patients((3, job, i), rows // 2, sharpness) for i in range(2)}
        report = copac.evaluate(model, sites, "event", **JOB).report
        line = dict.fromkeys(METRICS)
        for name in METRICS:
            found = report["metrics"][name]
            if found and found["low"] is not None:
                line[name] = misses(found, true[name])
        lines.append(line)
    return pd.DataFrame(lines, dtype=float)


@cache
def true_model() -> Predictor:
    training = {"a": patients(1, 60_000, 1)}
    return copac.train(training, "event", privacy="exact", model="linear", **JOB).shared


def distrusted(rows: int, truth: str, jobs: int, privacy: str = "standard") -> int:
    """Counts the evaluations whose verdict is that the risks cannot be trusted."""
    count = 0
    for job in range(jobs):
        sites = {f"s{i}": patients((4, job, i), rows // 2, 1, truth) for i in range(2)}
        report = copac.evaluate(true_model(), sites, "event", privacy=privacy, **JOB).report
        count += "cannot be trusted" in verdict(report)
    return count


def verdicts(jobs: int) -> str:
    lines = []
    for rows in (160, 600, 2000):
        counts = {truth: 5 * jobs if truth == "True risks" else jobs for truth in TRUTHS}
        cells = [f"{distrusted(rows, truth, n)} of {n}" for truth, n in counts.items()]
        lines.append([f"{rows:,}", *cells])
    return table(["Rows", *TRUTHS], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=40)
    parser.add_argument("--verdicts", action="store_true")
    arguments = parser.parse_args()
    jobs = arguments.jobs
    logging.disable(logging.WARNING)
    if arguments.verdicts:
        print(verdicts(jobs))
        return
    lines = []
    for rows in (60, 160, 600):
        for sharpness in SHARPNESS:
            found = measure(rows, sharpness, jobs)
            cells = [f"{column.sum():.0f} of {column.count()}" for _, column in found.items()]
            lines.append([rows, sharpness, *cells])
    print(table(["Rows", "Sharpness", *(f"`{name}`" for name in METRICS)], lines))


if __name__ == "__main__":
    main()
