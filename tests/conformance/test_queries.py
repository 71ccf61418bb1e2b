"""Every query that `proto/` declares is answered through the gate alone, and only in a plan."""

import re
from pathlib import Path

import pytest

import copac.player
from copac.center import methods, registry
from copac.common import pb
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.plan import QUERIES
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.privacy.gate import Gate
from copac.player.privacy.releases import RowSample, SiteFigure, Sum
from copac.player.runtime.player import Player
from copac.player.tables.source import RowPart
from tests import harness

OPEN = {"share_rows": None, "share_with": "everyone"}


def jobs():
    """Every registered strategy and learner. A new query needs a job here that asks it."""
    registry.discover()
    for name, strategy in methods.STRATEGIES.items():
        for learner in methods.LEARNERS if strategy.uses_learner else ["relay"]:
            yield {"strategy": name, "learner": learner, "steps": 2}
    (member,) = harness.players(1)
    harness.run([member], strategy="local", model="stump")
    evaluation = {"kind": "evaluate", "model_file": member.state.latest_model, "by": "colour"}
    yield from (evaluation | {"privacy": p} for p in ("exact", "standard"))
    yield from ({"steps": 20, "seed": seed, "privacy": "exact"} for seed in range(3))
    yield from ({"model": "network", "steps": 2, "privacy": p} for p in ("exact", "standard"))
    yield {"strategy": "centralized", "learner": "pooled", "epsilon": 0.45, "fit_at": "players"}
    yield {"learner": "hard-rows", "model": "linear", "steps": 2, "noise": 0.1}
    yield from ({"kind": "describe", "time": "a", "privacy": p} for p in ("exact", "standard"))
    yield {"task": "regress", "model": "linear", "privacy": "standard"}
    yield from ({"time": "a", "model": "linear", "privacy": p} for p in ("exact", "standard"))
    yield {"kind": "regression", "family": "logistic", "by_site": True}
    yield {"kind": "regression", "family": "cox", "derive": "t=abs(c)", "time": "t", "columns": "b"}
    yield {"kind": "regression", "family": "linear", "formula": "a ~ colour", "privacy": "standard"}
    yield from ({"kind": "describe", "where": "a > 0", "privacy": p} for p in ("exact", "standard"))
    yield {"model": "linear", "steps": 2, "label": "colour", "group": "c"}
    yield {"model": "linear", "steps": 2, "privacy": "exact", "unit": 10_000}


@pytest.fixture(scope="module")
def asked():
    """For each query and way of asking it: a site's posts up to it, and the reply that came."""
    found, posts = {}, []

    class Recorded(Player):
        def answer(self, frame):
            for post in frame.batch.posts:
                posts.append(post)
                way = type(unwrap(post)).__name__, post.HasField("grid")
                found.setdefault(way, (frame.job, list(posts)))
            return super().answer(frame)

    for settings in jobs():
        posts.clear()
        other = {**OPEN, "noise": settings.pop("noise", 0.0), "group": settings.pop("group", None)}
        label = "a" if "task" in settings else "label"
        first = harness.player("site0", harness.table(0), kind=Recorded, label=label, **OPEN)
        table = harness.table(1).round({"c": 1})
        table["b"] *= settings.pop("unit", 1)
        second = harness.player("site1", table, label=label, **other)
        harness.run([first, second], **settings)
    return found


def answer(posts, job="0" * 12):
    label = "a" if unwrap(posts[0]).settings.task == "regress" else "label"
    (member,) = harness.players(1, label=label, **OPEN)
    return harness.replies(member.answer(harness.batch(*posts, job=job)))


@pytest.mark.parametrize("name", sorted(QUERIES))
def test_a_query_is_answered_by_the_gate_and_only_as_planned(name, asked, monkeypatch):
    assert QUERIES[name].text and (name == "Introduce" or getattr(pb, name) in HANDLERS)
    ways = {summed: posts for (query, summed), posts in asked.items() if query == name}
    assert ways, "no job asks it"
    for summed, (job, posts) in ways.items():
        assert type(answer(posts, job)[-1]).__name__ == (
            "Addend" if summed else QUERIES[name].reply
        )

        # Moved to the plan's other list, it is refused before anything is computed for it.
        start = pb.Start.FromString(unwrap(posts[0]).SerializeToString())
        lists = start.plan.sums, start.plan.each
        lists[not summed].remove(name)
        lists[summed].append(name)
        with monkeypatch.context() as patch:
            patch.setitem(HANDLERS, getattr(pb, name), (Context, lambda *_: pytest.fail(name)))
            others = [post for post in posts[1:] if type(unwrap(post)).__name__ != name]
            (refusal,) = answer([start, *others, posts[-1]], job)
        assert f"{name} is not in the job's plan" in refusal.reason

        # With the gate shut, the same posts get no reply at all.
        with monkeypatch.context() as patch:
            patch.setattr(Gate, "release", lambda gate, post, compute: compute())
            assert answer(posts, job) == []


def test_every_reply_of_a_job_is_in_its_plan_and_its_audit_log():
    lines, sent = [], []

    class Recorded(Player):
        def answer(self, frame):
            sent.extend((reply := super().answer(frame)).answer.replies)
            return reply

    member = harness.player("a", harness.table(0), kind=Recorded)
    member.audit = lambda job, position, exchanges: lines.extend(exchanges)
    harness.run([member, harness.player("b", harness.table(1))], steps=20)
    assert [reply for _, reply in lines] == sent
    plan = unwrap(lines[0][0][0]).plan
    for posts, reply in lines:
        (query,) = (name for p in posts if (name := type(unwrap(p)).__name__) in QUERIES)
        assert query in (plan.sums if reply.HasField("addend") else plan.each)


ROWS = pb.Rows(count=1, cells=b"secret")


@pytest.mark.parametrize(
    ("query", "release", "reason"),
    [
        (
            pb.DrawNext,
            lambda rows: SiteFigure(pb.Sample(fresh=ROWS)),
            "only under their own guards",
        ),
        (pb.Test, lambda rows: SiteFigure(pb.Numbers(values=[1])), "only under their own guards"),
        (pb.Test, lambda rows: Sum(rows, rows.x), "not the planned one"),
        (pb.Test, lambda rows: RowSample(RowPart(rows), rows.y[:3]), "not the planned one"),
    ],
)
def test_a_handler_cannot_release_what_its_query_does_not_declare(
    query, release, reason, monkeypatch
):
    state = HANDLERS[pb.Test][0]
    monkeypatch.setitem(HANDLERS, query, (state, lambda site, _: release(site.training.take())))
    agree = harness.agreement()
    (refusal,) = answer([harness.start([query], learner="pooled"), agree, query()])
    assert reason in refusal.reason


def test_no_code_at_a_site_but_the_gate_builds_a_reply():
    making = re.compile(r"\b(pb\.(Reply|Answer|Addend|Numbers|Refusal)|wrap)\(")
    files = Path(copac.player.__file__).parent.rglob("*.py")
    assert [path.name for path in files if making.search(path.read_text())] == ["gate.py"]
