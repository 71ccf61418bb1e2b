"""The only reader of a site's certificate rows, and the keeper of its share of δ.

Until a look passes, nothing but "not yet" leaves it. The models that it is shown are therefore
the ones it would have been shown whatever its rows, and a union bound covers all its looks.
"""

from dataclasses import dataclass

from copac.common.arrays import Ints, Mask
from copac.common.data.rows import Rows
from copac.common.models.model import Model
from copac.common.stats import bounds
from copac.common.stats.schedule import FAST_TEST_RISK, paper_schedule
from copac.player.jobs.site import Site

STAGES = (1, 2, 4, 8)  # of a sequential test, in multiples of the fewest rows that could pass
DOUBT = 0.1  # the chance of passing over a good model, to save a look or its rows


@dataclass(frozen=True)
class TestResult:
    model: Model
    labels: Ints
    wrong: Mask
    share: float  # of δ

    @property
    def rows(self) -> int:
        return len(self.wrong)

    @property
    def mistakes(self) -> int:
        return int(self.wrong.sum())

    @property
    def bound(self) -> float:
        return bounds.upper_bound(self.mistakes, self.rows, self.share)


class Certifier:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._pile = site.reservoir.certificate
        self._noise = site.options.noise
        self._epsilon = epsilon = site.settings.epsilon
        self._plan = None
        if site.settings.constants == "paper":
            self._plan = paper_schedule(site.settings, site.sites)
        self._share = site.settings.delta / site.sites
        self._left = self._share
        self._looks = 0
        self.limit = None if epsilon is None else bounds.recorded(epsilon, self._noise)
        self.passed: TestResult | None = None
        self.refuted = False  # some model erred clearly less often than labels are said to flip

    @property
    def able(self) -> bool:
        """Whether any figure from the certificate rows would be sound, and may leave."""
        sizes = (self._pile.size, self._site.reservoir.unseen)
        few = any(size is not None and size < self._site.options.min_group for size in sizes)
        return not few and self._site.reservoir.doubt is None

    def certifies(self, look: TestResult) -> bool:
        return self.limit is not None and look.bound <= self.limit and not self.refuted

    def steering_rows(self) -> Rows:
        """The rows for quick tests: all of a table's, or as many as ε calls for."""
        pile = self._site.reservoir.steering
        if self._plan and self._site.settings.strategy == "centralized":
            return pile.take(bounds.rows_to_tell(self._plan.test_at, self._noise, FAST_TEST_RISK))
        return pile.take(None if pile.size is not None else self._fewest(self._share))

    def hopeful(self, model: Model) -> bool:
        """Whether a look is worth its share. That never depends on what certificate rows hold."""
        if not self.able or self.limit is None:
            return False
        if self._plan:
            return self._looks < self._plan.rounds
        wrong = model.wrong(self.steering_rows())
        hope = max(self._noise, bounds.lower_bound(int(wrong.sum()), len(wrong), DOUBT))
        if (rows := self._pile.size) is not None:
            hope = bounds.upper_bound(int(hope * rows), rows, self._next_share)
        return hope <= self.limit

    def test(self, model: Model) -> bool:
        """TEST, or under noise CN-TEST."""
        if self.passed is None and self.hopeful(model):
            share = self._next_share
            self._looks += 1
            self._left -= share
            look = self._look(model, share)
            if self.certifies(look) and self._within_mark(look):
                self.passed = look
        return self.passed is not None

    def last_look(self, model: Model) -> TestResult:
        share, self._left = self._left, 0.0
        return self._look(model, share)

    @property
    def _next_share(self) -> float:
        if self._plan:
            return self._plan.delta / self._site.sites
        return self._share / ((self._looks + 1) * (self._looks + 2))

    def _look(self, model: Model, share: float) -> TestResult:
        if (unseen := self._site.reservoir.unseen) is not None:
            # Equal rows are either coincidences or copies. One bound is right for each case.
            wrong = model.wrong(rows := self._pile.take())
            looks = [TestResult(model, rows.y[:n], wrong[:n], share) for n in (len(rows), unseen)]
            self.refuted |= all(look.bound < self._noise for look in looks)
            return max(looks, key=lambda look: look.bound)
        sizes = self._sizes(share)
        for size in sizes:
            rows = self._pile.take(size)
            look = TestResult(model, rows.y, model.wrong(rows), share / len(sizes))
            self.refuted |= look.bound < self._noise
            least = bounds.lower_bound(look.mistakes, look.rows, DOUBT)
            if self.limit is None or look.bound <= self.limit or least > self.limit:
                break
        return look

    def _sizes(self, share: float) -> list[int | None]:
        if self._plan and self._epsilon:
            return [bounds.rows_to_tell(self._epsilon, self._noise, share)]
        if self._pile.size is None and (fewest := self._fewest(share / len(STAGES))):
            return [stage * fewest for stage in STAGES]
        return [None]

    def _fewest(self, share: float) -> int | None:
        """The rows that it takes to certify a perfect model."""
        return None if self.limit is None else bounds.rows_to_show(self._noise, self.limit, share)

    def _within_mark(self, look: TestResult) -> bool:
        if not self._plan:
            return True
        return look.mistakes <= bounds.pass_mark(self._plan.test_at, self._noise) * look.rows
