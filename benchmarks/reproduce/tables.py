"""BHR's Tables 1 to 4, measured: each cost against k, 1/ε, d and η."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
from matplotlib.figure import Figure

from benchmarks.reproduce.jobs import Variant, run_seeds, variants
from benchmarks.reproduce.pages import fill, spread, table
from copac.reports.data import Report

SEEDS = 3
BASE = {"sites": 8, "epsilon": 0.05, "dim": 10, "noise": 0.01}
AXES: dict[str, tuple[str, tuple[float, ...]]] = {
    "sites": ("k", (2, 8, 32)),
    "epsilon": ("1/ε", (0.2, 0.05, 0.01, 0.002)),
    "dim": ("d", (3, 10, 30)),
    "noise": ("η", (0.01, 0.05, 0.2)),
}
COSTS: dict[str, Callable[[Report], int]] = {
    "rows trained on": lambda totals: totals["rows_trained"],
    "rows tested on": lambda totals: totals["rows_tested"],
    "rows sent": lambda totals: totals["rows_sent"],
    "bytes": lambda totals: totals["bytes_up"] + totals["bytes_down"],
}
COLOURS = ("#555555", "#0072b2", "#d55e00", "#56b4e9", "#e69f00")

Runs: TypeAlias = dict[tuple[Variant, tuple[float, ...]], list[Report]]


def reproduce(page: Path, figures: Path) -> None:
    for name, noisy in (("clean", False), ("noisy", True)):
        jobs = {
            (variant, tuple(point.values())): variant.job("halfspaces", **point)
            for variant in variants(noisy)
            for axis in axes(noisy)
            for point in points(variant, axis)
        }
        runs = run_seeds(jobs, SEEDS)
        fill(page, f"{name}-costs", costs(runs, noisy))
        fill(page, f"{name}-growth", growth(runs, noisy))
        plot(runs, noisy).savefig(figures / f"paper-{name}.png", dpi=80)


def axes(noisy: bool) -> list[str]:
    return [axis for axis in AXES if noisy or axis != "noise"]


def points(variant: Variant, axis: str) -> list[dict[str, float]]:
    """The paper boosts under noise only where η ≤ ε."""
    every = [{**BASE, axis: value} for value in AXES[axis][1]]
    return [p for p in every if variant.learner != "smoothboost" or p["noise"] <= p["epsilon"]]


def curve(runs: Runs, variant: Variant, axis: str, cost: str) -> tuple[list[float], np.ndarray]:
    """The places along an axis, and the cost at each for each seed."""
    along = points(variant, axis)
    ys = [[COSTS[cost](job["totals"]) for job in runs[variant, tuple(p.values())]] for p in along]
    return [1 / p[axis] if axis == "epsilon" else p[axis] for p in along], np.array(ys)


def costs(runs: Runs, noisy: bool) -> str:
    def row(variant: Variant) -> list[str]:
        jobs = runs[variant, tuple(BASE.values())]
        figures = [spread([cost(job["totals"]) for job in jobs]) for cost in COSTS.values()]
        return [variant.name, spread([job["rounds"] for job in jobs]), *figures]

    jobs = [job for seeds in runs.values() for job in seeds]
    certified = sum(all(site["certified"] for site in job["sites"].values()) for job in jobs)
    rows = table(["Variant", "rounds", *COSTS], map(row, variants(noisy)))
    return f"{rows}\n\nOf the {len(jobs)} jobs in the plot, {certified} certified every site."


def growth(runs: Runs, noisy: bool) -> str:
    def slope(variant: Variant, axis: str, cost: str) -> str:
        xs, ys = curve(runs, variant, axis, cost)
        if not ys.all():
            return "–"
        return f"{round(np.polyfit(np.log(xs), np.log(ys).mean(axis=1), 1)[0], 1) + 0:.1f}"

    def row(variant: Variant) -> list[str]:
        cells = (" / ".join(slope(variant, axis, cost) for axis in axes(False)) for cost in COSTS)
        return [variant.name, *cells]

    return table(["Exponent of k / 1/ε / d", *COSTS], map(row, variants(noisy)))


def plot(runs: Runs, noisy: bool) -> Figure:
    figure = Figure(figsize=(11, 9), layout="constrained")
    grid = figure.subplots(len(COSTS), len(axes(noisy)), sharex="col", sharey="row")
    for cost, panels in zip(COSTS, grid, strict=True):
        for axis, panel in zip(axes(noisy), panels, strict=True):
            for variant, colour in zip(variants(noisy), COLOURS, strict=True):
                xs, ys = curve(runs, variant, axis, cost)
                if ys.all():
                    style = ".--" if variant.strategy == "centralized" else "o-"
                    panel.loglog(xs, np.median(ys, axis=1), style, c=colour, label=variant.name)
                    panel.fill_between(xs, ys.min(1), ys.max(1), color=colour, alpha=0.15, lw=0)
            ticks = curve(runs, variants(noisy)[0], axis, cost)[0]
            panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            panel.set_xticks([], minor=True)
            panel.set(xlabel=AXES[axis][0], ylabel=cost)
            panel.grid(alpha=0.3)
            panel.label_outer()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure
