"""What a filter and five derived columns add to a default training job.

    python -m benchmarks.cohorts [--rows N]

It compares the job with one that has no such options, and with one on tables that hold the same
cohort already, which learns from the same rows and columns. It prints a table of CPU times.
"""

import argparse
import logging
import time
from typing import Any

import numpy as np
import pandas as pd

import copac
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource

SITES = 4
WHERE = "age >= 18 AND ward <> 'hospice'"
DERIVE = {
    "bmi": "weight / (height / 100) ^ 2",
    "log_crp": "ln(crp)",
    "elderly": "age >= 75",
    "chapter": "left(diagnosis, 1)",
    "risk": "CASE WHEN diagnosis LIKE 'I%' AND age > 60 THEN 'high' WHEN crp > 5 THEN 'raised' "
    "ELSE 'low' END",
}


def patients(seed: int, rows: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    codes = [f"{letter}{number:02}" for letter in "CEIJKN" for number in range(100)]
    frame = pd.DataFrame(random.normal(size=(rows, 8)).round(3)).add_prefix("lab")
    frame["age"] = random.integers(15, 95, rows)
    frame["height"] = random.normal(170, 9, rows).round(1)
    frame["weight"] = random.normal(78, 14, rows).round(1)
    frame["crp"] = random.lognormal(1, 1, rows).round(2) + 0.01
    frame["diagnosis"] = random.choice(codes, rows)
    frame["ward"] = random.choice(["medical", "surgical", "hospice"], rows, p=[0.6, 0.39, 0.01])
    risk = frame.age / 30 + frame.lab0 * frame.lab1 + np.log(frame.crp) - 4
    return frame.assign(label=1 * (risk + random.logistic(size=rows) > 0))


def prepared(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the table that a site would have to write without the options."""
    is_high = frame.diagnosis.str.startswith("I") & (frame.age > 60)
    derived = frame.assign(
        bmi=frame.weight / (frame.height / 100) ** 2,
        log_crp=np.log(frame.crp),
        elderly=frame.age >= 75,
        chapter=frame.diagnosis.str[0],
        risk=np.select([is_high, frame.crp > 5], ["high", "raised"], "low"),
    )
    return derived[(frame.age >= 18) & (frame.ward != "hospice")]


def job_seconds(tables: dict[str, pd.DataFrame], **options: Any) -> float:
    start = time.process_time()
    copac.train(tables, "label", in_process=True, **options)
    return time.process_time() - start


def cohort_seconds(tables: dict[str, pd.DataFrame], **options: Any) -> float:
    """Returns what it takes to make the sites' cohorts, once their tables are read and checked."""
    seconds = 0.0
    for name, frame in tables.items():
        source = TableSource(name, load(frame, SiteOptions()), SiteOptions())
        source.dependence(TrainSettings(columns=("age",)))  # which any job pays for
        start = time.process_time()
        _ = source.cohort(TrainSettings(privacy="standard", **options)).columns
        seconds += time.process_time() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at all sites together")
    rows = parser.parse_args().rows
    logging.disable(logging.WARNING)
    raw = {f"site{seed}": patients(seed, rows // SITES) for seed in range(SITES)}
    options = {"derive": DERIVE, "where": WHERE}
    seconds = {
        "The job on the raw tables, with no options": job_seconds(raw),
        "The job on prepared tables": job_seconds({n: prepared(t) for n, t in raw.items()}),
        "The job on the raw tables, with the filter and the columns": job_seconds(raw, **options),
        "Of that, making the cohorts": cohort_seconds(raw, **options),
    }
    print("| | CPU seconds |\n|---|--:|")
    for name, value in seconds.items():
        print(f"| {name} | {value:.1f} |")


if __name__ == "__main__":
    main()
