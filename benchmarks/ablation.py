"""Takes each mechanism out of the default learner in turn, on the tables that it was not made for.

python -m benchmarks.ablation [--seeds 2]

It writes its table in docs/relay.md.
"""

import argparse
import logging
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.accuracy import PAGE, QUANTITIES, measure
from benchmarks.audit.jobs import secret_file
from benchmarks.reproduce.pages import fill, table
from benchmarks.unseen import UNSEEN, write_any_case
from copac.common.fitting.shape_search import ShapeSearch


def changed(parameters: str, **values: float) -> Any:
    """Returns a patch of some values in a module's parameters."""
    name = f"copac.{parameters}"
    return patch(name, replace(resolve_name(name), **values))


WITHOUT = {
    "The network": changed("center.learners.relay_choice.PARAMS", signal_for_network=math.inf),
    "The linear model, beside others": patch(
        "copac.center.learners.relay_choice.worth_a_linear_fit", return_value=False
    ),
    "The blend's leaning to the linear model": changed(
        "center.learners.relay.PARAMS", linear_prior_rows=0
    ),
    "Leaving a model that trails out of the blend": changed(
        "center.learners.relay_sums.SUMS", far_behind=1e9
    ),
    "Momentum in the linear fit": changed("common.fitting.kalman.PARAMS", momentum=0),
    "Inherited splits": patch.object(ShapeSearch, "_inherit", lambda *_: []),
    "Drawing columns by their gain": patch.object(
        ShapeSearch, "_column_odds", lambda search: 1.0 * (search._cuts > 0)
    ),
    "Combs": changed("center.learners.combs.COMBS", first_step=10**9),
    "Damping of a step's trees": changed("common.fitting.damping.PARAMS", chance_rise=1e9),
    "The search for groups": changed("center.strategies.group_split.PARAMS", rows_per_noise=1e9),
    "A site's linear correction": patch(
        "copac.player.finish.tuning.worth_a_linear_fit", return_value=False
    ),
    "A site's trees": changed("player.finish.site_boosting.PARAMS", trees=0),
}


def ratios(case: str, seed: int) -> pd.Series:
    """Returns the loss without each mechanism, over the loss with them all."""
    logging.disable(logging.WARNING)
    task = "regress" if case in QUANTITIES else "classify"
    with tempfile.TemporaryDirectory() as scratch, secret_file(seed) as secret:
        folder = write_any_case(case, Path(scratch), seed)

        def loss(change: Any) -> float:
            with change:
                return measure(folder, "label", task=task, seed=seed, secret=secret)["loss"]

        found = pd.Series({name: loss(change) for name, change in WITHOUT.items()})
        return found / loss(nullcontext())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=2)
    runs = list(product(UNSEEN, range(parser.parse_args().seeds)))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pd.DataFrame(pool.map(ratios, *zip(*runs, strict=True)))
    by_case = np.log(found).groupby([case for case, _ in runs]).mean()

    def at(logs: pd.Series, case: str) -> str:
        return f"{math.exp(logs[case]):.2f} (`{case}`)" if logs[case] else "1.00"

    lines = [
        [name, f"{math.exp(logs.mean()):.3f}", at(logs, logs.idxmin()), at(logs, logs.idxmax())]
        for name, logs in by_case.items()
    ]
    print(text := table(["Without", "Mean", "Lowest", "Highest"], lines))
    fill(PAGE, "ablation", text)


if __name__ == "__main__":
    main()
