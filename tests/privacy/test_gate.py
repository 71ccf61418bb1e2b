"""The gate's rules, each tried on a release that a test hands to it."""

import numpy as np
import pytest

from copac.common import pb
from copac.common.data import blocks
from copac.common.data.rows import Rows
from copac.common.errors import CopacError
from copac.common.protocol import subsets
from copac.common.protocol.envelope import wrap
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.privacy.accountant import Accountant
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.gate import Gate, JobGuards, Outbox
from copac.player.privacy.history import PostHistory
from copac.player.privacy.masks import Masks
from copac.player.privacy.releases import Sum
from copac.player.runtime.state import State
from tests import harness

PLAN = pb.Plan(each=["Histogram"], sums=["CountScores"])


def masks(name):
    return Masks(name=name, job="job", key=name.encode(), table_digest=b"table", signer=None)


@pytest.fixture
def state():
    return State()


@pytest.fixture
def guards(state):
    state.begin("job")
    ledger = state.ledger("job", b"table")
    return JobGuards(
        options=SiteOptions(),
        masks=masks("north"),
        history=PostHistory(b"start"),
        accountant=Accountant(bytes(32), ledger, limit=2),
        allowance=Allowance(0, ledger),
        outbox=Outbox(audit=None),
    )


def sent(guards, gate, query, release, share=0):
    """Returns the reply that leaves when a query's handler gives this release."""
    post = query if isinstance(query, pb.Post) else wrap(query, pb.Post)
    post.terms.CopyFrom(pb.Terms(bound=1, share=share))
    gate.observe(post)
    gate.release(post, lambda: release)
    guards.outbox.end_batch(guards.accountant)
    (reply,) = harness.replies(guards.outbox.answer(pb.Frame(), wanted=True))
    return reply


def minus_one_each(count, **grouping):
    rows = Rows(None, np.zeros((count, 1)), np.zeros(count))
    return Sum(rows, -np.ones((count, 1)), **grouping)


@pytest.mark.parametrize(
    "release", [minus_one_each(2), minus_one_each(22, groups=np.arange(22) // 10, size=3)]
)
def test_a_withheld_sum_does_not_keep_its_sign(guards, release):
    gate = Gate(guards, PLAN, TrainSettings(privacy="exact"), 0)
    withheld = sent(guards, gate, pb.Histogram(), release).values[-1]
    assert withheld == 0 and not np.signbit(withheld)


def test_small_groups_are_withheld_from_a_sum_that_is_made_in_blocks(guards, monkeypatch):
    monkeypatch.setattr(blocks, "SIZES", blocks.BlockSizes(cells=0, fewest_rows=7, most_rows=7))
    groups = np.repeat([0, 1, 2], [40, 30, 2])
    whole = minus_one_each(len(groups), groups=groups, size=3)

    def of_block(which, rows):
        return Sum(rows, whole.terms[which], groups=groups[which], size=3)

    in_blocks = Sum.by_blocks(whole.rows, of_block, is_grouped=True)
    gate = Gate(guards, PLAN, TrainSettings(privacy="exact"), 0)
    assert in_blocks.total().ravel().tolist() == [-40, -30, -2]
    assert sent(guards, gate, pb.Histogram(), in_blocks).values == [-40, 0, 0]


def test_a_sum_of_held_out_rows_cannot_take_a_charge_off_the_ledger(guards, state):
    gate = Gate(guards, PLAN, TrainSettings(privacy="standard"), 0)
    keys = [masks(name).introduction().public for name in ("north", "south")]
    members = pb.Members(names=["north", "south"], keys=keys, tables=[b"table"] * 2)
    for post in (members, subsets.to_wire({0: 1, 1: 1}), pb.Agree()):
        gate.observe(wrap(post, pb.Post))
    closing = wrap(pb.CountScores(), pb.Post)
    closing.grid.CopyFrom(pb.Grid(step=1, bits=8, serial=1))
    for share in (-5, 0):
        with pytest.raises(CopacError, match="no share of the privacy budget"):
            sent(guards, gate, closing, minus_one_each(9), share=share)
    sent(guards, gate, pb.Histogram(), minus_one_each(9), share=0.5)
    assert state.totals.spent == 0.5


def test_each_gate_of_a_job_has_its_own_budget_and_all_share_the_limit(guards, state):
    settings, answers = TrainSettings(privacy="standard"), []
    for stage in range(2):
        gate = Gate(guards, PLAN, settings, stage)
        answers.append(sent(guards, gate, pb.Histogram(), minus_one_each(9), share=0.75))
        with pytest.raises(CopacError, match="past the job's privacy budget"):
            sent(guards, gate, pb.Histogram(), minus_one_each(9), share=0.75)
    assert state.totals.spent == 1.5 and answers[0] != answers[1]
    with pytest.raises(CopacError, match="past --privacy-limit 2"):
        Gate(guards, PLAN, settings, 2)
