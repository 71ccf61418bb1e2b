"""Measures how often the margins of a noised `describe` cover the pooled rows' figures.

python -m benchmarks.margins [--rows 500 20000] [--secrets 40] [--shapes usual|other]

Each job has three sites, new rows and a new secret, and describes all shapes of column at once,
with one shape of times to event. The estimator's parameters were chosen on shapes like the usual
ones. Of the others, "3% far off" and "Pareto 1.5" showed faults that were then mended.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import copac
from benchmarks.studies import QUARTILES, covered, pooled, survivals

SITES = 3
KINDS = ("mean", "sd", "quartile", "survival")


def sometimes(random, share, values):
    """Returns the values in a share of the rows, and 0 in the rest."""
    return np.where(random.random(len(values)) < share, values, 0)


USUAL = {
    "normal": lambda r, n: r.normal(62, 12, n).round(),
    "uniform": lambda r, n: r.uniform(-3, 5, n),
    "exponential": lambda r, n: r.exponential(7, n),
    "lognormal 1": lambda r, n: r.lognormal(1, 1, n).round(2),
    "lognormal 2": lambda r, n: r.lognormal(0, 2, n),
    "Pareto 2.5": lambda r, n: 1 + r.pareto(2.5, n),
    "Student 3": lambda r, n: 100 + 5 * r.standard_t(3, n),
    "Poisson 0.3": lambda r, n: r.poisson(0.3, n),
    "90% zeros, days": lambda r, n: sometimes(r, 0.1, r.geometric(0.25, n)),
    "85% zeros, costs": lambda r, n: sometimes(r, 0.15, r.lognormal(6, 1.2, n).round(2)),
    "ceiling at 100": lambda r, n: (102 - r.gamma(2, 2, n)).clip(max=100).round(1),
    "two modes": lambda r, n: r.normal(10, 1, n) + sometimes(r, 0.2, np.full(n, 30)),
}
OTHER = {
    "gamma 0.3": lambda r, n: r.gamma(0.3, 50, n),
    "Weibull 0.5": lambda r, n: r.weibull(0.5, n),
    "Pareto 1.5": lambda r, n: 1000 * (1 + r.pareto(1.5, n)),
    "log-logistic 3": lambda r, n: np.exp(r.logistic(0, 1 / 3, n)),
    "Laplace": lambda r, n: r.laplace(-40, 0.01, n),
    "beta, U-shaped": lambda r, n: r.beta(0.4, 0.4, n),
    "negative binomial": lambda r, n: r.negative_binomial(0.5, 0.1, n),
    "grades 1 to 5": lambda r, n: r.choice(5, n, p=[0.03, 0.07, 0.2, 0.4, 0.3]) + 1,
    "96% zeros": lambda r, n: sometimes(r, 0.04, r.exponential(900, n)),
    "60% zeros, losses": lambda r, n: sometimes(r, 0.4, -r.lognormal(3, 1.5, n)),
    "3% far off": lambda r, n: r.normal(5, 1, n) + sometimes(r, 0.03, r.normal(200, 20, n)),
    "half empty": lambda r, n: np.where(r.random(n) < 0.5, r.lognormal(2, 0.7, n), np.nan),
}
SHAPES = {"usual": USUAL, "other": OTHER}

# Each gives the times of the events, and of the ends of follow-up.
TIMES = {
    "usual": {
        "steady events": lambda r, n: (r.exponential(20, n), r.uniform(0, 70, n).clip(max=36)),
        "60% on day 0": lambda r, n: (
            sometimes(r, 0.4, r.exponential(300, n).round()),
            r.integers(1, 730, n),
        ),
    },
    "other": {
        "early events": lambda r, n: (100 * r.weibull(0.3, n), r.exponential(400, n)),
        "events at visits": lambda r, n: (
            90 * r.geometric(0.2, n),
            90 * r.integers(1, 12, n) + r.choice([-1, 1], n),
        ),
    },
}


def site_table(random, rows, shapes, times):
    table = pd.DataFrame({name: draw(random, rows) for name, draw in shapes.items()})
    event, end = times(random, rows)
    return table.assign(time=np.minimum(event, end), died=(event <= end).astype(int))


def describe(frames, secret, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "secret"
        path.touch(0o600)
        path.write_text(f"{secret:032}")
        return copac.describe(frames, secret=path, in_process=True, **options).report


def results(frames, report, shapes, times):
    """Yields the shape and kind of each pooled figure, the figure, the exact one, and a scale."""
    rows = pooled(frames)
    for name in shapes:
        found = report["baseline"]["overall"]["columns"][name]
        values = rows[name]
        yield name, "mean", found["mean"], values.mean(), values.std()
        yield name, "sd", found["sd"], values.std(), values.std()
        for key, share in QUARTILES.items():
            yield name, "quartile", found[key], values.quantile(share), values.std()
    for point, truth in survivals(rows, report):
        yield times, "survival", {"value": point["survival"], "margin": point["margin"]}, truth, 1


def impossible_figures(frames, report):
    """Returns in words each figure of a report that no table like this one could have."""
    rows = pooled(frames)
    baseline = report["baseline"]
    found = []
    for stratum in (baseline["overall"], *baseline["groups"].values(), *baseline["sites"].values()):
        for name, figures in stratum["columns"].items():
            cells = [figures["empty"], *figures.get("categories", {}).values()]
            counts = [(cell and cell["value"]) or 0 for cell in cells]
            if counts[0] and rows[name].notna().all():
                found.append(f"{name} has empty cells")
            if min(counts) < 0 or sum(counts) > (stratum["rows"]["value"] or np.inf):
                found.append(f"the counts of {name} do not add up")
            keys = [key for key in ("mean", *QUARTILES) if figures.get(key)]
            for key in keys:
                if not rows[name].min() <= figures[key]["value"] <= rows[name].max():
                    found.append(f"the {key} of {name} is outside its range")
            quartiles = [figures[key]["value"] for key in keys if key != "mean"]
            if quartiles != sorted(quartiles):
                found.append(f"the quartiles of {name} are out of order")
    if report["survival"]:
        for points in (report["survival"]["overall"], *report["survival"]["groups"].values()):
            heights = [1, *(point["survival"] for point in points), 0]
            counts = [point["at_risk"] for point in points]
            at_risk = [count["value"] for count in counts if count and count["value"]]
            if (np.diff(heights) > 0).any() or (np.diff(at_risk) > 0).any():
                found.append("a curve rises")
    return found


def measure(rows, secrets, which="usual"):
    """Returns a line for each figure of each job, and the impossible figures."""
    shapes = SHAPES[which]
    lines = []
    impossible = []
    for secret in range(secrets):
        for place, (times, draw) in enumerate(TIMES[which].items()):
            # The first job has all the columns. The second has only its times.
            own = {} if place else shapes
            random = np.random.default_rng([rows, secret, place])
            frames = {f"site{i}": site_table(random, rows, own, draw) for i in range(SITES)}
            report = describe(frames, secret, time="time", label="died")
            impossible += impossible_figures(frames, report)
            for shape, kind, figure, truth, scale in results(frames, report, own, times):
                line = {"shape": shape, "kind": kind, "given": figure is not None}
                if figure:
                    line |= {"covered": covered(figure, truth), "margin": figure["margin"] / scale}
                lines.append(line)
    return pd.DataFrame(lines).astype({"covered": float}), impossible


def summary(lines):
    """Returns a table of the share covered, the share given, and the median margin."""

    def cell(own):
        if not own.given.any():
            return "none given"
        return f"{own.covered.mean():.0%} of {own.given.mean():.0%}, ±{own.margin.median():.2g}"

    cells = defaultdict(dict)
    for (shape, kind), own in lines.groupby(["shape", "kind"], sort=False):
        cells[shape][kind] = cell(own)
    for kind, own in lines.groupby("kind"):
        cells["all"][kind] = f"{own.covered.mean():.1%} of {own.given.mean():.1%}"
    return pd.DataFrame(cells).T.reindex(columns=KINDS).fillna("")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 20_000], help="at each site")
    parser.add_argument("--secrets", type=int, default=40)
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=list(SHAPES))
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print("Each cell: the share within their margins, of the share given, and the median margin")
    print("in standard deviations of the column.")
    for which in given.shapes:
        for rows in given.rows:
            lines, impossible = measure(rows, given.secrets, which)
            print(f"\nThe {which} shapes, {SITES} × {rows:,} rows\n{summary(lines).to_string()}")
            print(f"Impossible figures: {len(impossible)}", *sorted(set(impossible)), sep="\n  ")


if __name__ == "__main__":
    main()
