"""One learn of each learner that sends rows: rows against ε, and boosting under label noise."""

from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.reproduce.pages import fill, spread, table
from copac.center.job import Goal, Job
from copac.center.registry import learn, strategy
from copac.center.sites import Sites
from copac.simulation.run import simulate

CHEN = {"scenario": "long-servedio", "model": "stump", "steps": 100, "sample": 845}
PUBLISHED = {0.001: (11.64, 4.28), 0.01: (25.97, 13.38), 0.1: (28.04, 27.07)}


@strategy("first-round", uses_learner=True, sites_choose=False)
async def first_round(job: Job, sites: Sites) -> None:
    """Personalized Learning's first round, which learns the uniform mixture to ε/4."""
    epsilon = job.settings.epsilon
    job.board.next_round()
    job.deliver((await learn(job, sites.uniform(), Goal(epsilon and epsilon / 4))).model, sites)


def learn_once(scenario: str, **options: Any) -> tuple[float, int]:
    """The true error on the mixture, and the rows sent."""
    report = simulate(scenario, strategy="first-round", **options).report
    error = fmean(site["true_error"] for site in report["sites"].values())
    return error, report["totals"]["rows_sent"]


def reproduce(page: Path) -> None:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:

        def runs(seeds: int, **job: Any) -> tuple[list[float], list[int]]:
            """The errors, and the rows sent."""
            futures = [pool.submit(learn_once, **job, seed=seed) for seed in range(seeds)]
            done = [future.result() for future in futures]
            return [error for error, _ in done], [rows for _, rows in done]

        lines = []
        for learner in ("pooled", "adaboost", "hard-rows"):
            line = [f"`{learner}`"]
            for epsilon in (0.1, 0.01, 0.001):
                errors, rows = runs(5, scenario="halfspaces", learner=learner, epsilon=epsilon)
                line.append(spread(rows))
            lines.append([*line, spread(errors, ".5f")])
        for rows in count(30_000, 2_000):
            errors, _ = runs(9, scenario="halfspaces", learner="pooled", epsilon=0.001, sample=rows)
            if median(errors) <= 0.001 / 4:
                break
        lines.append(["smallest pooled sample", "", "", f"{rows:,}", spread(errors, ".5f")])
        header = ["Learner", "rows sent, ε = 0.1", "0.01", "0.001", "true error at 0.001"]
        fill(page, "rows-sent", table(header, lines))

        lines = []
        for noise, published in PUBLISHED.items():
            line = [f"{noise:.1%}"]
            for learner, theirs in zip(("adaboost", "smoothboost"), published, strict=True):
                errors, _ = runs(3, **CHEN, learner=learner, noise=noise)
                line += [spread([100 * error for error in errors], ".1f"), f"{theirs}"]
            lines.append(line)
        header = ["Noise", "`adaboost`", "published", "`smoothboost`", "published"]
        fill(page, "long-servedio", table(header, lines))
