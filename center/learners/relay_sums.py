"""The sites of a relay's mixture, as one weighted table that several models are fitted to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from google.protobuf.message import Message

from copac.center.job import Goal, Job, Learned
from copac.center.learners.sizes import rows_for
from copac.center.round_trips import Algorithm
from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP
from copac.common.fitting.boosting import MeasuredModel
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.solver import ROUNDS

KINDS = ("linear", "trees", "network")
GRID_STEPS = 2**39 - 2**29  # either side of zero, so that an exact sum takes 40 bits


@dataclass(frozen=True)
class SumsParameters:
    # A simulated site draws its rows.
    fewest_drawn_rows: int = 20  # at each site
    most_drawn_rows: int = 1_000_000  # at all sites together
    training_per_steering_row: int = 4
    # Under noise a subject counts for only so many rows, and the noise grows with that cap. The cap
    # may lose this share of all rows, in the sums that shape a model and in those that level it.
    fitting_rows_lost: float = 0.25
    levelling_rows_lost: float = 0.01
    joined_share: float = 0.2  # of a model's steps, kept for after the steering rows have joined
    # Under `--max-bytes`:
    reserved_round_trips: int = 3  # for the last metrics and the blend
    # Under noise, a model is measured on the steering rows only so often. Those measurements get
    # half of the rows' budget, and the blend has the rest.
    noised_checks: int = 5
    max_row_loss: float = 3.0  # a steering row's loss is clipped to this
    # Until some model has less than this share of a constant one's loss, the labels may be mostly
    # chance.
    uncertain_loss: float = 0.7
    far_behind: float = 1.7  # a model with this many times the best one's loss is not blended


SUMS = SumsParameters()


class RelaySums:
    """Holds what the relay's models share: the rows, the round trips, and the budgets."""

    def __init__(self, job: Job, mixture: Sites, goal: Goal, few_numbers: bool = False) -> None:
        """Starts a fit at the mixture's sites.

        Set `few_numbers` for a fit with few parameters, such as a calibration. It can bear more
        noise, so it takes the higher cap on a subject's rows, which leaves fewer rows out.
        """
        self.job = job
        members = job.members
        wanted = rows_wanted(job, mixture, goal)
        self.training_rows = rows_by_site(job, mixture, wanted)
        can_draw = any(members[site].can_draw for site in mixture)
        self.can_draw_more = can_draw and wanted < SUMS.most_drawn_rows
        mixture.tell({site: self._begin(site) for site in mixture})

        # Each site's rows are weighted so that it has its share of the mixture. The sums are then
        # scaled to the number of equally weighted rows that would be as precise (Kish).
        weights = {
            site: share / max(self.training_rows[site], 1) for site, share in mixture.items()
        }
        self.all_rows = 1 / sum(weights[site] * share for site, share in mixture.items())
        self.sites = mixture.subset({site: w * self.all_rows for site, w in weights.items()})
        # A cap is the most rows that one subject counts for. `rows` is what the cap leaves of
        # `all_rows`.
        self.levelling_cap = job.subject_sizes.cap(SUMS.levelling_rows_lost)
        self._cap = job.subject_sizes.cap(SUMS.fitting_rows_lost)
        if few_numbers:
            self._cap = self.levelling_cap
        self._counted_share = job.subject_sizes.kept_share(self._cap)
        self.rows = self.all_rows * self._counted_share
        self.effective_rows = self.rows * job.family.information

        # Under label noise, the first model to look good enough is likely to be flattered.
        self.target_error: float | None = None
        if goal.epsilon and not any(members[site].noise for site in mixture):
            self.target_error = goal.epsilon / 2**goal.effort

        # What is left to spend of the privacy budget, for training rows and for steering rows.
        self.privacy_by_kind: dict[str, float] = {}
        # If later models will need the steering rows too, this fit takes only half its part.
        steering_part = goal.privacy if goal.last else goal.privacy / 2
        self.steering_privacy = steering_part * mixture.privacy_left(pb.PART_STEERING)
        self._measurement_privacy = self.steering_privacy / 2 / (len(KINDS) * SUMS.noised_checks)

        self.fits: dict[str, MeasuredModel] = {}  # each kind's best model so far
        self.joined = False  # whether the steering rows have joined the training rows
        self.uncertain = mixture.noised  # whether the labels may be mostly chance
        self._round_trip_bytes = 0.0

    def _begin(self, site: str) -> pb.Begin:
        rows = self.training_rows[site]
        return pb.Begin(
            training_rows=rows,
            steering_rows=rows // SUMS.training_per_steering_row,
            told=self.job.sites.told,
        )

    # Sums

    def sum(
        self, query: Message, shape: tuple[int, ...], bound: float, step: float, share: float = 0
    ) -> Question[Floats]:
        """Asks for a total over the rows, each of which adds at most `bound`: see `Sites.sum`."""
        return self.sites.sum(query, shape, bound, self.all_rows, step, share, self._cap)

    def fine_step(self, bound: float) -> float:
        """Returns the step of a grid on which an exact `sum` loses next to nothing."""
        return bound * self.rows / GRID_STEPS

    def noise(self, bound: float, share: float) -> float:
        """Returns the standard deviation of the noise in each number of a `sum`; 0 if exact."""
        return self.sites.noise(bound * self._cap, share)

    # Round trips and budgets

    async def fit_together(self, fits: Mapping[str, Algorithm]) -> None:
        """Runs each kind's fit, so that every round trip carries the questions of all."""
        self._require_sites()
        await self.sites.run_together(fits, self._pass_privacy_on, self._after_round_trip)

    def _after_round_trip(self, bytes_spent: float) -> None:
        self._round_trip_bytes = bytes_spent
        self._require_sites()

    @property
    def lost_a_site(self) -> bool:
        """Whether a site has been lost since the fit began."""
        return len(self.sites) < len(self.training_rows)

    def _require_sites(self) -> None:
        if not self.sites:
            raise SiteLostError

    @property
    def round_trips_left(self) -> float:
        """How many more round trips `--max-bytes` allows, by what the last one cost.

        A few are kept in reserve, and this is negative once they are being used.
        """
        if not self._round_trip_bytes:
            return math.inf
        return self.job.budget.left / self._round_trip_bytes - SUMS.reserved_round_trips

    def take_privacy(self, kind: str, part: float, most: float = 1) -> float:
        """Takes a part of what a kind of model has left of the privacy budget, and returns it."""
        left = self.privacy_by_kind.get(kind, 0)
        share = min(left * min(part, 1), most)
        self.privacy_by_kind[kind] = left - share
        return share

    def _pass_privacy_on(self, finished: str) -> None:
        """Divides what a finished model has left among the others, in proportion to theirs."""
        unspent = self.privacy_by_kind.pop(finished, 0)
        others = sum(self.privacy_by_kind.values())
        if others:
            for kind in self.privacy_by_kind:
                self.privacy_by_kind[kind] *= 1 + unspent / others

    # Measuring a model on the steering rows

    def check_every(self, steps: int) -> int:
        """Returns how many of a model's steps lie between two of its measurements."""
        return max(math.ceil(steps / (SUMS.noised_checks if self.sites.noised else ROUNDS)), 1)

    def ask_metrics(self, query: pb.TrialMetrics) -> Question[Floats] | None:
        """Asks for a model's metrics, unless the steering rows have joined or spent their budget.

        The question travels with the model's next one, and `read_metrics` then gives the answer.
        """
        share = self._measurement_privacy if self.sites.noised else 0.0
        # At least one measurement's share is always left over for the blend.
        if self.joined or self.steering_privacy < 2 * share:
            return None
        self.steering_privacy -= share
        if share:
            query.max_loss = SUMS.max_row_loss
        bound = self._metrics_bound
        return self.sum(query, (3,), bound, self.fine_step(bound), share)

    async def read_metrics(self, question: Question[Floats] | None) -> Metrics | None:
        """Returns the metrics that were asked for; None if none were, or a site was lost."""
        if question is None:
            return None
        try:
            totals = await question  # of the rows, their losses and their errors
        except SiteLostError:
            return None
        noise = self.noise(self._metrics_bound, self._measurement_privacy)
        if noise:  # about how many rows steer is known, and a noised count would only blur it
            totals[0] = self.steering_rows
        metrics = replace(
            Metrics.of(totals), noise=noise / max(totals[0], 1), sites=len(self.sites)
        )
        if metrics.loss + metrics.noise < SUMS.uncertain_loss * self.job.family.constant_loss:
            self.uncertain = False
        return metrics

    @property
    def steering_rows(self) -> float:
        """The weighted number of steering rows at the sites that are left."""

        def weighted_rows(site: str) -> float:
            wanted = self.training_rows[site] // SUMS.training_per_steering_row
            rows = self.job.members[site].rows(wanted, "steering")
            return self.sites[site] * self._counted_share * rows

        return sum(map(weighted_rows, self.sites))

    @property
    def _metrics_bound(self) -> float:
        """The length of the longest vector of a count, a loss and an error that a row adds."""
        if not self.sites.noised:
            return CLIP**2
        max_error = 1 if self.job.family.categorical else 2 * SUMS.max_row_loss
        return math.hypot(1, SUMS.max_row_loss, max_error)

    # Comparing the models

    def record_best(self, kind: str, fit: MeasuredModel) -> None:
        """Takes a kind's best model so far, which the sites hold."""
        self.fits[kind] = fit
        if fit is self.leader and not self.joined:
            error = fit.metrics.error if fit.metrics.rows else None
            self.job.best = Learned(fit.model, error, noised=self.sites.noised)
            if error is not None and fit.metrics.has_clear_error:
                self.sites.record_error(self.job.family.reported_error(error))

    @property
    def leader(self) -> MeasuredModel:
        """The model of least loss, among those measured since the last site was lost."""

        def rank(fit: MeasuredModel) -> tuple[bool, int, float]:
            unmeasured = not fit.metrics.rows
            return unmeasured, fit.metrics.sites, fit.metrics.loss

        return min(self.fits.values(), key=rank)

    def leads(self, kind: str) -> bool:
        """Tells whether this kind's best model is the best of all."""
        return kind in self.fits and self.fits[kind] is self.leader

    def is_far_behind(self, metrics: Metrics) -> bool:
        """Tells whether a model with these metrics is too far behind to add to a blend."""
        best = self.leader.metrics
        if not best.rows or best.sites != metrics.sites:  # the two losses cannot be compared
            return False
        return metrics.loss > SUMS.far_behind * (best.loss + best.margin(self.job.family))

    @property
    def goal_is_met(self) -> bool:
        """Whether some model is good enough, so that the others may as well stop."""
        return bool(self.fits) and self.leader.metrics.reaches(self.target_error)


def rows_wanted(job: Job, mixture: Sites, goal: Goal) -> int:
    """Returns how many training rows the goal calls for, at all sites together."""
    if job.settings.sample:
        return int(job.settings.sample * 2**goal.effort)
    return rows_for(job, mixture, goal)


def rows_by_site(job: Job, mixture: Sites, wanted: int) -> dict[str, int]:
    """Returns each site's training rows: its share of those wanted, or all of its table."""
    total = min(wanted, SUMS.most_drawn_rows)
    return {
        site: job.members[site].rows(max(SUMS.fewest_drawn_rows, math.ceil(share * total)))
        for site, share in mixture.items()
    }
