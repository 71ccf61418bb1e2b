"""The end of a classification job: a site's model, its bound, and reasons to act on."""

import math
from collections.abc import Sequence
from dataclasses import replace

from copac.common import pb
from copac.common.arrays import Mask
from copac.common.errors import require
from copac.common.models.model import Blend, Model
from copac.common.phrases import counted
from copac.common.settings.jobs import EvaluateSettings, JobSettings
from copac.common.stats import bounds
from copac.common.stats.scoring import guessed_wrong
from copac.player.finish import guarantees
from copac.player.finish.appraisal import Appraisal, class_errors
from copac.player.finish.certifier import TestResult
from copac.player.finish.choice import Choice, choose, fit_own
from copac.player.jobs.site import OWN, Site, given

NO_HOLDOUT = "--holdout 0 left no rows to measure the model on"
MOST_NOTES = 50
BUDGETED_BYTES = 700  # what an outcome may take of the bytes that --max-bytes sets aside for it


def certify(site: Site, post: pb.Finish) -> tuple[Model, Appraisal, pb.Outcome]:
    """Settles on the model that passed a test, or else on the best by the steering rows."""
    certifier = site.certifier
    delivered = [site.model(number) for number in post.models]
    positive = given(post, "positive")
    require(positive is None or positive < len(site.schema.classes), "the event is no class")

    test = passed_test(certifier.passed, delivered)
    fitted_alone = site.models.get(OWN)
    if test or fitted_alone in delivered:
        model = test.model if test else delivered[0]
        choice = Choice(model, "own" if model is fitted_alone else "shared")
    else:
        steering = site.steering.sample(None if post.choose else 0)
        choice = choose(site, delivered, steering, post.choose)
    if test is None and certifier.can_test:
        test = certifier.final_test(choice.model)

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
            own, _ = fit_own(site, training, site.steering.take(), training)
    if test and own:
        outcome.own_error = own.wrong(test.rows).mean()
    return choice.model, Appraisal(site.context, choice.model, rows, positive, own), outcome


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


def bound_error(appraisal: Appraisal, fresh: Mask | None) -> pb.Outcome:
    """Returns a model's error on a whole table; with a bound, if the `fresh` rows are known.

    The others are either coincidences or copies, so the bound holds with them and without.
    """
    context, rows = appraisal.context, appraisal.rows
    wrong = appraisal.model.wrong(rows)
    outcome = pb.Outcome(error=wrong.mean())
    if fresh is None:
        return outcome
    if fresh.sum() < appraisal.least:
        outcome.reason = "nearly all its rows equal others, so they give no bound"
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


def with_notes(outcome: pb.Outcome, notes: Sequence[str], settings: JobSettings) -> pb.Outcome:
    """Adds the notes on the site's table, or as many as there is room for."""
    for shown in range(min(len(notes), MOST_NOTES), -1, -1):
        outcome.notes[:] = notes[:shown]
        if shown < len(notes):
            more = counted(len(notes) - shown, "more note")
            outcome.notes.append(f"{more} in the site's own log")
        if not settings.max_bytes or outcome.ByteSize() <= BUDGETED_BYTES:
            break
    return outcome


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
        outcome.reason = (
            f"the data refutes --noise {noise:g}: a model erred on clearly fewer rows than that, "
            "so there is no bound on clean error; declare the true rate, or none"
        )
        return outcome
    if noise:
        outcome.clean_error_bound = min(1.0, bounds.clean(test.bound, noise))
    if certifier.limit is not None and not outcome.certified:
        causes = shortfall(site, test, certifier.limit)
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


def shortfall(site: Site, test: TestResult, limit: float) -> list[str]:
    """Says why a test did not certify its model."""
    noise = site.family.noise
    error = test.error
    goal = f"{site.settings.epsilon:g}"
    kind = "clean error" if noise else "error"
    fewest = bounds.rows_to_show(noise, limit, test.share)
    parts = []
    if len(test.rows) < fewest:
        parts.append(
            f"{len(test.rows):,} certificate rows cannot show {'a' if noise else 'an'} {kind} "
            f"under {goal}; that takes at least {fewest:,} for a perfect model"
        )
    if error >= limit:
        parts.append(f"the model's {kind} is about {bounds.clean(error, noise):.2g}, over {goal}")
    elif len(test.rows) >= fewest:
        needed = max(len(test.rows) + 1, bounds.rows_to_show(error, limit, test.share))
        parts.append(
            f"the model's {kind} looks under {goal}, but showing it takes about {needed:,} "
            f"certificate rows, not {len(test.rows):,}"
        )
    return parts


def remedies(site: Site, test: TestResult, budget_spent: bool) -> list[str]:
    """Says what could get the site a certificate."""
    parts = []
    if budget_spent:
        parts.append("the byte budget ended training early: raise --max-bytes")
    if site.context.allowance.spent:
        parts.append("the site's row allowance is spent: raise --share-rows")
    ways = []
    if site.context.source.rows:
        ways.append("add rows (about one in five is a certificate row)")
    error = bounds.clean(test.error, site.family.noise)
    if site.settings.model != "auto" and error >= (site.settings.epsilon or 0):
        ways.append("try --model auto")
    shown_bound = math.ceil(1000 * bounds.clean(test.bound, site.family.noise)) / 1000
    if shown_bound < 0.5:
        ways.append(f"accept the bound of {shown_bound:g}")
    if ways:
        parts.append(", or ".join(ways))
    return parts
