"""The noise in a total is what the level promises, and a site holds the center to its budget."""

import math
from dataclasses import replace
from functools import partial

import dp_accounting
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import copac
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import CopacError, InputError
from copac.common.protocol import levels
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.parts import PARTS, paying_parts
from copac.common.protocol.plan import QUERIES
from copac.common.settings.train import TrainSettings
from copac.player.privacy.releases import Sum
from tests import harness
from tests.harness import count_labels, scripted


def with_secret(member, number):
    member.key = number.to_bytes(32) + member.name.encode()
    return member


@pytest.mark.parametrize("sites", [1, 2, 5])
@pytest.mark.parametrize("settings", [{}, {"privacy": "strict", "privacy_epsilon": 1}])
def test_the_noise_over_many_secrets_is_what_the_accountant_claims(sites, settings):
    group, absent = harness.players(sites, 60), [f"none{i}" for i in range(250)]

    async def count(sites):
        return await count_labels(sites, share=0.25, classes=absent)

    totals = [scripted([with_secret(m, n) for m in group], count, **settings) for n in range(12)]
    noise = np.array(totals)[:, :-1]
    claimed = 1 / (levels.job_mu(TrainSettings(**settings)) * 0.5)
    # Any one site may take its own noise out again, and the claim must still hold.
    left = noise.std(axis=0, ddof=1).mean() * math.sqrt(max(sites - 1, 1) / sites)
    assert 0.94 * claimed < left < 1.06 * claimed  # the estimate is 2% low, give or take 1.3%
    assert abs(noise.mean()) < 0.1 * claimed


@pytest.mark.parametrize(
    ("options", "epsilon", "delta"),
    [
        ({}, 10, 1e-5),
        ({"strategy": "centralized"}, 10, 1e-5),
        ({"privacy": "strict", "privacy_epsilon": 2}, 2, 5e-7),
    ],
)
def test_a_whole_job_is_within_its_promise_by_dp_accounting(options, epsilon, delta):
    result = copac.train(harness.tables(3, 2000), "label", in_process=True, **options)
    mu, spent = result.report["privacy"]["mu"], {part: [] for part in PARTS}
    for post in (e.asked for e in result.blackboard if e.HasField("asked") and "site0" in e.sites):
        query = QUERIES[type(unwrap(post)).__name__]
        assert post.terms.share or query.reply != "Numbers"
        if post.terms.share:
            deviation = levels.deviation(1, post.terms.share, mu)
            for part in paying_parts(query.part):
                spent[part].append(dp_accounting.GaussianDpEvent(deviation))
    training, *others = (
        dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
        .compose(dp_accounting.ComposedDpEvent(events))
        .get_epsilon(delta)
        for events in spent.values()
    )
    assert 0.85 * epsilon < training <= epsilon * 1.001
    assert max(others) <= epsilon * 1.001


@given(st.integers(0, 2**32), st.sampled_from(["plain", "design", "groups", "columns"]))
def test_no_subject_moves_a_sum_by_more_than_the_bound(seed, form):
    random = np.random.default_rng(seed)
    subjects = random.integers(6, size=30)
    terms, design = random.standard_cauchy((30, 3)) * 100, random.standard_cauchy((30, 4))
    places = random.integers(4, size=(2, 30)) + np.array([[0], [4]])

    def total(kept):
        rows = Rows(None, terms[kept], terms[kept, 0], subjects[kept])
        rest = {
            "plain": {},
            "design": {"design": design[kept]},
            "groups": {"groups": places[0, kept], "size": 8},
            "columns": {"groups": places[:, kept], "size": 8},
        }
        return Sum(rows, terms[kept], **rest[form]).total(0.7)

    everyone = total(subjects >= 0)
    assert 0 < max(np.linalg.norm(everyone - total(subjects != s)) for s in range(6)) <= 0.7001


@pytest.mark.parametrize(("precision", "size"), [(np.float32, 1e-24), (np.float64, 1e-163)])
def test_a_factor_whose_square_underflows_does_not_hide_a_long_row(precision, size):
    small, large = (np.full((1, 1), value, precision) for value in (size, 1e-10 / size))
    rows = Rows(None, small, np.zeros(1))
    for terms, design in (small, large), (large, small):
        assert Sum(rows, terms, design).total(1e-15).item() <= 1e-15


def test_a_center_that_understates_the_bound_gets_clipped_rows():
    async def understated(sites):
        return await count_labels(sites, share=0.9, bound=0.01)

    cohorts = {name: harness.cohort(table) for name, table in harness.tables().items()}
    rows = sum(len(harness.parts(c, 0, "standard", name).training) for name, c in cohorts.items())
    assert scripted(harness.players(), understated).sum() == pytest.approx(rows / 100, abs=0.05)


@pytest.mark.parametrize(
    ("shares", "reason"), [((0.6, 0.6), "past the job's privacy budget"), ((0,), "has no share")]
)
def test_a_site_refuses_a_question_outside_the_budget(shares, reason):
    async def greedy(sites):
        for share in shares:
            query = pb.Histogram(columns=[pb.Column(name="a", kind=pb.KIND_NUMBER)], shift=1)
            await sites.numbers(query, 92, 1, bound=1, share=share)

    with pytest.raises(CopacError, match=reason):
        scripted(harness.players(), greedy)


def test_strict_names_no_rare_category_and_asks_for_no_shape():
    tables = harness.tables(3, 1500)
    tables["site0"].loc[:11, "colour"] = "mauve"
    named = {}
    for level in ("standard", "strict"):
        result = copac.train(tables, "label", privacy=level, model="trees", in_process=True)
        shapes = harness.messages(result.blackboard, "replied", pb.TreeShape)
        named[level] = "mauve" in str(result.blackboard), bool(shapes)
    assert named == {"standard": (True, False), "strict": (False, False)}


def test_a_dictionary_names_what_strict_would_not(tmp_path):
    (tmp_path / "d.toml").write_text(
        '[colour]\ncategories = ["red", "green", "blue", "mauve"]\n[a]\nrange = [-1, 1]\n'
    )
    options = {"privacy": "strict", "dictionary": tmp_path / "d.toml", "in_process": True}
    a, *_, colour = copac.train(
        harness.tables(3, 900), "label", **options
    ).shared.file.schema.columns
    assert list(colour.categories) == ["blue", "green", "mauve", "red"]
    assert -1.01 < min(a.cuts) < max(a.cuts) < 1.01


@pytest.mark.parametrize(
    ("policy", "settings", "advice"),
    [
        ({"privacy": "standard"}, {"privacy": "exact"}, "start it with --privacy exact"),
        ({"privacy": "standard"}, {"strategy": "all-for-all"}, "start it with --privacy exact"),
        ({"privacy": "strict"}, {}, "nothing weaker than strict"),
        ({"privacy_epsilon": 1}, {"privacy": "strict"}, "accepts at most 1"),
    ],
)
def test_a_player_refuses_a_weaker_level(policy, settings, advice):
    with pytest.raises(InputError, match=advice):
        harness.run(harness.players(policy=replace(harness.LOCAL, **policy)), **settings)


@pytest.mark.parametrize(
    "options", [{"strategy": "all-for-all", "privacy": "standard"}, {"learner": "pooled"}]
)
def test_a_method_that_a_level_rules_out_is_refused_with_one_that_would_do(options):
    with pytest.raises(InputError, match="or --strategy personalized with --learner relay"):
        copac.train(harness.tables(), "label", **{"privacy": "strict", **options})


def test_a_change_at_one_site_renews_the_noise_of_all():
    def total(first):
        group = [harness.player("a", first), *harness.players(9, 60)]
        return scripted(group, partial(count_labels, share=0.25, classes=[*map(str, range(200))]))

    table = harness.table(0)
    gap = total(table) - total(table.assign(a=table.a.mask(table.index == 0, 1.5)))
    assert gap.std() > 1.25  # each has a deviation of 1.05; one site's part alone would give 0.47


def test_under_strict_one_more_row_moves_no_other():
    def parts(rows):
        source = harness.player("a", harness.table(0, 500)[:rows]).source
        splits = source.open(TrainSettings(privacy="strict"), Schema(harness.agreement().schema))
        return [
            {*s.places(np.arange(s.count()))} - {499} for s in (splits.training, splits.steering)
        ]

    assert parts(499) == parts(500) and 320 < len(parts(500)[0]) < 380


def test_strict_says_when_it_could_not_name_a_class():
    tables = harness.tables(10, 700)
    for table in tables.values():
        table.loc[:16, "label"] = "maybe"
    options = {"privacy": "strict", "model": "linear", "in_process": True}
    assert "have classes that are too rare" in str(
        copac.train(tables, "label", **options).report["notes"]
    )
    with pytest.raises(InputError, match="declare them in --dictionary"):
        copac.train(harness.tables(2, 30), "label", **options)
