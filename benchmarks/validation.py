"""Measures `train --validate sites`.

python -m benchmarks.validation separate LEVEL [CASE] [SEEDS]   beside a job without each site
python -m benchmarks.validation coverage LEVEL [JOBS]           how often a new site is in the range
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

import copac
from benchmarks.cases import Tables, read_case, write_case

SITES = 10  # of a simulated consortium
NEW_SITES = 20  # that test each one's range
FRESH_ROWS = 20_000  # on which a new site's true AUC is measured
EFFECTS = np.array([0.9, -0.6, 0.5, 0.3, 0.0])


def auc_of(model: Any, table: pd.DataFrame) -> float:
    return float(roc_auc_score(table.label, model.predict_proba(table)[:, 1]))


def statsmodels_summary(across_sites: dict[str, Any]) -> dict[str, float]:
    """Returns the summary of the sites' AUCs, from their values and intervals alone."""
    ends = [[own["auc"][key] for key in ("value", "low", "high")] for own in known(across_sites)]
    values, lows, highs = logit(np.array(ends).T)
    variances = ((highs - lows) / 2 / ndtri(0.975)) ** 2
    found = combine_effects(values, variances, method_re="pm", atol=1e-10)
    mean, se = found.mean_effect_re, found.sd_eff_w_re
    margin = ndtri(0.975) * se
    return {
        "value": expit(mean),
        "low": expit(mean - margin),
        "high": expit(mean + margin),
        "tau2": found.tau2,
        "i2": max(found.i2, 0),
    }


def known(across_sites: dict[str, Any]) -> list[dict[str, Any]]:
    return [own for own in across_sites["sites"].values() if own["auc"]]


def without(tables: Tables, site: str) -> Tables:
    return {name: table for name, table in tables.items() if name != site}


def separate(privacy: str, case: str = "stroke", seeds: str = "3") -> None:
    with tempfile.TemporaryDirectory() as folder:
        tables, test = read_case(write_case(case, Path(folder)))
    fresh = pd.concat(test.values())
    left_out, apart, delivered, costs, gaps = [], [], [], [], []
    for seed in range(int(seeds)):
        job = {"privacy": privacy, "seed": seed, "in_process": True}
        both = [copac.train(tables, "label", validate=how, **job) for how in ("sites", None)]
        delivered.append([auc_of(result.shared, fresh) for result in both])
        totals = [result.report["totals"] for result in both]
        costs.append([[own["round_trips"], own["bytes_up"] + own["bytes_down"]] for own in totals])
        found = both[0].report["across_sites"]
        left_out.append([(found["sites"][s]["auc"] or {}).get("value", np.nan) for s in tables])
        gaps += [abs(found["auc"][key] - own) for key, own in statsmodels_summary(found).items()]
        models = (copac.train(without(tables, site), "label", **job).shared for site in tables)
        apart.append(list(map(auc_of, models, tables.values())))

    print(f"{case}, {privacy}, {seeds} seeds: the AUC's mean ± its standard deviation over seeds")
    means, spreads = (f([left_out, apart], axis=1) for f in (np.nanmean, spread))
    for site, mean, sd in zip(tables, means.T, spreads.T, strict=True):
        print(f"{site}: left out {mean[0]:.4f} ± {sd[0]:.4f}, apart {mean[1]:.4f} ± {sd[1]:.4f}")
    gap = means[0] - means[1]
    within = np.abs(gap) <= 2 * np.hypot(*spreads)
    print(f"gap: {gap.mean():+.4f} on average, {np.abs(gap).max():.4f} at most")
    print(f"standard deviation at the average site: {spreads.mean(axis=1).round(4)}")
    print(f"within twice the deviation of a difference: {within.sum()} of {len(within)} sites")
    print(f"the summary's largest gap to statsmodels': {max(gaps):.1e}")
    trips, size = np.array(costs).transpose(2, 1, 0)
    print(
        f"round trips: {trips[0]} with, {trips[1]} without: {max(trips[0] / trips[1]):.2f} at most"
    )
    print(f"bytes: {size[0].sum() / size[1].sum():.1f} times one job's")
    print("the shared model's AUC: {:.4f} with, {:.4f} without".format(*np.mean(delivered, axis=0)))


def spread(values: Any, axis: int) -> Any:
    return np.nanstd(values, axis=axis, ddof=1)


def simulated_site(random: np.random.Generator, rows: int, differences: float) -> pd.DataFrame:
    """Draws a site with its own rate of events, its own effects and its own spread of patients."""
    x = random.normal(size=(rows, len(EFFECTS))) * np.exp(random.normal(0, differences))
    effects = EFFECTS + random.normal(0, differences, len(EFFECTS))
    risks = expit(x @ effects - 1 + random.normal(0, 2 * differences))
    frame = pd.DataFrame(x.round(3), columns=list("abcde"))
    return frame.assign(label=1 * (random.random(rows) < risks))


def coverage(privacy: str, jobs: str = "40", model: str = "linear") -> None:
    print(f"{jobs} consortia of {SITES} sites with 300 to 1,500 rows, {privacy}, --model {model}")
    for differences in (0.05, 0.1, 0.2):
        random, found = np.random.default_rng(0), []
        for seed in range(int(jobs)):
            sizes = random.integers(300, 1500, SITES)
            tables = {f"s{i}": simulated_site(random, n, differences) for i, n in enumerate(sizes)}
            job = {"privacy": privacy, "model": model, "seed": seed, "in_process": True}
            result = copac.train(tables, "label", validate="sites", **job)
            summary = result.report["across_sites"]["auc"]
            low, high = summary["prediction_low"], summary["prediction_high"]
            new = (simulated_site(random, FRESH_ROWS, differences) for _ in range(NEW_SITES))
            truths = np.array([auc_of(result.shared, table) for table in new])
            covered = np.mean((low <= truths) & (truths <= high))
            found.append([covered, high - low, truths.std(ddof=1), summary["i2"]])
        covered, width, deviation, i2 = np.mean(found, axis=0)
        error = np.std(found, axis=0, ddof=1)[0] / np.sqrt(len(found))
        print(
            f"true AUCs with a deviation of {deviation:.3f}: {covered:.1%} ± {error:.1%} in the "
            f"range, which is {width:.3f} wide; I² {i2:.0%}",
            flush=True,
        )


if __name__ == "__main__":
    commands: dict[str, Any] = {"separate": separate, "coverage": coverage}
    commands[sys.argv[1]](*sys.argv[2:])
