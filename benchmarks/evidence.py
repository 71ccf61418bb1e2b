"""Checks the closing figures against the truth over simulated jobs, for docs/evidence.md.

python -m benchmarks.evidence [--parts coverage noise promises adapting agreement] [--jobs N]
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import copac
from benchmarks.reproduce.pages import fill, table
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.tables.split import split
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource

SITES, JOBS, FRESH, WANTED = ("a", "b", "c"), 200, 20_000, 0.8
JOB = {"in_process": True, "independent_rows": True}


def patients(seed: object, rows: int, intercept: float = -1.6) -> pd.DataFrame:
    """Has an `event`, for about a quarter of the rows by default, and a skewed `amount`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))
    score = intercept + x @ [1.2, -0.7, 0]
    frame = pd.DataFrame(x.round(5), columns=["x", "y", "z"])
    event = random.random(rows) < 1 / (1 + np.exp(-score))
    return frame.assign(event=event.astype(int), amount=score + random.exponential(size=rows))


def tables(seed: int, rows: int, without: str, **terms: float) -> dict[str, pd.DataFrame]:
    """Identical sites: all draw from one distribution."""
    draws = (patients((seed, i), rows, **terms) for i in range(len(SITES)))
    return {site: draw.drop(columns=without) for site, draw in zip(SITES, draws, strict=True)}


def reference(events: np.ndarray, risks: np.ndarray) -> dict[str, float]:
    """Each metric by scikit-learn."""
    scores = np.log(risks / (1 - risks))[:, None]
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(scores, events)
    return {
        "auc": metrics.roc_auc_score(events, risks),
        "average_precision": metrics.average_precision_score(events, risks),
        "log_loss": metrics.log_loss(events, risks),
        "brier": metrics.brier_score_loss(events, risks),
        "observed_expected": events.sum() / risks.sum(),
        "calibration_slope": fit.coef_[0, 0],
    }


def guarantees(seed: int) -> dict[str, list[bool]]:
    """One job on events and one on a quantity, with what each got wrong."""
    fresh, found = patients((seed, 99), FRESH), defaultdict(list)
    job = {**JOB, "seed": seed, "model": "linear"}
    result = copac.train(tables(seed, 850, "amount"), "event", sensitivity=WANTED, **job)
    risks = {site: result.models[site].predict_proba(fresh)[:, 1] for site in SITES}
    events, sites = fresh.event.to_numpy() == 1, result.site_reports
    low = wrong = False
    for name, site in sites.items():
        if site["threshold"] is not None:
            flagged = risks[name] >= site["threshold"]
            low |= flagged[events].mean() < WANTED
            wrong |= 1 - flagged[~events].mean() < site["specificity_bound"]
        wrong |= ((risks[name] > 0.5) != events).mean() > site["error_bound"]
        if (site["events"] or 0) >= 30:
            true = metrics.roc_auc_score(events, risks[name])
            found["A site's AUC interval misses"].append(misses(site["metrics"]["auc"], true))
    found["A site has no threshold"] += [site["threshold"] is None for site in sites.values()]
    found["Some site's sensitivity is under its promise"].append(low)
    found["That, or some bound on specificity or error, fails"].append(low or wrong)
    found["Some site is said to do worse together"].append(worse(result))

    result = copac.train(tables(seed, 500, "event"), "amount", task="regress", **job)
    ends = (result.models[site].predict_interval(fresh).T for site in SITES)
    covered = [fresh.amount.between(low, high).mean() for low, high in ends]
    found["Some site's `low` and `high` cover under 90%"].append(min(covered) < 0.9)
    found["Some site is said to do worse together, on a quantity"].append(worse(result))
    return found


def reported_faults(seed: int) -> dict[str, bool]:
    """What the consortium's report got wrong: of the shared model, or of a site's own file."""
    result = copac.train(tables(seed, 850, "amount"), "event", seed=seed, model="linear", **JOB)
    fresh = patients((seed, 99), FRESH)
    events, report = fresh.event.to_numpy(), result.report
    risks = result.shared.predict_proba(fresh)[:, 1]
    shared_error = ((risks > 0.5) != events).mean()
    false = any(
        max(shared_error, (result.models[name].predict(fresh) != events).mean())
        > site["error_bound"]
        for name, site in report["sites"].items()
    )
    faults = {"Some reported bound is under a site's true error": false}
    for name, true in reference(events, risks).items():
        found = report["metrics"][name]
        faults[f"The overall `{name}` interval misses"] = not found or misses(found, true)
    return faults


def cost_of_noise(seed: int, intercept: float) -> dict[str, float]:
    """By how much noise moves the AUC of 5,000 held-out rows, and the bounds of 500 each."""
    draws = (patients((seed, i), 2500, intercept).drop(columns="amount") for i in range(10))
    frames = {f"s{i}": draw for i, draw in enumerate(draws)}
    result = copac.train(frames, "event", model="linear", seed=seed, **JOB)
    held_out = pd.concat(held_out_rows(frame, name, seed) for name, frame in frames.items())
    assert len(held_out) == sum(site["held_out_rows"] for site in result.site_reports.values())
    exact = metrics.roc_auc_score(held_out.event, result.shared.predict_proba(held_out)[:, 1])
    gaps = [
        abs(site["error_bound"] - result.site_reports[name]["error_bound"])
        for name, site in result.report["sites"].items()
    ]
    return {"auc": abs(result.report["metrics"]["auc"]["value"] - exact), "bound": max(gaps)}


def held_out_rows(frame: pd.DataFrame, site: str, seed: int) -> pd.DataFrame:
    options, settings = SiteOptions(label="event"), TrainSettings(seed=seed)
    cohort = TableSource(site, load(frame, options), options).cohort(settings)
    parts = split(cohort.features, cohort.label, None, settings, site, options.min_group)
    return frame.iloc[parts.certificate]


def misses(estimate: dict[str, float], true: float) -> bool:
    return not estimate["low"] <= true <= estimate["high"]


def worse(result: copac.Result) -> bool:
    return any(site["together"] == "worse" for site in result.site_reports.values())


def differences(seed: int, rows: int, model: copac.Result) -> dict[str, float]:
    """By how much each overall metric is off scikit-learn's, on rows with about 6% events."""
    fresh = tables(1000 + seed, rows, "amount", intercept=-3.5)
    found = copac.evaluate(model.shared, fresh, "event", privacy="exact", **JOB).report["metrics"]
    pooled = pd.concat(fresh.values())
    exact = reference(pooled.event.to_numpy(), model.shared.predict_proba(pooled)[:, 1])
    return {name: abs(found[name]["value"] - value) for name, value in exact.items()}


def rare_events(seed: int) -> copac.Result:
    return copac.train(tables(seed, 1000, "amount", intercept=-3.5), "event", seed=seed, **JOB)


def noise(jobs: int) -> str:
    lines = []
    for events, intercept in (("24%", -1.6), ("8%", -3.2)):
        gaps = pd.DataFrame([cost_of_noise(seed, intercept) for seed in range(jobs // 20)])
        lines.append([events, len(gaps), f"{gaps.auc.max():.4f}", f"{100 * gaps.bound.max():.2f}"])
    return table(["Events", "Jobs", "Largest gap in AUC", "In a site's bound, in points"], lines)


def coverage(jobs: int) -> str:
    found = pd.DataFrame([reported_faults(seed) for seed in range(jobs)])
    lines = [[claim, f"{faults.sum()} of {jobs}"] for claim, faults in found.items()]
    return table(["What happens", "How often"], lines)


def promises(jobs: int) -> str:
    found = defaultdict(list)
    for seed in range(jobs):
        for claim, faults in guarantees(seed).items():
            found[claim] += faults
    rare = [worse(rare_events(seed)) for seed in range(jobs // 10)]
    found["The same, by default options with 6% events"] = rare
    lines = [[claim, f"{sum(faults)} of {len(faults)}"] for claim, faults in found.items()]
    return table(["What happens", "How often"], lines)


def adapting(jobs: int) -> str:
    """Adapts a model of sites with 8% events on 500 rows of a site with 24%."""
    consortium = tables(0, 2500, "amount", intercept=-3.2)
    shared = copac.train(consortium, "event", model="linear", **JOB).shared
    fresh = patients((0, 99), FRESH)
    ratios, false_bounds = [], 0
    for seed in range(jobs):
        rows = patients((seed, 98), 500).drop(columns="amount")
        adapted = copac.adapt(shared, rows, "event", seed=seed, independent_rows=True)
        risks = adapted.model.predict_proba(fresh)[:, 1]
        ratios.append(fresh.event.sum() / risks.sum())
        false_bounds += ((risks > 0.5) != fresh.event).mean() > adapted.report["error_bound"]
    before = fresh.event.sum() / shared.predict_proba(fresh)[:, 1].sum()
    within = sum(0.8 <= ratio <= 1.25 for ratio in ratios)
    header = ["Observed over expected, as given", "Adapted: within 0.8 to 1.25", "False bounds"]
    return table(header, [[f"{before:.2f}", f"{within} of {jobs}", f"{false_bounds} of {jobs}"]])


def agreement(jobs: int) -> str:
    model, lines = rare_events(0), []
    for rows in (170, 600, 5000):
        gaps = pd.DataFrame([differences(seed, rows, model) for seed in range(jobs // 10)])
        over = (gaps.max(axis=1) > 0.002).sum()
        lines.append([f"{len(SITES) * rows:,}", *(f"{gap:.4f}" for gap in gaps.max()), over])
    return table(["Rows", *(f"`{name}`" for name in gaps), "Any over 0.002"], lines)


def main() -> None:
    parts = {part.__name__: part for part in (coverage, noise, promises, adapting, agreement)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--jobs", type=int, default=JOBS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.parts:
        print(text := parts[name](arguments.jobs), end="\n\n", flush=True)
        fill(Path(__file__).parents[1] / "docs" / "evidence.md", name, text)


if __name__ == "__main__":
    main()
