"""A player or a center resumes a job on a machine that computes other last bits."""

import asyncio
import platform
from contextlib import closing

import numpy as np
import pytest

from copac.center.runtime.store import Store
from copac.center.sites import Sites
from copac.common import pb
from copac.common.errors import CopacError
from copac.player.privacy import keystream
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.releases import Sum
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from tests import harness
from tests.processes import until

NOISED = {"model": "linear", "steps": 3}
EXACT = {**NOISED, "privacy": "exact"}
ROWS = {"learner": "adaboost", "model": "stump", "steps": 3, "sample": 20}


@pytest.fixture
def other_arithmetic(monkeypatch):
    """From its call on, every sum and all noise differ, by enough to show on any grid."""

    def total(self, *bounds, real=Sum.total):
        return real(self, *bounds) * 1.001

    def change():
        monkeypatch.setattr(Sum, "total", total)
        monkeypatch.setattr(keystream, "normal", lambda *a, real=keystream.normal: 1.01 * real(*a))

    return change


def recorded(member, **settings):
    """Runs a job beside a second site, and returns each batch that `member` got with its answer."""
    exchanges = []

    def answer(frame):
        exchanges.append((frame, Player.answer(member, frame)))
        return exchanges[-1][1]

    member.answer = answer
    harness.run([member, harness.player("south", harness.table(1), share_rows=None)], **settings)
    return exchanges


def numbers_in(answer):
    return [reply for reply in harness.replies(answer) if isinstance(reply, pb.Addend | pb.Numbers)]


@pytest.mark.parametrize("settings", [NOISED, EXACT], ids=["noised", "exact"])
def test_a_replay_repeats_every_number_and_costs_nothing(north, other_arithmetic, settings):
    member = north(privacy="exact")
    exchanges = recorded(member, **settings)
    spent = member.state.totals.spent
    assert sum(len(numbers_in(answer)) for _, answer in exchanges) > 5

    other_arithmetic()
    member = north(privacy="exact")
    for batch, answer in exchanges:
        again = member.answer(batch)
        assert not again.answer.replies[0].HasField("refusal")
        assert numbers_in(again) == numbers_in(answer)
    assert member.state.totals.spent == spent


def test_an_identical_job_repeats_its_figures_and_costs_nothing(north, other_arithmetic, tmp_path):
    with closing(State(tmp_path / "south")) as state:
        group = [north(), harness.player("south", harness.table(1), state)]
        first = harness.run(group, **NOISED)
        spent = [member.state.totals.spent for member in group]
        other_arithmetic()
        second = harness.run(group, **NOISED)
        assert not any(site["lost"] for site in second["sites"].values())
        assert second["metrics"] == first["metrics"]
        assert [member.state.totals.spent for member in group] == spent


def test_a_replay_that_draws_other_rows_is_refused_and_the_first_cause_stays(north, monkeypatch):
    exchanges = recorded(north(share_rows=None), **ROWS)

    def share(self, split, draw, real=Allowance.share):
        return real(self, split, draw[::-1])

    monkeypatch.setattr(Allowance, "share", share)
    member = north(share_rows=None)
    *earlier, (last, _) = exchanges
    for batch, _ in earlier:
        batch.batch.answered = True
        assert member.answer(batch) is None
    (refusal,) = harness.replies(member.answer(last))
    assert "gave another answer than before" in refusal.reason


@pytest.mark.parametrize(("error", "goes_on"), [(1e-11, True), (0.1, False)])
def test_a_center_goes_on_if_its_posts_differ_only_by_rounding(monkeypatch, error, goes_on):
    settings = {"kind": "regression", "family": "logistic", "columns": ["a", "b"]}
    expected = harness.run(harness.players(2), **settings)["coefficients"]

    def ask(self, query, *terms, real=Sites.sum):
        if isinstance(query, pb.Derivatives):
            query.coefficients[:] = [value * (1 + error) for value in query.coefficients]
        return real(self, query, *terms)

    def derivatives_asked(store, job):
        return len(harness.messages(store.entries(job, with_rows=True), "asked", pb.Derivatives))

    async def with_a_restart(store, group):
        async with harness.bench(*group, store=store) as running:
            job = running.submit(2, **settings)
            while derivatives_asked(store, job) < 3:
                await asyncio.sleep(0)
        monkeypatch.setattr(Sites, "sum", ask)
        async with harness.bench(*group, store=store) as running:
            return await running.finish(job)

    restarted = with_a_restart(Store(), harness.players(2))
    if goes_on:
        found = [term["estimate"] for term in asyncio.run(restarted)["coefficients"]]
        assert found == pytest.approx([term["estimate"] for term in expected], rel=1e-6)
    else:
        with pytest.raises(CopacError, match="would not have written its log"):
            asyncio.run(restarted)


@pytest.fixture
def older_processor(monkeypatch):
    """From its call on, new processes use the kernels of a processor without AVX."""
    if platform.machine() != "x86_64":
        pytest.skip("the kernels are named for x86-64")

    def change():
        found = np.show_config("dicts")["SIMD Extensions"]["found"]
        monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
        monkeypatch.setenv("NPY_DISABLE_CPU_FEATURES", " ".join(found))

    return change


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["west", "center"])
@pytest.mark.parametrize("privacy", ["standard", "exact"])
def test_a_job_goes_on_after_a_restart_with_other_kernels(
    processes, clinics, older_processor, victim, privacy
):
    names = ["north", "west"]
    processes.center()
    for name in names:
        processes.player(name, clinics[name], "--privacy", "exact")
    job = processes.submit(2, privacy=privacy)
    until(lambda: processes.job(job)["step"] > 5)
    processes.kill(victim)
    older_processor()
    processes.start(victim)
    report = processes.finish(job)
    assert not any(site["lost"] for site in report["sites"].values())
    assert report["totals"]["bytes_repeated"] > 0

    spent = []
    for name in names:
        processes.kill(name)
        with closing(State(processes.folder / name)) as state:
            spent.append(state.totals.spent)
    assert spent[0] == pytest.approx(spent[1]) and spent[0] <= 1
    assert (spent[0] > 0) == (privacy == "standard")
