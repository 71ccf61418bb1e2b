"""A site's half of the tests, on models whose error is known exactly."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import beta, binomtest

import copac.player.runtime.job  # noqa: F401  (registers the handlers)
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError
from copac.common.models.file import ModelFile
from copac.common.models.model import Linear
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.common.stats import bounds
from copac.player.finish.held_out import class_errors
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.jobs.site import Site
from copac.player.tables.source import LocalTerms, RowPart, Splits
from copac.simulation.source import EndlessSplit


def schema_of(classes):
    column = pb.Column(name="x", kind=pb.KIND_NUMBER, cuts=[0.5], center=0, scale=1)
    return Schema(pb.Schema(columns=[column], label=pb.Column(categories=classes)))


SCHEMA = schema_of("ab")


def erring(share):
    """Every clean label is the first class, and x is uniform, so this is the model's error."""
    return Linear([[-1], [share]])


def even(count, flipped=0.0):
    x = (np.arange(count, dtype=np.float32)[:, None] + 0.5) / max(count, 1)
    return Rows(SCHEMA, x, (x[:, 0] > 1 - flipped).astype(int))


def endless(seed, noise=0.0):
    random = np.random.default_rng(seed)

    def draw(count):
        x = random.random((count, 1), np.float32)
        return Rows(SCHEMA, x, (random.random(count) < noise).astype(int))

    return EndlessSplit(draw, 500)


def site_with(certificate, steering=None, sites=4, noise=0.0, dependence=None, spent=False, **job):
    """With no steering rows, a site finds every model worth a test."""
    parts = [even(50), steering or even(0), certificate]
    splits = Splits(
        *(part if isinstance(part, RowPart) else RowPart(part) for part in parts), dependence
    )
    local = LocalTerms(spellings=tuple(SCHEMA.classes))
    source = SimpleNamespace(open=lambda *_: splits, local_terms=lambda *_: local, rows=1, kept=[])
    terms = "s", SiteOptions(noise=noise), TrainSettings(privacy="exact", **job), sites
    keep = source.kept.append, lambda shared: None, lambda report: None
    context = Context(
        *terms, source, SimpleNamespace(spent=spent), 0, *keep, pb.Plan(), lambda: None
    )
    return Site(context, SCHEMA, "auto")


def number(site, model):
    if model not in site.models.values():
        site.models[len(site.models) + 1] = model
    return next(number for number, held in site.models.items() if held is model)


def post(site, message):
    return HANDLERS[type(message)][1](site, message)


def passes(site, model):
    return post(site, pb.Test(model=number(site, model))).message.passed


def finish(site, *models, **fields):
    """With no models, the site is left to choose among all that it holds."""
    numbers = [number(site, model) for model in models] or list(site.models)
    return post(site, pb.Finish(models=numbers, **fields)).message


def kept(site):
    return ModelFile.loads(site.context.source.kept[-1]).model


def exact_limit(outcome):
    wrong = round(outcome.error * outcome.bound_rows)
    return beta.isf(outcome.delta_share, wrong + 1, outcome.bound_rows - wrong)


@pytest.mark.parametrize("sites", [1, 7])
@pytest.mark.parametrize("failed", [0, 1, 4])
def test_delta_is_divided_over_sites_and_tests(sites, failed):
    passing, ending = (site_with(even(1000), sites=sites, epsilon=0.1) for _ in range(2))
    for _ in range(failed):
        assert not passes(passing, erring(0.3)) and not passes(ending, erring(0.3))
    assert passes(passing, erring(0.02))
    passed, ended = finish(passing), finish(ending, erring(0.2))
    assert passed.delta_share == pytest.approx(0.05 / sites / ((failed + 1) * (failed + 2)))
    assert ended.delta_share == pytest.approx(0.05 / sites / (failed + 1))
    assert (passed.certified, passed.error, ended.certified, ended.error) == (
        True,
        0.02,
        False,
        0.2,
    )
    for outcome in (passed, ended):
        assert outcome.error_bound == pytest.approx(exact_limit(outcome))


def test_no_test_is_spent_on_a_model_that_steers_hopelessly():
    site = site_with(even(1000), even(200), epsilon=0.1)
    assert not passes(site, erring(0.3))
    assert site.certifier.used == 0
    assert finish(site).delta_share == 0.05 / 4


def test_a_model_that_passed_is_the_one_delivered_whatever_comes_later():
    site, good = site_with(even(1000), even(200), epsilon=0.1), erring(0.04)
    assert passes(site, good)
    outcome = finish(site, erring(0), good, choose=True)
    assert (outcome.error, outcome.rows_trained) == (0.04, 0)
    assert outcome.HasField("own_error") and (kept(site).weights == good.weights).all()


def test_a_pass_does_not_cover_another_model():
    site = site_with(even(1000), epsilon=0.1)
    assert passes(site, erring(0))
    outcome = finish(site, erring(0.3))
    assert (outcome.certified, outcome.error) == (False, 0.3)


def test_the_certificate_rows_get_one_final_test():
    site = site_with(even(1000))
    assert finish(site, erring(0.3)).HasField("error_bound")
    assert not finish(site, erring(0.1)).HasField("error")


def test_steering_rows_choose_the_best_model_and_certificate_rows_choose_nothing():
    rows = even(1000)
    rows.y[:300] = 1  # these rows would prefer the last model
    site = site_with(rows, even(400), epsilon=0.01)
    assert finish(site, *map(erring, (0.4, 0.1, 0.3))).error == pytest.approx(0.2)


def test_both_verdicts_cost_the_same_bytes():
    sites = [site_with(even(500), epsilon=0.1) for _ in range(2)]
    tests = [pb.Test(model=number(s, erring(e))) for s, e in zip(sites, (0, 0.5), strict=True)]
    yes, no = (figure.message for figure in map(post, sites, tests))
    assert (yes.passed, no.passed) == (True, False)
    assert yes.ByteSize() == no.ByteSize()


def test_a_withheld_class_counts_as_an_error():
    rows = even(100)
    rows.y[:10] = -1
    assert finish(site_with(rows), erring(0)).error == 0.1


@pytest.mark.parametrize(
    ("rows", "dependence", "reason"),
    [(0, None, "fewer than 5"), (4, None, "fewer than 5"), (500, "id", "id")],
)
def test_no_figure_leaves_from_rows_too_few_or_in_doubt(rows, dependence, reason):
    site = site_with(even(rows), dependence=dependence, epsilon=0.9)
    assert not passes(site, erring(0))
    outcome = finish(site)
    assert reason in outcome.reason and not outcome.certified
    assert not any(field.name.count("error") for field, _ in outcome.ListFields())


def test_a_votes_metrics_are_those_of_the_model_that_is_kept():
    site = site_with(even(100), even(100))
    first, second, third = (number(site, erring(error)) for error in (0.1, 0.2, 0.5))
    post(site, pb.SetModel(model=4, voters=pb.Voters(models=[first, second], weights=[1, 1])))
    post(site, pb.SetModel(model=5, voters=pb.Voters(base=4, models=[third], weights=[1])))
    assert post(site, pb.Metrics(models=[third, 5])).total().ravel()[2::3] == pytest.approx(
        [50, 20]
    )
    assert finish(site, site.models[5]).error == 0.2


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 12), min_size=5, max_size=5))
@example([0, 1, 1, 0, 0])
def test_class_errors_hide_small_groups_even_from_subtraction(counts):
    labels = np.repeat(np.arange(-1, 4), counts)
    model = SimpleNamespace(wrong=lambda rows: rows.y < 0)
    shown = [e.rows for e in class_errors(Rows(schema_of("abcd"), labels, labels), model, 5)]
    assert all(rows >= 5 for rows in shown)
    assert not shown or len(labels) - sum(shown) not in range(1, 5)
    assert len(shown) >= sum(count >= 5 for count in counts[1:]) - 1


@pytest.mark.parametrize(
    ("rows", "error", "extra", "words"),
    [
        (
            42,
            0.0,
            {},
            "42 certificate rows cannot show an error under 0.05; that takes at least 86",
        ),
        (1000, 0.2, {}, "error is about 0.2, over 0.05"),
        (200, 0.04, {}, "looks under 0.05, but showing it takes about 2,4"),
        (1000, 0.2, {"spent": True}, "raise --share-rows"),
    ],
)
def test_a_site_that_is_not_certified_says_what_would_help(rows, error, extra, words):
    assert words in finish(site_with(even(rows), epsilon=0.05, **extra), erring(error)).reason


def test_a_declared_rate_gives_a_bound_on_clean_error():
    outcome = finish(site_with(even(20_000, 0.2), noise=0.2, epsilon=0.05), erring(0.01))
    assert outcome.certified and outcome.error_bound > 0.21
    assert outcome.clean_error_bound == pytest.approx((outcome.error_bound - 0.2) / 0.6)


def test_a_refuted_rate_stays_refuted_for_a_later_model_that_it_would_flatter():
    site = site_with(even(20_000), noise=0.3, epsilon=0.05)
    assert not passes(site, erring(0)) and not passes(site, erring(0.3))
    outcome = finish(site)
    assert "refutes --noise 0.3" in outcome.reason and outcome.HasField("error_bound")
    assert not outcome.certified and not outcome.HasField("clean_error_bound")


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_sequential_test_saves_most_rows_and_states_an_exact_bound(noise):
    site = site_with(endless(0, noise), noise=noise, epsilon=0.05)
    assert passes(site, erring(0.005))
    outcome = finish(site)
    assert outcome.rows_tested < bounds.rows_to_tell(0.05, noise, 0.05 / 8) / 4
    assert outcome.delta_share == 0.05 / 4 / 2 / 4  # sites, looks, stages
    assert outcome.error_bound == pytest.approx(exact_limit(outcome))


def test_the_papers_test_has_its_exact_size_its_mark_and_no_more_runs_than_rounds():
    site = site_with(endless(0), constants="paper", epsilon=0.1)
    assert not any(passes(site, erring(0.085)) for _ in range(3))
    assert site.certifier.used == bounds.rows_to_tell(0.1, 0, 0.05 / 6 / 4)
    assert not passes(site, erring(0))
    assert finish(site).delta_share == pytest.approx(0.05 / 2 / 4)


@pytest.mark.slow
@pytest.mark.parametrize(("constants", "trials"), [("practical", 600), ("paper", 300)])
def test_a_model_at_clean_error_epsilon_passes_within_its_share_under_heavy_noise(
    constants, trials
):
    job = {"sites": 1, "noise": 0.2, "epsilon": 0.01, "constants": constants}
    passed = sum(
        passes(site_with(endless(seed, 0.2), **job), erring(0.01)) for seed in range(trials)
    )
    assert binomtest(passed, trials, 0.05 / 2, "greater").pvalue > 0.01


@pytest.mark.parametrize(
    "message",
    [pb.Test(), pb.Finish(models=[3]), pb.SetModel(voters=pb.Voters(models=[2], weights=[1]))],
)
def test_a_post_that_names_an_unknown_model_is_malformed(message):
    with pytest.raises(MalformedError):
        post(site_with(even(9), epsilon=0.1), message)
