"""A broken player never crashes or skews a job, and a broken center never crashes a player."""

import asyncio
import math

import grpc
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from copac.center.runtime.dispatcher import Timeouts
from copac.common import limits, pb
from copac.common.errors import CopacError, InputError
from copac.common.net.channels import dial
from copac.common.net.link import FrameLink
from copac.common.protocol.envelope import wrap
from copac.common.settings.jobs import job_settings
from copac.local.memory import join_in_memory
from copac.player.jobs.handlers import HANDLERS
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.plans import possible_queries
from copac.player.runtime.player import Player
from tests import harness

QUICK = {"steps": 4}


def with_liar(lie, turn, patience=None, **options):
    """Runs a job in which site1's reply number `turn` goes through `lie`."""

    class Liar(Player):
        turns = 0

        def answer(self, frame):
            reply, self.turns = super().answer(frame), self.turns + 1
            return lie(reply) if self.turns == turn else reply

    group = harness.players(share_rows=None)
    group[1] = harness.player("site1", harness.table(1), kind=Liar, share_rows=None)
    return harness.run(group, timeouts=patience, **QUICK | options)


def instead(*replies):
    answer = pb.Answer(replies=replies)
    return lambda frame: pb.Frame(position=frame.position, job=frame.job, answer=answer)


@pytest.mark.parametrize(
    ("reply", "turn", "reason"),
    [
        (pb.Reply(), 3, "empty"),
        (wrap(pb.Verdict(), pb.Reply), 3, "a Verdict in place of"),
        (wrap(pb.TooLarge(), pb.Reply), 3, "a TooLarge in place of"),
        (wrap(pb.Outcome(error=math.nan), pb.Reply), 2, "finite"),
    ],
)
def test_a_malformed_reply_drops_its_site_with_the_reason(reply, turn, reason):
    sites = with_liar(instead(reply), turn)["sites"]
    assert sites["site1"]["lost"]
    assert reason in sites["site1"]["reason"]
    assert sites["site0"]["error"] < 0.4


def test_a_site_that_never_replies_meets_the_steps_deadline():
    sites = with_liar(lambda frame: None, 3, Timeouts(step=2))["sites"]
    assert "no reply within 2 s" in sites["site1"]["reason"]
    assert not sites["site0"]["lost"]


def test_duplicate_and_late_replies_change_nothing(monkeypatch):
    calm = harness.players()
    expected = harness.run(calm, **QUICK)["totals"]
    send, last = FrameLink.send, {}

    async def stutter(link, frame):
        if frame.HasField("answer"):
            await send(
                link, last.get(link, pb.Frame(job=frame.job, position=10**6, answer=frame.answer))
            )
            await send(link, frame)
            last[link] = frame
        await send(link, frame)

    monkeypatch.setattr(FrameLink, "send", stutter)
    group = harness.players()
    totals = harness.run(group, **QUICK)["totals"]
    assert harness.models(group) == harness.models(calm)
    assert totals["bytes_up"] - totals["bytes_repeated"] == expected["bytes_up"]


def garble(message, place, byte):
    data = bytearray(message.SerializeToString())
    data[int(place * (len(data) - 1))] = byte
    try:
        return type(message).FromString(bytes(data))
    except DecodeError:
        return type(message)()


JOBS = st.sampled_from(
    [
        {},
        {"strategy": "all-for-all"},
        {"strategy": "centralized", "learner": "smoothboost", "model": "stump"},
        {"learner": "hard-rows", "model": "linear"},
    ]
)


@pytest.mark.slow
@settings(max_examples=30)
@given(JOBS, st.integers(2, 12), st.floats(0, 1), st.integers(0, 255))
def test_a_garbled_reply_never_ends_the_job(options, turn, place, byte):
    def lie(frame):
        return instead(*garble(frame.answer, place, byte).replies)(frame)

    sites = with_liar(lie, turn, **options)["sites"]
    assert sites["site0"]["error_bound"] is not None


@pytest.mark.slow
@settings(max_examples=30)
@given(JOBS, st.integers(2, 12), st.floats(0, 1), st.integers(0, 255))
def test_a_garbled_post_never_ends_a_player(options, turn, place, byte):
    class Misled(Player):
        turns = 0

        def answer(self, frame):
            self.turns += 1
            if self.turns == turn:
                frame.batch.posts[0].CopyFrom(garble(frame.batch.posts[0], place, byte))
            return super().answer(frame)

    group = harness.players(3, share_rows=None)  # one that is left alone sends no exact sum
    group[1] = harness.player("site1", harness.table(1), kind=Misled, share_rows=None)
    harness.run(group, **QUICK | options)
    group[1].turns = turn
    assert not harness.run(group, strategy="local", model="stump")["sites"]["site1"]["lost"]


@pytest.mark.parametrize("job", ["", "../../escape"])
def test_a_post_outside_a_well_named_job_is_refused(job):
    (member,) = harness.players(1)
    frame = harness.batch(harness.start([pb.Summarize]), pb.Summarize(cuts=9), job=job)
    assert isinstance(*harness.replies(member.answer(frame)), pb.Refusal)


@pytest.mark.parametrize("kind", sorted(HANDLERS, key=str))
@pytest.mark.parametrize("stage", [0, 1, 3])
def test_a_post_out_of_order_is_answered_or_refused_and_meets_no_bug(kind, stage):
    (member,) = harness.players(1, share_rows=None)
    before = [harness.agreement(), pb.Begin(), pb.Reserve(training=50, weight=1)][:stage]
    settings = job_settings(learner="pooled", privacy="exact")
    start = harness.start([getattr(pb, q) for q in possible_queries(settings)], learner="pooled")
    replies = harness.replies(member.answer(harness.batch(start, *before, kind(), pb.Summarize())))
    if (
        HANDLERS[kind][0].__name__
        not in ["Context", "Site", "RelayFit", "Reservoir"][: len(before) + 1]
    ):
        assert "out of turn" in replies[0].reason
    assert isinstance(replies[-1], pb.Offer | pb.Refusal)


def test_a_site_whose_replies_are_too_few_is_dropped():
    sites = with_liar(lambda frame: instead(frame.answer.replies[0])(frame), 3, model="trees")
    assert "does not match the questions" in sites["sites"]["site1"]["reason"]


def test_another_protocol_version_is_refused_with_both_numbers():
    class Newer(Player):
        def hello(self):
            frame = super().hello()
            frame.hello.protocol = 99
            return frame

    async def join():
        async with harness.bench() as running:
            await join_in_memory(running.center, harness.player("a", harness.table(0), kind=Newer))

    with pytest.raises(InputError, match=rf"version 99.*version {limits.PROTOCOL}"):
        asyncio.run(join())


def test_players_past_the_limit_or_with_a_taken_name_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "SITES", 2)

    async def join():
        async with harness.bench(*harness.players(2)) as running:
            await running.finish(running.submit(2, strategy="local", model="stump"))
            for name, reason in (("site0", "connected already"), ("third", "at most 2 players")):
                with pytest.raises(CopacError, match=reason):
                    await join_in_memory(running.center, harness.player(name, harness.table(0)))

    asyncio.run(join())


def test_a_player_outlives_bytes_that_are_no_frame():
    async def nonsense(requests, context):
        yield b"\xff\xff\xff"

    async def join():
        server = grpc.aio.server()
        methods = {"Play": grpc.stream_stream_rpc_method_handler(nonsense)}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("copac.v1.Center", methods)]
        )
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            await stay_connected(*harness.players(1), lambda: dial(address), patience=0.2)
        finally:
            await server.stop(None)

    with pytest.raises(CopacError, match="cannot join the center"):
        asyncio.run(join())
