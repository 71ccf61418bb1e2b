"""A model takes a table with an empty column only if it met many empty cells there in training."""

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.errors import InputError

JOB = {"in_process": True, "independent_rows": True}


def patients(seed, often_empty):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(1500, 3)), columns=["age", "pulse", "ldl"])
    frame["weight"] = random.choice(["light", "heavy"], 1500)
    frame["smoker"] = random.choice(["never", "former"], 1500)
    frame["ill"] = 1 * (frame.age + random.normal(size=1500) > 0)
    shares = {"pulse": 0.05, "smoker": 0.05, "ldl": often_empty, "weight": often_empty}
    for name, share in shares.items():
        frame[name] = frame[name].mask(random.random(1500) < share)
    return frame


@pytest.mark.parametrize("privacy", ["standard", "exact"])
def test_a_blank_column_stops_a_job_unless_it_was_often_empty(privacy):
    sites = {"a": patients(0, often_empty=0), "b": patients(1, often_empty=0.3)}
    model = copac.train(sites, "ill", model="linear", steps=2, privacy=privacy, **JOB).shared
    new = patients(2, often_empty=1)
    assert len(model.predict(new)) == 1500
    assert copac.evaluate(model, {"new": new}, "ill", **JOB).report["metrics"]["auc"]
    for name in ("pulse", "smoker"):
        blank = new.assign(**{name: None})
        with pytest.raises(InputError, match=f"{name!r} is empty in every row"):
            model.predict(blank)
        with pytest.raises(InputError, match=f"{name!r} is empty in every row"):
            copac.evaluate(model, {"new": blank}, "ill", **JOB)
