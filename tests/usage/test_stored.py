"""What a release stored opens, whole, in every later one. tests/stored/ is never rewritten."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import copac
from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.common.settings.site import SiteOptions
from copac.deploy import upkeep
from copac.deploy.site import print_jobs
from copac.player.privacy.policy import Policy
from copac.player.runtime.deployed import open_player
from copac.player.runtime.state import State
from copac.reports.data import report_data
from copac.reports.page.render import render
from tests import harness
from tests.stored.make import ALLOWANCE, blackboard, make

STORED = Path(__file__).parents[1] / "stored"
RELEASES = sorted(folder.parent for folder in STORED.glob("*/center"))


@pytest.fixture(scope="module", params=[*RELEASES, None], ids=lambda p: p.name if p else "today")
def release(request, tmp_path_factory):
    """Each release's folder, and the one that this code would store."""
    if request.param is None:
        make(folder := tmp_path_factory.mktemp("today") / "stored")
    return request.param or folder


@pytest.fixture
def stored(release, tmp_path):
    """A copy of two sites' three jobs, whose models are a forest, a vote and a linear one."""
    copy = Path(shutil.copytree(release, tmp_path / "stored"))
    for secret in copy.glob("*/secret"):
        secret.chmod(0o600)  # which git does not keep
    return copy


def test_models_predict_as_they_did(stored):
    rows = pd.read_csv(stored / "north.csv")[:20]
    expected = json.loads((stored / "expected.json").read_text())
    for job, then in expected.items():
        model = copac.load(stored / "north" / "models" / f"{job}.json")
        np.testing.assert_allclose(model.predict_proba(rows)[:, 1], then["yes"], atol=1e-6)
        assert model.certificate["error_bound"] == then["error_bound"]


def test_the_centers_store_keeps_its_jobs_reports_and_blackboards(stored):
    expected = json.loads((stored / "expected.json").read_text())
    with closing(Store(stored / "center")) as store:
        jobs = Center(store).status().jobs
        assert [(job.job, job.state) for job in jobs] == [(job, "done") for job in expected]
        for job, then in expected.items():
            report = report_data(store.report(job))
            assert report["totals"].items() >= then["totals"].items()
            entries = list(store.entries(job, with_rows=False))
            for message in (*entries, store.report(job), store.status(job)):
                size = message.ByteSize()
                message.DiscardUnknownFields()
                assert message.ByteSize() == size
            assert "error is at most" in render(report)
            assert blackboard(store, job) == then["blackboard"]


def test_a_players_allowance_stays_spent(stored, capsys):
    options, folder = SiteOptions(share_rows=ALLOWANCE), stored / "north"
    north = open_player("north", stored / "north.csv", options, Policy(b""), folder)
    with closing(north.state) as state:
        print_jobs(state, folder)
        assert f"{ALLOWANCE} released, 0 left" in capsys.readouterr().out
        south = harness.player("south", harness.table(1), share_rows=None)
        report = harness.run([north, south], learner="pooled", model="stump", seed=7)
        released, count = state.ledger("next", north.source.fingerprint).before()
    assert len(released) == count == ALLOWANCE
    assert report["sites"]["north"]["earlier_jobs"] == 3
    assert upkeep.prune(folder, 0) >= 4


@pytest.mark.parametrize(("kind", "name"), [(Store, "center"), (State, "player")])
def test_a_later_or_damaged_state_is_refused_and_left_alone(kind, name, tmp_path):
    kind(tmp_path).close()
    path = tmp_path / f"{name}.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    for content, message in ((path.read_bytes(), "format version 99"), (b"?" * 999, "damaged")):
        path.write_bytes(content)
        with pytest.raises(copac.InputError, match=message):
            kind(tmp_path)
        assert path.read_bytes() == content


def test_a_regression_of_format_1_predicts_in_the_labels_units():
    rows = pd.read_csv(STORED / "0.1.0-regression" / "rows.csv")
    model = copac.load(STORED / "0.1.0-regression" / "model.json")
    np.testing.assert_allclose(model.predict(rows), rows.predicted, rtol=1e-12)
