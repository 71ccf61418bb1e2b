"""What holds over a player's jobs: its ledger, the guard on nearly equal tables, its secret."""

import asyncio
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

from benchmarks.audit.jobs import audit, dealt, subtract
from benchmarks.cases import read_case
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import InputError
from copac.common.protocol.envelope import unwrap
from copac.player.privacy.accountant import AnswerRecord
from copac.player.privacy.budget import Cost
from copac.player.privacy.near_tables import keyed, nearly_equal, sketch_of
from copac.player.privacy.secret import load_secret
from copac.player.runtime.state import State
from tests import harness

DEPLOYED = replace(harness.LOCAL, privacy_limit=2)
QUICK = {"model": "linear", "steps": 3}


def test_the_ledger_adds_up_through_edits_and_restarts_and_a_repeat_is_free(tmp_path):
    def job(rows=300, **settings):
        with closing(State(tmp_path)) as state:
            first = harness.player("a", harness.table(0)[:rows], state, policy=DEPLOYED)
            harness.run([first, harness.player("b", harness.table(1))], **QUICK, **settings)
            return state.latest_model, state.ledger("", b"").spent()

    model, spent = job()
    assert 0.9 < spent <= 1 and job() == (model, spent)
    assert 1.8 < job(rows=299)[1] <= 2
    with pytest.raises(InputError, match="past --privacy-limit 2"):
        job(seed=1)
    assert job()[0] == model


@pytest.mark.parametrize("privacy", ["standard", "strict"])
@pytest.mark.parametrize("kind", ["train", "evaluate"])
def test_neither_a_crash_nor_a_repeat_changes_a_result_or_spends_more(kind, privacy):
    def players(states):
        frames = harness.tables(2, 600).items()
        return [
            harness.player(name, frame, states[name], policy=DEPLOYED) for name, frame in frames
        ]

    def outcome(report, states):
        figures = report["metrics"], report["calibration"]
        assert report["calibration"]  # at `strict`, noise can outweigh any one of the metrics
        return figures, [(s.latest_model, s.totals.spent) for s in states.values()]

    job = {"privacy": privacy, **QUICK}
    if kind == "evaluate":
        (trainer,) = harness.players(1)
        harness.run([trainer], privacy="exact", **QUICK)
        job = {"privacy": privacy, "kind": kind, "model_file": trainer.state.latest_model}
    calm, crashed = ({"site0": State(), "site1": State()} for _ in range(2))
    store = Store()
    report = harness.run(players(calm), store, **job)
    expected = outcome(report, calm)
    length = store.last_position(report["job"])

    async def with_crashes(store):
        async with harness.bench(store=store) as running:
            name = running.submit(2, **job)
        for moment in (0.4, 0.7):
            async with harness.bench(*players(crashed), store=store) as running:
                await running.reach(name, moment * length)
                assert not store.status(name)
        async with harness.bench(*players(crashed), store=store) as running:
            return await running.finish(name)

    assert calm["site0"].totals.spent > 0
    assert outcome(asyncio.run(with_crashes(Store())), crashed) == expected
    assert outcome(harness.run(players(calm), **job), calm) == expected


def test_a_batch_is_in_the_ledger_whole_or_not_at_all():
    state = State()
    state.begin("job")
    ledger = state.ledger("job", b"table")
    answers = [
        AnswerRecord(
            number=n, digest=bytes([n]), seal=b"seal", cost=Cost(0.4, parts=(pb.PART_TRAINING,))
        )
        for n in range(3)
    ]
    with pytest.raises(InputError, match="past --privacy-limit 1"):
        ledger.record(answers, 1)
    assert ledger.spent() == 0 and not ledger.knows(bytes([0]))
    ledger.record(answers[:2], 1)
    assert ledger.spent() == pytest.approx(0.8)


def test_a_strict_job_costs_less_than_a_standard_one():
    group = harness.players(3, 2000, policy=DEPLOYED)
    harness.run(group, privacy="strict", **QUICK)
    assert 0.05 < group[0].state.ledger("", b"").spent() < 0.12


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        (lambda t: t, True),
        (lambda t: t[::-1], True),
        (lambda t: t[5:], True),
        (lambda t: t[4:], False),
        (lambda t: t.assign(label=t.label.mask(t.index == 7, "maybe")), False),
    ],
)
def test_a_deployed_player_gives_no_exact_figures_of_two_nearly_equal_tables(change, allowed):
    state = State()

    def job(frame, level="exact"):
        return harness.run([harness.player("a", frame, state, policy=DEPLOYED)], privacy=level)

    job(harness.table(0))
    if not allowed:
        with pytest.raises(InputError, match="fewer than 5 subjects"):
            job(change(harness.table(0)))
    assert job(change(harness.table(0)), "exact" if allowed else "standard")["state"] == "done"


def test_a_job_that_sends_rows_has_exact_figures_and_so_is_guarded_at_standard_too():
    state, policy = State(), replace(DEPLOYED, privacy_limit=9)

    def job(frame):
        member = harness.player("a", frame, state, policy=policy, share_rows=None)
        return harness.run([member], privacy="standard", learner="pooled", model="stump")

    job(harness.table(0))
    with pytest.raises(InputError, match=r"fewer than 5 subjects.*--learner relay"):
        job(harness.table(0)[1:])


def test_the_guard_recalls_every_exact_job_and_is_off_where_no_accounts_are_kept():
    def jobs(policy):
        state = State()
        for frame in (harness.table(0), harness.table(1), harness.table(0)[1:]):
            member = harness.player("a", frame, state, policy=policy)
            harness.run([member], kind="describe", privacy="exact")

    jobs(harness.LOCAL)
    with pytest.raises(InputError, match=r"fewer than 5 subjects.*--approve routine"):
        jobs(DEPLOYED)


@pytest.mark.parametrize("subjects", [20, 100_000])
@pytest.mark.parametrize(
    ("removed", "added", "near"),
    [(0, 0, False), (1, 0, True), (0, 4, True), (4, 4, True), (5, 0, False), (5, 5, False)],
)
def test_a_small_sketch_counts_the_subjects_that_changed(subjects, removed, added, near):
    hashes = keyed(np.arange(subjects + added, dtype=np.uint64), bytes(32))
    before, now = sketch_of(hashes[:subjects]), sketch_of(hashes[removed:][::-1])
    assert nearly_equal(before, now, 5) == near and len(now) == 4096


@pytest.mark.parametrize(("level", "same"), [("exact", True), ("standard", False)])
def test_the_secret_shapes_the_digest_and_every_model_but_an_exact_one(level, same):
    found = []
    for secret in (bytes(32), bytes(range(32))):
        group = harness.players(policy=replace(harness.LOCAL, secret=secret))
        harness.run(group, privacy=level, **QUICK)
        found.append((group[0].hello().hello.fingerprint, harness.models(group)))
    assert found[0][0] != found[1][0]
    assert (found[0][1] == found[1][1]) == same


def test_a_secret_is_made_once_and_a_weak_one_is_refused(tmp_path):
    assert load_secret(None, tmp_path) == load_secret(None, tmp_path) != bytes(32)
    (path := tmp_path / "secret").chmod(0o644)
    with pytest.raises(InputError, match="other users can read"):
        load_secret(str(path))
    path.write_bytes(b"short")
    with pytest.raises(InputError, match="has 5 bytes, and needs 32"):
        load_secret(str(path))


def test_the_center_erases_the_replies_when_a_job_ends(tmp_path):
    sent, group = [], harness.players()
    group[0].audit = lambda job, position, exchanges: sent.extend(e.sent for e in exchanges)
    with closing(Store(tmp_path)) as store:
        job = harness.run(group, store, **QUICK)["job"]
        kept = [
            e.replied
            for e in store.entries(job, with_rows=True)
            if e.sites == ["site0"] and e.replied.ByteSize()
        ]
    erased = [(reply.erased.kind, reply.erased.bytes) for reply in kept]
    assert erased == [(type(unwrap(r)).__name__, r.ByteSize()) for r in sent]
    disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    parts = [reply.addend.words for reply in sent if len(reply.addend.words) > 16]
    assert parts and not any(words in disk for words in parts)


@pytest.mark.slow
def test_the_audits_attacker_solves_exact_sums_and_not_noised_ones(case):
    train, test = dealt(*read_case(case("stroke")), 4, 2000, 0)
    noised, exact = audit(train, test, 0), audit(train, test, 0, False, privacy="exact", steps=100)
    assert noised["training"] < 0.04 and noised["held_out"] < 0.04 and noised["found"] < 0.15
    assert exact["training"] > 0.1
    assert not any(subtract(train, trial, "label") == 1 for trial in range(5))


@pytest.mark.slow
def test_noised_trees_stop_before_they_tell_an_attacker_much():
    x, y = make_classification(12_000, 12, n_informative=6, flip_y=0.25, random_state=1)
    frame = pd.DataFrame(x).add_prefix("x").assign(label=y)
    gains = []
    for seed in range(3):
        tables = dealt({"": frame[:8000]}, {"": frame[8000:]}, 4, None, seed)
        found = audit(*tables, seed, False, model="trees")
        gains.append(found["training"])
    assert np.mean(gains) < 0.045
