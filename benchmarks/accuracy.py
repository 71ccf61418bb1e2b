"""Test error and cost of the default job, beside each site learning alone.

    python -m benchmarks.accuracy CASE... [--label COL] [--seeds N] [--max-bytes N]

Each CASE is a folder with train/SITE.csv and test/SITE.csv. Prints a Markdown table.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import copac


def measure(case: Path, label: str, **options: Any) -> dict[str, Any]:
    """One job in one process: its mistakes and test rows at each site, and what it cost."""
    began = time.process_time()
    result = copac.train(sorted(case.glob("train/*.csv")), label, in_process=True, **options)
    seconds, totals = time.process_time() - began, result.report["totals"]
    tests = {site: case / "test" / f"{site}.csv" for site in result.models}
    wrong = [
        result.models[site].predict(path) != pd.read_csv(path)[label].to_numpy()
        for site, path in tests.items()
    ]
    return {
        "error": np.concatenate(wrong).mean(),
        "by_site": np.array([mistakes.mean() for mistakes in wrong]),
        "rows_sent": totals["rows_sent"],
        "megabytes": (totals["bytes_up"] + totals["bytes_down"]) / 1e6,
        "seconds": seconds,
        "chosen": Counter(site["chosen"] for site in result.report["sites"].values()),
    }


def table_row(case: Path, label: str, seeds: int, max_bytes: int | None) -> list[str]:
    shared = [measure(case, label, seed=seed, max_bytes=max_bytes) for seed in range(seeds)]
    alone = [measure(case, label, seed=seed, strategy="local") for seed in range(seeds)]

    def mean(runs: list[dict[str, Any]], key: str) -> Any:
        return np.mean([run[key] for run in runs], axis=0)

    chosen = sum((run["chosen"] for run in shared), Counter[str]())
    return [
        case.name,
        f"{mean(shared, 'error'):.4f}",
        f"{mean(alone, 'error'):.4f}",
        f"{(mean(shared, 'by_site') - mean(alone, 'by_site')).max():+.4f}",
        f"{mean(shared, 'rows_sent'):.0f}",
        f"{mean(shared, 'megabytes'):.2f}",
        f"{mean(shared, 'seconds'):.1f}",
        ", ".join(f"{count} {name}" for name, count in chosen.most_common()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", type=Path, metavar="CASE")
    parser.add_argument("--label", default="label")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--max-bytes", type=int)
    given = parser.parse_args()
    print("| Case | Error | Local | Worst site's change | Rows sent | MB | CPU s | Models kept |")
    print("|---" * 8 + "|")
    for case in given.cases:
        cells = table_row(case, given.label, given.seeds, given.max_bytes)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
