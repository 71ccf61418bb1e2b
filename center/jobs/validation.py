"""Internal-external cross-validation: each site in turn tests a model of all the other sites.

The folds run side by side, so all of them take the round trips of the longest. They keep the
job's schema, and so its bins, to which the site that is left out has contributed.
"""

from dataclasses import dataclass
from functools import partial

from copac.center.job import Goal, Job
from copac.center.jobs.closing import check_figures
from copac.center.jobs.noised_closing import NoisedClosing
from copac.center.sites import SiteLostError, Sites
from copac.center.strategies.groups import learn_for_group
from copac.common import pb
from copac.common.errors import InputError
from copac.common.models.model import Model
from copac.common.phrases import joined
from copac.common.protocol.validation import FEWEST_SITES, FOLDS_PART
from copac.common.settings.train import TrainSettings

LOST = "it was lost before it had tested the other sites' model"
TOO_FEW_LEFT = "too few other sites were left to fit a model without it"
WITHHELD = "its rows or events are too few to describe (--min-group), or may not be independent"


@dataclass(frozen=True)
class ValidationParams:
    # The part of the folds' privacy budget that a site spends on its test. The fits have the rest.
    test_part: float = 0.25


PARAMS = ValidationParams()


def check_validation(settings: TrainSettings) -> None:
    """Raises if the delivered model would not be learned in the way that the folds' models are."""
    for name in ("strategy", "learner"):
        if getattr(settings, name) != getattr(TrainSettings, name):
            raise InputError(
                f"--validate sites tests the model of the default {name}: "
                f"drop --{name} {getattr(settings, name)}"
            )
    if settings.epsilon is not None:
        raise InputError("--validate sites tests a model that no target cuts short: drop --epsilon")
    if settings.max_bytes:
        raise InputError("--validate sites needs each of its fits to finish: drop --max-bytes")


async def leave_each_out(job: Job, positive: int | None) -> dict[str, pb.Figures]:
    """Returns each site's figures, on all of its rows, of a model that was learned without it."""
    sites = job.sites
    found = {site: pb.Figures(reason=LOST) for site in sites.hellos}
    members = list(sites)
    sites.next_round()

    async def run_fold(number: int, left_out: str) -> None:
        fit_part = FOLDS_PART * (1 - PARAMS.test_part) / (len(members) - 1)
        fold = sites.fold(number)
        others = fold.only(site for site in fold if site != left_out)
        model = await fit(job, others.with_privacy(fit_part))
        if model is None:
            found[left_out] = pb.Figures(reason=TOO_FEW_LEFT)
        elif left_out in fold:
            site = fold.only([left_out]).with_privacy(FOLDS_PART * PARAMS.test_part)
            found[left_out] = await test(job, site, model, positive)

    folds = {site: partial(run_fold, number, site) for number, site in enumerate(members, 1)}
    await sites.run_together(folds)
    if job.shared:
        job.note("Each site that was left out tested one model of all the others, not a group's.")
    if lost := [site for site in members if site in sites.lost]:
        job.note(f"The fits of --validate sites went on without {joined(lost)}, or ended early.")
    return found


async def fit(job: Job, others: Sites) -> Model | None:
    """Learns the model that a job of these sites would share. Gives None if too few stay."""
    own_job = Job(others, job.settings, job.schema, {site: job.members[site] for site in others})
    own_job.subject_sizes = job.subject_sizes
    while (count := len(others)) >= FEWEST_SITES - 1:
        try:
            model = await learn_for_group(own_job, others, Goal(last=True, privacy=1), 1)
        except SiteLostError:  # the learner could not go on, so it starts again
            assert len(others) < count, "a question was put to no site"
        else:
            return model if len(others) >= FEWEST_SITES - 1 else None
    return None


async def test(job: Job, site: Sites, model: Model, positive: int | None) -> pb.Figures:
    """Asks one site for its figures of a model, on all of its rows."""
    (name,) = site
    site.tell(pb.TestLeftOut(model=site.send(model), positive=positive))
    try:
        if site.noised:
            closing = NoisedClosing(site, job.schema, positive, job.subject_sizes)
            outline = job.noised_tests[name].outline
            if outline.reason:  # its rows may not be independent, so it counts none of them
                return pb.Figures(reason=outline.reason)
            return await closing.figures_alone(site, outline, site.privacy_left(), model)
        check = partial(check_figures, job.schema)
        figures = (await site.each(pb.Appraise(), pb.Figures, check))[name]
    except SiteLostError:
        return pb.Figures(reason=LOST)
    return figures if figures.rows else pb.Figures(reason=WITHHELD)
