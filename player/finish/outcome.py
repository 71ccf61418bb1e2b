"""The end of a classification job: a site's model, its bound, and reasons to act on."""

from collections.abc import Sequence
from dataclasses import replace

from copac.common import pb
from copac.common.arrays import Mask
from copac.common.errors import require
from copac.common.models.model import Blend, Model
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.stats import bounds
from copac.common.stats.conclusions import (
    ALL_EQUAL,
    NO_HOLDOUT,
    RAISE_MAX_BYTES,
    refuted_noise,
    shortfall,
    ways_on,
)
from copac.common.stats.schedule import SENT_MODEL_PART
from copac.common.stats.scoring import guessed_wrong
from copac.player.finish import guarantees
from copac.player.finish.certifier import Certifier, NoisedTest, TestResult
from copac.player.finish.choice import Choice, choose, fit_own
from copac.player.finish.held_out import HeldOut, class_errors
from copac.player.jobs.site import OWN, Site, given


def certify(site: Site, ending: pb.Settle) -> tuple[Model, HeldOut, pb.Outcome]:
    """Settles on the model that passed a test, or else on the best by the steering rows."""
    certifier, post = site.certifier, ending.finish
    delivered = [site.model(number) for number in post.models]
    positive = given(post, "positive")
    require(positive is None or positive < len(site.schema.classes), "the event is no class")

    noised = certifier.noised_test
    passed = certifier.passed
    if noised and ending.passed:
        passed = certifier.run(noised.model, noised.share)
    test = passed_test(passed, delivered)
    fitted_alone = site.models.get(OWN)
    if test or fitted_alone in delivered:
        model = test.model if test else delivered[0]
        choice = Choice(model, "own" if model is fitted_alone else "shared")
    else:
        steering = site.steering.sample(None if post.choose else 0)
        choice = choose(site, delivered, steering, post)
    if test is None and noised:
        reported = ending.error_bound if ending.HasField("error_bound") else 1
        choice, test = within_reported_bound(certifier, noised, choice, reported)
    elif test is None and certifier.can_test:
        test = certifier.final_test(choice.model)
    if noised and not certifier.can_test:
        test = None

    rows = test.rows if test else certifier.held_out(0)
    if certifier.dependence:
        rows = rows[:0]
    outcome = outcome_of(site, test, post.budget_spent)
    record_choice(outcome, site, choice.name)
    sensitivity = site.settings.sensitivity
    if sensitivity and positive is not None and not certifier.dependence:
        samples = certifier.samples(rows) if test else [rows[:0]]
        share = test.share if test else certifier.share
        flagging = guarantees.threshold(
            choice.model, samples, positive, sensitivity, share, site.min_group
        )
        merge(outcome, flagging)

    # A model fitted only here, to show the gain over learning alone, is no part of the rows used.
    own = choice.own
    if test and post.choose and not own:
        training = site.training.sample(0)
        if len(training):
            own = fit_own(site, training, site.steering.take(), quickly=True)
    if test and own:
        outcome.own_error = own.wrong(test.rows).mean()
    held_out = HeldOut(site.context, choice.model, certifier.with_other_rows(rows), positive, own)
    if outcome.HasField("threshold"):
        held_out.threshold = outcome.threshold
    return choice.model, held_out, outcome


def within_reported_bound(
    certifier: Certifier, noised: NoisedTest, choice: Choice, reported: float
) -> tuple[Choice, TestResult]:
    """Keeps the site's choice if its exact bound is within the one that the center reports.

    Otherwise it keeps the center's model. Each has a part of the test's share of δ, so the
    reported bound holds for whichever is kept.
    """
    if choice.model is noised.model:
        return choice, certifier.run(choice.model, noised.share)
    test = certifier.run(choice.model, (1 - SENT_MODEL_PART) * noised.share)
    if test.bound <= reported:
        return choice, test
    sent = Choice(noised.model, "shared", choice.own)
    return sent, certifier.run(sent.model, SENT_MODEL_PART * noised.share)


def passed_test(passed: TestResult | None, delivered: Sequence[Model]) -> TestResult | None:
    """Returns the test that passed, if a delivered model is the tested one or its calibration.

    Calibration leaves every class, and so the test's result, as it was.
    """
    if passed is None:
        return None
    for model in delivered:
        if model is passed.model or (isinstance(model, Blend) and model.rescales(passed.model)):
            return replace(passed, model=model)
    return None


def bound_error(held_out: HeldOut, fresh: Mask | None) -> pb.Outcome:
    """Returns a model's error on a whole table; with a bound, if the `fresh` rows are known.

    The others are either coincidences or copies, so the bound holds with them and without.
    """
    context = held_out.context
    rows = held_out.rows if held_out.tested is None else held_out.tested
    wrong = held_out.model.wrong(rows)
    outcome = pb.Outcome(error=wrong.mean())
    if fresh is None:
        return outcome
    if fresh.sum() < held_out.least:
        outcome.reason = ALL_EQUAL
        return outcome
    outcome.delta_share = context.settings_as(EvaluateSettings).delta / context.sites
    outcome.error_bound = max(
        bounds.upper_bound(int(sample.sum()), len(sample), outcome.delta_share)
        for sample in (wrong, wrong[fresh])
    )
    outcome.bound_rows = len(rows)
    outcome.beats_guessing = outcome.error_bound < guessed_wrong(rows) / len(rows)
    return outcome


def merge(outcome: pb.Outcome, more: pb.Outcome) -> None:
    """Adds a part to an outcome, and keeps both of their reasons."""
    reasons = [part.reason for part in (outcome, more) if part.reason]
    outcome.MergeFrom(more)
    if reasons:
        outcome.reason = "; ".join(reasons)


def record_choice(outcome: pb.Outcome, site: Site, chosen: str) -> None:
    """Writes into an outcome which model was chosen, and how many rows that took."""
    outcome.chosen = chosen
    outcome.rows_trained = site.training.used
    outcome.rows_steered = site.steering.used
    outcome.rows_tested = site.certifier.used


def outcome_of(site: Site, test: TestResult | None, budget_spent: bool) -> pb.Outcome:
    """Reports a test. There is none where the certificate rows are too few, or dependent."""
    certifier, noise = site.certifier, site.family.noise
    outcome = pb.Outcome()
    if site.settings.epsilon is not None:
        outcome.certified = test is not None and certifier.certifies(test)
    if test is None:
        outcome.reason = certifier.dependence or too_few_to_report(site)
        return outcome
    outcome.error = test.error
    outcome.error_bound = test.bound
    outcome.bound_rows = len(test.rows)
    outcome.delta_share = test.share
    outcome.beats_guessing = test.bound < guessed_wrong(test.rows) / len(test.rows)
    outcome.class_errors.extend(class_errors(test.rows, test.model, site.min_group))
    if certifier.refuted:
        outcome.reason = refuted_noise(noise)
        return outcome
    if noise:
        outcome.clean_error_bound = min(1.0, bounds.clean(test.bound, noise))
    if certifier.limit is not None and not outcome.certified:
        causes = shortfall(site.settings, noise, len(test.rows), test.error, test.share)
        outcome.reason = "; ".join(causes + remedies(site, test, budget_spent))
    return outcome


def too_few_to_report(site: Site) -> str:
    """Says why a site with few certificate rows gives no error."""
    if not site.settings.holdout:
        return NO_HOLDOUT
    reason = (
        f"with fewer than {site.min_group} certificate rows (--min-group), "
        "no error figure may leave the site"
    )
    needed = site.certifier.fewest_rows()
    more = f"a certificate takes at least {max(site.min_group, needed):,}" if needed else "add rows"
    return f"{reason}; {more}"


def remedies(site: Site, test: TestResult, budget_spent: bool) -> list[str]:
    """Says what could get the site a certificate."""
    parts = []
    if budget_spent:
        parts.append(RAISE_MAX_BYTES)
    if site.context.allowance.spent:
        parts.append("the site's row allowance is spent: raise --share-rows")
    has_table = bool(site.context.source.rows)
    return parts + ways_on(site.settings, site.family.noise, test.error, test.bound, has_table)
