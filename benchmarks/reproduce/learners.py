"""One learn of each learner that sends rows: rows against ε, and boosting under label noise."""

from bisect import bisect_left
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.reproduce.jobs import Options, run_all
from benchmarks.reproduce.pages import fill, spread, table
from copac.center.job import Goal, Job
from copac.center.methods import learn
from copac.center.registry import strategy
from copac.center.sites import Sites
from copac.simulation.run import simulate

CHEN = {"scenario": "long-servedio", "model": "stump", "steps": 100, "sample": 845}
PUBLISHED = {0.001: (11.64, 4.28), 0.01: (25.97, 13.38), 0.1: (28.04, 27.07)}


@strategy("first-round", uses_learner=True, sites_choose=False)
async def first_round(job: Job, sites: Sites) -> None:
    """Personalized Learning's first round, which learns the uniform mixture to ε/4."""
    epsilon = job.settings.epsilon
    job.sites.next_round()
    job.deliver((await learn(job, sites.uniform(), Goal(epsilon and epsilon / 4))).model, sites)


def learn_once(scenario: str, **options: Any) -> tuple[float, int]:
    """The true error on the mixture, and the rows sent."""
    report = simulate(scenario, strategy="first-round", **options).report
    error = fmean(site["true_error"] for site in report["sites"].values())
    return error, report["totals"]["rows_sent"]


def one_learn(options: Options) -> tuple[float, int]:
    return learn_once(**options)


@cache
def runs(seeds: int, **job: Any) -> tuple[list[float], list[int]]:
    """Returns each seed's error, and its rows sent."""
    done = run_all([{**job, "seed": seed} for seed in range(seeds)], one_learn)
    return [error for error, _ in done], [rows for _, rows in done]


def reproduce(page: Path) -> None:
    fill(page, "rows-sent", rows_sent())
    fill(page, "long-servedio", long_servedio())


def rows_sent() -> str:
    def pooled(rows: int) -> list[float]:
        return runs(9, scenario="halfspaces", learner="pooled", epsilon=0.001, sample=rows)[0]

    lines = []
    for learner in ("pooled", "adaboost", "hard-rows"):
        line = [f"`{learner}`"]
        for epsilon in (0.1, 0.01, 0.001):
            errors, sent = runs(5, scenario="halfspaces", learner=learner, epsilon=epsilon)
            line.append(spread(sent))
        lines.append([*line, spread(errors, ".5f")])
    samples = range(30_000, 94_000, 4_000)
    rows = samples[bisect_left(samples, True, key=lambda n: median(pooled(n)) <= 0.001 / 4)]
    lines.append(["smallest pooled sample", "", "", f"{rows:,}", spread(pooled(rows), ".5f")])
    return table(["Learner", "rows sent, ε = 0.1", "0.01", "0.001", "true error at 0.001"], lines)


def long_servedio() -> str:
    lines = []
    for noise, published in PUBLISHED.items():
        line = [f"{noise:.1%}"]
        for learner, theirs in zip(("adaboost", "smoothboost"), published, strict=True):
            errors, _ = runs(3, **CHEN, learner=learner, noise=noise)
            line += [spread([100 * error for error in errors], ".1f"), f"{theirs}"]
        lines.append(line)
    return table(["Noise", "`adaboost`", "published", "`smoothboost`", "published"], lines)
