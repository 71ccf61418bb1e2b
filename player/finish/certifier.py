"""Tests models on a site's certificate rows, which nothing else reads, and spends its share of δ.

Until a test passes, nothing but "not yet" leaves it. The models that it is shown are therefore
the ones it would have been shown whatever its rows, and a union bound covers all its tests. Under
noise the center decides each test from noised counts, and likewise acts on nothing but the verdict.
"""

from dataclasses import dataclass

from copac.common.arrays import Mask
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.models.model import Model
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.common.stats import bounds
from copac.common.stats.schedule import DeltaShares
from copac.player.tables.source import Splits

ALL_ROWS = 2**40  # more than any site has


@dataclass(frozen=True)
class CertifierParams:
    # The stages of a sequential test, in multiples of the fewest rows that could pass.
    stages: tuple[int, ...] = (1, 2, 4, 8)
    # The chance of passing over a good model, to save a test or its rows.
    futility: float = 0.1


PARAMS = CertifierParams()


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
    def error(self) -> float:
        return self.mistakes / len(self.rows)

    @property
    def bound(self) -> float:
        return bounds.upper_bound(self.mistakes, len(self.rows), self.share)


@dataclass(frozen=True)
class NoisedTest:
    """A test that the center decides."""

    model: Model
    share: float  # of δ


class Certifier:
    def __init__(
        self, splits: Splits, settings: TrainSettings, sites: int, options: SiteOptions
    ) -> None:
        self._split = splits.certificate
        self._steering = splits.steering
        self._unseen = splits.unseen
        self._noise = options.noise
        self._epsilon = settings.epsilon
        self._all_rows = splits.held_out
        self._shares = DeltaShares(settings, sites)
        self._schedule = self._shares.schedule
        self.share = self._shares.whole  # of δ, for all of its tests
        self.dependence = splits.dependence  # why the rows may not be independent
        self.noised_test: NoisedTest | None = None  # the latest
        # The highest bound on the recorded labels' error that certifies a model.
        self.limit = settings.epsilon and bounds.recorded(settings.epsilon, self._noise)
        self.passed: TestResult | None = None
        self.refuted = False  # some model erred clearly less often than labels are said to flip
        rows = self._split.count(options.min_group) if self._unseen is None else self._unseen
        # Whether any figure from the certificate rows would be sound, and may leave.
        self.can_test = rows >= options.min_group and self.dependence is None

    @property
    def used(self) -> int:
        return self._split.used

    def held_out(self, wanted: int | None = None) -> Rows:
        """Returns the rows themselves, for the closing figures of a model that is settled."""
        return self._split.sample(wanted)

    def with_other_rows(self, rows: Rows) -> Rows:
        """Returns all the rows of the held-out subjects, given the one of each that is tested."""
        return self._all_rows if self._all_rows is not None and len(rows) else rows

    def rows_to_count(self) -> Rows:
        """Returns the rows that a noised sum reads: none, if the outline calls them dependent."""
        return self._split.take(0 if self.dependence else None)

    def start_noised_test(self, model: Model, last: bool) -> None:
        """Spends a share of δ on a test that the center decides."""
        require(self._shares.left > 0 if last else self._shares.has_next, "a test came too late")
        self.noised_test = NoisedTest(model, self._shares.spend(last))

    def samples(self, rows: Rows) -> list[Rows]:
        """Returns the sets on which a guarantee from these held-out rows must hold.

        Equal rows are either coincidences or copies. One set is right for each case.
        """
        if self._unseen is None:
            return [rows]
        return [self._split.take(), self._split.take()[: self._unseen]]

    def certifies(self, result: TestResult) -> bool:
        return self.limit is not None and result.bound <= self.limit and not self.refuted

    def fewest_rows(self, share: float | None = None) -> int | None:
        """Returns the rows that it takes to certify a perfect model."""
        if self.limit is None:
            return None
        return bounds.rows_to_show(self._noise, self.limit, share or self.share)

    def worth_testing(self, model: Model) -> bool:
        """Returns whether a test could pass, by the steering rows and never the certificate's."""
        if not self.can_test or self.limit is None:
            return False
        if self._schedule:
            return self._shares.has_next
        wrong = model.wrong(self._steering.sample(self.fewest_rows()))
        lowest = bounds.lower_bound(int(wrong.sum()), len(wrong), PARAMS.futility)
        best_case = max(self._noise, lowest)
        rows = self._split.count(ALL_ROWS)
        return bounds.upper_bound(int(best_case * rows), rows, self._shares.next) <= self.limit

    def test(self, model: Model) -> bool:
        """Runs the paper's TEST, or under label noise CN-TEST, and returns whether it passed."""
        if self.passed and self.passed.model is model:
            return True
        self.passed = None
        if self.worth_testing(model):
            result = self.run(model, self._shares.spend())
            if self.certifies(result) and self._within_mark(result):
                self.passed = result
        return self.passed is not None

    def final_test(self, model: Model) -> TestResult:
        """Spends all that is left of δ on one model. No test can follow."""
        self.can_test = False
        return self.run(model, self._shares.spend(last=True))

    def run(self, model: Model, share: float) -> TestResult:
        """Tests a model exactly, on a share of δ that has been set aside for it."""
        if self._unseen is not None:
            samples = self.samples(self._split.take())
            results = [TestResult(model, rows, model.wrong(rows), share) for rows in samples]
            self.refuted |= all(result.bound < self._noise for result in results)
            return max(results, key=lambda result: result.bound)
        sizes = self._stage_sizes(share)
        for size in sizes:
            rows = self._split.take(size)
            result = TestResult(model, rows, model.wrong(rows), share / len(sizes))
            self.refuted |= result.bound < self._noise
            lowest = bounds.lower_bound(result.mistakes, len(rows), PARAMS.futility)
            if self.limit is None or result.bound <= self.limit or lowest > self.limit:
                break
        return result

    def _stage_sizes(self, share: float) -> list[int]:
        """Returns the rows of each stage of a sequential test. A table has one, with all rows."""
        if self._schedule and self._epsilon:
            return [bounds.rows_to_tell(self._epsilon, self._noise, share)]
        fewest = self.fewest_rows(share / len(PARAMS.stages))
        if fewest is None:
            return [self._split.count(None)]
        return sorted({self._split.count(stage * fewest) for stage in PARAMS.stages})

    def _within_mark(self, result: TestResult) -> bool:
        """Returns whether the observed error passes the paper's own mark, where that applies."""
        if not self._schedule:
            return True
        mark = bounds.pass_mark(self._schedule.test_at, self._noise)
        return result.mistakes <= mark * len(result.rows)
