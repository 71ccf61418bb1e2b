"""How a job ends at a site, for each kind of scoring: with a certificate, or with an estimate."""

from collections.abc import Callable
from dataclasses import dataclass

from copac.common import pb
from copac.common.arrays import Mask
from copac.common.models.model import Model
from copac.common.stats.scoring import ClassScoring, QuantityScoring, Scoring
from copac.common.stats.survival_scoring import SurvivalScoring
from copac.player.finish.estimate import estimate, estimate_error
from copac.player.finish.held_out import HeldOut
from copac.player.finish.outcome import bound_error, certify
from copac.player.finish.survival import estimate_survival, evaluate_survival
from copac.player.jobs.site import Site


@dataclass(frozen=True)
class Ending:
    training: Callable[[Site, pb.Settle], tuple[Model, HeldOut, pb.Outcome]]
    evaluation: Callable[[HeldOut, Mask | None], pb.Outcome]


ENDINGS: dict[type[Scoring], Ending] = {
    ClassScoring: Ending(certify, bound_error),
    QuantityScoring: Ending(estimate, estimate_error),
    SurvivalScoring: Ending(estimate_survival, evaluate_survival),
}


def finish_training(site: Site, ending: pb.Settle) -> tuple[Model, HeldOut, pb.Outcome]:
    """Settles on the site's model, and measures it on the held-out rows."""
    return ENDINGS[type(site.family.scoring)].training(site, ending)


def finish_evaluation(held_out: HeldOut, fresh: Mask | None) -> pb.Outcome:
    """Returns a model's error on a whole table.

    `fresh` marks the rows that repeat none that the model has met. Where that is unknown, the
    error gets no bound or interval.
    """
    return ENDINGS[type(held_out.scoring)].evaluation(held_out, fresh)
