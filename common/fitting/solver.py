"""The one loop of Newton's method and its relatives, for rows in one place or at many sites.

It evaluates an objective's derivatives at a trial point, and hands them to a step rule:

| Rule                   | For                                                        |
|------------------------|------------------------------------------------------------|
| `newton.Newton`        | an exact Hessian, where estimates must be exact too        |
| `lbfgs.LBFGS`          | a Hessian that is too wide to have, or that outputs share  |
| `kalman.KalmanNewton`  | derivatives with privacy noise                             |
| `blending.BlendNewton` | a blend's weights, which may not be negative               |
"""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from copac.common.arrays import Floats

MAX_STEPS = 150
ROUNDS = 30  # of a fit in which each step costs a round trip, or a part of the privacy budget

Derivatives = TypeVar("Derivatives")
Taken = TypeVar("Taken", contravariant=True)


class StepRule(Protocol[Taken]):
    trial: Floats  # where the objective is to be evaluated next

    def advance(self, derivatives: Taken, /) -> bool:
        """Takes the derivatives at `trial`, moves it, and returns whether to go on."""

    def forget(self) -> None:
        """Forgets what earlier derivatives have shown, as the rows have changed."""


async def minimize(
    objective: Callable[[Floats], Awaitable[Derivatives | None]],
    rule: StepRule[Derivatives],
    steps: int = MAX_STEPS,
    stop: Callable[[], bool] = lambda: False,
) -> bool:
    """Takes up to so many steps, and returns whether the rule came to its end.

    The objective returns None where its sum was lost with a site, and the rule then goes on
    with the rows that are left. `stop` can end the search after any step.
    """
    for _ in range(steps):
        derivatives = await objective(rule.trial)
        if derivatives is None:
            rule.forget()
        elif not rule.advance(derivatives):
            return True
        if stop():
            break
    return False


def minimize_locally(
    objective: Callable[[Floats], Derivatives], rule: StepRule[Derivatives], steps: int = MAX_STEPS
) -> bool:
    """Runs `minimize` on rows in one place, which takes no event loop as nothing ever waits."""

    async def evaluate(trial: Floats) -> Derivatives:
        return objective(trial)

    try:
        minimize(evaluate, rule, steps).send(None)
    except StopIteration as end:
        return bool(end.value)
    raise AssertionError("a local objective waited")
