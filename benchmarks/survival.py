"""Measures models of the time to an event.

python -m benchmarks.survival accuracy [CASE...]   Harrell's C and O/E on the public cases
python -m benchmarks.survival breast               `breast.toml`: Harrell's C on the German trial
python -m benchmarks.survival peers [CASE...]      exact metrics, beside scikit-survival's
python -m benchmarks.survival log_rank [JOBS]      how often the log-rank test finds a difference
python -m benchmarks.survival coverage [JOBS]      how often the default intervals hold the truth
python -m benchmarks.survival speed [CASE...]      CPU time, beside a yes-or-no label's
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

import copac
from benchmarks.audit.jobs import run
from benchmarks.cases import Tables, read_case, write_case

CASES = ("support", "flchain", "flamby-brca")
LEVELS = ("exact", "standard")
SEEDS = 3
BREAST = Path(__file__).with_name("breast.toml")
HORIZONS = (3, 8)  # of the simulated times


def public_case(name: str, seed: int) -> tuple[Tables, Tables]:
    with tempfile.TemporaryDirectory() as folder:
        return read_case(write_case(name, Path(folder), seed))


def on_test_rows(models: dict[str, Any], test: Tables, horizon: float) -> tuple[float, float]:
    """Returns Harrell's C and observed over expected, with each site's rows under its model."""
    rows = pd.concat(test.values())
    predictions = np.concatenate([models[site].predict(test[site]) for site in test])
    risks = np.concatenate([models[site].predict_risk(test[site]) for site in test])
    observed = 1 - KaplanMeierFitter().fit(rows.time, rows.label).predict(horizon)
    return concordance_index(rows.time, -predictions, rows.label), observed / risks.mean()


def accuracy(*cases: str) -> None:
    print("case, level: the sites' own models' C and O/E; the shared model's")
    for name in cases or CASES:
        found = defaultdict(list)
        for seed in range(SEEDS):
            train, test = public_case(name, seed)
            median = float(pd.concat(train.values()).time.median())
            for level in LEVELS:
                job = {"time": "time", "horizon": median, "privacy": level, "seed": seed}
                result = run(train, seed, **job)
                shared = dict.fromkeys(test, result.shared)
                found[level].append(
                    [on_test_rows(m, test, median) for m in (result.models, shared)]
                )
        for level, figures in found.items():
            own, of_shared = np.mean(figures, axis=0)
            print(
                f"{name}, {level}: {own[0]:.3f} {own[1]:.2f}; {of_shared[0]:.3f} {of_shared[1]:.2f}"
            )


def breast() -> None:
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = sorted(write_case("breast", folder).glob("*/*.csv"))
        for seed in range(SEEDS):
            study = folder / BREAST.name
            study.write_text(f"seed = {seed}\n{BREAST.read_text()}")
            analyses = copac.study(study, files, in_process=True).analyses
            for model in ("cox", "auto"):
                report = analyses[f"{model}_external"].report
                ratio = report["horizons"][-1]["observed_expected"]["value"]
                found[model].append([report["metrics"]["c_index"]["value"], ratio])
    for model, figures in found.items():
        (mean, ratio), (lowest, _) = np.mean(figures, axis=0), np.min(figures, axis=0)
        print(f"{model}: C {mean:.3f}, at least {lowest:.3f}; O/E by five years {ratio:.2f}")


def peers(*cases: str) -> None:
    """Prints how far an exact evaluation is from scikit-survival, which must be installed."""
    from sksurv import metrics
    from sksurv.util import Surv

    for name in cases or CASES:
        train, test = public_case(name, 0)
        rows = pd.concat(test.values())
        # Horizons lie between two days, as scikit-survival takes a tie with one for no control.
        horizons = (np.floor(rows.time.quantile([0.25, 0.5])) + 0.5).tolist()
        job = {"privacy": "exact", "in_process": True}
        model = copac.train(train, "label", time="time", horizon=horizons, **job).shared
        report = copac.evaluate(model, test, "label", **job).report
        y = Surv.from_arrays(rows.label == 1, rows.time)
        ratios, risks = model.predict(rows), model.predict_risk(rows)
        expected = {
            "auc": metrics.cumulative_dynamic_auc(y, y, ratios, horizons)[0],
            "brier": metrics.brier_score(y, y, 1 - risks, horizons)[1],
        }
        c_index = metrics.concordance_index_censored(y["event"], y["time"], ratios)[0]
        gaps = {"C": abs(report["metrics"]["c_index"]["value"] - c_index)}
        for key, values in expected.items():
            pairs = zip(report["horizons"], values, strict=True)
            gaps[key] = max(abs(found[key]["value"] - v) for found, v in pairs if found[key])
        print(f"{name}:", ", ".join(f"{key} {gap:.4f}" for key, gap in gaps.items()))


def two_arms(random: np.random.Generator, rows: int, ratio: float) -> pd.DataFrame:
    """Draws a trial whose smaller arm has this hazard ratio, and is followed for longer."""
    is_treated = random.random(rows) < 1 / 3
    event = random.exponential(np.where(is_treated, 10 / ratio, 10))
    end = random.uniform(0, np.where(is_treated, 40, 25))
    arm = np.where(is_treated, "drug", "control")
    return pd.DataFrame(
        {"arm": arm, "time": np.minimum(event, end).round(2), "label": 1 * (event < end)}
    )


def log_rank(jobs: str = "400", rows: str = "500") -> None:
    random = np.random.default_rng(0)
    print(f"{jobs} jobs, of 3 sites with {rows} rows: the share with p under 0.05")
    for ratio in (1, 0.8):
        found = []
        for seed in range(int(jobs)):
            tables = {site: two_arms(random, int(rows), ratio) for site in "abc"}
            job = {"time": "time", "by": "arm", "seed": seed, "independent_rows": True}
            test = copac.describe(tables, "label", in_process=True, **job).report["survival"]
            pooled = pd.concat(tables.values())
            exact = multivariate_logrank_test(pooled.time, pooled.arm, pooled.label)
            found.append([test["log_rank"]["p"] < 0.05, exact.p_value < 0.05])
        noised, without_noise = np.mean(found, axis=0)
        print(f"hazard ratio {ratio}: {noised:.1%} by default, {without_noise:.1%} without noise")


def simulated(random: np.random.Generator, rows: int) -> pd.DataFrame:
    """Draws Weibull times, of which a third are censored. `true_time` is before censoring."""
    x = random.normal(size=(rows, 4))
    scores = 0.7 * x[:, 0] - 0.5 * x[:, 1] + 0.3 * x[:, 2]
    true_time = 8 * (random.exponential(size=rows) / np.exp(scores)) ** (1 / 1.3)
    end = random.uniform(0, 26, rows)
    return pd.DataFrame(x.round(3), columns=list("abcd")).assign(
        time=np.minimum(true_time, end).round(3), label=1 * (true_time <= end), true_time=true_time
    )


def beside_truths(report: dict[str, Any], model: Any, fresh: pd.DataFrame) -> Iterator[Any]:
    """Yields each metric's name, its estimate, and its value on many fresh rows."""
    yield "c_index", report["metrics"]["c_index"], model.score(fresh, fresh[["time", "label"]])
    for horizon, risks in zip(report["horizons"], model.predict_risk(fresh).T, strict=True):
        had_event = fresh.true_time <= horizon["time"]
        truths = {
            "auc": roc_auc_score(had_event, risks),
            "brier": np.mean((had_event - risks) ** 2),
            "observed_expected": had_event.mean() / risks.mean(),
        }
        for name, truth in truths.items():
            yield f"{name} by {horizon['time']}", horizon[name], truth


def coverage(jobs: str = "200", rows: str = "700", privacy: str = "standard") -> None:
    random = np.random.default_rng(0)
    fresh = simulated(random, 40_000)
    print(f"{jobs} jobs, of 3 sites with {rows} rows; {1 - fresh.label.mean():.0%} are censored")
    found = defaultdict(list)
    for seed in range(int(jobs)):
        tables = {site: simulated(random, int(rows)).drop(columns="true_time") for site in "abc"}
        job = {"time": "time", "horizon": HORIZONS, "seed": seed, "privacy": privacy}
        result = copac.train(tables, "label", in_process=True, **job)
        for name, estimate, truth in beside_truths(result.report, result.shared, fresh):
            if estimate:
                low, high = estimate["low"], estimate["high"]
                found[name].append([low <= truth <= high, estimate["value"] - truth, high - low])
    for name, figures in found.items():
        covered, bias, width = np.mean(figures, axis=0)
        print(f"{name}: {covered:.1%} of {len(figures)} cover, bias {bias:+.4f}, width {width:.3f}")


def speed(*cases: str) -> None:
    for name in cases or CASES[:2]:
        train, _ = public_case(name, 0)
        copac.train(
            train, "label", time="time", model="linear", steps=1, in_process=True
        )  # imports
        for level in LEVELS:
            seconds = np.zeros(2)
            for seed in range(SEEDS):
                for i, job in enumerate(({"time": "time"}, {"drop": "time"})):
                    start = time.process_time()
                    copac.train(train, "label", privacy=level, seed=seed, in_process=True, **job)
                    seconds[i] += (time.process_time() - start) / SEEDS
            timed, plain = seconds
            print(
                f"{name}, {level}: {timed:.2f} s, {plain:.2f} s without --time: {timed / plain:.2f}"
            )


if __name__ == "__main__":
    commands: list[Any] = [accuracy, breast, peers, log_rank, coverage, speed]
    {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
