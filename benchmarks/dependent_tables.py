"""Tables whose rows depend on each other, each with fresh rows that give a model's true error."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from copac.common.arrays import Random

Case: TypeAlias = tuple[dict[str, pd.DataFrame], pd.DataFrame]  # the sites, and fresh rows for `a`
FRESH = 5000


def patients(random: Random, count: int, rarity: float = 0) -> pd.DataFrame:
    z = random.normal(size=(count, 5))
    return pd.DataFrame(
        {
            "age": (60 + 13 * z[:, 0]).round(),
            "sex": random.choice(["f", "m"], count),
            "height": (170 + 9 * z[:, 1]).round(),
            "weight": (78 + 7 * z[:, 1] + 11 * z[:, 2]).round(1),
            "ldl": (3 * np.exp(0.3 * z[:, 3])).round(2),
            "pulse": (75 + 11 * z[:, 4]).round(),
            "label": (z[:, 0] + z[:, 3] + random.logistic(size=count) > rarity) * 1,
        }
    )


def alone(random: Random, table: pd.DataFrame) -> Case:
    return {"a": table}, patients(random, FRESH)


def independent(random: Random) -> Case:
    return alone(random, patients(random, 1000))


def sorted_rows(random: Random) -> Case:
    return alone(random, patients(random, 1000).sort_values(["label", "age"]))


def duplicates(random: Random, share: float = 0.25) -> Case:
    table = patients(random, 1000)
    return alone(random, pd.concat([table, table.sample(frac=share, random_state=random)]))


def bootstrapped(random: Random) -> Case:
    return alone(random, patients(random, 600).sample(1500, replace=True, random_state=random))


def appended(random: Random) -> Case:
    table, fresh = pd.concat([patients(random, 600)] * 2), patients(random, FRESH)
    return {"a": table.assign(export=np.repeat([1, 2], 600))}, fresh.assign(export=2)


def visits(random: Random, even: bool = True, moved: float = 0, count: int = 250) -> Case:
    """Visits with no id. The pulse is new each time, and the other numbers may move a little."""
    sizes = random.integers(3, 8, count) if even else random.geometric(0.2, count)
    table = patients(random, count).iloc[np.repeat(np.arange(count), sizes)]
    table = table.assign(pulse=patients(random, len(table)).pulse.to_numpy())
    for name in "weight", "ldl":
        table[name] = (table[name] + random.normal(0, moved * table[name].std(), len(table))).round(
            2
        )
    return alone(random, table.sample(frac=1, random_state=random))


def remeasured(random: Random, moved: float = 0.1, times: int = 4) -> Case:
    table = pd.concat([patients(random, 1200 // times)] * times)
    for name in "age", "height", "weight", "ldl", "pulse":
        table[name] = table[name] + random.normal(0, moved * table[name].std(), len(table))
    return alone(random, table.round(2).sample(frac=1, random_state=random))


def oversampled(random: Random, moved: float = 0, between: bool = False) -> Case:
    """The rare class is drawn up to the size of the other: as copies, jittered, or by SMOTE."""
    table, fresh = patients(random, 900, 3.5), patients(random, 20 * FRESH, 3.5)
    rare, numbers = table[table.label == 1], ["age", "height", "weight", "ldl", "pulse"]
    x, drawn = rare[numbers].to_numpy(), random.integers(len(rare), size=900 - 2 * len(rare))
    new = x[drawn] + moved * x.std(axis=0) * random.normal(size=(len(drawn), 5))
    if between:
        near = np.square((x[:, None] - x) / x.std(axis=0)).sum(axis=2).argsort()
        other = x[near[drawn, random.integers(1, 6, len(drawn))]]
        new += random.random((len(drawn), 1)) * (other - new)
    added = rare.iloc[drawn].assign(**dict(zip(numbers, new.round(3).T, strict=True)))
    table = pd.concat([table, added]).sample(frac=1, random_state=random)
    return {"a": table}, fresh.groupby("label").sample(FRESH // 2, random_state=random)


def series(random: Random, memory: float = 0.97, moving: int = 5) -> Case:
    """Readings in time order, of which so many columns vary slowly."""
    z = random.normal(size=(30_000, 6))
    slow = [*range(moving), 5]
    z[:, slow] = lfilter([np.sqrt(1 - memory**2)], [1, -memory], z[:, slow], axis=0)
    table = (
        pd.DataFrame(z[:, :5].round(3))
        .add_prefix("m")
        .assign(label=(z[:, 0] + 1.5 * z[:, 5] > 0) * 1)
    )
    return {"a": table[300:1500]}, table[2000:]


def overlapping(random: Random) -> Case:
    """A registry holds most of a site's rows among others, in another order, with a column more."""
    table = patients(random, 2000)
    registry = table[200:].sample(frac=1, random_state=random).assign(crp=random.random(1800))
    return {"a": table[:1000], "b": registry}, patients(random, FRESH)


def restated(random: Random) -> Case:
    table = patients(random, 1000)
    fresh = patients(random, FRESH).assign(billing=10)
    return {"a": table.assign(billing=10 + 7 * table.label)}, fresh


CASES: dict[str, Callable[[Random], Case]] = {
    "independent": independent,
    "sorted": sorted_rows,
    "duplicates": duplicates,
    "bootstrapped": bootstrapped,
    "appended": appended,
    "visits": visits,
    "uneven visits": partial(visits, even=False),
    "changing visits": partial(visits, moved=0.2),
    "remeasured": remeasured,
    "remeasured twice": partial(remeasured, moved=0.05, times=2),
    "remeasured loosely": partial(remeasured, moved=0.2, times=8),
    "oversampled": oversampled,
    "jittered": partial(oversampled, moved=0.05),
    "interpolated": partial(oversampled, between=True),
    "series": series,
    "partly slow series": partial(series, memory=0.99, moving=2),
    "overlapping": overlapping,
    "restated": restated,
}
