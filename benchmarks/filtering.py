"""Measures gradient filtering in the simulator: error against samples, and the speed-up.

python -m benchmarks.filtering
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.reproduce.pages import fill, table
from benchmarks.reproduce.plots import plot_errors, plot_speed_ups
from copac.common.arrays import random_source
from copac.simulation.clusters import clusters
from copac.simulation.run import simulate
from copac.simulation.scenario import site_names

SEEDS = 3
METHODS = {
    "alone": {"strategy": "local", "distances": None},
    "one global model": {"radius": 1e300},
    "all-for-all": {},
    "all-for-one": {"strategy": "all-for-one"},
}
SAMPLES = {"clusters": (20, 60, 200, 600), "bernoulli": (10, 30, 100)}
SITES, DIM, TARGET = 100, 10, 0.002
SIZES = (5, 10, 25)


def true_error(report):
    return np.mean([site["true_error"] for site in report["sites"].values()])


def mean_error(scenario, sample, options, seeds=SEEDS):
    jobs = (simulate(scenario, sample=sample, seed=seed, **options) for seed in range(seeds))
    return float(np.mean([true_error(job.report) for job in jobs]))


@dataclass(frozen=True)
class Need:
    samples: float  # at each site, to reach the target
    jobs: int
    recovered: int  # jobs in which every site's neighbours were exactly its cluster


def samples_needed(size, seeds=5):
    """Measures on both sides of where theory puts the target, and interpolates on log scales."""
    sites = SITES if size > 1 else SITES // 5  # alone, sites do not bear on each other
    place = {name: i // size for i, name in enumerate(site_names(sites))}
    cluster = {a: [b for b in place if b != a and place[b] == place[a]] for a in place}
    strategy = "all-for-all" if size > 1 else "local"
    used, errors, recovered = [], [], 0
    for factor in (0.7, 1.4):
        sample, reports = round(factor * (DIM + 1) / (TARGET * size)), []
        for seed in range(seeds):
            world = clusters(sites, DIM, random_source(seed, "speed-up"), sites // size)
            reports.append(simulate(world, strategy=strategy, sample=sample, seed=seed).report)
            recovered += {n: s["neighbours"] for n, s in reports[-1]["sites"].items()} == cluster
        totals = reports[0]["totals"]
        used.append((totals["rows_trained"] + totals["rows_steered"]) / sites)
        errors.append(np.mean([true_error(report) for report in reports]))
    assert errors[0] > TARGET > errors[1], f"the target lies outside {errors}"
    samples = np.exp(np.interp(np.log(TARGET), np.log(errors[::-1]), np.log(used[::-1])))
    return Need(float(samples), 2 * seeds, recovered)


def main(out: Path) -> None:
    """`out` is the docs' folder."""
    page, figures = out / "all-for-all.md", out / "figures"
    figures.mkdir(exist_ok=True)

    alone = samples_needed(1).samples
    needs = {size: samples_needed(size) for size in SIZES}
    rows = [
        (size, f"{n.samples:,.0f}", f"{alone / n.samples:.1f}", f"{n.recovered} of {n.jobs}")
        for size, n in needs.items()
    ]
    header = ("Sites in a cluster", "Samples per site", "Speed-up", "Jobs with exact clusters")
    fill(page, "speed-up", table(header, [("1 (alone)", f"{alone:,.0f}", "1", ""), *rows]))
    plot_speed_ups(
        {k: alone / n.samples for k, n in needs.items()}, figures / "filtering-speed.png"
    )

    curves = {
        scenario: {
            method: {sample: mean_error(scenario, sample, options) for sample in samples}
            for method, options in METHODS.items()
        }
        for scenario, samples in SAMPLES.items()
    }
    rows = [
        (f"`{scenario}`, {sample}", *(f"{curves[scenario][m][sample]:.3g}" for m in METHODS))
        for scenario, samples in SAMPLES.items()
        for sample in samples
    ]
    fill(page, "errors", table(("Scenario, samples per site", *METHODS), rows))
    plot_errors(curves, figures / "filtering-errors.png")


if __name__ == "__main__":
    main(Path(__file__).parents[1] / "docs")
