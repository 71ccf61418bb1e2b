"""The end of a job on the time to an event: a site's model, with a baseline that suits its rows."""

import logging

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.data.rows import Rows
from copac.common.families.survival import PiecewiseExponential
from copac.common.models.model import Model
from copac.common.models.survival import with_baseline, without_baseline
from copac.common.stats.conclusions import NO_HOLDOUT
from copac.common.stats.hazard import BaselineHazard, departs, has_outcome
from copac.common.stats.survival_scoring import SurvivalScoring
from copac.player.finish.choice import Choice, choose, fit_own
from copac.player.finish.held_out import HeldOut
from copac.player.finish.outcome import record_choice
from copac.player.finish.tuning import counted_rows
from copac.player.jobs.handlers import Context
from copac.player.jobs.site import Site
from copac.player.tables.reading.notes import Note

log = logging.getLogger(__name__)

LEFT_OUT = "left out {} with no time, a negative time, or a label that does not tell the event"


def estimate_survival(site: Site, ending: pb.Settle) -> tuple[Model, HeldOut, pb.Outcome]:
    """Settles on a model. Its figures on the held-out rows are estimates."""
    certifier = site.certifier
    training, steering = site.training.take(), site.steering.take()
    fitted = Rows.concat([training, steering])
    choice, baseline = choose_with_baseline(site, ending.finish, steering, fitted)

    rows = certifier.with_other_rows(certifier.held_out())
    outcome = pb.Outcome(reason=certifier.dependence, notes=notes_on(site.context, fitted, rows))
    if not site.settings.holdout:
        outcome.reason = NO_HOLDOUT
    if certifier.dependence:
        rows = rows[:0]
    own = None
    if site.family.scoring.describable(rows, None, site.min_group):
        alone = choice.own or fit_own(site, training, steering, quickly=True)
        own = with_own_baseline(alone, baseline, training)
    record_choice(outcome, site, choice.name)
    return choice.model, HeldOut(site.context, choice.model, rows, None, own), outcome


def choose_with_baseline(
    site: Site, post: pb.Finish, steering: Rows, rows: Rows
) -> tuple[Choice, BaselineHazard]:
    """Tunes the scores against the delivered baseline, which it also returns, and then that.

    The baseline moves only if the site's rows show another, or if none was fitted to the model.
    """
    family, scoring = site.family, site.family.scoring
    assert isinstance(family, PiecewiseExponential) and isinstance(scoring, SurvivalScoring)
    delivered = [site.model(number) for number in post.models]
    baseline = scoring.baseline(delivered[0]) if delivered else family.baseline
    site.family = family.with_baseline(baseline)
    sent = {without_baseline(model): model for model in delivered}
    choice = choose(site, list(sent), steering, post)

    unchanged = sent.get(choice.model)
    was_fitted = bool(delivered) and delivered[0].rates is not None and choice.name != "own"
    if post.choose and (not was_fitted or departs(totals(choice.model, baseline, rows))):
        name = "tuned" if choice.name == "shared" and was_fitted else choice.name
        return Choice(with_own_baseline(choice.model, baseline, rows), name, choice.own), baseline
    model = unchanged or with_baseline(choice.model, baseline, scoring.survival)
    return Choice(model, choice.name, choice.own), baseline


def totals(model: Model, baseline: BaselineHazard, rows: Rows) -> Floats:
    """Returns the events in each interval and the expected ones, as if of independent subjects."""
    rows = counted_rows(rows)
    terms = baseline.by_interval(rows.y, model.scores(rows)[:, 0])
    return np.asarray(terms.sum(axis=0) if rows.weights is None else rows.weights @ terms)


def with_own_baseline(model: Model, baseline: BaselineHazard, rows: Rows) -> Model:
    refitted = baseline.refitted(totals(model, baseline, rows))
    return with_baseline(model, refitted, rows.schema.wire.survival)


def notes_on(context: Context, *parts: Rows) -> list[str]:
    """Says how many rows have no outcome, if any."""
    count = sum(int(np.count_nonzero(~has_outcome(rows.y))) for rows in parts)
    if not count:
        return []
    note = Note(LEFT_OUT, count, "row")
    log.warning("%s: %s", context.name, note)
    return [note.public(context.options.min_group)]


def evaluate_survival(held_out: HeldOut, fresh: Mask | None) -> pb.Outcome:
    """Returns only the notes, as all that is measured is among the site's figures."""
    return pb.Outcome(notes=notes_on(held_out.context, held_out.rows))
