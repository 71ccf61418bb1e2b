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
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import copac
from benchmarks.cases import WRITER, read_case
from benchmarks.reproduce.pages import fill, table
from benchmarks.tuned import score, tuned
from benchmarks.unseen import UNSEEN, write_any_case

PAGE = Path(__file__).parents[1] / "docs" / "relay.md"
SUITE = ("adult", "avila", "blobs", "gusto", "heart", "letter", "magic", "stroke")
SMALL = ("chess", "pendigits", "satimage", "spambase")
OTHERS = ("digits", "flamby-heart", "friedman", "parkinsons", "rivals", "tumours")
QUANTITIES = ("friedman", "parkinsons", "visits")
TABLES = {"accuracy": SUITE, "small": SMALL, "unseen": UNSEEN, "others": OTHERS}  # of the page
LEVELS = ["exact", "default"]
JOBS = {"exact": {"privacy": "exact"}, "default": {}, "local": {"strategy": "local"}}


def measure(case: Path, label: str, **options: Any) -> dict[str, float]:
    """One job in one process: how each site's model does on its test rows, and what it cost."""
    train, test = read_case(case)
    result = copac.train(train, label, in_process=True, **options)
    models, totals = result.models, result.report["totals"]
    classes = next(iter(models.values())).classes_
    guesses = [
        (model.predict_proba if len(classes) else model.predict)(test[site], ignore_units=True)
        for site, model in models.items()
    ]
    labels = pd.concat(test[site][label] for site in models)
    site_errors = {
        f"error at {site}": score(guess, test[site][label], classes).error
        for site, guess in zip(models, guesses, strict=True)
    }
    return {
        **vars(score(np.concatenate(guesses), labels, classes)),
        **site_errors,
        "groups": any("learned in groups" in note for note in result.report["notes"]),
        "rows_sent": totals["rows_sent"],
        "round_trips": totals["round_trips"],
        "megabytes": (totals["bytes_up"] + totals["bytes_down"]) / 1e6,
    }


def compare(case: Path | str, seed: int, label: str, regress: bool) -> pd.DataFrame:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        regress = regress or case in QUANTITIES
        folder = case if isinstance(case, Path) else write_any_case(case, Path(scratch), seed)
        (secret := Path(scratch, "secret")).touch(0o600)
        secret.write_text(f"{seed:032}")
        options = {"seed": seed, "secret": secret, "task": "regress" if regress else "classify"}
        found = {name: measure(folder, label, **options, **job) for name, job in JOBS.items()}
        found["tuned"] = vars(tuned(*read_case(folder), label, regress))
    print(case, seed, *(f"{k} {v['loss']:.4f}" for k, v in found.items()), file=sys.stderr)
    return pd.DataFrame(found, dtype=float)


def losses(found: pd.DataFrame) -> list[str]:
    loss = found.loc["loss"]
    ours = [f"{loss[level]:.3f} ({loss[level] / loss.tuned:.2f})" for level in LEVELS]
    return [f"{loss.tuned:.3f}", *ours, f"{loss.local:.3f}"]


def worst_site(found: pd.DataFrame) -> str:
    """Returns the most, in points of error, by which a site does worse by default than alone."""
    errors = found.filter(like="error at ", axis=0)
    return f"{100 * (errors.default - errors.local).max():+.1f}"


def costs(found: pd.DataFrame) -> list[str]:
    forms = {"megabytes": ".1f", "round_trips": ".0f"}
    return [", ".join(f"{x:{form}}" for x in found.loc[key, LEVELS]) for key, form in forms.items()]


def tabulate(means: dict[str, pd.DataFrame], quantities: list[str], with_sum: bool) -> str:
    lines = [
        [
            f"`{name}`",
            *losses(found),
            "" if name in quantities else worst_site(found),
            *costs(found),
        ]
        for name, found in means.items()
    ]
    if with_sum:
        total = sum(found for name, found in means.items() if name not in quantities)
        lines.append(["Sum of the log losses", *losses(total), "", "", ""])
    header = ["Case", "Tuned", "`exact`", "Default", "Local", "Worst site", "MB", "Round trips"]
    return table(header, lines)


def groups(runs: dict[str, list[pd.DataFrame]]) -> str:
    """Tabulates how often groups formed, on `rivals` and on all other cases."""
    formed = {name: [run.loc["groups", LEVELS] for run in found] for name, found in runs.items()}
    kinds = {"`rivals`": formed.pop("rivals"), "All others": list(chain(*formed.values()))}
    lines = [
        [kind, *(f"{count:.0f} of {len(jobs)}" for count in sum(jobs))]
        for kind, jobs in kinds.items()
    ]
    return table(["Cases", "`exact`", "Default"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", type=Path, metavar="CASE")
    parser.add_argument("--label", default="label")
    parser.add_argument("--regress", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, help="processes; by default one for each core")
    given = parser.parse_args()
    if not (given.cases or WRITER.exists()):
        parser.exit(message="The public cases are not here: give a folder for each case.\n")
    cases = given.cases or list(chain(*TABLES.values()))
    run = partial(compare, label=given.label, regress=given.regress)
    with ProcessPoolExecutor(given.workers, mp_context=get_context("spawn")) as pool:
        started = {c: [pool.submit(run, c, seed) for seed in range(given.seeds)] for c in cases}
    runs = {Path(case).name: [run.result() for run in started[case]] for case in cases}
    means = {name: sum(found) / given.seeds for name, found in runs.items()}
    if given.cases:
        print(tabulate(means, list(means) if given.regress else [], with_sum=False))
        return
    for name, members in TABLES.items():
        chosen = {case: means[case] for case in members}
        print(found := tabulate(chosen, list(QUANTITIES), with_sum=members is not OTHERS))
        fill(PAGE, name, found)
    fill(PAGE, "groups", groups(runs))


if __name__ == "__main__":
    main()
