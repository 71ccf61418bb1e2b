"""Newton's method on a log-likelihood, and the ways in which it can have no maximum."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from copac.common.arrays import Floats, Ints

CONVERGED = 1e-8  # the squared length of the next step, in standard errors
STILL_MOVING = 1e-4  # the same, in the standard errors that the starting point had
ALIASED = 1e-9  # the share of a term's information that earlier terms leave unexplained
# Far from the maximum a step can overshoot, so each round trip tries several lengths of it.
FAR, LENGTHS = 10.0, (1.0, 0.6, 0.3)
MOST_STEPS = 60
INVOLVED = 0.1  # the least part in a direction, next to the largest, of a term that is named


class Point(NamedTuple):
    log_likelihood: float
    pearson: float
    gradient: Floats
    information: Floats


Evaluate: TypeAlias = Callable[[Sequence[Floats]], Awaitable[list[Point]]]


class NoMaximumError(Exception):
    """The likelihood goes on rising as these coefficients grow without end."""

    def __init__(self, places: Ints) -> None:
        self.places = places


@dataclass(frozen=True)
class Fit:
    coefficients: Floats  # zero where aliased
    covariance: Floats  # the inverse information
    point: Point
    aliased: dict[int, list[int]]  # each with the terms that it is a combination of


async def maximize(evaluate: Evaluate, start: Floats, order: list[int]) -> Fit:
    """Maximizes a concave log-likelihood.

    Of collinear terms, those that come later in `order` are held at zero.
    """
    at, (first,) = start, await evaluate([start])
    point, aliased = first, find_aliased(first.information, order)
    free = np.ix_(*2 * [[j for j in range(len(at)) if j not in aliased]])
    covariance, step, reach = np.zeros_like(first.information), 0 * at, 1.0
    for _ in range(MOST_STEPS):
        try:
            root = np.linalg.inv(np.linalg.cholesky(point.information[free]))
        except np.linalg.LinAlgError:
            break
        covariance[free] = root.T @ root
        step = covariance @ point.gradient
        if (decrement := step @ point.gradient) < CONVERGED:
            # Under separation the likelihood flattens, while the steps keep their length.
            if step @ first.information @ step > STILL_MOVING:
                break
            return Fit(at + step, covariance, point, aliased)
        lengths = LENGTHS if decrement > FAR or reach < 1 else LENGTHS[:1]
        trials = await evaluate(places := [at + reach * length * step for length in lengths])
        best = int(np.argmax([trial.log_likelihood for trial in trials]))
        if trials[best].log_likelihood >= point.log_likelihood - 1e-12 * abs(first.log_likelihood):
            at, point, reach = places[best], trials[best], 1.0
        else:
            reach *= lengths[-1] / 2
    raise NoMaximumError(involved(step * np.sqrt(first.information.diagonal().clip(0))))


def find_aliased(information: Floats, order: list[int]) -> dict[int, list[int]]:
    """Finds the terms that are linear combinations of earlier ones, by the sweep operator."""
    swept, kept, aliased = information.copy(), list[int](), {}
    least = ALIASED * information.diagonal().max()  # the terms are in standard units
    for j in order:
        if (pivot := swept[j, j]) <= least:
            varies = information[j, j] > least
            aliased[j] = [kept[i] for i in involved(swept[kept, j], 1e-3)] if varies else []
            continue
        column = swept[:, j] / pivot
        swept -= np.outer(column, swept[j])
        swept[j] = swept[:, j] = column
        kept.append(j)
    return aliased


def involved(direction: Floats, share: float = INVOLVED) -> Ints:
    return np.flatnonzero(np.abs(direction) >= share * np.abs(direction).max(initial=0))
