"""A case is a folder with train/SITE.csv and test/SITE.csv."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

Tables = Mapping[str, pd.DataFrame]
WRITER = Path(__file__).parents[2] / "shared" / "cases.py"  # of the public cases, if it is there


def read_case(folder: Path) -> tuple[Tables, Tables]:
    train, test = (
        {path.stem: pd.read_csv(path) for path in sorted(folder.glob(f"{part}/*.csv"))}
        for part in ("train", "test")
    )
    return train, test


def write_case(name: str, folder: Path, seed: int = 0) -> Path:
    subprocess.run([sys.executable, WRITER, name, folder, "--seed", str(seed)], check=True)
    return folder
