"""Measures how often a job finds the one site whose column is in other units, and no other site.

Run it with `python -m benchmarks.units`.
"""

import argparse
import logging

import numpy as np
import pandas as pd

import copac

# Each changes one column of the last site: its name, and the factor. The last three are no units.
CHANGES = {
    "mmol/l": ("glucose", 1 / 18),
    "umol/l": ("creatinine", 88.4),
    "eightfold": ("creatinine", 8),
    "pounds": ("weight", 2.2),
    "pounds, unnamed": ("mass", 2.2),
    "months": ("age", 12),
    "hours, skewed": ("stay", 24),
    "diabetics": ("glucose", 1.7),
    "long stays": ("stay", 3),
    "none": ("age", 1),
}
SIZES = {"2 x 400": [400] * 2, "3 x 400": [400] * 3, "6 x 400": [400] * 6}
SIZES["3 x 2000 + 250"] = [2000, 2000, 2000, 250]


def clinic(random, rows):
    def lognormal(median, spread):
        return random.lognormal(np.log(median), spread, rows)

    return pd.DataFrame(
        {
            "glucose": lognormal(100, 0.25).round(),
            "creatinine": lognormal(1, 0.3).round(2),
            "weight": lognormal(75, 0.17).round(1),
            "mass": random.normal(70, 10, rows).round(1),
            "age": random.normal(60, 12, rows).round(),
            "stay": lognormal(5, 0.7).round(1),
        }
    )


def flagged(sizes, column, factor, privacy, seed):
    """Returns the sites that a description takes to be in other units."""
    random = np.random.default_rng(seed)
    tables = {f"site{i}": clinic(random, rows) for i, rows in enumerate(sizes)}
    last = tables[f"site{len(sizes) - 1}"]
    last[column] = (last[column] * factor).round(2)
    report = copac.describe(tables, privacy=privacy, seed=seed, in_process=True).report
    return {name for name, site in report["sites"].items() if "units" in str(site["notes"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--privacy", nargs="+", default=["exact", "standard", "strict"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for privacy in arguments.privacy:
        print(f"{privacy:18}", *(f"{name:>15}" for name in SIZES))
        for change, (column, factor) in CHANGES.items():
            cells = []
            for sizes in SIZES.values():
                runs = [flagged(sizes, column, factor, privacy, s) for s in range(arguments.seeds)]
                found = sum(f"site{len(sizes) - 1}" in sites for sites in runs)
                cells.append(f"{found:>12}/{arguments.seeds:<2}")
            print(f"  {change:16}", *cells, flush=True)


if __name__ == "__main__":
    main()
