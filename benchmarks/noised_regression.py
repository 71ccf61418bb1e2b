"""Measures how often a regression's intervals under noise cover the truth, and how wide they are.

python -m benchmarks.noised_regression [--gusto FILE] [--rows N...] [--outcome NAME...] [--jobs N]

Each job is a whole one, in this process, on newly simulated outcomes. Every 20 jobs get new rows:
patients of GUSTO-I, or without `--gusto` simulated ones. Both give 13 terms.
"""

import argparse
import logging
import re
import time
from collections import Counter

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, ndtr

import copac
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.site import SiteOptions
from copac.local.cluster import Participant, run_job
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource

# Each term's true coefficient.
GUSTO = {
    "(intercept)": -6.9,
    "age": 0.075,
    "sex=male": -0.25,
    "Killip=II": 0.6,
    "Killip=III or IV": 1.6,
    "pulse": 0.02,
    "sysbp": -0.018,
    "weight": -0.007,
    "dia": 0.3,
    "miloc=Inferior": -0.5,
    "miloc=Other": -0.25,
    "pmi=yes": 0.5,
    "ttr": 0.45,
}
SIMULATED = {
    "(intercept)": -6.2,
    "age": 0.05,
    "creatinine": 0.25,
    "crp": 0.01,
    "pressure": -0.012,
    "weight": 0.0,
    "height": 0.005,
    "smoker": 0.4,
    "shock": 1.8,
    "sex=m": 0.2,
    "stage=b": 0.3,
    "stage=c": 0.7,
    "stage=d": -0.3,
}
FAMILIES = {
    "logistic": "logistic",
    "repeated-logistic": "logistic",
    "normal": "linear",
    "lognormal": "linear",
    "repeated-normal": "linear",
    "poisson": "poisson",
    "negative-binomial": "poisson",
}
JOBS_ON_A_TABLE = 20  # as reading a table takes longer than a job
EXACT_FIT_EVERY = 5  # jobs
VISITS = 4  # of a subject, on average, in the repeated outcomes


def gusto_columns(path):
    frame = pd.read_csv(path).replace({"Killip": dict.fromkeys(("III", "IV"), "III or IV")})
    frame = frame[list(dict.fromkeys(term.split("=")[0] for term in list(GUSTO)[1:]))].dropna()
    return lambda rows, random: frame.iloc[random.choice(len(frame), rows, replace=False)]


def simulated_columns(rows, random):
    size, frailty = random.normal(size=(2, rows))
    columns = {
        "age": 62 + 9 * frailty + random.normal(0, 7, rows),
        "creatinine": random.lognormal(0.2 * frailty, 0.4),
        "crp": random.lognormal(1.5, 1.0, rows),
        "pressure": random.normal(130, 22, rows),
        "weight": 78 + 12 * size + random.normal(0, 7, rows),
        "height": 170 + 8 * size + random.normal(0, 4, rows),
        "smoker": 1 * (random.random(rows) < 0.3),
        "shock": 1 * (random.random(rows) < 0.02),
        "sex": np.where(size + random.normal(size=rows) > -0.5, "m", "f"),
        "stage": random.choice(list("abcd"), rows, p=[0.5, 0.3, 0.15, 0.05]),
    }
    return pd.DataFrame(columns).round(2)


def design(frame, terms):
    def values(term):
        name, _, word = term.partition("=")
        return frame[name] == word if word else frame[name]

    return np.column_stack([np.ones(len(frame)), *map(values, list(terms)[1:])]).astype(float)


def draw_rows(outcome, rows, columns, truth, random):
    frame = columns(rows, random).reset_index(drop=True)
    if outcome.startswith("repeated"):  # a subject's rows share all its columns but one
        subjects = np.sort(random.integers(rows // VISITS, size=rows))
        varying = list(truth)[1]
        frame = frame.iloc[subjects].reset_index(drop=True).assign(**{varying: frame[varying]})
        frame["patient"] = [f"p{subject}" for subject in subjects]
    if FAMILIES[outcome] == "poisson":
        frame["years"] = random.uniform(2, 30, rows).round(1)
    return frame


def draw_outcome(outcome, frame, truth, random):
    """Returns an outcome whose mean follows the true coefficients."""
    chance = random.normal(size=len(frame))
    if "patient" in frame:  # half of its variance is the subject's
        of_subject = random.normal(size=len(frame))[pd.factorize(frame.patient)[0]]
        chance = (chance + of_subject) / np.sqrt(2)
    predictor = design(frame, truth) @ np.array(list(truth.values()))
    if FAMILIES[outcome] == "logistic":
        return 1 * (ndtr(chance) < expit(predictor))
    if outcome == "lognormal":
        return np.round(predictor + np.exp(1.25 * chance) - np.exp(1.25**2 / 2), 4)
    if FAMILIES[outcome] == "linear":
        return np.round(predictor + chance, 4)
    mean = frame.years * np.exp(predictor)
    return random.poisson(mean if outcome == "poisson" else random.gamma(1, mean))


def exact_widths(outcome, frame, label, truth):
    """Returns the widths of statsmodels' intervals, by the sandwich where the model's are wrong."""
    options = {"cov_type": "HC0"} if outcome == "negative-binomial" else {}
    if "patient" in frame:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(frame.patient)[0]}}
    kinds = {"logistic": "Binomial", "linear": "Gaussian", "poisson": "Poisson"}
    family = getattr(sm.families, kinds[FAMILIES[outcome]])()
    y = frame[label].to_numpy()
    model = sm.GLM(y, design(frame, truth), family, exposure=frame.get("years"))
    low, high = np.asarray(model.fit(start_params=list(truth.values()), **options).conf_int()).T
    return high - low


def sites_of(frame, count):
    """Deals a table's subjects to some sites, each of which reads its rows."""
    repeats = "patient" in frame
    options = SiteOptions(
        label="", group="patient" if repeats else None, independent_rows=not repeats
    )
    site_of = (pd.factorize(frame.patient)[0] if repeats else frame.index) % count
    tables = {f"site{i}": load(frame[site_of == i], options) for i in range(count)}
    return {n: Participant(TableSource(n, table, options), options) for n, table in tables.items()}


def jobs(outcome, rows, columns, truth, given):
    """Yields each job's table, its sites and its label."""
    for first in range(0, given.jobs, JOBS_ON_A_TABLE):
        random = np.random.default_rng([given.seed, first])
        frame = draw_rows(outcome, rows, columns, truth, random)
        labels = [f"y{job}" for job in range(first, min(first + JOBS_ON_A_TABLE, given.jobs))]
        frame = frame.assign(**{y: draw_outcome(outcome, frame, truth, random) for y in labels})
        sites = sites_of(frame, given.sites)
        for label in labels:
            yield frame, sites, label


def measure(outcome, rows, columns, truth, given):
    values, started = np.array(list(truth.values())), time.process_time()
    names = dict.fromkeys(term.split("=")[0] for term in list(truth)[1:])
    covered, ratios, errors, refusals = [], [], [], Counter()
    for job, (frame, sites, label) in enumerate(jobs(outcome, rows, columns, truth, given)):
        settings = RegressionSettings(
            family=FAMILIES[outcome],
            formula=f"{label} ~ {' + '.join(names)}",
            exposure="years" if "years" in frame else None,
            privacy=given.privacy,
            seed=job,
        )
        try:
            report = run_job(sites, settings, "memory").report
        except copac.InputError as error:
            refusals[re.sub(r"[\d,]{2,}", "N", str(error))[:100]] += 1
            continue
        # A term that has no estimate counts as not covered.
        lines = pd.DataFrame(report["coefficients"]).set_index("term").reindex(list(truth))
        estimate, low, high = lines[["estimate", "low", "high"]].to_numpy(float).T
        covered.append((low <= values) & (values <= high))
        errors.append((estimate - values) / (high - low) * 2 * 1.96)
        if job % EXACT_FIT_EVERY == 0:
            ratios.append((high - low) / exact_widths(outcome, frame, label, truth))
    line = f"{outcome}, {rows:,} rows: {refusals.total()} of {given.jobs} refused"
    if ratios:
        coverage, widths = np.mean(covered, axis=0), np.nanmean(ratios, axis=0)
        line += (
            f"; coverage {coverage.mean():.1%}, worst term {coverage.min():.1%}; width "
            f"{widths.mean():.3f}, worst term {widths.max():.3f}; largest bias "
            f"{np.abs(np.nanmean(errors, axis=0)).max():.2f} standard errors"
        )
    print(f"{line}; {time.process_time() - started:.0f} s of CPU", flush=True)
    for reason, count in refusals.most_common(3):
        print(f"  {count} times: {reason}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gusto", help="the table of GUSTO-I, as CSV")
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 5000, 28000])
    parser.add_argument("--outcome", choices=FAMILIES, nargs="+", default=["logistic"])
    parser.add_argument("--privacy", default="standard")
    for option, default in (("--jobs", 200), ("--sites", 4), ("--seed", 1)):
        parser.add_argument(option, type=int, default=default)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = gusto_columns(given.gusto) if given.gusto else simulated_columns
    for outcome in given.outcome:
        for rows in given.rows:
            measure(outcome, rows, columns, GUSTO if given.gusto else SIMULATED, given)


if __name__ == "__main__":
    main()
