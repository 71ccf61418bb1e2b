"""Loss and cost at each level, beside tuned LightGBM on the pooled rows and each site alone.

    python -m benchmarks.accuracy [CASE...] [--label COL] [--regress] [--seeds N]

Each CASE is a folder with train/SITE.csv and test/SITE.csv. With none, it writes the public cases
that lie beside the checkout, with another split for each seed, and rewrites docs/relay.md.
"""

import argparse
import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import copac
from benchmarks.cases import WRITER, read_case, write_case
from benchmarks.reproduce.pages import fill, table
from benchmarks.tuned import score, tuned

PAGE = Path(__file__).parents[1] / "docs" / "relay.md"
SUITE = ("adult", "avila", "blobs", "gusto", "heart", "letter", "magic", "stroke")
OTHERS = ("flamby-heart", "friedman", "rivals")
JOBS = {"exact": {"privacy": "exact"}, "default": {}, "local": {"strategy": "local"}}


def measure(case: Path, label: str, **options: Any) -> dict[str, float]:
    """One job in one process: how each site's model does on its test rows, and what it cost."""
    train, test = read_case(case)
    result = copac.train(train, label, in_process=True, **options)
    models, totals = result.models, result.report["totals"]
    classes = next(iter(models.values())).classes_
    guesses = [(m.predict_proba if len(classes) else m.predict)(test[s]) for s, m in models.items()]
    labels = pd.concat(test[site][label] for site in models)
    return {
        **vars(score(np.concatenate(guesses), labels, classes)),
        "rows_sent": totals["rows_sent"],
        "round_trips": totals["round_trips"],
        "megabytes": (totals["bytes_up"] + totals["bytes_down"]) / 1e6,
    }


def compare(case: Path | str, seed: int, label: str, regress: bool) -> pd.DataFrame:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        regress = regress or case == "friedman"
        folder = case if isinstance(case, Path) else write_case(case, Path(scratch), seed)
        (secret := Path(scratch, "secret")).touch(0o600)
        secret.write_text(f"{seed:032}")
        options = {"seed": seed, "secret": secret, "task": "regress" if regress else "classify"}
        found = {name: measure(folder, label, **options, **job) for name, job in JOBS.items()}
        found["tuned"] = vars(tuned(*read_case(folder), label, regress))
    print(case, seed, *(f"{k} {v['loss']:.4f}" for k, v in found.items()), file=sys.stderr)
    return pd.DataFrame(found)


def line(name: str, found: pd.DataFrame, whole: bool = True) -> list[str]:
    loss, levels = found.loc["loss"], ["exact", "default"]
    cells = [f"{loss[level]:.3f} ({loss[level] / loss.tuned:.2f})" for level in levels]
    costs = (("error", ".3f"), ("megabytes", ".1f"), ("round_trips", ".0f"))
    more = [", ".join(f"{x:{form}}" for x in found.loc[key, levels]) * whole for key, form in costs]
    return [name, f"{loss.tuned:.3f}", *cells, f"{loss.local:.3f}", *more]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", type=Path, metavar="CASE")
    parser.add_argument("--label", default="label")
    parser.add_argument("--regress", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    if not (given.cases or WRITER.exists()):
        parser.exit(message="The public cases are not here: give a folder for each case.\n")
    cases, run = (
        given.cases or SUITE + OTHERS,
        partial(compare, label=given.label, regress=given.regress),
    )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        runs = {c: [pool.submit(run, c, seed) for seed in range(given.seeds)] for c in cases}
    means = {case: sum(run.result() for run in runs[case]) / given.seeds for case in cases}
    lines = [line(f"`{Path(case).name}`", means[case]) for case in cases]
    if not given.cases:
        lines.insert(len(SUITE), line("Sum of those", sum(map(means.get, SUITE)), whole=False))
    header = ["Case", "Tuned", "`exact`", "Default", "Local", "Errors", "MB", "Round trips"]
    print(found := table(header, lines))
    if not given.cases:
        fill(PAGE, "accuracy", found)


if __name__ == "__main__":
    main()
