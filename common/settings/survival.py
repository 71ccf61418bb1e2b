"""What training and evaluation share of the options for the time to an event."""

import math
from collections.abc import Iterable
from typing import Annotated

from copac.common.errors import InputError
from copac.common.settings.options import Option

SURVIVAL = "survival"  # the task that `--time` gives a training job
MOST_HORIZONS = 10

Horizons = Annotated[
    tuple[str, ...],
    Option("T", "With --time: give the risk by this time; repeatable. [default: round ones]", 80),
]


def parse_horizons(given: Iterable[str]) -> list[float]:
    """Returns the times of `--horizon`, rising and each once."""
    times = set()
    for text in given:
        try:
            time = float(text)
        except ValueError:
            time = math.nan
        if not 0 < time < math.inf:
            raise InputError(
                f"--horizon must be a number above 0, in the unit of --time, not {text!r}"
            )
        times.add(time)
    if len(times) > MOST_HORIZONS:
        raise InputError(f"a job takes at most {MOST_HORIZONS} of --horizon, not {len(times)}")
    return sorted(times)


def written_time(time: float) -> str:
    """Writes a time as a user would: 365, or 0.5."""
    return repr(float(time)).removesuffix(".0")
