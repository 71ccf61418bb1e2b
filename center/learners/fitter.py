"""Fits models to the rows received, and sees that every site holds each of them."""

import asyncio

import numpy as np

from copac.center.job import Job, Learned
from copac.center.learners import sizes
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require
from copac.common.fitting.local import digest, fit_request
from copac.common.models.model import Forest, Model
from copac.common.protocol.added_trees import pack_trees

MODEL_SHARE = 0.8  # of the bytes that are left, the most that a model may take
REFIT = 1.5  # the growth in rows after which a forest is fitted anew, and no longer extended


class Fitter:
    latest: Model

    def __init__(self, job: Job, sites: Sites) -> None:
        self._job, self._sites = job, sites
        self._kind, self._noise = sizes.model_kind(job), sizes.mean_noise(job, sites)
        self._fitted_anew = 0  # to so many rows
        self.growth = 1.0  # in rows since then, which only added trees have seen
        self.truncated = False  # by --max-bytes

    async def fit(
        self, picks: Ints, weights: Floats | None = None, noise: float | None = None
    ) -> Model:
        """Fits a model to these places in the pool; repeats add weight.

        `noise` is the share of flipped labels among them, if it is not the mixture's.
        """
        picks, which = np.unique(picks, return_inverse=True)
        weights = np.bincount(which, weights).astype(np.float32)
        request = pb.Fit(
            kind=self._kind,
            picks=picks.tolist(),
            weights=weights.tolist() if (weights != weights[:1]).any() else None,
            noise=self._noise if noise is None else noise,
        )
        return await self._run(request, None)

    async def update(self, anew: bool = False) -> Model:
        """Fits all rows received, closely if their labels are clean.

        While few of them are new, a boosted forest only gains some trees, which alone are posted.
        """
        picks, start = np.sort(self._job.received.held(self._sites)), None
        request = pb.Fit(kind=self._kind, picks=picks.tolist(), noise=self._noise, packed=True)
        request.closely = not self._noise
        boosted = self._kind in ("auto", "trees") and len(picks) < REFIT * self._fitted_anew
        if boosted and not anew and isinstance(self.latest, Forest):
            start = self.latest
        else:
            self._fitted_anew = len(picks)
        self.growth = len(picks) / max(self._fitted_anew, 1)
        return await self._run(request, start)

    async def _run(self, request: pb.Fit, start: Forest | None) -> Model:
        job = self._job
        model = await asyncio.to_thread(fit_request, request, job.received.pool, start)
        if job.settings.fit_at == "players":
            await self._fit_at_players(request, model, start)
        elif isinstance(model, Forest):
            model = self._post_forest(model, start or Forest(model.base), request.packed)
        else:
            self._sites.send(model)
        self.latest, job.best = model, job.best or Learned(model)
        return model

    def _post_forest(self, forest: Forest, start: Forest, packed: bool) -> Forest:
        """Posts the trees that follow `start`, less the last ones if the budget is short."""
        sites, added = self._sites, forest.trees[len(start.trees) :]
        room = MODEL_SHARE * self._job.budget.left / max(len(sites), 1)
        while True:
            forest = Forest(start.base, start.trees + added)
            post = pack_trees(added, self._job.schema) if packed else forest.to_wire()
            if post.ByteSize() <= room or not added:
                break
            added, self.truncated = added[: len(added) * 9 // 10], True
        if isinstance(post, pb.AddTrees):
            post.start, post.model = sites.send(start), sites.number(forest)
            sites.tell(post)
        else:
            sites.send(forest)
        return forest

    async def _fit_at_players(self, request: pb.Fit, model: Model, start: Forest | None) -> None:
        sites, received, expected = self._sites, self._job.received, digest(model)

        def compare(_: str, reply: pb.Digest) -> None:
            require(reply.sha256 == expected, "it fitted a different model to the same rows")

        request.model, posts = sites.number(model), {}
        if start:
            request.extends = sites.number(start)
        for site in sites:
            shown = received.shown[site]
            posts[site] = pb.Fit(start=shown, fresh=received.pool[shown:].to_wire())
            posts[site].MergeFrom(request)
        await sites.each(posts, pb.Digest, compare)
        received.shown.update(dict.fromkeys(posts, len(received.pool)))
