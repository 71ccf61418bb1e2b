"""Measures the papers' claims in the simulator, and rewrites the docs' tables and plots.

python -m benchmarks.reproduce [PART...]

WORKERS=N in the environment limits it to N processes.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import filtering
from benchmarks.reproduce import claims, learners, noise, tables

DOCS = Path(__file__).parents[2] / "docs"
FIGURES = DOCS / "figures"

PARTS: dict[str, Callable[[], None]] = {
    "tables": lambda: tables.reproduce(DOCS / "paper.md", FIGURES),
    "noise": lambda: noise.whole_jobs(DOCS / "paper.md"),
    "overstated": lambda: noise.overstated(DOCS / "paper.md"),
    "overhead": lambda: claims.overhead(DOCS / "paper.md"),
    "outlier": lambda: claims.outlier(DOCS / "paper.md"),
    "validity": lambda: claims.validity(DOCS / "certificates.md"),
    "learners": lambda: learners.reproduce(DOCS / "row-learners.md"),
    "filtering": lambda: filtering.main(DOCS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(PARTS)}")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers already fill the cores
    FIGURES.mkdir(exist_ok=True)
    for part in parts:
        start, used = time.monotonic(), sum(os.times()[:4])
        PARTS[part]()
        seconds, cpu = time.monotonic() - start, sum(os.times()[:4]) - used
        print(f"{part}: {seconds:.0f} s, {cpu:.0f} s of CPU", file=sys.stderr)


if __name__ == "__main__":
    main()
