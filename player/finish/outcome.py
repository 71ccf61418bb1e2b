"""The end of a classification job: a site's model, its bound, and reasons to act on."""

import math
from collections.abc import Sequence
from dataclasses import replace

from copac.common import pb
from copac.common.errors import require
from copac.common.models.model import Blend, Model
from copac.common.phrases import counted
from copac.common.settings.jobs import JobSettings
from copac.common.stats import bounds
from copac.player.finish import guarantees
from copac.player.finish.appraisal import Appraisal, class_errors, guessed_wrong
from copac.player.finish.certifier import TestResult
from copac.player.finish.choice import Choice, choose, fit_own
from copac.player.jobs.site import OWN, Site, given

NO_HOLDOUT = "--holdout 0 left no rows to measure the model on"
MOST_NOTES = 50
BUDGETED_BYTES = 700  # what an outcome may take of the bytes that --max-bytes sets aside for it


def certify(site: Site, post: pb.Finish) -> tuple[Model, Appraisal, pb.Outcome]:
    """Settles on the model that passed a test, or else on the best by the steering rows."""
    certifier, delivered = site.certifier, [*map(site.model, post.models)]
    look, alone = certifier.passed, site.models.get(OWN)
    if look:  # calibration leaves every class, and so the test's result, as it was
        same = (
            m
            for m in delivered
            if m is look.model or (isinstance(m, Blend) and m.rescales(look.model))
        )
        look = next((replace(look, model=model) for model in same), None)
    if look or alone in delivered:
        model = look.model if look else delivered[0]
        choice = Choice(model, "own" if model is alone else "shared")
    else:
        steering = site.steering.sample(None if post.choose else 0)
        choice = choose(site, delivered, steering, post.choose)
    if look is None and certifier.able:
        look = certifier.last_look(choice.model)
    rows = look.rows if look else certifier.held_out(0)[: 0 if certifier.doubt else None]
    result = with_rows_used(site, outcome(site, look, post.budget_spent), choice.name)
    positive = given(post, "positive")
    require(positive is None or positive < len(site.schema.classes), "the event is no class")
    if (wanted := site.settings.sensitivity) and positive is not None and not certifier.doubt:
        share, samples = look.share if look else certifier.share, certifier.samples(rows)
        samples = samples if look else [rows[:0]]
        terms = positive, wanted, share, site.min_group
        add(result, guarantees.threshold(choice.model, samples, *terms))
    # A model fitted only now, to show the gain over learning alone, is no part of the rows used.
    own = choice.own
    if look and post.choose and not own and (training := site.training.sample(0)):
        own = fit_own(site, training, site.steering.take(), training)[0]
    if look and own:
        result.own_error = own.wrong(look.rows).mean()
    return choice.model, Appraisal(site.context, choice.model, rows, positive, own), result


def add(result: pb.Outcome, more: pb.Outcome) -> None:
    """Merges two parts of an outcome, and keeps both of their reasons."""
    reasons = [part.reason for part in (result, more) if part.reason]
    result.MergeFrom(more)
    if reasons:
        result.reason = "; ".join(reasons)


def with_rows_used(site: Site, result: pb.Outcome, chosen: str) -> pb.Outcome:
    result.rows_trained, result.rows_steered = site.training.used, site.steering.used
    result.rows_tested, result.chosen = site.certifier.used, chosen
    return result


def with_notes(result: pb.Outcome, notes: Sequence[str], settings: JobSettings) -> pb.Outcome:
    """Adds the notes on the site's table, or as many as there is room for."""
    for shown in range(min(len(notes), MOST_NOTES), -1, -1):
        more = counted(len(notes) - shown, "more note")
        result.notes[:] = notes[:shown]
        if shown < len(notes):
            result.notes.append(f"{more} in the site's own log")
        if not settings.max_bytes or result.ByteSize() <= BUDGETED_BYTES:
            break
    return result


def outcome(site: Site, look: TestResult | None, budget_spent: bool) -> pb.Outcome:
    """Reports a look; there is none where the certificate rows are too few, or in doubt."""
    certifier, noise, result = site.certifier, site.family.noise, pb.Outcome()
    if site.settings.epsilon is not None:
        result.certified = look is not None and certifier.certifies(look)
    if look is None:
        result.reason = certifier.doubt or too_few_to_report(site)
        return result
    result.error = look.mistakes / len(look.rows)
    result.error_bound = look.bound
    result.bound_rows = len(look.rows)
    result.delta_share = look.share
    result.beats_guessing = look.bound < guessed_wrong(look.rows) / len(look.rows)
    result.class_errors.extend(class_errors(look.rows, look.model, site.min_group))
    if certifier.refuted:
        result.reason = (
            f"the data refutes --noise {noise:g}: a model erred on clearly fewer rows than that, "
            "so there is no bound on clean error; declare the true rate, or none"
        )
        return result
    if noise:
        result.clean_error_bound = min(1.0, bounds.clean(look.bound, noise))
    if certifier.limit is not None and not result.certified:
        parts = shortfall(site, look, certifier.limit)
        result.reason = "; ".join([*parts, *remedies(site, look, budget_spent)])
    return result


def too_few_to_report(site: Site) -> str:
    if not site.settings.holdout:
        return NO_HOLDOUT
    reason = (
        f"with fewer than {site.min_group} certificate rows (--min-group), "
        "no error figure may leave the site"
    )
    needed = site.certifier.fewest_rows()
    more = f"a certificate takes at least {max(site.min_group, needed):,}" if needed else "add rows"
    return f"{reason}; {more}"


def shortfall(site: Site, look: TestResult, limit: float) -> list[str]:
    noise, error = site.family.noise, look.mistakes / len(look.rows)
    goal, kind = f"{site.settings.epsilon:g}", "clean error" if noise else "error"
    fewest = bounds.rows_to_show(noise, limit, look.share)
    parts = []
    if len(look.rows) < fewest:
        parts.append(
            f"{len(look.rows):,} certificate rows cannot show {'a' if noise else 'an'} {kind} "
            f"under {goal}; that takes at least {fewest:,} for a perfect model"
        )
    if error >= limit:
        parts.append(f"the model's {kind} is about {bounds.clean(error, noise):.2g}, over {goal}")
    elif len(look.rows) >= fewest:
        needed = max(len(look.rows) + 1, bounds.rows_to_show(error, limit, look.share))
        parts.append(
            f"the model's {kind} looks under {goal}, but showing it takes about {needed:,} "
            f"certificate rows, not {len(look.rows):,}"
        )
    return parts


def remedies(site: Site, look: TestResult, budget_spent: bool) -> list[str]:
    parts = []
    if budget_spent:
        parts.append("the byte budget ended training early: raise --max-bytes")
    if site.context.allowance.spent:
        parts.append("the site's row allowance is spent: raise --share-rows")
    ways = ["add rows (about one in five is a certificate row)"] if site.context.source.rows else []
    error = bounds.clean(look.mistakes / len(look.rows), site.family.noise)
    if site.settings.model != "auto" and error >= (site.settings.epsilon or 0):
        ways.append("try --model auto")
    within_reach = math.ceil(1000 * bounds.clean(look.bound, site.family.noise)) / 1000
    if within_reach < 0.5:
        ways.append(f"accept the bound of {within_reach:g}")
    return [*parts, ", or ".join(ways)] if ways else parts
