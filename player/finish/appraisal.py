"""A model on a site's held-out rows: the site's own figures, and its part of those over all."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Mask, random_source
from copac.common.data.rows import Rows
from copac.common.models.model import Model
from copac.common.stats import measures, ranking
from copac.common.stats.measures import Totals
from copac.player.jobs.handlers import Context
from copac.player.privacy.small_groups import reportable

LEAST_CHANCE = np.finfo(float).eps  # as in scikit-learn's log loss
SHUFFLED_CELLS = 2_000_000  # that are predicted at once


@dataclass(eq=False)
class Appraisal:
    context: Context
    model: Model
    rows: Rows  # one for each subject
    positive: int | None  # the class that is the event
    own: Model | None = None  # of the site's rows alone
    # The pooled scores, as far as the center has told them.
    edges: Floats = field(default_factory=lambda: ranking.COARSE)
    pooled: ranking.Ranking | None = None
    subgroups: dict[str, "Appraisal"] = field(default_factory=dict)

    @cached_property
    def chances(self) -> Floats:
        return self.model.proba(self.rows)

    @cached_property
    def scores(self) -> Floats:
        return ranking.logit(self.chances[:, self.positive or 0])

    @cached_property
    def events(self) -> Mask:
        return np.asarray(self.rows.y == self.positive)

    @property
    def least(self) -> int:
        return self.context.options.min_group

    def part(self, which: Mask) -> "Appraisal":
        return replace(self, rows=self.rows[which], subgroups={})

    @property
    def describable(self) -> bool:
        if not self.rows.schema.classes:
            return len(self.rows) >= max(self.least, 2)
        few_others = 0 < guessed_wrong(self.rows) < self.least
        return (
            measures.describable(len(self.rows), self.events.sum(), self.least) and not few_others
        )

    def terms(self) -> pb.Outcome:
        """What the center must know to ask for figures that give no small group away."""
        options = self.context.options
        return pb.Outcome(
            held_out_rows=len(self.rows),
            few_events=len(self.rows) >= self.least and not self.describable,
            min_group=self.least,
            grouped=options.group is not None,
            independent_rows=options.independent_rows,
        )

    def totals(self, unit: float = 1) -> Totals:
        rows, classes = self.rows, len(self.rows.schema.classes)
        if not len(rows):
            return Totals()
        loss = losses(self.model, rows, unit)
        if classes:
            errors = self.chances - (rows.y[:, None] == np.arange(classes))
            brier = np.square(errors).sum(axis=1) / (2 if classes == 2 else 1)
            totals = Totals(len(rows), *moments(loss), *moments(brier))._replace(
                events=self.events.sum(),
                expected=self.chances[:, self.positive or 0].sum(),
                wrong=self.model.wrong(rows).sum(),
                guessed_wrong=guessed_wrong(rows),
            )
        else:
            totals = Totals(len(rows), *moments(loss), *moments(np.sqrt(loss)))
            totals = totals._replace(guessed_wrong=len(rows) * (rows.y / unit).var())
        if self.own is None:
            return totals
        gain, gain2 = moments(losses(self.own, rows, unit) - loss)
        totals = totals._replace(compared=len(rows), gain=gain, gain2=gain2)
        if not classes:
            return totals
        gains = np.log(self.chances.clip(LEAST_CHANCE) / self.own.proba(rows).clip(LEAST_CHANCE))
        variances = (self.chances * gains**2).sum(axis=1) - (self.chances * gains).sum(axis=1) ** 2
        return totals._replace(gain_variance=variances.sum())

    def rises(self, share: float, unit: float = 1) -> Floats:
        """How many rows were shuffled, and by how much their loss rose with each column."""
        rows = self.rows[: math.ceil(share * len(self.rows))]
        count, columns = rows.x.shape
        if count < 2:
            return np.zeros(1 + columns)
        # Who knew the order could solve for the labels of a wide table.
        random = self.context.chance() or random_source(0, self.context.source.fingerprint.hex())
        donors = np.empty(count, np.intp)
        order = np.argsort(random.normal(size=count))
        donors[order] = np.roll(order, 1)
        found, step = [], max(1, SHUFFLED_CELLS // (count * rows.schema.features))
        for block in np.split(np.arange(columns), range(step, columns, step)):
            x = np.tile(rows.x, (len(block), 1, 1))
            x[np.arange(len(block)), :, block] = rows.x[donors][:, block].T
            shuffled = Rows(rows.schema, x.reshape(-1, columns), np.tile(rows.y, len(block)))
            found.append(losses(self.model, shuffled, unit).reshape(-1, count).sum(axis=1))
        return np.append(count, np.concatenate(found) - losses(self.model, rows, unit).sum())

    def figures(self) -> pb.Figures:
        """The site's own. With too few rows or events, there are none."""
        if not self.describable:
            return pb.Figures()
        totals, classes, events = self.totals(), self.rows.schema.classes, self.events
        # Each site's verdict on its gain is one of many, which must all hold at once.
        gain = measures.paired_gain(totals, measures.RISK / self.context.sites)
        if not classes:
            figures = measures.quantity_figures(totals, 1)
        else:
            figures = measures.class_figures(totals, len(classes))
            figures.class_errors.extend(class_errors(self.rows, self.model, self.least))
            if not measures.describable(len(events), totals.guessed_wrong, self.least):
                figures.ClearField("baseline_error")
        if self.positive is not None:
            figures.events = int(events.sum())
            figures.MergeFrom(pb.Figures(observed_expected=measures.observed_expected(totals)))
            if 0 < figures.events < len(events):
                figures.MergeFrom(self._ranked())
            if 2 * min(figures.events, len(events) - figures.events) < measures.FEWEST_COMPARED:
                gain = None
        figures.MergeFrom(pb.Figures(gain=gain))
        return figures

    def tables(self) -> pb.Figures:
        """The calibration curve and the thresholds, of this site alone."""
        if self.positive is None:
            return pb.Figures()
        edges = ranking.refine(ranking.histogram(self.scores, ranking.COARSE))
        pooled = ranking.Ranking(edges, ranking.histogram(self.scores, edges), self.least)
        return pooled.tables(pooled.by_group(ranking.histogram(self.scores[self.events], edges)))

    def _ranked(self) -> pb.Figures:
        _, ranks = np.unique(self.chances[:, self.positive or 0], return_inverse=True)
        rows, events = np.bincount(ranks).astype(float), np.bincount(ranks, self.events) * 1.0
        sums = float(events.sum()), float(self.scores[self.events].sum())
        return pb.Figures(
            auc=measures.auc(rows, events),
            average_precision=measures.average_precision(rows, events),
            calibration_slope=measures.calibration_slope(self.scores, np.ones(len(ranks)), *sums),
        )


def losses(model: Model, rows: Rows, unit: float) -> Floats:
    """Each row's squared error, or its log loss. An unknown class counts as the least likely."""
    if not rows.schema.classes:
        return np.asarray(np.square((model.predict(rows) - rows.y) / unit))
    chances = model.proba(rows)
    true = np.where(rows.y < 0, chances.min(axis=1), chances[np.arange(len(rows)), rows.y])
    return np.asarray(-np.log(true.clip(LEAST_CHANCE)))


def moments(values: Floats) -> tuple[float, float]:
    return float(values.sum()), float(values @ values)


def guessed_wrong(rows: Rows) -> int:
    """The mistakes of always guessing these rows' commonest class."""
    return len(rows) - int(np.bincount(rows.y + 1, minlength=2)[1:].max())


def class_errors(rows: Rows, model: Model, least: int) -> list[pb.ClassError]:
    classes, wrong = rows.schema.classes, model.wrong(rows)
    shown = reportable(rows, rows.y, len(classes), least)
    return [
        pb.ClassError(label=name, rows=(rows.y == c).sum(), error=wrong[rows.y == c].mean())
        for c, name in enumerate(classes)
        if shown[c]
    ]
