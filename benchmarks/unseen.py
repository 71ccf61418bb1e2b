"""A dozen cases on which no constant of the learner was tuned.

Nine are made from the public tables beside the checkout, and the others come with statsmodels. Each
is dealt to sites, with 30% of each site's rows kept for testing. So are two of scikit-learn's
tables, which did help in tuning.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import WRITER, write_case

WRITTEN = ("embolism", "letter26", "shuttle")  # by the writer of the public cases
SITES = 4
TEST_SHARE = 0.3
DATA = WRITER.parent / "data"


def deaths(name: str, years: int) -> pd.DataFrame:
    """Labels who died within so many years, among those who were followed for that long."""
    table = pd.read_csv(DATA / f"{name}.csv.gz")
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
    table = pd.read_csv(DATA / "skin.csv.gz").drop_duplicates()
    return table.rename(columns={table.columns[-1]: "label"})


def claims() -> pd.DataFrame:
    """Labels the motor policies with a claim, in the first 30,000."""
    table = pd.read_csv(DATA / "bemtpl97.csv.gz", nrows=30_000)
    claimed = table.pop("nclaims") > 0
    return table.assign(label=claimed.astype(int))


def readmissions() -> pd.DataFrame:
    """Labels who came back to hospital after their first stay."""
    table = pd.read_csv(DATA / "diabetes130.csv.gz", na_values="?", low_memory=False)
    table = table.drop_duplicates("patient_nbr").drop(columns=["encounter_id", "patient_nbr"])
    came_back = table.pop("readmitted") != "NO"
    return table.assign(label=came_back.astype(int))


def wines() -> pd.DataFrame:
    """Labels the wines that were scored 6 or more."""
    files = sorted(DATA.glob("as-published/winequality-*.csv"))
    table = pd.concat(pd.read_csv(file, sep=";") for file in files).drop_duplicates()
    good = table.pop("quality") >= 6
    return table.assign(label=good.astype(int))


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "affairs": partial(from_statsmodels, "fair", "affairs", positive=True),
    "claims": claims,
    "election": partial(from_statsmodels, "anes96", "vote", positive=True),
    "flchain-5y": partial(deaths, "flchain", 5),
    "readmissions": readmissions,
    "skin-distinct": skin,
    "support-1y": partial(deaths, "support2", 1),
    "visits": partial(from_statsmodels, "randhie", "mdvis"),
    "wines": wines,
}
UNSEEN = tuple(sorted([*TABLES, *WRITTEN]))
TABLES |= {
    "digits": partial(from_scikit_learn, "digits"),
    "tumours": partial(from_scikit_learn, "breast_cancer"),
}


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
