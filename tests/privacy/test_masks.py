"""Secure aggregation: a site's part looks random, and only an honest question has a total."""

import asyncio
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

import copac
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError
from copac.common.net.kit import Kit
from copac.common.protocol import subsets
from copac.deploy.certs import Authority
from copac.player.privacy import keystream
from copac.player.privacy.gate import Gate
from copac.player.privacy.signer import Signer
from copac.player.runtime.player import Player
from tests import harness
from tests.harness import count_labels, scripted


def true_counts(group):
    return sum(scripted([member], count_labels, privacy="exact") for member in group)


def told_otherwise(change):
    """A player whose center changes what it sends to that player alone."""

    class Deceived(Player):
        def answer(self, frame):
            for post in frame.batch.posts:
                change(post.setup)
            return super().answer(frame)

    return Deceived


@pytest.mark.parametrize("level", ["exact", "standard"])
def test_one_sites_parts_are_uniform_bytes(level):
    def chance(sites):
        tables = harness.tables(sites, 1500)
        options = {"model": "trees", "steps": 12, "privacy": level, "in_process": True}
        result = copac.train(tables, "label", **options)
        parts = harness.messages(result.blackboard, "replied", pb.Addend, "site0")
        data = np.frombuffer(b"".join(part.words[:-1] for part in parts), np.uint8)  # less padding
        assert len(data) > 800
        return chisquare(np.bincount(data, minlength=256)).pvalue

    assert chance(3) > 1e-6 > chance(1)  # the keys differ from run to run


@pytest.mark.parametrize("sites", [2, 5, subsets.ALL_PAIRS + 5])
def test_the_total_is_the_plain_one(sites):
    group = harness.players(sites, 100)
    total = scripted(group, count_labels, privacy="exact")
    assert total.tolist() == true_counts(group).tolist()
    assert total.sum() == 70 * sites


def test_a_site_with_one_event_contributes_it():
    group = harness.players(2)
    frame = harness.table(5).assign(label="no")
    frame.loc[harness.training_places(frame)[0], "label"] = "yes"
    both = [*group, harness.player("rare", frame)]
    assert scripted(both, count_labels, privacy="exact")[1] == true_counts(group)[1] + 1


def test_many_sites_share_masks_with_few_and_stay_connected():
    ring = subsets.ring([i.to_bytes(32) for i in range(1000)])
    graph = {place: subsets.neighbours(place, ring) for place in ring}
    assert {len(set(others)) for others in graph.values()} == {20}
    assert all(place in graph[other] for place in graph for other in graph[place])
    assert ring != subsets.ring([i.to_bytes(32) for i in range(1, 1001)])


def swap_key(place):
    def change(post):
        if post.HasField("members"):
            post.members.keys[place] = bytes(range(32))

    return change


def other_question(post):
    if post.HasField("histogram"):
        post.histogram.columns[0].categories[0] = "maybe"


@pytest.mark.parametrize("change", [swap_key(1), other_question])
def test_a_center_that_tells_one_site_otherwise_gets_noise(change):
    first = harness.player("site0", harness.table(0), kind=told_otherwise(change))
    total = scripted([first, *harness.players()[1:]], count_labels, privacy="exact")
    assert np.abs(total).min() > 10_000  # of 630 rows, on a grid of 2**40 steps


def test_a_site_notices_its_own_key_swapped():
    first = harness.player("site0", harness.table(0), kind=told_otherwise(swap_key(0)))
    with pytest.raises(CopacError, match="this site's key was swapped"):
        scripted([first, *harness.players()[1:]], count_labels)


def test_under_tls_a_site_refuses_a_key_that_its_owner_did_not_sign(tmp_path):
    names = ["site0", "site1", "site2"]
    authority = Authority.create(tmp_path, ["localhost"])
    kits = {name: Kit.load(authority.issue(name)) for name in names}

    def signing(name, kind=Player, kit=None):
        policy = replace(harness.LOCAL, signer=Signer(lambda: kits[kit or name]))
        return harness.player(name, harness.table(0), kind=kind, policy=policy)

    assert scripted([*map(signing, names)], count_labels, privacy="exact").sum() == 630
    swapped = signing("site0", told_otherwise(swap_key(1))), signing("site1")
    borrowed = signing("site0"), signing("site1", kit="site2")
    for pair in swapped, borrowed:
        with pytest.raises(CopacError, match="the key of 'site1' is not signed"):
            scripted([*pair, signing("site2")], count_labels)


def test_no_exact_question_is_answered_for_two_subsets():
    async def subtract(sites):
        return await count_labels(sites) - await count_labels(sites.only(["site0", "site1"]))

    with pytest.raises(CopacError, match="answered for another subset"):
        scripted(harness.players(), subtract, privacy="exact")
    assert scripted(harness.players(), subtract, privacy="standard").sum() == pytest.approx(
        210, abs=50
    )


def test_no_mask_or_noise_covers_two_answers_across_fifty_kills(monkeypatch):
    covered, keys, stream, numbers = defaultdict(set), [], keystream.words, Gate._release_sum

    def watched(gate, what, *rest):
        keys.clear()
        reply = numbers(gate, what, *rest)
        for key in keys:
            covered[gate._guards.masks._name, key].add(what.total().tobytes())
        return reply

    monkeypatch.setattr(keystream, "words", lambda key, n: keys.append(key) or stream(key, n))
    monkeypatch.setattr(Gate, "_release_sum", watched)
    settings, chance, store = {"model": "trees", "steps": 4}, random.Random(0), Store()
    group = harness.players()

    def reborn(member):
        return Player(member.name, member.source, member.options, member.state, None, member.policy)

    async def job():
        async with harness.bench(*group, store=store) as running:
            job = running.submit(3, **settings)
        for kill in range(50):
            victim = chance.randrange(4)  # the center goes down each time, and mostly a site too
            group[victim : victim + 1] = map(reborn, group[victim : victim + 1])
            async with harness.bench(*group, store=store) as running:
                await running.reach(job, length * kill // 55 + chance.randrange(3))
                assert not store.status(job)
        async with harness.bench(*group, store=store) as running:
            return await running.finish(job)

    report = harness.run(calm := harness.players(), calm_store := Store(), **settings)
    length = calm_store.last_position(report["job"])
    asyncio.run(job())
    assert len(covered) > 100 and {len(answers) for answers in covered.values()} == {1}
    assert harness.models(group) == harness.models(calm)


def test_a_job_replayed_on_another_table_is_refused():
    member, changed = harness.players(1)[0], harness.table(0)
    posts = harness.start([pb.Summarize], privacy="standard"), pb.Summarize()
    assert isinstance(*harness.replies(member.answer(harness.batch(*posts))), pb.Offer)
    changed.loc[0, "a"] += 1
    again = harness.player("site0", changed, member.state)
    (refusal,) = harness.replies(again.answer(harness.batch(*posts)))
    assert "another question in this one's place" in refusal.reason
