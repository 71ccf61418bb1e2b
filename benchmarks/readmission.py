"""Runs `readmission.toml` at a center under TLS, with default players, over a slow link.

python -m benchmarks.readmission FOLDER

FOLDER has the sites' CSV files of the case `readmission`. It prints the study's time without the
wait for approvals, and how far its regression is from statsmodels' on the pooled rows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import statsmodels.api as sm

import copac
from benchmarks.bench.figures import LINK
from benchmarks.bench.processes import Processes, free_port
from benchmarks.proxy import Proxy

STUDY = Path(__file__).with_suffix(".toml")
COPAC = (sys.executable, "-m", "copac")
DEAD_OR_IN_HOSPICE = ["11", "13", "14", "19", "20", "21"]


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def pooled_cohort(files):
    """Makes the study's cohort with pandas alone."""
    rows = pd.concat(map(read, files), ignore_index=True)
    rows = rows[~rows.discharge_disposition_id.isin(DEAD_OR_IN_HOSPICE)]
    rows = rows.sort_values("encounter_id", key=pd.to_numeric).drop_duplicates("patient_nbr")
    code = pd.to_numeric(rows.diag_1, errors="coerce")
    diagnoses = {
        "diabetes": rows.diag_1.str.startswith("250"),
        "circulatory": code.between(390, 459) | (code == 785),
        "respiratory": code.between(460, 519) | (code == 786),
    }
    tests = {
        "not measured": rows.A1Cresult == "None",
        "normal": rows.A1Cresult != ">8",
        "high, drugs changed": rows.change == "Ch",
    }
    return rows.assign(
        readmit30=rows.readmitted == "<30",
        diagnosis=np.select(list(diagnoses.values()), list(diagnoses), "other"),
        hba1c=np.select(list(tests.values()), list(tests), "high, drugs unchanged"),
    )


def gaps(rows, report):
    """Returns how far the fit and the joint test are from statsmodels', in standard errors."""
    x = pd.DataFrame(1.0, rows.index, [line["term"] for line in report["coefficients"]])
    for term in x.columns[1:]:
        for part in term.split(":"):
            column, _, word = part.partition("=")
            x[term] *= rows[column] == word if word else pd.to_numeric(rows[column])
    assert x.shape[1] == 4 * 4 + 1
    fit = sm.GLM(rows.readmit30.astype(float), x, sm.families.Binomial()).fit(tol=1e-12)
    found = [(line["estimate"], line["se"]) for line in report["coefficients"]]
    expected = np.column_stack([fit.params, fit.bse])
    wald = fit.wald_test(np.eye(x.shape[1])[x.columns.str.contains(":")], scalar=True)
    (test,) = (each for each in report["tests"] if each["term"] == "hba1c:diagnosis")
    assert test["df"] == 9
    return (
        float((np.abs(found - expected) / expected[:, 1:]).max()),
        float(abs(np.sqrt(test["chi2"]) - np.sqrt(wald.statistic))),
    )


def wait_for(condition):
    while True:
        with suppress(copac.CopacError):  # the center has yet to listen
            if found := condition():
                return found
        time.sleep(0.2)


def command(*words):
    subprocess.run([*COPAC, *map(str, words)], check=True, capture_output=True)


def processor_seconds():
    """Returns the processor time so far of all the processes that this one has started."""
    own = psutil.Process()
    running = sum(sum(child.cpu_times()[:2]) for child in own.children())
    return running + own.cpu_times().children_user + own.cpu_times().children_system


def timed_study(files, folder):
    """Returns the seconds from the command's launch to its end, less the wait for approvals.

    Also returns the processor time that the center, players and command took once it was approved.
    """
    port, certs, sites = free_port(), folder / "certs", [file.stem for file in files]
    address = f"127.0.0.1:{port}"
    command("certs", "init", certs, "--host", "127.0.0.1")
    for site in sites:
        command("certs", "issue", certs, site)
    with ExitStack() as stack:
        processes = stack.enter_context(Processes(folder))

        def start(name, *words):
            processes.start(name, *COPAC, *words, "--certs", certs / name)

        def linked():
            return ("--center", stack.enter_context(Proxy(port, **LINK)).address)

        listen = ("--listen", address, "--http", "127.0.0.1:0")
        start("center", "center", *listen, "--state", folder / "center")
        for site, file in zip(sites, files, strict=True):
            table = ("--data", file.absolute(), "--group", "patient_nbr")
            start(site, "player", *linked(), *table, "--state", folder / site)
        center = wait_for(lambda: copac.connect(address, certs / "operator"))
        wait_for(lambda: len(center.status()["players"]) == len(sites))

        launched = time.perf_counter()
        start("operator", "study", STUDY, *linked(), "--site", *sites, "--out", folder / "out")
        wait_for(lambda: [j for j in center.status()["jobs"] if j["unapproved"] == sites])
        asking = time.perf_counter() - launched
        for site in sites:
            command("pending", "--state", folder / site)
            command("approve", center.status()["jobs"][0]["job"], "--state", folder / site)
        approved, used = time.perf_counter(), processor_seconds()
        processes.wait(["operator"])
        return asking + time.perf_counter() - approved, processor_seconds() - used


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    files = sorted(parser.parse_args().folder.glob("*.csv"))
    with tempfile.TemporaryDirectory() as folder:
        seconds, used = timed_study(files, Path(folder))
        analyses = json.loads(Path(folder, "out", "report.json").read_text())["analyses"]
    for name, report in analyses.items():
        totals = report["totals"]
        print(f"{name}: {totals['seconds']:.1f} s in {totals['round_trips']} round trips")
    print(f"The command took {seconds:.1f} s, without the wait for approvals.")
    print(f"Once it was approved, all processes together took {used:.1f} s of processor time.")
    fit, test = gaps(pooled_cohort(files), analyses["odds"])
    print(f"From statsmodels, in standard errors: the fit {fit:.1e}, the joint test {test:.1e}.")


if __name__ == "__main__":
    main()
