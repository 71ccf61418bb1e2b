"""Fits models to the rows received, and sees that every site holds each of them."""

import asyncio
from dataclasses import dataclass

import numpy as np

from copac.center.job import Job, Learned
from copac.center.learners.sizes import mean_noise, model_kind
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require
from copac.common.fitting.local import digest, fit_request
from copac.common.models.model import Forest, Model
from copac.common.protocol.added_trees import pack_trees


@dataclass(frozen=True)
class FitterParameters:
    refit_growth: float = 1.5  # a forest is extended until its rows have grown by this factor
    model_bytes_share: float = 0.8  # of the bytes that are left, the most that a model may take
    kept_trees_percent: int = 90  # of a forest that is too large, until it is small enough


PARAMS = FitterParameters()


class RowFitter:
    latest: Model  # the last one fitted

    def __init__(self, job: Job, sites: Sites) -> None:
        self._job = job
        self._sites = sites
        self._kind = model_kind(job)
        self._label_noise = mean_noise(job, sites)
        self._rows_at_refit = 0  # when `fit_all` last fitted a model from the start
        self.growth_since_refit = 1.0  # in rows, which only added trees have seen
        self.truncated = False  # whether --max-bytes cut a forest short

    async def fit(
        self, places: Ints, weights: Floats | None = None, noise: float | None = None
    ) -> Model:
        """Fits a model to the rows at these places in the pool. A repeated row weighs more.

        `noise` is the share of flipped labels among them, if it is not the mixture's.
        """
        distinct, which = np.unique(places, return_inverse=True)
        totals = np.bincount(which, weights).astype(np.float32)
        all_equal = (totals == totals[:1]).all()
        request = pb.Fit(
            kind=self._kind,
            picks=distinct.tolist(),
            weights=None if all_equal else totals.tolist(),
            noise=self._label_noise if noise is None else noise,
        )
        return await self._fit_and_share(request, start=None)

    async def fit_all(self, from_start: bool = False) -> Model:
        """Fits a model to all rows received, closely if their labels are clean.

        While few of them are new, a boosted forest only gains some trees, which alone are posted.
        """
        places = np.sort(self._job.received.places_of(self._sites))
        request = pb.Fit(
            kind=self._kind,
            picks=places.tolist(),
            noise=self._label_noise,
            closely=not self._label_noise,
            packed=True,
        )
        few_are_new = len(places) < PARAMS.refit_growth * self._rows_at_refit
        may_extend = few_are_new and not from_start and self._kind in ("auto", "trees")
        start = None
        if may_extend and isinstance(self.latest, Forest):
            start = self.latest
        else:
            self._rows_at_refit = len(places)
        self.growth_since_refit = len(places) / max(self._rows_at_refit, 1)
        return await self._fit_and_share(request, start)

    async def _fit_and_share(self, request: pb.Fit, start: Forest | None) -> Model:
        job = self._job
        model = await asyncio.to_thread(fit_request, request, job.received.pool, start)
        if job.settings.fit_at == "players":
            await self._fit_at_players(request, model, start)
        elif isinstance(model, Forest):
            model = self._post_forest(model, start or Forest(model.base), request.packed)
        else:
            self._sites.send(model)
        self.latest = model
        if job.best is None:
            job.best = Learned(model)
        return model

    def _post_forest(self, forest: Forest, start: Forest, packed: bool) -> Forest:
        """Posts the trees that follow `start`, less the last ones if the budget is short.

        Returns the forest that the sites then hold.
        """
        sites = self._sites
        added = forest.trees[len(start.trees) :]
        most_bytes = PARAMS.model_bytes_share * self._job.budget.left / max(len(sites), 1)
        while True:
            forest = Forest(start.base, start.trees + added)
            post = pack_trees(added, self._job.schema) if packed else forest.to_wire()
            if post.ByteSize() <= most_bytes or not added:
                break
            added = added[: len(added) * PARAMS.kept_trees_percent // 100]
            self.truncated = True
        if isinstance(post, pb.AddTrees):
            post.start = sites.send(start)
            post.model = sites.number(forest)
            sites.tell(post)
        else:
            sites.send(forest)
        return forest

    async def _fit_at_players(self, request: pb.Fit, model: Model, start: Forest | None) -> None:
        """Shows each site the rows that it lacks, and checks that it fits the same model."""
        sites = self._sites
        received = self._job.received
        expected = digest(model)

        def check(site: str, reply: pb.Digest) -> None:
            require(reply.sha256 == expected, "it fitted a different model to the same rows")

        request.model = sites.number(model)
        if start:
            request.extends = sites.number(start)
        posts = {}
        for site in sites:
            shown = received.shown[site]
            posts[site] = pb.Fit(start=shown, fresh=received.pool[shown:].to_wire())
            posts[site].MergeFrom(request)
        await sites.each(posts, pb.Digest, check)
        received.shown.update(dict.fromkeys(posts, len(received.pool)))
