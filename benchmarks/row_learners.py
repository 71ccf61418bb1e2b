"""Test error, rows sent and bytes of a learner that sends rows, with every row allowed to leave.

    python -m benchmarks.row_learners CASE... --learner NAME [--model KIND] [--epsilon E]
        [--privacy LEVEL]

Each CASE is a folder with train/SITE.csv and test/SITE.csv. Prints lines of a Markdown table.
"""

import argparse
from pathlib import Path

from benchmarks.accuracy import measure
from benchmarks.reproduce.pages import spread

FORMS = {"error": ".4f", "rows_sent": ",.0f", "megabytes": ".2f"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", type=Path, metavar="CASE")
    parser.add_argument("--label", default="label")
    parser.add_argument("--learner", required=True)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--epsilon", type=float)
    parser.add_argument("--privacy", default="standard")
    parser.add_argument("--seeds", type=int, default=3)
    options = vars(parser.parse_args())
    cases, seeds = options.pop("cases"), options.pop("seeds")
    for case in cases:
        runs = [measure(case, **options, share_rows="all", seed=seed) for seed in range(seeds)]
        cells = [spread([run[key] for run in runs], form) for key, form in FORMS.items()]
        print(f"| {case.name} | `{options['learner']}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
