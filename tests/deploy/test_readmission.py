"""A published study, from the center, on hospitals' tables as they are."""

import json

import docx
import pytest

from benchmarks.readmission import STUDY, gaps, pooled_cohort, read
from copac.deploy.certs import Authority
from tests.postgres import Postgres
from tests.processes import Processes, until


@pytest.mark.system
def test_one_file_and_one_approval_at_each_site_give_the_study(case, cli, tmp_path):
    files = sorted((case("readmission") / "train").glob("*.csv"))
    sites, certs, out = [file.stem for file in files], tmp_path / "certs", tmp_path / "out"
    assert cli("certs", "init", certs, "--host", "127.0.0.1").returncode == 0
    for site in sites:
        assert cli("certs", "issue", certs, site).returncode == 0
    with Postgres() as database, Processes(tmp_path, Authority(certs)) as processes:
        tables = {file.stem: ("--data", file) for file in files}
        database.load("admissions", read(tables["hmo"][1]))
        tables["hmo"] = ("--data", database.url(), "--query", "SELECT * FROM admissions")
        processes.center()

        def start(name, *words):
            return processes.start(
                name, *words, "--center", processes.address, "--certs", certs / name
            )

        for site, table in tables.items():
            start(site, "player", *table, "--group", "patient_nbr", "--state", tmp_path / site)
        until(lambda: processes.connected() == set(sites), seconds=180)
        operator = start("operator", "study", STUDY, "--sites", len(sites), "--out", out)
        (job,) = until(lambda: [j for j in processes.status()["jobs"] if j["unapproved"] == sites])
        for site in sites:
            shown = cli("pending", "--state", tmp_path / site).stdout
            assert shown.count("To approve it") == 1 and "NOT IN (11, 13, 14, 19, 20, 21)" in shown
            assert cli("approve", job["job"], "--state", tmp_path / site).returncode == 0
        assert operator.wait(600) == 0, processes.log("operator")

    table1, odds, model, external = (
        json.loads((out / name / "report.json").read_text())
        for name in ("table1", "odds", "model", "external")
    )
    rows = pooled_cohort(files)
    assert odds["cohort"][-1]["rows"] == odds["rows_used"] == len(rows)
    assert max(gaps(rows, odds)) < 0.001
    groups = table1["baseline"]["groups"]
    assert {name: group["rows"]["value"] for name, group in groups.items()} == dict(
        rows.hba1c.value_counts()
    )
    assert "self" not in model["sites"] and external["sites"]["self"]["trained_on"] is False
    assert external["metrics"]["auc"]["low"] > 0.5
    assert [path.name for path in tmp_path.glob("*/models/*")] == [f"{job['job']}.model.json"] * 5
    assert len(docx.Document(out / "tables.docx").tables) == 5
