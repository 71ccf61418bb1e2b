"""Asks for the noised sums of a regression's scores and Hessians, and tells the noise in each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from google.protobuf.message import Message

from copac.center.jobs.regression.sizes import SizeCounts
from copac.center.sites import Question, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.families.family import Family, Label
from copac.common.protocol.sizes import EDGES


class TooNoisyError(Exception):
    """The noise hides too much for true intervals."""

    def __init__(self, direction: Floats | None = None) -> None:
        self.direction = direction  # of the coefficients, along which it does; unset for all


@dataclass(frozen=True)
class NoisedModel:
    """What is known before a fit under noise."""

    family: type[Family]
    label: Label
    subjects: float  # about how many have a complete row
    most_subjects: int
    has_repeats: bool
    intercepts: tuple[str, ...]  # as in `SetPoint`
    start: Floats
    whitening: Floats  # of shape (coefficients, whitened terms): z = x @ whitening
    imagined: Floats  # rows of terms, like the real ones

    @property
    def is_bernoulli(self) -> bool:
        """Whether the model gives the scores' variance, and no residual passes its usual size."""
        return self.family.categorical and not self.has_repeats


@dataclass(frozen=True)
class ScoreBounds:
    weighting: pb.Weighting
    residual: float  # a subject whose reach is at the limit is clipped at this residual

    @property
    def score(self) -> float:
        return self.residual * self.weighting.reach


class ScoreSums:
    """Each share is of the job's privacy budget. Totals come as means over the subjects."""

    def __init__(self, sites: Sites, model: NoisedModel) -> None:
        self._sites = sites
        self.model = model
        self.size = model.whitening.shape[1]

    def tell_point(self, coefficients: Floats, whitening: Floats) -> None:
        self._sites.next_step()
        post = pb.SetPoint(
            intercepts=self.model.intercepts,
            coefficients=coefficients.tolist(),
            whitening=whitening.ravel().tolist(),
            label_center=self.model.label.center,
            label_scale=self.model.label.scale,
        )
        self._sites.tell(post)

    async def sizes(
        self, share: float, for_residuals: float
    ) -> tuple[SizeCounts, SizeCounts | None]:
        """Counts the subjects by their reach, and by their residuals unless those are bounded."""
        asked = self._ask(pb.CountSizes(), EDGES.shape, 1, share)
        residuals = None
        if not self.model.is_bernoulli:
            query = pb.CountSizes(of_residuals=True)
            counts = await self._ask(query, EDGES.shape, 1, for_residuals)
            residuals = SizeCounts(counts, self._sites.noise(1, for_residuals))
        reaches = SizeCounts(await asked, self._sites.noise(1, share))
        if not reaches.clear.any() or (residuals and not residuals.clear.any()):
            raise TooNoisyError
        return reaches, residuals

    def score(self, bounds: ScoreBounds, share: float) -> Question[Floats]:
        return self.mean(pb.Scores(weighting=bounds.weighting), (self.size,), bounds.score, share)

    def hessian(self, weighting: pb.Weighting, share: float) -> Question[Floats]:
        return self.matrix(pb.Curvature(weighting=weighting), weighting.curvature, share)

    def matrix(self, query: Message, bound: float, share: float) -> Question[Floats]:
        """Asks for a symmetric matrix. Its halves have independent noise, and are averaged."""
        asked = self.mean(query, (self.size, self.size), bound, share)
        return then(asked, lambda matrix: (matrix + matrix.T) / 2)

    def mean(
        self, query: Message, shape: tuple[int, ...], bound: float, share: float
    ) -> Question[Floats]:
        asked = self._ask(query, shape, bound, share)
        return then(asked, lambda total: total / self.model.subjects)

    def noise(self, bound: float, share: float) -> float:
        """Returns the standard deviation of the noise in a `mean`."""
        return self._sites.noise(bound, share) / self.model.subjects

    def largest_eigenvalue(self, noise: float) -> float:
        """Returns about that of the noise alone in a `matrix`, by Wigner's semicircle law."""
        return math.sqrt(2 * self.size) * noise

    def _ask(
        self, query: Message, shape: tuple[int, ...], bound: float, share: float
    ) -> Question[Floats]:
        return self._sites.sum(query, shape, bound, self.model.most_subjects, 1, share)


def then(question: Question[Floats], convert: Callable[[Floats], Floats]) -> Question[Floats]:
    """Returns the same question, whose answer is converted once it is read."""
    return replace(question, read=lambda replies: convert(question.read(replies)))


def with_floor(matrix: Floats, least: float) -> Floats:
    """Returns a symmetric matrix with no eigenvalue under `least`."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * values.clip(least) @ vectors.T)
