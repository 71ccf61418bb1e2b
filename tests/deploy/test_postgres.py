"""Tables from a real PostgreSQL server."""

import json
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest

from copac.common.errors import CopacError, InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.database import PASSWORD_VARIABLE, Database, UnreachableError
from copac.player.tables.table import load
from tests.postgres import PASSWORD, Postgres
from tests.processes import until

pytestmark = pytest.mark.system

EVERYTHING = "SELECT * FROM patients"
SPELLINGS = (PASSWORD.encode(), quote(PASSWORD, safe="").encode())


@pytest.fixture(scope="module")
def running():
    with Postgres() as server:
        yield server


@pytest.fixture
def server(running, clinics):
    running.load("patients", pd.read_csv(clinics["north"]))
    return running


def read(server, query=EVERYTHING, **options):
    return load(server.url(), SiteOptions(label="", query=query, **options))


def test_a_query_gives_the_table_that_its_file_would(server, clinics):
    assert read(server).fingerprint == load(clinics["north"], SiteOptions(label="")).fingerprint


# A literal of each type, and the number that it is read as. Dates are days, and times are hours.
TYPES = {
    "numeric '1.234'": 1.234,
    "numeric '1e3'": 1000,
    "real '0.1'": 0.1,
    "bigint '-7'": -7,
    "money '1234.5'": 1234.5,
    "date '1970-02-01'": 31,
    "timestamp '1969-12-31 18:00'": -0.25,
    "timestamptz '1970-01-02 08:00+02'": 1.25,
    "time '14:30:36'": 14.51,
    "timetz '14:30+02'": 14.5,
    "interval '2 days 15 hours'": 63,
    "interval '-90 minutes'": -1.5,
    "interval '1 month'": 720,
}


def test_types_are_kept_also_after_a_block_of_nulls(server, monkeypatch):
    monkeypatch.setattr("copac.player.tables.database.BLOCK_CELLS", 1)
    literals = [*TYPES, "true"]
    columns = ", ".join(f'CASE i WHEN 2 THEN {x} END AS "{x}"' for x in literals)
    table = read(server, f"SELECT {columns} FROM generate_series(1, 3) AS i", keep=literals)
    for literal, number in TYPES.items():
        cells = table.columns[literal]
        np.testing.assert_allclose(cells.values, [np.nan, number, np.nan], 1e-14, err_msg=literal)
        assert cells.date == literal.startswith(("date", "timestamp"))
    assert table.columns["true"].words == ("True",)
    assert table.columns["true"].codes.tolist() == [-1, 0, -1]
    assert sum("taken in hours" in str(note) for note in table.notes) == 5


@pytest.mark.parametrize("id_of", ["1e19 + {}", "md5(({})::text)::uuid", "int4send({})"])
def test_long_ids_stay_apart(server, id_of):
    query = f"SELECT {id_of.format('i / 2')} AS person, i % 3 AS x FROM generate_series(0, 5) AS i"
    assert read(server, query, group="person").subjects.tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM patients RETURNING *",
        "WITH gone AS (DELETE FROM patients RETURNING *) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM patients; COMMIT",
        "SELECT nextval('counter')",  # which no rollback would undo
    ],
)
def test_a_query_cannot_write(server, query):
    server.execute("CREATE SEQUENCE IF NOT EXISTS counter")
    before = server.execute("SELECT count(*) FROM patients")
    with pytest.raises(InputError, match="the query failed"):
        read(server, query)
    assert server.execute("SELECT count(*) FROM patients") == before
    assert server.execute("SELECT is_called FROM counter") == [(False,)]


def test_rows_come_in_blocks_and_a_lost_server_is_named(server):
    # Fetching the whole result at once would meet the division by zero.
    query = "SELECT 1 / (900000 - i) FROM generate_series(1, 900000) AS i"
    with Database(server.url(), query).results() as (_, blocks):
        assert len(next(blocks)) == 200_000
        server.stop()
        server.start()
        with pytest.raises(UnreachableError, match="the connection was lost"):
            list(blocks)


def test_a_wrong_password_is_named_but_not_quoted(server, cli, tmp_path):
    job = ("--query", EVERYTHING, "--out", tmp_path)
    done = cli("describe", f"north={server.url('hunter2')}", *job)
    assert done.returncode == 1 and "password authentication failed" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_a_local_job_writes_no_password(server, clinics, cli, tmp_path):
    job = ("--query", EVERYTHING, "--label", "disease", "--model", "linear", "--out", tmp_path)
    done = cli("train", f"north={server.url()}", clinics["east"], *job)
    assert done.returncode == 0, done.stderr
    assert set(json.loads((tmp_path / "report.json").read_text())["sites"]) == {"north", "east"}
    assert_no_password(tmp_path, done.stdout + done.stderr)


@pytest.mark.parametrize("password", [PASSWORD, None], ids=["in the URL", "in the environment"])
def test_a_player_outlives_its_database(server, processes, monkeypatch, password):
    if password is None:
        monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    processes.center()
    processes.player("north", server.url(password), "--query", EVERYTHING, "--privacy", "exact")
    until(processes.connected)

    def rows():
        report = processes.finish(processes.submit(1, kind="describe", privacy="exact"))
        return report["baseline"]["overall"]["rows"]["value"]

    before = rows()
    server.stop()
    try:
        with pytest.raises(CopacError, match=r"north.*its database cannot be reached") as raised:
            rows()
    finally:
        server.start()
    assert "cannot connect" in processes.log("north")
    server.execute("INSERT INTO patients SELECT * FROM patients LIMIT 100")
    assert rows() == before + 100
    assert_no_password(processes.folder, str(raised.value))


def assert_no_password(folder, printed):
    written = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert len(written) > 3
    for content in (*written, printed.encode()):
        assert not any(spelling in content for spelling in SPELLINGS)
