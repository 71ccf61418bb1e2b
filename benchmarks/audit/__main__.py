"""Plays the attacks against real jobs, and writes the tables in docs/security.md.

    python -m benchmarks.audit [CASE...] [--parts labels limit subtraction strict cost]

Each CASE is a folder with train/SITE.csv and test/SITE.csv, whose `label` has two classes. With
none, it writes the public cases that lie beside the checkout, and only then changes the page.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.audit.jobs import audit, dealt, gains_over_jobs, run, subtract
from benchmarks.cases import WRITER, Tables, read_case, write_case
from benchmarks.reproduce.pages import fill, table
from copac.common import pb
from copac.common.fitting.early_stopping import EarlyStopping
from copac.common.fitting.metrics import Metrics
from copac.common.phrases import counted
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.levels import PRIVACY_LIMIT
from copac.player.privacy.masks import Masks
from copac.result import Result

ROOT = Path(__file__).parents[2]
PUBLIC = ("stroke", "adult", "gusto", "blobs", "letter")
SIZES = {None: 1, 2000: 2, 250: 20}  # the rows at each of four sites, with the seeds for that size
REPEATS = {2000: 1, 250: 12}  # the same, for a whole limit's worth of jobs
PAIRS = 20  # of jobs that are subtracted, for each line of that table
SECRETS = 5  # under which each strict job is run
Case = tuple[Tables, Tables]  # to train on, and to test on
Cases = dict[str, Case]


def labels(cases: Cases) -> str:
    """Tabulates how many labels, and how many members, the attacks find after one job."""
    lines = []

    def add_line(case: str, rows: int | None, runs: list[dict[str, float]]) -> None:
        lines.append([case, size_in_words(rows), *percentages(runs)])
        print(*lines[-1], sep=" | ", file=sys.stderr, flush=True)

    for name, case in cases.items():
        for rows, seeds in SIZES.items():
            add_line(f"`{name}`", rows, [audit_at_size(case, rows, seed) for seed in range(seeds)])
    name, case = next(iter(cases.items()))
    network = audit_at_size(case, 2000, 0, model="network")
    add_line(f"`{name}`, `--model network`", 2000, [network])
    with_files = [audit_at_size(case, 250, seed, own_files=True) for seed in range(SIZES[250])]
    add_line(f"`{name}`, with the sites' own files", 250, with_files)
    last_name, last_case = list(cases.items())[-1]  # by default one whose sites add many trees
    with_trees = audit_at_size(last_case, 2000, 0, own_files=True)
    add_line(f"`{last_name}`, with the sites' own files", 2000, [with_trees])
    # These jobs would stop boosting long before 300 trees.
    with patch.object(EarlyStopping, "update", never_stop):
        control = audit_at_size(case, 250, 0, privacy="exact", model="trees", steps=300)
    del control["held_out"], control["evaluated"]  # only their noised sums are read
    add_line(f"`{name}`, 300 exact trees", 250, [control])
    gains = ["Gain: training rows", "Held-out rows", "Evaluated rows"]
    return table(["Case", "Rows", "The model errs", *gains, "Found"], lines)


def limit(cases: Cases) -> str:
    """Tabulates the gain on all rows after each job, up to one more than the default limit."""
    counts = range(1, PRIVACY_LIMIT + 2)
    lines = []
    for name in list(cases)[:3]:
        for rows, repeats in REPEATS.items():
            runs = []
            for secret in range(repeats):
                train, test = dealt(*cases[name], sites=4, rows=rows, seed=secret)
                runs.append(gains_over_jobs(train, test, counts, secret))
            gains = [f"{100 * gain:+.1f}" for gain in np.mean(runs, axis=0)]
            lines.append([f"`{name}`", size_in_words(rows), *gains])
            print(*lines[-1], sep=" | ", file=sys.stderr, flush=True)
    return table(["Case", "Rows", *(counted(count, "job") for count in counts)], lines)


def size_in_words(rows: int | None) -> str:
    return f"4 × {rows:,}" if rows else "all"


def audit_at_size(case: Case, rows: int | None, seed: int, **options: Any) -> dict[str, float]:
    """Audits a job on four sites of so many rows, or else on the case's own sites."""
    train, test = case
    if rows is not None:
        train, test = dealt(train, test, sites=4, rows=rows, seed=seed)
    return audit(train, test, seed, **options)


def never_stop(stopping: EarlyStopping, now: Metrics, update: Any = EarlyStopping.update) -> bool:
    update(stopping, now)
    return False


def percentages(runs: list[dict[str, float]]) -> list[str]:
    means = 100 * pd.DataFrame(runs).mean()
    names = ("training", "held_out", "evaluated")
    gains = [f"{means[name]:+.1f}" if name in means else "" for name in names]
    return [f"{means['model']:.1f}%", *gains, f"{means['found']:.1f}%"]


def subtraction(cases: Cases) -> str:
    """Tabulates what the difference between two jobs on nearly equal tables gives away."""
    train, test = next(iter(cases.values()))
    train, _ = dealt(train, test, sites=4, rows=500, seed=0)
    lines = []
    for level in ("standard", "exact"):
        for change, words in (("label", "One label corrected"), ("row", "One row added")):
            shares = [subtract(train, trial, change, privacy=level) for trial in range(PAIRS)]
            whole = f"{sum(share == 1 for share in shares)} of {PAIRS}"
            lines.append([f"`{level}`", words, whole, f"{100 * fmean(shares):.0f}%"])
    return table(["Level", "Between the jobs", "Rows recovered", "Categories right"], lines)


def strict(cases: Cases) -> str:
    """Tabulates the AUC of strict jobs, beside that of a private model of the pooled rows."""
    train, test = cases.get("adult", next(iter(cases.values())))
    train, test = dealt(train, test, sites=8, rows=None, seed=0)
    fresh = pd.concat(test.values())
    truth = fresh.label == sorted(fresh.label.unique())[1]
    lines = []
    for epsilon in (0.5, 1, 3):
        ours = []
        theirs = []
        for secret in range(SECRETS):
            result = run(train, secret, privacy="strict", privacy_epsilon=epsilon)
            ours.append(roc_auc_score(truth, result.shared.predict_proba(fresh)[:, 1]))
            theirs.append(roc_auc_score(truth, dp_ebm(pd.concat(train.values()), fresh, epsilon)))
        lines.append([f"{epsilon:g}", mean_and_range(ours), mean_and_range(theirs)])
    return table(["ε", "copac's shared model", "DP-EBM"], lines)


def mean_and_range(values: list[float]) -> str:
    return f"{fmean(values):.3f} ({min(values):.3f}–{max(values):.3f})"


def dp_ebm(train: pd.DataFrame, fresh: pd.DataFrame, epsilon: float) -> np.ndarray:
    """Returns DP-EBM's risks for fresh rows. It is told each column's type and range for free."""
    from interpret.privacy import DPExplainableBoostingClassifier

    features = train.columns.drop("label")
    numeric = train[features].select_dtypes("number")
    ranges = {name: (numeric[name].min(), numeric[name].max()) for name in numeric}
    texts = [name for name in features if name not in ranges]

    def prepared(frame: pd.DataFrame) -> pd.DataFrame:
        filled = frame[features].fillna(dict.fromkeys(texts, "?"))
        return filled.astype(dict.fromkeys(texts, object))

    kinds = ["continuous" if name in ranges else "nominal" for name in features]
    model = DPExplainableBoostingClassifier(
        feature_types=kinds, privacy_bounds=ranges, epsilon=epsilon, delta=1e-6, n_jobs=1
    )
    model.fit(prepared(train), train.label)
    return model.predict_proba(prepared(fresh))[:, 1]


def cost(cases: Cases) -> str:
    """Tabulates what masks cost: each job runs again with masks of zeros, and keys are counted."""
    lines = []
    for name in list(cases)[:2]:
        train, _ = cases[name]
        masked_seconds = []
        unmasked_seconds = []
        for _ in range(3):
            seconds, result = timed_run(train)
            masked_seconds.append(seconds)
            with patch.object(Masks, "mask", no_mask):
                seconds, _ = timed_run(train)
            unmasked_seconds.append(seconds)
        slower = median(masked_seconds) / median(unmasked_seconds) - 1
        totals = result.report["totals"]
        keys = key_bytes(result)
        larger = keys / (totals["bytes_up"] + totals["bytes_down"] - keys)
        lines.append([f"`{name}`", len(result.models), f"{slower:+.1%}", f"{larger:+.1%}"])
    return table(["Case", "Sites", "CPU time", "Bytes"], lines)


def timed_run(train: Tables) -> tuple[float, Result]:
    began = time.process_time()
    result = run(train, 0)
    return time.process_time() - began, result


def no_mask(masks: Masks, count: int, history: bytes) -> np.ndarray:
    return np.zeros(count, np.uint64)


def key_bytes(result: Result) -> int:
    """Counts the bytes on a job's blackboard that serve only to set up the masks."""
    total = 0
    for entry in result.blackboard:
        message = unwrap(getattr(entry, entry.WhichOneof("body")))
        if isinstance(message, pb.Key | pb.Members | pb.Subset):
            total += message.ByteSize() * len(entry.sites)
    return total


PARTS = {part.__name__: part for part in (labels, limit, subtraction, strict, cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", type=Path, metavar="CASE")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    if not (given.cases or WRITER.exists()):
        parser.error("give a folder for each case, as in `make audit CASES=...`")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folders = given.cases or [write_case(name, Path(scratch, name)) for name in PUBLIC]
        cases = {folder.name: read_case(folder) for folder in folders}
    for name in given.parts:
        found = PARTS[name](cases)
        print(found, end="\n\n", flush=True)
        if not given.cases:
            fill(ROOT / "docs" / "security.md", name, found)


if __name__ == "__main__":
    main()
