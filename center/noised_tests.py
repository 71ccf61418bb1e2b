"""The center's tests of models at each site, from noised counts of errors on its held-out rows.

Each test spends a share of the site's δ, and one of its held-out rows' privacy budget. Until a
site passes, the job acts on nothing but "not yet". The models that it is shown are therefore those
it would have been shown whatever its held-out rows, and a union bound covers all its tests.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.models.model import Blend, Model
from copac.common.settings.train import TrainSettings
from copac.common.stats import bounds
from copac.common.stats.conclusions import RAISE_MAX_BYTES, refuted_noise, shortfall, ways_on
from copac.common.stats.noised_errors import NoisedErrors
from copac.common.stats.schedule import SENT_MODEL_PART, DeltaShares


@dataclass(frozen=True)
class NoisedTestParams:
    # These are shares of what is left of the held-out rows' privacy budget.
    tests_share: float = 0.3  # for all tests before the last; the j-th gets 1 / (j (j + 1)) of it
    last_test_share: float = 0.3
    futility: float = 0.1  # the chance of passing over a good model, to save a test
    # By chance, a site's own model may err on a few more held-out rows than the tested one. The
    # bound leaves room for so many, and for fewer with more rows, where it is meant to be tight.
    spare_errors: float = 2.0
    tight_rows: int = 500


PARAMS = NoisedTestParams()


def too_few_rows(least: int) -> str:
    return (
        f"by a noised count it has fewer than {least} held-out rows (--min-group), so there is no "
        "error figure; add rows"
    )


@dataclass(frozen=True)
class NoisedResult:
    model: Model
    errors: NoisedErrors
    share: float  # of δ
    bound: float


class SiteTests:
    """The tests of one site."""

    def __init__(
        self,
        settings: TrainSettings,
        sites: int,
        outline: pb.Outcome,
        offer: pb.Offer,
        noise: float,
    ) -> None:
        self.outline = outline
        self._settings = settings
        self._shares = DeltaShares(settings, sites)
        self._noise = noise  # the declared rate of flipped labels
        self._rows = round(offer.certificate_rows / (offer.rows_per_subject or 1))  # expected
        self._steering_rows = round(offer.steering_rows / (offer.rows_per_subject or 1))
        # The highest bound on the recorded labels' error that certifies a model.
        self._limit = settings.epsilon and bounds.recorded(settings.epsilon, noise)
        self._refuted = False  # some model erred clearly less often than labels are said to flip
        self.latest: NoisedResult | None = None

    @property
    def can_test(self) -> bool:
        """Whether the site holds rows out, and its outline does not call them dependent."""
        return bool(self._settings.holdout) and not self.outline.reason

    @property
    def certified(self) -> bool:
        """Whether the latest test shows the job's ε."""
        latest = self.latest
        if latest is None or self._limit is None or self._refuted or self._too_few(latest):
            return False
        return latest.bound <= self._limit

    def passed(self, model: Model) -> bool:
        """Returns whether a model passed the latest test, or is the calibration of one that did."""
        if self.latest is None or not self.certified:
            return False
        tested = self.latest.model
        return model is tested or (isinstance(model, Blend) and model.rescales(tested))

    def could_pass(self, steering_error: float = 0) -> bool:
        """Returns whether another test could pass, for a model of this clean steering error."""
        if not (self.can_test and self._shares.has_next and self._limit):
            return False
        steering_rows = self._steering_rows
        recorded = min(max(bounds.recorded(steering_error, self._noise), 0), 1)
        lowest = bounds.lower_bound(int(recorded * steering_rows), steering_rows, PARAMS.futility)
        best_case = int(max(self._noise, lowest) * self._rows)
        return bounds.upper_bound(best_case, self._rows, self._shares.next) <= self._limit

    def ask(self, site: Sites, model: Model, last: bool = False) -> "PendingTest":
        """Queues a test at the one site."""
        number = self._shares.tests + 1
        share = PARAMS.last_test_share if last else PARAMS.tests_share / (number * (number + 1))
        share *= site.privacy_left(pb.PART_HELD_OUT)
        query = pb.CountErrors(model=site.number(model), last=last)
        return PendingTest(
            site.numbers(query, 2, bound=1, share=share), model, site.noise(1, share)
        )

    def record(self, test: "PendingTest", counts: Floats, last: bool, replaceable: bool) -> None:
        """Takes in a test's counts. The bound of a `replaceable` model leaves room for another."""
        wrong, right = counts.tolist()
        repeated, holdout = self.outline.repeated_rows, self._settings.holdout
        errors = NoisedErrors(wrong, right, test.noise, repeated, holdout)
        share = self._shares.spend(last)
        if replaceable:
            share *= SENT_MODEL_PART
        if replaceable and self._limit is None:  # or the room could cost a certificate
            spare = PARAMS.spare_errors * max(1 - self._rows / PARAMS.tight_rows, 0)
            errors = replace(errors, spare=spare)
        self.latest = NoisedResult(test.model, errors, share, errors.bound(share))
        self._refuted |= self.latest.bound < self._noise

    def outcome(self, budget_spent: bool) -> pb.Outcome:
        """Reports the latest test."""
        latest, noise = self.latest, self._noise
        assert latest
        if self._too_few(latest):
            return pb.Outcome(reason=too_few_rows(self.outline.min_group))
        outcome = latest.errors.outcome(latest.share, self.outline.earlier_jobs)
        if self._refuted:
            outcome.reason = refuted_noise(noise)
            return outcome
        if noise:
            outcome.clean_error_bound = min(1.0, bounds.clean(latest.bound, noise))
        if self._limit is not None and not self.certified:
            outcome.reason = self._shortfall(latest, budget_spent)
        return outcome

    def _too_few(self, result: NoisedResult) -> bool:
        return result.errors.rows < self.outline.min_group

    def _shortfall(self, result: NoisedResult, budget_spent: bool) -> str:
        """Says why a test did not certify its model, and what would help."""
        rows = round(result.errors.rows)
        error = max(result.errors.error, self._noise)
        causes = shortfall(self._settings, self._noise, rows, error, result.share)
        if budget_spent:
            causes.append(RAISE_MAX_BYTES)
        ways = ways_on(self._settings, self._noise, error, result.bound, has_table=True)
        return "; ".join(causes + ways)


@dataclass(frozen=True)
class PendingTest:
    counts: Question[dict[str, Floats]]
    model: Model
    noise: float  # the standard deviation in each count


async def run_tests(
    tests: Mapping[str, SiteTests],
    sites: Sites,
    models: Mapping[str, Model],
    last: bool = False,
    replaceable: Collection[str] = (),
) -> None:
    """Tests a model at each of some sites, in one round trip.

    A `replaceable` site may keep another model, for which it is left most of the share of δ.
    """
    pending = {
        site: tests[site].ask(sites.only([site]), model, last) for site, model in models.items()
    }
    for site, test in pending.items():
        with suppress(SiteLostError):
            counts = (await test.counts)[site]
            tests[site].record(test, counts, last, site in replaceable)
