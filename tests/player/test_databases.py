"""A query on a database as a site's table. These tests use SQLite, or no server at all."""

import json
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st

import copac
from copac.cli.local import queries_by_site
from copac.common.errors import CopacError, InputError
from copac.common.settings.site import SiteOptions
from copac.local.naming import name_files
from copac.player.runtime.table_file import TableFile
from copac.player.tables.database import Database, UnreachableError
from copac.player.tables.table import load
from tests.processes import free_port

EVERYTHING = "SELECT * FROM patients"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def read(url, query=EVERYTHING, **options):
    return load(url, SiteOptions(label="", query=query, **options))


@pytest.fixture
def north(tmp_path):
    """The same 300 patients as a CSV file and in a database. Returns the latter's path."""
    random = np.random.default_rng(0)
    age = random.normal(60, 9, 300).round(3)
    frame = pd.DataFrame(
        {
            "age": np.where(random.random(300) < 0.1, np.nan, age),
            "visits": random.poisson(9, 300),
            "arm": random.choice(["drug", "placebo", None], 300),
            "seen": pd.to_datetime(random.integers(18_000, 19_000, 300), unit="D"),
            "disease": 1 * (age + random.normal(0, 9, 300) > 64),
        }
    )
    frame.to_csv(tmp_path / "north.csv", index=False)
    with closing(sqlite3.connect(tmp_path / "north.db")) as connection:
        frame.to_sql("patients", connection, index=False)
    return tmp_path / "north.db"


@pytest.mark.parametrize("block_cells", [35, 200_000])
def test_a_query_gives_the_table_that_its_file_would(north, monkeypatch, block_cells):
    monkeypatch.setattr("copac.player.tables.database.BLOCK_CELLS", block_cells)
    file = load(north.with_suffix(".csv"), SiteOptions(label=""))
    assert read(f"sqlite:///{north}").fingerprint == file.fingerprint
    assert (
        read(sqlalchemy.URL.create("sqlite", database=str(north))).fingerprint == file.fingerprint
    )


def test_a_model_and_its_predictions_are_those_of_the_file(north):
    url, file = f"sqlite:///{north}", north.with_suffix(".csv")
    job = {"model": "linear", "steps": 2, "in_process": True}
    from_file = copac.train([file], "disease", **job)
    from_query = copac.train([url], "disease", query=EVERYTHING, **job)
    assert from_query.model_files == from_file.model_files
    model = from_file.models["north"]
    backwards = model.predict_proba(url, query=f"{EVERYTHING} ORDER BY rowid DESC")
    assert backwards[::-1] == pytest.approx(model.predict_proba(file), abs=1e-6)


@pytest.mark.slow
def test_a_command_takes_files_and_databases_together(north, cli, tmp_path):
    url = f"sqlite:///{north}"
    queries = ["--query", EVERYTHING, "--query", f"young={EVERYTHING} WHERE age<=60;"]
    tables = [north.with_suffix(".csv"), f"all={url}", f"young={url}"]
    done = cli("describe", *tables, *queries, "--privacy", "exact", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    sites = json.loads((tmp_path / "out" / "report.json").read_text())["baseline"]["sites"]
    young = (pd.read_csv(tables[0])["age"] <= 60).sum()
    rows = {name: site["rows"]["value"] for name, site in sites.items()}
    assert rows == {"north": 300, "all": 300, "young": young}


def test_cells_keep_their_values(tmp_path, monkeypatch):
    monkeypatch.setattr("copac.player.tables.database.BLOCK_CELLS", 10)
    path = tmp_path / "odd name?#%20.db"
    rows = """(NULL, 9007199254740992, x'01', 1.234, '50%:a'), (NULL, NULL, x'02', 950, 'b'),
        (1.234, 9007199254740993, x'01', '7', '50%:a'), (950, 9007199254740992, NULL, NULL, NULL)"""
    execute(path, f"CREATE TABLE t (late, person, raw, mixed, word); INSERT INTO t VALUES {rows}")
    url = sqlalchemy.URL.create("sqlite", database=str(path))
    query = "SELECT *, word LIKE '50%:a' AS matches FROM t"
    table = read(url, query, group="person", keep=["raw"])
    np.testing.assert_equal(table.columns["late"].values, [np.nan, np.nan, 1.234, 950])
    np.testing.assert_equal(table.columns["mixed"].values, [1.234, 950, 7, np.nan])
    np.testing.assert_equal(table.columns["matches"].values, [1, 0, 1, np.nan])
    assert table.columns["raw"].codes.tolist() == [0, 1, 0, -1]
    assert table.subjects.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM patients RETURNING *",
        "DROP TABLE patients",
        "SELECT 1; DELETE FROM patients",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
    ],
)
def test_a_query_cannot_write(north, query):
    before = north.read_bytes()
    with pytest.raises(InputError, match="the query"):
        read(f"sqlite:///{north}", query)
    assert north.read_bytes() == before


def test_a_missing_database_is_not_made(tmp_path):
    with pytest.raises(UnreachableError, match=r"typo\.db: cannot connect"):
        read(f"sqlite:///{tmp_path}/typo.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("table", "query", "message"),
    [
        ("sqlite:///{}", None, "needs --query"),
        ("sqlite:///{}", "SELECT * FROM people", "the query failed: no such table: people"),
        ("sqlite:///{}", f"{EVERYTHING} WHERE 0", "it has no rows"),
        ("{}", None, "give it as sqlite:///"),
        ("{}", EVERYTHING, "--query needs a URL"),
        ("oracle+cx_oracle://127.0.0.1/x", EVERYTHING, "install its driver.*cx_Oracle"),
        ("postgres://127.0.0.1/x", EVERYTHING, "its URL cannot be used"),
    ],
)
def test_a_mistake_is_named(north, table, query, message):
    with pytest.raises(InputError, match=message):
        read(table.format(north), query)


def test_a_change_is_noticed_but_another_order_is_none(north):
    options = SiteOptions(label="disease", query=f"{EVERYTHING} ORDER BY random()")
    table = TableFile("north", f"sqlite:///{north}", options)
    first = table.source
    assert table.current() is first
    execute(north, "UPDATE patients SET visits = visits + 1 WHERE rowid = 7")
    second = table.current()
    assert second is not first and table.current() is second
    execute(north, "INSERT INTO patients SELECT * FROM patients WHERE rowid IN (1, 1, 2)")
    assert table.current().rows == 302
    execute(north, "ALTER TABLE patients RENAME visits TO stays")
    assert "stays" in table.current().table.columns


def test_a_table_that_cannot_be_read_is_tried_again(north, caplog):
    table = TableFile("north", f"sqlite:///{north}", SiteOptions(label="", query=EVERYTHING))
    away = north.rename(north.with_suffix(".away"))
    with pytest.raises(InputError, match=r"^its database cannot be reached just now: see its"):
        table.current()
    away.rename(north)
    execute(north, "UPDATE patients SET disease = NULL; ALTER TABLE patients RENAME TO other")
    with pytest.raises(InputError, match=r"^its table cannot be read just now"):
        table.current()
    assert "no such table" in str(caplog.records[-1].reason)
    execute(north, "ALTER TABLE other RENAME TO patients")
    assert not table.current().table.columns["disease"].filled.any()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg://me:hunter2@{}/db",
        "postgresql+psycopg://me@{}/db?password=hunter2",
        "postgresql+psycopg://me:hunter2@{}/db?sslmode=hunter2",  # which the driver quotes
        "postgresql+psycopg://me:x@hunter2@{}/db",
        "postgresql+psycopg://me@{}/db?password=x@hunter2",
        "postgresql+psycopg://me:hunter2/db",
        "postgresql:/me:hunter2@{}/db",
        "jdbc:postgresql://{}/db?password=hunter2",
        "nosuch://me:hunter2@{}/db",
    ],
)
@pytest.mark.parametrize("given_as", [str, Path, "north={}".format])
def test_no_error_quotes_a_password(url, given_as, caplog):
    table = given_as(url.format(f"127.0.0.1:{free_port()}"))
    with pytest.raises(CopacError) as raised:
        copac.describe([table], query=EVERYTHING, in_process=True)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


@given(st.text("@:/?#%& a", max_size=6), st.booleans())
def test_a_url_is_shown_without_its_password_or_refused(marks, escaped):
    password = f"hun{marks}ter"
    url = f"postgresql://me:{quote(password, safe='') if escaped else password}@host:1/db"
    if "@" in password and not escaped:
        with pytest.raises(InputError, match="%40"):
            Database(url, EVERYTHING)
    else:
        assert str(Database(url, EVERYTHING)) == "postgresql://host:1/db"


def test_a_database_in_a_studys_place_is_shown_without_its_password(cli, tmp_path):
    done = cli("study", "postgresql://me:hunter2@127.0.0.1/db", "a.csv", "--out", tmp_path)
    assert done.returncode == 2 and "me:***@127.0.0.1" in done.stderr


@pytest.mark.parametrize("url", ["me:hunter2@127.0.0.1/db", "me@127.0.0.1/db?password=hunter2"])
def test_a_surplus_database_is_shown_without_its_password(cli, url):
    done = cli("inspect", "a.csv", f"postgresql://{url}", "--label", "y")
    assert done.returncode == 2 and "extra argument" in done.stderr
    assert "***" in done.stderr and "hunter2" not in done.stderr


def test_a_database_in_the_models_place_is_not_quoted(cli):
    done = cli("predict", "postgresql://me:hunter2@127.0.0.1/db", "model.json")
    assert done.returncode == 2 and "model file comes first" in done.stderr
    assert "hunter2" not in done.stderr


def test_sites_and_their_queries_are_named():
    url = "postgresql://me@host/ehr?sslmode=require"
    tables = name_files(["a=b.csv", url, f"St Mary={url}", "sqlite:///x/east.db"])
    assert list(tables) == ["a=b", "ehr", "St Mary", "east"]
    with pytest.raises(InputError, match="two sites would be named 'ehr'"):
        name_files([url, "ehr.csv"])
    shared, own = "SELECT * FROM t WHERE a=1", "SELECT a=1 FROM t"
    queries = queries_by_site([f"St Mary={own}", shared], tables)
    assert queries == {"ehr": shared, "St Mary": own, "east": shared}
    with pytest.raises(InputError, match="twice"):
        queries_by_site(["SELECT * FROM t", "WHERE age > 17"], tables)
