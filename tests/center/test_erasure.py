"""An ended job's replies leave no trace in the store's files."""

import random
from contextlib import closing

import pytest

from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.common import pb

ENDING, RUNNING = "a" * 12, "b" * 12
MARKS = {ENDING: b"<ending>", RUNNING: b"<goeson>"}


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.glob("center.sqlite*"))


def reply(job, position, draws):
    repeats = draws.choice([2, 10, 40, 150, 400, 1500])  # from a few bytes to several pages
    words = MARKS[job] * draws.randint(repeats, 2 * repeats)
    return pb.Entry(position=position, sites=["a"], replied=pb.Reply(addend=pb.Addend(words=words)))


@pytest.mark.parametrize("seed", range(50))
def test_replies_are_erased_when_jobs_interleave(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("copac.center.runtime.store.ERASED_AT_ONCE", 10 + 3 * seed)
    draws = random.Random(seed)
    written = {ENDING: [], RUNNING: []}
    with closing(Store(tmp_path)) as store:
        for job in draws.sample(list(written), 2):
            store.add_job(pb.SubmitRequest(job=job))
            store.start_job(job, [pb.Hello(name="a")])
        for job in draws.choices(list(written), k=200):
            written[job].append(reply(job, len(written[job]) + 1, draws))
            store.append(job, written[job][-1:], [])
        assert MARKS[ENDING] in contents(tmp_path)

        store.end_job(pb.JobStatus(job=ENDING, state="cancelled"), None)
        store.flush()
        assert contents(tmp_path).count(MARKS[ENDING]) == 0
        assert list(store.entries(RUNNING, with_rows=True)) == written[RUNNING]


def test_an_erasure_that_a_crash_cut_short_is_finished_at_the_next_start(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.add_job(pb.SubmitRequest(job=ENDING))
        store.start_job(ENDING, [pb.Hello(name="a")])
        store.append(ENDING, [reply(ENDING, 1, random.Random(0))], [])
        store.end_job(pb.JobStatus(job=ENDING, state="cancelled"), None)
    assert MARKS[ENDING] in contents(tmp_path)
    with closing(Store(tmp_path)) as store:
        Center(store)
        assert MARKS[ENDING] not in contents(tmp_path)
