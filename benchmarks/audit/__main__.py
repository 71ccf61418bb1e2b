"""Plays the readers against real jobs, and writes the tables in docs/security.md.

    python -m benchmarks.audit [CASE...] [--parts labels subtraction strict cost]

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
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.audit.jobs import audit, dealt, run, subtract
from benchmarks.cases import WRITER, Tables, read_case, write_case
from benchmarks.reproduce.pages import fill, table
from copac.common import pb
from copac.common.fitting.boosting import EarlyStopping
from copac.common.fitting.metrics import Metrics
from copac.common.protocol.envelope import unwrap
from copac.player.privacy.masks import Masks

ROOT = Path(__file__).parents[2]
PUBLIC = ("stroke", "adult", "gusto", "blobs", "letter")
SIZES = {None: 1, 2000: 2, 250: 6}  # the rows at each of four sites, with the seeds for that size
PAIRS, SECRETS = 20, 5
Cases = dict[str, tuple[Tables, Tables]]


def labels(cases: Cases) -> str:
    lines = []
    for name, case in cases.items():
        for rows, seeds in SIZES.items():
            runs = [
                audit(*(dealt(*case, 4, rows, seed) if rows else case), seed)
                for seed in range(seeds)
            ]
            lines.append([f"`{name}`", f"4 × {rows:,}" if rows else "all", *percentages(runs)])
            print(*lines[-1], file=sys.stderr, flush=True)
    name, case = next(iter(cases.items()))
    runs = [audit(*dealt(*case, 4, 2000, seed), seed, model="network") for seed in range(2)]
    lines.append([f"`{name}`, `--model network`", "4 × 2,000", *percentages(runs)])
    # These jobs would stop boosting long before 300 trees.
    with patch.multiple(EarlyStopping, update=never_stop, hope=0.0):
        control = audit(*dealt(*case, 4, 2000, 0), 0, privacy="exact", model="trees", steps=300)
    lines.append([f"`{name}`, 300 exact trees", "4 × 2,000", *percentages([control])])
    return table(["Case", "Rows", "The model errs", "The reader errs", "Gain", "Found"], lines)


def never_stop(stopping: EarlyStopping, trees: int, now: Metrics) -> bool:
    stopping.best, stopping.now = min(trees, 30), now
    return False


def percentages(runs: list[dict[str, float]]) -> list[str]:
    model, reader, found = (
        100 * fmean(r[key] for r in runs) for key in ("model", "reader", "found")
    )
    return [f"{model:.1f}%", f"{reader:.1f}%", f"{model - reader:+.1f}", f"{found:.1f}%"]


def subtraction(cases: Cases) -> str:
    train, _ = dealt(*next(iter(cases.values())), 4, 500, 0)
    lines = []
    for level in ("standard", "exact"):
        for change, words in (("label", "One label corrected"), ("row", "One row added")):
            shares = [subtract(train, trial, change, privacy=level) for trial in range(PAIRS)]
            whole = f"{sum(share == 1 for share in shares)} of {PAIRS}"
            lines.append([f"`{level}`", words, whole, f"{100 * fmean(shares):.0f}%"])
    return table(["Level", "Between the jobs", "Rows recovered", "Categories right"], lines)


def strict(cases: Cases) -> str:
    train, test = dealt(*cases.get("adult", next(iter(cases.values()))), 8, None, 0)
    fresh, lines = pd.concat(test.values()), []
    truth = fresh.label == sorted(fresh.label.unique())[1]
    for epsilon in (0.5, 1, 3):
        results = (
            run(train, secret, privacy="strict", privacy_epsilon=epsilon)
            for secret in range(SECRETS)
        )
        ours = [
            roc_auc_score(truth, result.shared.predict_proba(fresh)[:, 1]) for result in results
        ]
        theirs = [dp_ebm(pd.concat(train.values()), fresh, truth, epsilon) for _ in range(SECRETS)]
        lines.append(
            [
                f"{epsilon:g}",
                *(f"{fmean(a):.3f} ({min(a):.3f}–{max(a):.3f})" for a in (ours, theirs)),
            ]
        )
    return table(["ε", "copac's shared model", "DP-EBM"], lines)


def dp_ebm(train: pd.DataFrame, fresh: pd.DataFrame, truth: pd.Series, epsilon: float) -> float:
    """On all the pooled rows, and told each column's type and range for nothing."""
    from interpret.privacy import DPExplainableBoostingClassifier

    train, fresh = (
        table.fillna(dict.fromkeys(table.select_dtypes(exclude="number"), "?"))
        for table in (train, fresh)
    )
    x = train.drop(columns="label")
    ranges = {name: (x[name].min(), x[name].max()) for name in x.select_dtypes("number")}
    kinds = ["continuous" if name in ranges else "nominal" for name in x]
    model = DPExplainableBoostingClassifier(
        feature_types=kinds, privacy_bounds=ranges, epsilon=epsilon, delta=1e-6, n_jobs=1
    )
    model.fit(x.astype({name: object for name in x if name not in ranges}), train.label)
    return roc_auc_score(
        truth,
        model.predict_proba(fresh[list(x)].astype({n: object for n in x if n not in ranges}))[:, 1],
    )


def cost(cases: Cases) -> str:
    """Each job again with masks of zeros. The keys' bytes are counted on its blackboard."""
    lines = []
    for name in list(cases)[:2]:
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for masked in (True, False) * 3:
            zeros = Masks.mask if masked else lambda masks, count, _: np.zeros(count, np.uint64)
            with patch.object(Masks, "mask", zeros):
                began, result = time.process_time(), run(cases[name][0], 0)
                seconds[masked].append(time.process_time() - began)
        messages = [
            (unwrap(getattr(e, e.WhichOneof("body"))), len(e.sites)) for e in result.blackboard
        ]
        keys = sum(
            m.ByteSize() * n for m, n in messages if isinstance(m, pb.Key | pb.Members | pb.Subset)
        )
        size = sum(result.report["totals"][way] for way in ("bytes_up", "bytes_down"))
        slower = median(seconds[True]) / median(seconds[False]) - 1
        lines.append(
            [f"`{name}`", len(result.models), f"{slower:+.1%}", f"{keys / (size - keys):+.1%}"]
        )
    return table(["Case", "Sites", "CPU time", "Bytes"], lines)


PARTS = {part.__name__: part for part in (labels, subtraction, strict, cost)}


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
        print(found := PARTS[name](cases), end="\n\n", flush=True)
        if not given.cases:
            fill(ROOT / "docs" / "security.md", name, found)


if __name__ == "__main__":
    main()
