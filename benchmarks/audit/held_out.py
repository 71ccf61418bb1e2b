"""The noised sums over held-out or evaluated rows, as linear functions of the unknown labels.

The center works out every held-out figure of its report from these, so they tell at least as much.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from benchmarks.audit import view
from benchmarks.audit.evidence import Sums, Targets, by_leaf
from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.families import family_of
from copac.common.stats import ranking
from copac.common.stats.scoring import noised_limits
from copac.player.tables.split import CERTIFICATE
from copac.result import Result


@dataclass(frozen=True)
class Predictions:
    """Stands for the models that were measured, which may differ from site to site."""

    risks: Floats  # of the second class

    def proba(self, rows: Rows) -> Floats:
        return np.column_stack([1 - self.risks, self.risks])

    def predict(self, rows: Rows) -> Array:
        return (self.risks > 0.5).astype(int)


def held_out_sums(result: Result, targets: Targets, risks: Floats) -> Iterator[Sums]:
    """Yields the sums of a job with no `--by`, given each row's risk under the measured model."""
    if result.report["privacy"]["level"] == "exact":
        return
    replay = HeldOutReplay(targets, Predictions(risks))
    for seen in view.read(result.blackboard):
        if isinstance(seen, pb.MeasureModel | pb.Examine):
            replay.positive = seen.positive
        elif isinstance(seen, view.Total):
            for sums in replay.sums(seen):
                yield sums.over(targets.parts == CERTIFICATE)


class HeldOutReplay:
    """Works out what each row would add to a total, under either label."""

    def __init__(self, targets: Targets, predictions: Predictions) -> None:
        self.targets = targets
        self.predictions = predictions
        self.positive = 1  # the class that is the event
        # Of the bins in which each set of sites last counted its scores.
        self.edges: dict[tuple[str, ...], Floats] = {}

    @property
    def event_risks(self) -> Floats:
        return self.predictions.proba(self.targets.rows)[:, self.positive]

    def sums(self, total: view.Total) -> Iterator[Sums]:
        if isinstance(total.query, pb.CountErrors):
            yield from self._errors(total)
        elif isinstance(total.query, pb.CountEvaluated):
            # The rows are new, so each count after the first is of the right ones.
            yield from self._errors(total, right_counts=total.values.size - 1)
        elif isinstance(total.query, pb.CountScores):
            yield from self._scores(total)
        elif isinstance(total.query, pb.CountEvents):
            yield from self._events(total)
        elif isinstance(total.query, pb.SumLosses):
            yield from self._losses(total)

    def _errors(self, total: view.Total, right_counts: int = 1) -> Iterator[Sums]:
        predicted = self.predictions.predict(self.targets.rows)
        by_label = [
            np.column_stack([predicted != label, *[predicted == label] * right_counts])
            for label in (0, 1)
        ]
        return self._columns(total, by_label)

    def _scores(self, total: view.Total) -> Iterator[Sums]:
        """Reads counts that ignore the label, and still show which rows were held out."""
        query = total.query
        edges = ranking.COARSE
        if query.coarse:
            edges = ranking.refine(np.array(query.coarse, float), query.bins)
        self.edges[tuple(total.weights)] = edges
        bins = ranking.bins_of(ranking.logit(self.event_risks), edges)
        return self._columns(total, [np.ones((len(bins), 1))] * 2, bins)

    def _events(self, total: view.Total) -> Iterator[Sums]:
        edges = self.edges[tuple(total.weights)]
        ranked = ranking.Ranking(edges, np.array(total.query.fine), total.query.least)
        risks = self.event_risks
        by_label = []
        for label in (0, 1):
            groups, terms = ranked.row_terms(risks, np.full(len(risks), label == self.positive))
            by_label.append(terms)
        return self._columns(total, by_label, groups)

    def _losses(self, total: view.Total) -> Iterator[Sums]:
        rows, unit = self.targets.rows, total.query.unit
        scoring = family_of(rows.schema).scoring
        limits = noised_limits(scoring, unit, 1)
        by_label = []
        for label in (0, 1):
            labelled = Rows(rows.schema, rows.x, np.full(len(rows), label))
            terms = scoring.row_terms(self.predictions, labelled, self.positive, unit)
            terms["rows"] = np.ones(len(rows))
            shares = [terms[name] / limit for name, limit in limits.items()]
            by_label.append(np.column_stack(shares).clip(0, 1))
        return self._columns(total, by_label)

    def _columns(
        self, total: view.Total, by_label: list[Array], groups: Array | None = None
    ) -> Iterator[Sums]:
        """Yields a sum for each column of the rows' terms, within each group or else over all."""
        terms = np.array(by_label, float)
        values = total.values.reshape(-1, terms.shape[2])
        weights = self.targets.weights(total)
        if groups is None:
            matrix = sparse.csr_array(weights[None])
        else:
            matrix = by_leaf(groups, len(values), weights)
        for column in range(terms.shape[2]):
            yield Sums(matrix, terms[..., column], values[:, column], total.noise)
