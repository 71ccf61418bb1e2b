"""The paper's variants, and many simulated jobs of them on every core."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any, TypeAlias, TypeVar

from copac.reports.data import Report
from copac.simulation.repeats import brief
from copac.simulation.run import simulate

Options: TypeAlias = Mapping[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Variant:
    strategy: str
    learner: str = "relay"  # the default, which `local` does not use
    noisy: bool = False

    @property
    def name(self) -> str:
        return "local" if self.strategy == "local" else f"{self.strategy}, {self.learner}"

    def job(self, scenario: str, noise: float = 0.0, **options: Any) -> Options:
        methods = {"strategy": self.strategy, "learner": self.learner}
        return {"scenario": scenario, "noise": noise if self.noisy else 0.0, **methods, **options}


def variants(noisy: bool) -> list[Variant]:
    """The baseline and four of the paper's eight variants."""
    learners = ("pooled", "smoothboost" if noisy else "adaboost")
    together = [Variant(s, n, noisy) for s in ("personalized", "centralized") for n in learners]
    return [Variant("local", noisy=noisy), *together]


def run_one(options: Options) -> Report:
    report = simulate(**options).report
    return {**brief(report), "rounds": len(report["rounds"]) - 1}


def run_all(jobs: Sequence[Options], run: Callable[[Options], T] = run_one) -> list[T]:
    """Runs jobs on every core, or on as many as the environment's WORKERS says."""
    workers = int(os.environ.get("WORKERS", 0))
    if workers == 1:
        return list(map(run, jobs))
    with ProcessPoolExecutor(workers or None, get_context("spawn")) as pool:
        return list(pool.map(run, jobs))


def run_seeds(
    jobs: Mapping[Any, Options], seeds: int, run: Callable[[Options], T] = run_one
) -> dict[Any, list[T]]:
    found = run_all([{**job, "seed": seed} for job in jobs.values() for seed in range(seeds)], run)
    return {key: found[i * seeds : (i + 1) * seeds] for i, key in enumerate(jobs)}
