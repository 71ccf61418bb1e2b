"""Compares `regression` and `describe` on a folder of sites' CSV files with the pooled rows.

python -m benchmarks.studies FOLDER --family logistic [--time COL] [--exposure COL]
python -m benchmarks.studies FOLDER --describe 20 [--by COL] [--time COL]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

import copac

MIN_GROUP = 5
QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}


def pooled(frames):
    return pd.concat([frame.assign(SITE=name) for name, frame in frames.items()], ignore_index=True)


def reference_fit(rows, report, **fitting):
    """Fits the report's terms to the pooled complete rows with statsmodels."""
    settings, family = report["settings"], report["family"]
    time, exposure = settings["time"], settings["exposure"]
    rows = rows.dropna(
        subset=[*report["columns"], *filter(None, [report["label"], time, exposure])]
    )
    x = pd.DataFrame(index=rows.index)
    for term in (c["term"] for c in report["coefficients"] if c["estimate"] is not None):
        name, _, word = term.partition("=")
        x[term] = (
            1.0 if term == "(intercept)" else (rows[name] == word if word else rows[name]) * 1.0
        )
    if settings["site_intercepts"] and family != "cox":
        x = x.join(pd.get_dummies(rows.SITE, prefix="SITE", dtype=float))
    y = rows[report["label"]]
    if family == "cox":
        return len(rows), sm.PHReg(rows[time], x, y, strata=rows.SITE, ties="efron").fit(**fitting)
    if family == "linear":
        return len(rows), sm.OLS(y, x).fit(**fitting)
    kind = sm.families.Binomial() if family == "logistic" else sm.families.Poisson()
    model = sm.GLM(y, x, kind, exposure=rows[exposure] if exposure else None)
    return len(rows), model.fit(tol=1e-11, **fitting)


def regression_gap(rows, report, **fitting):
    """Returns the largest difference from statsmodels in an estimate or error, in its errors."""
    used, fit = reference_fit(rows, report, **fitting)
    left_out = len(rows) - used
    assert report["rows_used"] == used
    assert report["rows_left_out"] == (None if 0 < left_out < MIN_GROUP else left_out)
    found = [(c["estimate"], c["se"]) for c in report["coefficients"] if c["estimate"] is not None]
    expected = np.column_stack([fit.params, fit.bse])[: len(found)]
    return float((np.abs(found - expected) / expected[:, 1:]).max())


def strata(rows, report):
    """Yields each stratum of a description with its rows."""
    baseline, by = report["baseline"], report["settings"]["by"]
    yield baseline["overall"], rows
    for name, stratum in baseline["groups"].items():
        named = words(rows[by]).isin(baseline["groups"])
        yield stratum, rows[~named if name == "(other or empty)" else words(rows[by]) == name]
    for name, stratum in baseline["sites"].items():
        yield stratum, rows[name == rows.SITE]


def words(cells):
    return cells.map(lambda cell: cell if isinstance(cell, str) else f"{cell:g}", "ignore")


def figures(rows, report):
    """Yields the kind of each figure of a description, the figure, and pandas's value."""
    for stratum, own in strata(rows, report):
        yield "count", stratum["rows"], len(own)
        for name, found in stratum["columns"].items():
            cells = own[name]
            yield "count", found["empty"], cells.isna().sum()
            if "categories" in found:
                counts = words(cells).value_counts()
                counts["(other)"] = counts.drop([*found["categories"]], errors="ignore").sum()
                yield from (("count", n, counts.get(w, 0)) for w, n in found["categories"].items())
                continue
            if found["type"] == "date":
                cells = (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days
            yield from (("mean", found["mean"], cells.mean()), ("sd", found["sd"], cells.std()))
            yield from (("quartile", found[key], cells.quantile(q)) for key, q in QUARTILES.items())


def survivals(rows, report):
    """Yields each point of each curve, and statsmodels' Kaplan–Meier estimate at its time."""
    curves = report["survival"]["overall"], *report["survival"]["groups"].values()
    for points, (_, own) in zip(curves, strata(rows, report), strict=False):
        own = own.dropna(subset=[time := report["settings"]["time"], report["label"]])
        fit = sm.SurvfuncRight(own[time], own[report["label"]]) if points else None
        for point in points:
            place = fit.surv_times.searchsorted(point["time"], "right")
            yield point, np.r_[1, fit.surv_prob][place]


def covered(figure, truth):
    if figure["value"] is None:
        return truth <= figure["at_most"]
    return abs(figure["value"] - truth) <= (figure["margin"] or 0) + 1e-6 * abs(truth)


def compare_descriptions(frames, jobs, **options):
    rows, found, known = pooled(frames), defaultdict(list), defaultdict(list)
    report = copac.describe(frames, privacy="exact", in_process=True, **options).report
    assert all(covered(figure, truth) for _, figure, truth in figures(rows, report) if figure)
    print("exact: every figure shown is pandas's")
    if report["survival"]:
        gap = max(abs(point["survival"] - truth) for point, truth in survivals(rows, report))
        print(f"exact: the curves are within {gap:.1g} of statsmodels'")
    for seed in range(jobs):
        report = copac.describe(frames, seed=seed, in_process=True, **options).report
        for kind, figure, truth in figures(rows, report):
            known[kind].append(figure is not None)
            found[kind] += [covered(figure, truth)] if figure else []
        for point, truth in survivals(rows, report) if report["survival"] else ():
            known["survival"].append(True)
            found["survival"].append(covered({**point, "value": point["survival"]}, truth))
    for kind, hits in found.items():
        print(
            f"standard: {kind}: {sum(known[kind]):,} shown, {np.mean(hits):.1%} within the margin"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--describe", type=int, metavar="JOBS")
    for option in ("--family", "--label", "--time", "--exposure", "--by"):
        parser.add_argument(option, default="label" if option == "--label" else None)
    given = parser.parse_args()
    frames = {path.stem: pd.read_csv(path) for path in sorted(given.folder.glob("*.csv"))}
    if not given.family:
        label = given.time and given.label
        return compare_descriptions(
            frames, given.describe, by=given.by, time=given.time, label=label
        )
    options = {"time": given.time, "exposure": given.exposure, "in_process": True}
    report = copac.regression(frames, given.label, given.family, **options).report
    gap, trips = regression_gap(pooled(frames), report), report["totals"]["round_trips"]
    print(f"{report['rows_used']:,} rows, {len(report['coefficients'])} terms, {trips} round trips")
    print(f"Within {gap:.1g} standard errors of statsmodels.", *report["notes"], sep="\n")
    return None


if __name__ == "__main__":
    main()
