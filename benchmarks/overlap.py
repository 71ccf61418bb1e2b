"""Measures how well a noised evaluation finds subjects that trained a model, for docs/evidence.md.

python -m benchmarks.overlap [--jobs 30]

A site trains on 1,000 subjects, and evaluates tables in which some of those stand among new ones.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import copac
from benchmarks.reproduce.pages import fill, table
from copac.predictor import Predictor

# Each kind of table has the width to which its four columns are rounded, and its rows a subject.
KINDS = {"fine": (1e-4, 1), "fine, visits": (1e-4, 3), "coarse": (0.4, 1), "very coarse": (2, 1)}
SUBJECTS = 1000
COPIES = (0, 50, 100, 300)


def patients(kind: str, seed: int, subjects: int) -> pd.DataFrame:
    width, visits = KINDS[kind]
    random = np.random.default_rng(seed)
    x = width * np.round(random.normal(size=(subjects * visits, 4)) / width)
    event = random.random(len(x)) < 1 / (1 + np.exp(1 - x @ [1.2, -0.7, 0.4, 0]))
    ids = seed * 10**6 + np.arange(subjects).repeat(visits)
    return pd.DataFrame(x, columns=list("abcd")).assign(event=1 * event, id=ids)


def trained(kind: str, subjects: int) -> tuple[Predictor, pd.DataFrame]:
    old = patients(kind, 0, subjects)
    return copac.train({"a": old}, "event", group="id", model="linear", in_process=True).shared, old


def evaluated(
    kind: str, model: Predictor, old: pd.DataFrame, copies: int, new: int, seed: int
) -> dict[str, Any]:
    """Returns the site's line in the consortium's report, with its exact bound as `own_bound`."""
    frame = pd.concat([old[old.id < copies], patients(kind, 1 + seed, new)])[::-1]
    result = copac.evaluate(model, {"a": frame}, "event", group="id", in_process=True)
    return result.report["sites"]["a"] | {"own_bound": result.site_reports["a"]["error_bound"]}


def line(kind: str, jobs: int) -> list[str]:
    model, old = trained(kind, SUBJECTS)
    found = {
        copies: pd.DataFrame(
            evaluated(kind, model, old, copies, SUBJECTS - copies, seed) for seed in range(jobs)
        )
        for copies in COPIES
    }
    means = found[0][["error", "own_bound", "error_bound"]].astype(float).mean()
    flagged = [f"{(sites.trained_on == 1).sum()} of {jobs}" for sites in found.values()]
    return [kind, *flagged, *("none" if np.isnan(mean) else f"{mean:.1%}" for mean in means)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=30)
    jobs = parser.parse_args().jobs
    logging.disable(logging.WARNING)
    flagged = [f"Flagged, with {COPIES[0]} trained", *map(str, COPIES[1:])]
    header = ["Table", *flagged, "Error", "Exact bound", "Reported bound"]
    print(text := table(header, [line(kind, jobs) for kind in KINDS]))
    fill(Path(__file__).parents[1] / "docs" / "evidence.md", "overlap", text)


if __name__ == "__main__":
    main()
