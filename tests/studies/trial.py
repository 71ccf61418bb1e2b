"""A simulated trial at sites of very different sizes."""

import numpy as np
import pandas as pd

SIZES = {"north": 700, "south": 300, "east": 60, "west": 3}


def site(seed, rows):
    random = np.random.default_rng(seed)
    age, arm = random.normal(62, 12, rows).round(), random.choice(["control", "drug"], rows)
    risk = 0.03 * (age - 62) - 0.4 * (arm == "drug") + 0.2 * (seed % 3)
    death, end = random.exponential(20 / np.exp(risk)), random.uniform(0, 70, rows).clip(max=36)
    crp, years = random.lognormal(1, 1, rows).round(2), random.uniform(0.1, 3, rows).round(2)
    return pd.DataFrame(
        {
            "age": age,
            "arm": arm,
            "crp": np.where(random.random(rows) < 0.1, np.nan, crp),
            "stage": random.choice(["I", "II", "III", None], rows, p=[0.4, 0.3, 0.2, 0.1]),
            "smoker": random.integers(2, size=rows),
            "months": np.ceil(np.minimum(death, end)),
            "died": (death <= end) * 1,
            "years": years,
            "visits": random.poisson(years * np.exp(risk)),
            "change": (3 * risk + random.normal(size=rows)).round(3),
        }
    )


def trial(seed=0, **sizes):
    return {name: site(10 * seed + i, n) for i, (name, n) in enumerate((sizes or SIZES).items())}


def changed(frames, **columns):
    return {name: frame.assign(**columns) for name, frame in frames.items()}
