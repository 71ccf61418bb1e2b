"""Replays a job's posts to a site whose table has one subject more or fewer."""

import asyncio
import math
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from copac.common import pb
from copac.common.protocol import levels
from copac.common.protocol.convert import settings_to_wire
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.plan import QUERIES
from copac.common.settings.jobs import job_settings
from copac.common.settings.study import StudySettings
from copac.player.privacy import gate
from copac.player.privacy.accountant import Accountant
from copac.player.runtime.player import Player
from tests import harness

ROUNDING = 1e-3  # sums are added up in single precision


@dataclass
class NoisedSum:
    query: str
    exact: np.ndarray  # before its noise
    bound: float
    deviation: float  # of the noise that no other site knows


@dataclass
class Conduct:
    """All that a site did in a job."""

    replies: list[pb.Reply] = field(default_factory=list)
    sums: list[NoisedSum] = field(default_factory=list)
    spent: float = 0.0


class Recorder(Player):
    def __init__(self, *args):
        super().__init__(*args)
        self.frames = []

    def answer(self, frame):
        self.frames.append(deepcopy(frame))
        return super().answer(frame)


def posts_of(tables, settings, options):
    """Runs a job, and returns the frames that its first site got."""
    group = [harness.player(name, tables[name], kind=Recorder, **options) for name in tables]

    async def job():
        async with harness.bench(*group) as running:
            kind = settings.get("kind")
            chosen = StudySettings(analyses=settings["analyses"]) if kind == "study" else None
            wire = settings_to_wire(chosen or job_settings(**settings))
            request = pb.SubmitRequest(settings=wire, sites=len(group))
            await running.finish(running.center.submit(request))

    asyncio.run(job())
    return group[0].frames


def conduct(frames, name, table, outline_of, options, state=None):
    """Replays frames to a site that holds `table`, and has the keyed digest of another."""
    member = harness.player(name, table, state, **options)
    outline = harness.source(outline_of, name, **options)
    member.source.fingerprint = outline.fingerprint
    found = Conduct()
    asked = []

    def release(self, post, compute, real=gate.Gate.release):
        asked.append(post)
        real(self, post, compute)

    def record(exact, deviation):
        post = asked[-1]
        bound = post.terms.bound * max(post.terms.subject_rows, 1)
        name = type(unwrap(post)).__name__
        if QUERIES[name].reply == "Offer":  # the counts by which `strict` names categories
            bound = math.inf  # the site sets it, so only the ledger's charge is checked
        found.sums.append(NoisedSum(name, exact, bound, deviation))

    def noise_for(self, exact, charge, real=Accountant.noise_for):
        record(exact, charge.deviation)
        return real(self, exact, charge)

    def masked(self, values, post, charge, real=gate.Gate._masked):
        sites = self._guards.masks.sites
        record(values, charge.deviation * math.sqrt(max(sites - 1, 1)))
        return real(self, values, post, charge)

    with (
        patch.object(gate.Gate, "release", release),
        patch.object(gate.Gate, "_masked", masked),
        patch.object(Accountant, "noise_for", noise_for),
    ):
        for frame in frames:
            answer = member.answer(deepcopy(frame))
            if answer:
                found.replies.extend(answer.answer.replies)
    found.spent = member.state.ledger(frames[0].job, outline.fingerprint).spent()
    return found


def without_noised_numbers(reply):
    """Returns a reply's bytes, with the noised numbers in it left as their count."""
    message = unwrap(reply)
    if isinstance(message, pb.Offer):  # the outline, which a test of its own holds fixed
        return "Offer", 0
    if isinstance(message, pb.Addend):
        return "Addend", len(message.words)
    if isinstance(message, pb.Numbers):
        return "Numbers", len(message.values)
    return type(message).__name__, message.SerializeToString(deterministic=True)


def faults(one, other):
    """Lists the ways in which two neighbours' conduct breaks the guarantee."""
    found = []
    for mine, theirs in zip(one.replies, other.replies, strict=False):
        if without_noised_numbers(mine) != without_noised_numbers(theirs):
            found.append(f"a reply differs: {str(mine)[:200]} and {str(theirs)[:200]}")
    if len(one.replies) != len(other.replies) or len(one.sums) != len(other.sums):
        return [*found, "the number of replies differs"]

    squares = defaultdict(float)
    for mine, theirs in zip(one.sums, other.sums, strict=True):
        if mine.exact.shape != theirs.exact.shape and mine.bound == math.inf:
            continue  # a new category, whose name only passes its threshold within δ
        move = float(np.linalg.norm(mine.exact - theirs.exact))
        if move > mine.bound * (1 + ROUNDING):
            found.append(f"{mine.query} moved by {move / mine.bound:.3g} times its bound")
        if not mine.deviation:
            found.append(f"{mine.query} got no noise")
        else:
            squares[mine.query] += (move / mine.deviation) ** 2
    charged = one.spent * levels.STANDARD_MU**2
    if sum(squares.values()) > charged * (1 + ROUNDING) or one.spent != other.spent:
        found.append(f"the ledger charged {charged:.3g} for moves of {dict(squares)}")
    return found
