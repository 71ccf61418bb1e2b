"""Measures how often the noised intervals of a few held-out rows miss, for docs/evidence.md.

python -m benchmarks.small_reports [--jobs 40]

Each job evaluates a model whose risks are true, at two sites. A sharp model is the hard case: its
scores are spread so thinly that the noised histogram loses many of them.
"""

import argparse
import logging

import numpy as np
import pandas as pd

import copac
from benchmarks.evidence import JOB, misses, reference
from benchmarks.reproduce.pages import table
from copac.reports.calibration import verdict

METRICS = ("auc", "average_precision", "observed_expected", "calibration_slope")
DISTRUSTED = "Called untrustworthy"
SHARPNESS = (1, 4, 20)  # which give AUCs of about 0.80, 0.97 and 0.999


def patients(seed: object, rows: int, sharpness: float) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    risks = 1 / (1 + np.exp(-sharpness * (x @ [1.2, -0.7] - 0.4)))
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
        lines.append(line | {DISTRUSTED: "cannot be trusted" in verdict(report)})
    return pd.DataFrame(lines, dtype=float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=40)
    jobs = parser.parse_args().jobs
    logging.disable(logging.WARNING)
    lines = []
    for rows in (60, 160, 600):
        for sharpness in SHARPNESS:
            found = measure(rows, sharpness, jobs)
            cells = [f"{column.sum():.0f} of {column.count()}" for _, column in found.items()]
            lines.append([rows, sharpness, *cells])
    print(table(["Rows", "Sharpness", *(f"`{name}`" for name in METRICS), DISTRUSTED], lines))


if __name__ == "__main__":
    main()
