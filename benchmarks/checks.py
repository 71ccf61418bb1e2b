"""What the checks of a site's table catch, and what they cost.

    python -m benchmarks.checks bounds [--seeds N]    bounds under the true error, on dependent rows
    python -m benchmarks.checks units [--seeds N] [--privacy LEVEL]    a site in other units
    python -m benchmarks.checks time [--rows N...]    the checks' CPU time, and a default job's

Each prints a Markdown table.
"""

import argparse
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import copac
from benchmarks.dependent_tables import CASES, FRESH, Case, patients
from copac.common.arrays import Random
from copac.common.settings.site import SiteOptions
from copac.player.tables.cohort import Cohort
from copac.player.tables.dependence import Dependence, check_independence
from copac.player.tables.making import make_cohort
from copac.player.tables.recipe import Recipe
from copac.player.tables.screening import screen
from copac.player.tables.table import load

Row = list[object]
UNITS = {"ldl": 38.67, "age": 12, "height": 0.01, "weight": 2.2046}
LARGEST_JOB = 100_000  # rows; past this, only the checks are timed


def bounds(seeds: int, cases: Mapping[str, Callable[[Random], Case]] = CASES) -> Iterator[Row]:
    yield ["Rows", "Bounds given", "Under the true error", "Mean bound", "Mean true error"]
    for name, make in cases.items():
        found = []
        for seed in range(seeds):
            sites, fresh = make(np.random.default_rng(seed))
            if not dependence(cohort_of(sites["a"])).warning:  # or else there is no bound to check
                result = copac.train(sites, "label", in_process=True, seed=seed)
                wrong = result.models["a"].predict(fresh) != fresh.label
                found.append((result.report["sites"]["a"]["error_bound"], wrong.mean()))
        means = [f"{mean:.3f}" for mean in np.mean(found, axis=0)] if found else ["–", "–"]
        yield [name, len(found), sum(bound < error for bound, error in found), *means]


def units(seeds: int, rows: int = 1000, **options: Any) -> Iterator[Row]:
    def job(column: str, factor: float, seed: int) -> tuple[float, bool, int]:
        random = np.random.default_rng(seed)
        sites, fresh = {name: patients(random, rows) for name in "abcdef"}, patients(random, FRESH)
        sites["f"][column] *= factor
        result = copac.train(sites, "label", in_process=True, seed=seed, **options)
        notes = {name: " ".join(site["notes"]) for name, site in result.report["sites"].items()}
        named = {name for name in sites if "other units" in notes[name]}
        risks = [result.models[name].predict_proba(fresh)[:, 1] for name in "abcde"]
        auc = np.mean([roc_auc_score(fresh.label, risk) for risk in risks])
        return auc, "f" in named, len(named - {"f"})

    yield ["One site has", "The others' AUC", "Jobs that name it", "Other sites named"]
    for column, factor in ("ldl", 1), *UNITS.items():
        auc, named, others = np.array([job(column, factor, seed) for seed in range(seeds)]).T
        title = "the same units" if factor == 1 else f"{column} × {factor:g}"
        yield [title, f"{auc.mean():.4f}", int(named.sum()), int(others.sum())]


def seconds(run: Callable[[], object]) -> float:
    began = time.process_time()
    run()
    return time.process_time() - began


def cohort_of(table: pd.DataFrame) -> Cohort:
    return make_cohort(load(table, SiteOptions()), Recipe("label"))


def dependence(cohort: Cohort) -> Dependence:
    return check_independence(cohort, SiteOptions())


def check(cohort: Cohort) -> None:
    screen(cohort.columns, kept=["label"], excluded={}, group=None)
    dependence(cohort)


def times(sizes: list[int]) -> Iterator[Row]:
    def train(table: pd.DataFrame) -> None:
        copac.train({"a": table}, "label", in_process=True)

    train(patients(np.random.default_rng(0), 200))  # for the imports
    yield ["Rows", "Checks, CPU seconds", "Job, CPU seconds"]
    for rows in sizes:
        table = patients(np.random.default_rng(0), rows)
        checks = seconds(partial(check, cohort_of(table)))
        job = f"{seconds(partial(train, table)):.2f}" if rows <= LARGEST_JOB else "–"
        yield [f"{rows:,}", f"{checks:.2f}", job]


def show(rows: Iterator[Row]) -> None:
    for i, row in enumerate(rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if i == 0:
            print("|---|" + "--:|" * (len(row) - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["bounds", "units", "time"])
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--privacy", default="standard")
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6, 5 * 10**6]
    )
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.what == "bounds":
        show(bounds(args.seeds))
    elif args.what == "units":
        show(units(args.seeds, privacy=args.privacy))
    else:
        show(times(args.rows))


if __name__ == "__main__":
    main()
