"""Checks that risks and counts are for rows where patients have several, at default privacy.

python -m benchmarks.repeated [--case FOLDER] [--secrets 3]

The case is `readmission`: hospital admissions by payer, with the event of a return within 30 days.
Its fresh admissions are of other patients. A small site has so few of them that chance alone moves
observed over expected by a tenth, so each ratio comes with two measures of that luck.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import copac
from benchmarks.cases import Tables, write_case
from benchmarks.studies import covered, figures, pooled
from copac.predictor import Predictor

SUBJECT, EVENT = "patient_nbr", "readmit30"


def read(folder: Path) -> Tables:
    tables = {}
    for path in sorted(folder.glob("*.csv")):
        table = pd.read_csv(path, na_values="?", keep_default_na=False, low_memory=False)
        event = 1 * (table.pop("readmitted") == "<30")
        tables[path.stem] = table.assign(**{EVENT: event})
    return tables


def observed_expected(model: Predictor, rows: pd.DataFrame) -> tuple[float, float]:
    """Returns the ratio on these rows, and its standard error over samples of their patients."""
    risks = model.predict_proba(rows)[:, 1]
    ratio = rows[EVENT].sum() / risks.sum()
    residuals = (rows[EVENT] - ratio * risks).groupby(rows[SUBJECT]).sum()
    return ratio, np.sqrt((residuals**2).sum()) / risks.sum()


def calibration(train: Tables, test: Tables, secret: Path) -> list[dict[str, object]]:
    """Returns a line for the shared model at all sites, and one for each site's own."""
    result = copac.train(train, EVENT, group=SUBJECT, secret=secret, in_process=True)
    models = {"all": result.shared, **result.models}
    reports = {"all": result.report, **result.site_reports}
    train, test = ({"all": pd.concat(part.values()), **part} for part in (train, test))
    lines = []
    for name, model in models.items():
        ratio, error = observed_expected(model, test[name])
        reported = reports[name]["metrics"]["observed_expected"]
        line = {
            "site": name,
            "fresh events": test[name][EVENT].sum(),
            "fresh O/E": ratio,
            "its standard error": error,
            "fresh rate / own rate": test[name][EVENT].mean() / train[name][EVENT].mean(),
            "O/E on its own table": observed_expected(model, train[name])[0],
            "reported low": reported["low"],
            "reported high": reported["high"],
            "covers": reported["low"] <= ratio <= reported["high"],
        }
        lines.append(line)
    return lines


def counts_covered(train: Tables, secret: Path) -> list[bool]:
    """Returns whether each count of a description is within its margin of the exact one."""
    report = copac.describe(train, group=SUBJECT, secret=secret, in_process=True).report
    found = figures(pooled(train), report)
    return [covered(figure, truth) for kind, figure, truth in found if kind == "count" and figure]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--secrets", type=int, default=3)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    lines, counts = [], []
    with tempfile.TemporaryDirectory() as folder:
        case = given.case or write_case("readmission", Path(folder))
        train, test = read(case / "train"), read(case / "test")
        secret = Path(folder) / "secret"
        secret.touch(0o600)
        for number in range(given.secrets):
            secret.write_text(f"{number:032}")
            lines += calibration(train, test, secret)
            counts += counts_covered(train, secret)
    print(pd.DataFrame(lines).sort_values("site").round(2).to_string(index=False))
    print(f"{sum(counts):,} of the descriptions' {len(counts):,} counts were within their margins.")


if __name__ == "__main__":
    main()
