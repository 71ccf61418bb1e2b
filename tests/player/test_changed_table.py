"""A player lets go of its table before it reads a changed one, so it needs no room for two."""

import weakref
from contextlib import closing

import pytest

from copac.common.errors import CopacError, InputError
from copac.common.settings.site import SiteOptions
from copac.player.runtime import table_file
from copac.player.runtime.deployed import open_player
from tests import harness

pytestmark = pytest.mark.slow

JOBS = [{"model": "linear", "steps": 1}, {"kind": "describe", "privacy": "exact"}]


@pytest.fixture
def north(tmp_path):
    harness.table(0, 200).to_csv(tmp_path / "north.csv", index=False)
    options = SiteOptions(label="label")
    player = open_player("north", tmp_path / "north.csv", options, harness.LOCAL, tmp_path / "n")
    with closing(player.state):
        yield player


def run(north, **job):
    return harness.run([north, harness.player("south", harness.table(1, 200))], **job)


@pytest.mark.parametrize("job", JOBS, ids=str)
def test_the_old_table_is_gone_when_the_new_one_is_read(north, tmp_path, monkeypatch, job):
    run(north, **job)
    old_column, load, was_held = weakref.ref(north.source.table.columns["a"]), table_file.load, []

    def watched_load(*arguments, **options):
        was_held.append(old_column() is not None)
        return load(*arguments, **options)

    monkeypatch.setattr(table_file, "load", watched_load)
    harness.table(2, 300).to_csv(tmp_path / "north.csv", index=False)
    run(north, **job)
    assert was_held == [False] and north.source.rows == 300


def test_a_table_that_is_put_back_after_a_failed_reading_is_read_again(north, tmp_path):
    path = tmp_path / "north.csv"
    content, hello = path.read_bytes(), north.hello().hello
    path.write_bytes(b"")
    with pytest.raises(CopacError, match="its table cannot be read just now"):
        run(north, **JOBS[0])
    assert north.hello().hello.fingerprint == hello.fingerprint
    with pytest.raises(InputError, match="its table cannot be read just now"):
        north.source.offer(None, 0)

    path.write_bytes(content)
    assert not run(north, **JOBS[0])["sites"]["north"]["lost"]
