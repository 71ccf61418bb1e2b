"""The only reader of a site's certificate rows, and the keeper of its share of δ.

Until a look passes, nothing but "not yet" leaves it. The models that it is shown are therefore
the ones it would have been shown whatever its rows, and a union bound covers all its looks.
"""

from dataclasses import dataclass

from copac.common.arrays import Mask
from copac.common.data.rows import Rows
from copac.common.models.model import Model
from copac.common.settings.jobs import TrainSettings
from copac.common.settings.site import SiteOptions
from copac.common.stats import bounds
from copac.common.stats.schedule import paper_schedule
from copac.player.finish.guarantees import ERROR_PART
from copac.player.tables.source import Splits

STAGES = (1, 2, 4, 8)  # of a sequential test, in multiples of the fewest rows that could pass
FUTILITY = 0.1  # the chance of passing over a good model, to save a look or its rows


@dataclass(frozen=True)
class TestResult:
    model: Model
    rows: Rows
    wrong: Mask
    share: float  # of δ

    @property
    def mistakes(self) -> int:
        return int(self.wrong.sum())

    @property
    def bound(self) -> float:
        return bounds.upper_bound(self.mistakes, len(self.rows), self.share)


class Certifier:
    def __init__(
        self, splits: Splits, settings: TrainSettings, sites: int, options: SiteOptions
    ) -> None:
        self._split, self._steering, self._unseen = (
            splits.certificate,
            splits.steering,
            splits.unseen,
        )
        self._noise, self._epsilon, self._sites = options.noise, settings.epsilon, sites
        self._schedule = paper_schedule(settings, sites) if settings.constants == "paper" else None
        self._part = ERROR_PART if settings.sensitivity else 1.0  # of δ, for the error bound
        self._left = self.share = self._part * settings.delta / sites
        self._looks = 0
        self.doubt = splits.doubt
        self.limit = settings.epsilon and bounds.recorded(settings.epsilon, self._noise)
        self.passed: TestResult | None = None
        self.refuted = False  # some model erred clearly less often than labels are said to flip
        rows = self._split.count(options.min_group) if self._unseen is None else self._unseen
        # Whether any figure from the certificate rows would be sound, and may leave.
        self.able = rows >= options.min_group and self.doubt is None

    @property
    def used(self) -> int:
        return self._split.used

    def held_out(self, wanted: int | None = None) -> Rows:
        """The rows themselves, for the closing figures of a model that is settled."""
        return self._split.sample(wanted)

    def samples(self, rows: Rows) -> list[Rows]:
        """The sets on which a guarantee from these held-out rows must hold.

        Equal rows are either coincidences or copies. One set is right for each case.
        """
        if self._unseen is None:
            return [rows]
        return [self._split.take(), self._split.take()[: self._unseen]]

    def certifies(self, result: TestResult) -> bool:
        return self.limit is not None and result.bound <= self.limit and not self.refuted

    def fewest_rows(self, share: float | None = None) -> int | None:
        """The rows that it takes to certify a perfect model."""
        if self.limit is None:
            return None
        return bounds.rows_to_show(self._noise, self.limit, share or self.share)

    def worth_testing(self, model: Model) -> bool:
        """Whether a look is worth its share. That never depends on what certificate rows hold."""
        if not self.able or self.limit is None:
            return False
        if self._schedule:
            return self._looks < self._schedule.rounds
        wrong = model.wrong(self._steering.sample(self.fewest_rows()))
        hope = max(self._noise, bounds.lower_bound(int(wrong.sum()), len(wrong), FUTILITY))
        rows = self._split.count(2**40)
        return bounds.upper_bound(int(hope * rows), rows, self._next_share) <= self.limit

    def test(self, model: Model) -> bool:
        """TEST, or under noise CN-TEST."""
        if self.passed and self.passed.model is model:
            return True
        self.passed = None
        if self.worth_testing(model):
            share = self._next_share
            self._looks, self._left = self._looks + 1, self._left - share
            result = self._look(model, share)
            if self.certifies(result) and self._within_mark(result):
                self.passed = result
        return self.passed is not None

    def last_look(self, model: Model) -> TestResult:
        share, self._left, self.able = self._left, 0.0, False
        return self._look(model, share)

    @property
    def _next_share(self) -> float:
        if self._schedule:
            return self._part * self._schedule.delta / self._sites
        return self.share / ((self._looks + 1) * (self._looks + 2))

    def _look(self, model: Model, share: float) -> TestResult:
        if self._unseen is not None:
            samples = self.samples(self._split.take())
            both = [TestResult(model, rows, model.wrong(rows), share) for rows in samples]
            self.refuted |= all(result.bound < self._noise for result in both)
            return max(both, key=lambda result: result.bound)
        sizes = self._sizes(share)
        for size in sizes:
            rows = self._split.take(size)
            result = TestResult(model, rows, model.wrong(rows), share / len(sizes))
            self.refuted |= result.bound < self._noise
            least = bounds.lower_bound(result.mistakes, len(rows), FUTILITY)
            if self.limit is None or result.bound <= self.limit or least > self.limit:
                break
        return result

    def _sizes(self, share: float) -> list[int]:
        """The stages of a sequential test. A table has one, with all its rows."""
        if self._schedule and self._epsilon:
            return [bounds.rows_to_tell(self._epsilon, self._noise, share)]
        fewest = self.fewest_rows(share / len(STAGES))
        return sorted({self._split.count(fewest and stage * fewest) for stage in STAGES})

    def _within_mark(self, result: TestResult) -> bool:
        mark = bounds.pass_mark(self._schedule.test_at, self._noise) if self._schedule else 1
        return result.mistakes <= mark * len(result.rows)
