"""The benchmark's data: a folder with train/SITE.csv and test/SITE.csv for each site."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from copac.common.errors import InputError

PARTS = ("train", "test")


@dataclass(frozen=True)
class Tables:
    folder: Path
    label: str

    def __post_init__(self) -> None:
        train, test = ([file.name for file in self.files(part)] for part in PARTS)
        if len(train) < 2 or train != test:
            raise InputError(
                f"{self.folder} needs train/SITE.csv and test/SITE.csv for two sites or more"
            )
        for file in self.files("train") + self.files("test"):
            if self.label not in pd.read_csv(file, nrows=0):
                raise InputError(f"{file} has no column {self.label!r}: give --label")

    def files(self, part: str) -> list[Path]:
        return sorted((self.folder / part).glob("*.csv"))

    def read(self, file: Path) -> pd.DataFrame:
        return pd.read_csv(file).dropna(subset=self.label)


@dataclass(frozen=True)
class Encoded:
    """The same tables as arrays, for the peers."""

    folder: Path
    sites: int
    rows: int  # for training, at all sites
    columns: int
    classes: int


def generate(folder: Path, rows: int) -> Tables:
    """Eight Gaussian clusters in two classes, dealt at random to four sites."""
    from sklearn.datasets import make_classification

    features, labels = make_classification(
        rows, n_features=20, n_informative=10, n_clusters_per_class=4, flip_y=0, random_state=0
    )
    table = pd.DataFrame(features, dtype=np.float32).add_prefix("x").assign(label=labels)
    random = np.random.default_rng(0)
    sites = random.integers(4, size=rows)
    parts = random.choice(PARTS, rows, p=(0.7, 0.3))
    for (part, site), share in table.groupby([parts, sites]):
        (folder / part).mkdir(parents=True, exist_ok=True)
        share.to_csv(folder / part / f"site{site}.csv", index=False)
    return Tables(folder, "label")


def encode(tables: Tables, folder: Path) -> Encoded:
    """Gives the peers what they cannot agree on by themselves: one numbering for everything."""
    frames = {
        (part, rank): tables.read(file)
        for part in PARTS
        for rank, file in enumerate(tables.files(part))
    }
    whole = pd.concat(frames)
    labels, classes = pd.factorize(whole.pop(tables.label), sort=True)
    cells = np.column_stack([pd.get_dummies(whole).to_numpy(np.float32), labels.astype(np.float32)])
    ends = np.cumsum([len(frame) for frame in frames.values()])
    folder.mkdir(parents=True, exist_ok=True)
    for (part, rank), share in zip(frames, np.split(cells, ends[:-1]), strict=True):
        np.savez(folder / f"{part}-{rank}.npz", cells=np.ascontiguousarray(share))
    sites = len(frames) // 2
    return Encoded(folder, sites, int(ends[sites - 1]), whole.shape[1], len(classes))
