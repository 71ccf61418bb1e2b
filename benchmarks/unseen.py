"""A dozen cases on which no constant of the learner was tuned.

Seven are made from the public tables beside the checkout. The others come with scikit-learn and
statsmodels. Each is dealt to sites, with 30% of each site's rows kept for testing.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import WRITER, write_case

WRITTEN = ("embolism", "letter26", "parkinsons", "shuttle")  # by the writer of the public cases
SITES = 4
TEST_SHARE = 0.3


def deaths(name: str, years: int) -> pd.DataFrame:
    """Labels who died within so many years, among those who were followed for that long."""
    table = pd.read_csv(WRITER.parent / "data" / f"{name}.csv.gz")
    died = table.pop(table.columns[-1]) == 1
    early = table.pop("time") <= 365 * years
    return table.assign(label=(died & early).astype(int))[died | ~early]


def from_scikit_learn(name: str) -> pd.DataFrame:
    from sklearn import datasets

    table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    return table.rename(columns={"target": "label"})


def from_statsmodels(name: str, label: str, positive: bool = False) -> pd.DataFrame:
    import statsmodels.api

    table = getattr(statsmodels.api.datasets, name).load_pandas().data
    values = table.pop(label)
    return table.assign(label=(values > 0).astype(int) if positive else values)


def skin() -> pd.DataFrame:
    table = pd.read_csv(WRITER.parent / "data" / "skin.csv.gz").drop_duplicates()
    return table.rename(columns={table.columns[-1]: "label"})


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "affairs": partial(from_statsmodels, "fair", "affairs", positive=True),
    "digits": partial(from_scikit_learn, "digits"),
    "election": partial(from_statsmodels, "anes96", "vote", positive=True),
    "flchain-5y": partial(deaths, "flchain", 5),
    "skin-distinct": skin,
    "support-1y": partial(deaths, "support2", 1),
    "tumours": partial(from_scikit_learn, "breast_cancer"),
    "visits": partial(from_statsmodels, "randhie", "mdvis"),
}
UNSEEN = tuple(sorted([*TABLES, *WRITTEN]))


def write_any_case(name: str, folder: Path, seed: int) -> Path:
    """Writes one of these cases, or else a public one."""
    if name not in TABLES:
        return write_case(name, folder, seed)
    table = TABLES[name]().sample(frac=1, random_state=seed)
    is_test = np.arange(len(table)) < TEST_SHARE * len(table)
    for part, rows in (("train", table[~is_test]), ("test", table[is_test])):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for site in range(SITES):
            rows[site::SITES].to_csv(folder / part / f"site{site}.csv", index=False)
    return folder
