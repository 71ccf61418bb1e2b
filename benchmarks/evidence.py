"""Checks the closing figures against the truth over simulated jobs, for docs/evidence.md.

python -m benchmarks.evidence [--parts promises agreement]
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
    events, sites = fresh.event.to_numpy() == 1, result.report["sites"]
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
    true = metrics.roc_auc_score(np.tile(events, len(SITES)), np.concatenate([*risks.values()]))
    found["The overall AUC interval misses"].append(misses(result.report["metrics"]["auc"], true))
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


def misses(estimate: dict[str, float], true: float) -> bool:
    return not estimate["low"] <= true <= estimate["high"]


def worse(result: copac.Result) -> bool:
    return any(site["together"] == "worse" for site in result.report["sites"].values())


def differences(seed: int, rows: int, model: copac.Result) -> dict[str, float]:
    """By how much each overall metric is off scikit-learn's, on rows with about 6% events."""
    fresh = tables(1000 + seed, rows, "amount", intercept=-3.5)
    found = copac.evaluate(model.shared, fresh, "event", **JOB).report["metrics"]
    pooled = pd.concat(fresh.values())
    exact = reference(pooled.event.to_numpy(), model.shared.predict_proba(pooled)[:, 1])
    return {name: abs(found[name]["value"] - value) for name, value in exact.items()}


def rare_events(seed: int) -> copac.Result:
    return copac.train(tables(seed, 1000, "amount", intercept=-3.5), "event", seed=seed, **JOB)


def promises() -> str:
    found = defaultdict(list)
    for seed in range(JOBS):
        for claim, faults in guarantees(seed).items():
            found[claim] += faults
    rare = [worse(rare_events(seed)) for seed in range(JOBS // 10)]
    found["The same, by default options with 6% events"] = rare
    lines = [[claim, f"{sum(faults)} of {len(faults)}"] for claim, faults in found.items()]
    return table(["What happens", "How often"], lines)


def agreement() -> str:
    model, lines = rare_events(0), []
    for rows in (170, 600, 5000):
        gaps = pd.DataFrame([differences(seed, rows, model) for seed in range(JOBS // 10)])
        over = (gaps.max(axis=1) > 0.002).sum()
        lines.append([f"{len(SITES) * rows:,}", *(f"{gap:.4f}" for gap in gaps.max()), over])
    return table(["Rows", *(f"`{name}`" for name in gaps), "Any over 0.002"], lines)


def main() -> None:
    parts = {part.__name__: part for part in (promises, agreement)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    logging.disable(logging.WARNING)
    for name in parser.parse_args().parts:
        print(text := parts[name](), end="\n\n", flush=True)
        fill(Path(__file__).parents[1] / "docs" / "evidence.md", name, text)


if __name__ == "__main__":
    main()
