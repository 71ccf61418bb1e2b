"""A model on a site's held-out rows: the site's own figures, and its part of those over all."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Mask, random_source
from copac.common.data.blocks import Which
from copac.common.data.rows import Rows
from copac.common.families import family_of
from copac.common.models.model import Model
from copac.common.protocol.plan import has_exact_figures
from copac.common.stats import measures, ranking
from copac.common.stats.measures import Totals
from copac.common.stats.risk_groups import RiskGroups
from copac.common.stats.scoring import Scoring, noised_limits
from copac.player.jobs.handlers import Context
from copac.player.privacy.releases import Sum
from copac.player.privacy.small_groups import reportable

SHUFFLED_CELLS = 2_000_000  # that are predicted at once
MOST_RANKS = 200_000  # with more rows than this, neighbouring scores count as tied


@dataclass(eq=False)
class HeldOut:
    """A model and the held-out rows that it is measured on."""

    context: Context
    model: Model
    rows: Rows
    positive: int | None  # the class that is the event
    own: Model | None = None  # of the site's rows alone
    threshold: float | None = None  # the risk at which the site's model file flags a row
    tested: Rows | None = None  # for a noised error: a random row of each subject
    by_class: bool = True  # whether its figures have the error in each class
    # The pooled scores, as far as the center has told them.
    edges: Floats = field(default_factory=lambda: ranking.COARSE)
    pooled: ranking.Ranking | None = None
    subgroups: dict[str, "HeldOut"] = field(default_factory=dict)
    in_subgroup: Mask = field(default_factory=lambda: np.zeros((0, 0), bool))  # rows by subgroups

    @cached_property
    def scoring(self) -> Scoring:
        return family_of(self.rows.schema).scoring

    @cached_property
    def risks(self) -> Floats:
        """Each row's predicted probability of the event."""
        return self.rows.by_blocks(lambda rows: self.model.proba(rows)[:, self.positive or 0])

    @cached_property
    def scores(self) -> Floats:
        scoring, model = self.scoring, self.model
        return self.rows.by_blocks(lambda rows: scoring.ranking_scores(model, rows, self.positive))

    @cached_property
    def measurable(self) -> Mask:
        return self.scoring.measurable(self.rows)

    @cached_property
    def events(self) -> Mask:
        if self.rows.schema.survival:
            return np.asarray(self.rows.y[:, 1] > 0)
        return np.asarray(self.rows.y == self.positive)

    @property
    def exact(self) -> bool:
        """Whether the figures that leave the site get no noise."""
        return has_exact_figures(self.context.plan, self.context.settings.privacy)

    @property
    def least(self) -> int:
        """The fewest rows that a figure may describe."""
        return self.context.options.min_group

    @property
    def describable(self) -> bool:
        return self.scoring.describable(self.rows, self.positive, self.least)

    def part(self, which: Mask) -> "HeldOut":
        """Returns the same model on some of the rows."""
        return replace(self, rows=self.rows[which], tested=None, subgroups={})

    def terms(self) -> pb.Outcome:
        """Returns what the center must know to ask for figures that give no small group away."""
        options = self.context.options
        return pb.Outcome(
            held_out_rows=len(self.rows),
            few_events=len(self.rows) >= self.least and not self.describable,
            min_group=self.least,
            grouped=options.group is not None,
            independent_rows=options.independent_rows,
        )

    def totals(self, unit: float = 1) -> Totals:
        """Returns the sums behind the metrics, and behind the gain over the site's own model."""
        rows, scoring = self.rows, self.scoring
        if not len(rows):
            return Totals()
        totals = scoring.totals(self.model, rows, self.positive, unit)
        if self.own is None:
            return totals
        gains = scoring.losses(self.own, rows, unit) - scoring.losses(self.model, rows, unit)
        return totals._replace(
            compared=len(rows),
            gain=float(gains.sum()),
            gain_squares=float(gains @ gains),
            gain_variance=scoring.gain_variance(self.model, self.own, rows),
        )

    def clipped_terms(self, rows: Rows, unit: float, subject_rows: int) -> Floats:
        """Returns what each row adds to the noised totals, as a share of each one's limit."""
        terms = self.scoring.row_terms(self.model, rows, self.positive, unit)
        terms |= {"rows": np.ones(len(rows)), "subject_rows": 1 / rows.subject_weights}
        limits = noised_limits(self.scoring, unit, subject_rows)
        return np.column_stack([terms[name] / limit for name, limit in limits.items()]).clip(0, 1)

    def shuffled_losses(self, share: float, unit: float = 1) -> Floats:
        """Shuffles each column in a share of the rows, for its permutation importance.

        Returns the number of those rows, and then by how much their loss rose with each column.
        """
        rows = self.rows[: math.ceil(share * len(self.rows))]
        count, columns = rows.x.shape
        if count < 2:
            return np.zeros(1 + columns)
        # Someone who knew the order could solve for the labels of a wide table.
        random = self.context.chance() or random_source(0, self.context.source.fingerprint.hex())
        order = np.argsort(random.normal(size=count))
        donors = np.empty(count, np.intp)  # the row from which each takes the shuffled cell
        donors[order] = np.roll(order, 1)
        block_size = max(1, SHUFFLED_CELLS // (count * rows.schema.features))
        totals = []
        for block in np.split(np.arange(columns), range(block_size, columns, block_size)):
            x = np.tile(rows.x, (len(block), 1, 1))  # a copy of the rows for each column
            x[np.arange(len(block)), :, block] = rows.x[donors][:, block].T
            offset = None if rows.offset is None else np.tile(rows.offset, len(block))
            y = np.concatenate([rows.y] * len(block))
            shuffled = Rows(rows.schema, x.reshape(-1, columns), y, offset=offset)
            losses = self.scoring.losses(self.model, shuffled, unit)
            totals.append(losses.reshape(-1, count).sum(axis=1))
        unshuffled = self.scoring.losses(self.model, rows, unit).sum()
        return np.append(count, np.concatenate(totals) - unshuffled)

    def figures(self, curves: bool = False) -> pb.Figures:
        """Returns the site's own figures. With too few rows or events, there are none."""
        if not self.describable:
            return pb.Figures()
        totals = self.totals()
        figures = self.scoring.own_figures(totals, self.least)
        effect = totals.design_effect
        if effect > 1:
            figures.design_effect = effect
        local = self.scoring.local_figures(self.model, self.rows, self.least, effect, curves)
        figures.MergeFrom(local)
        if self.by_class:
            figures.class_errors.extend(class_errors(self.rows, self.model, self.least))
        # Each site's verdict on its gain is one of many, which must all hold at once.
        gain = measures.paired_gain(totals, measures.RISK / self.context.sites)
        if self.positive is not None:
            figures.events = int(self.events.sum())
            ratio = measures.observed_expected(totals.events, totals.expected, totals.rows, effect)
            figures.MergeFrom(pb.Figures(observed_expected=ratio))
            rarer = min(figures.events, len(self.rows) - figures.events)
            if rarer:
                figures.MergeFrom(self._rank_figures(effect))
            if 2 * rarer < measures.PARAMS.fewest_compared:
                gain = None
        figures.MergeFrom(pb.Figures(gain=gain))
        return figures

    def flagged(self) -> pb.Flagged | None:
        """Counts the rows and the events that the site's threshold flags, if it has one."""
        if self.threshold is None:
            return None
        is_flagged = self.risks >= self.threshold
        events = int(self.events[is_flagged].sum())
        return pb.Flagged(threshold=self.threshold, rows=int(is_flagged.sum()), events=events)

    def figures_alone(self, shuffled: float) -> pb.Figures:
        """Returns the site's figures with the tables, and the importance on a share of the rows."""
        figures = self.figures(curves=True)
        if figures.rows:
            figures.MergeFrom(self._tables(figures.design_effect or 1))
            rises = self.shuffled_losses(shuffled)
            figures.importance.extend(measures.importance(figures, rises, 1))
        return figures

    def _tables(self, design_effect: float) -> pb.Figures:
        """Returns the calibration curve and the thresholds, of this site alone."""
        if self.positive is None:
            return pb.Figures()
        edges = ranking.refine(ranking.histogram(self.scores, ranking.COARSE))
        ranked = ranking.Ranking(edges, ranking.histogram(self.scores, edges), self.least)
        others, events, positions = self.ranked_sum(ranked).total().T
        return RiskGroups(ranked, others, events, positions, design_effect=design_effect).tables()

    def ranked_sum(self, ranked: ranking.Ranking) -> Sum:
        """Returns what the rows add to their groups of scores."""

        def of_block(which: Which, rows: Rows) -> Sum:
            groups, terms = ranked.row_terms(self.risks[which], self.events[which])
            return Sum(rows, terms, groups=groups, size=len(ranked.starts))

        return Sum.by_blocks(self.rows, of_block, is_grouped=True)

    def _rank_figures(self, design_effect: float) -> pb.Figures:
        ordered, of_events = np.sort(self.risks), np.sort(self.risks[self.events])
        edges = np.unique(ordered[:: math.ceil(len(ordered) / MOST_RANKS)])
        starts = ordered.searchsorted(edges)
        counts = np.diff(starts, append=len(ordered))
        rows = counts / design_effect
        events = np.diff(of_events.searchsorted(edges), append=len(of_events)) / design_effect
        slope = measures.calibration_slope(
            ranking.logit(np.add.reduceat(ordered, starts) / counts),
            rows=rows,
            events=float(events.sum()),
            event_scores=float(self.scores[self.events].sum() / design_effect),
        )
        return pb.Figures(
            auc=measures.auc(rows, events),
            average_precision=measures.average_precision(rows, events),
            calibration_slope=slope,
        )


def class_errors(rows: Rows, model: Model, least: int) -> list[pb.ClassError]:
    """Returns the model's error in each class that may be described. A quantity has none."""
    classes = rows.schema.classes
    if not classes:
        return []
    wrong = model.wrong(rows)
    shown = reportable(rows, rows.y, len(classes), least)
    return [
        pb.ClassError(label=name, rows=(rows.y == c).sum(), error=wrong[rows.y == c].mean())
        for c, name in enumerate(classes)
        if shown[c]
    ]
