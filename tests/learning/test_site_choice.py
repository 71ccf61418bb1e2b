"""A site ends with a model that is no worse than the one that it would learn alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import copac
from benchmarks.ablation import changed


def train(tables, **options):
    return copac.train(tables, "label", in_process=True, **options)


def wave(seed, rows, phase):
    """A label that follows one column closely, in a way that no linear model shows."""
    random = np.random.default_rng(seed)
    a = random.uniform(-3, 3, rows)
    return pd.DataFrame({"a": a, "b": random.normal(size=rows), "label": np.sin(3 * a + phase)})


def rings(seed, rows):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 5))
    risk = 1 / (1 + np.exp(2 * (x[:, 0] ** 2 + x[:, 1] ** 2 - 1.4) - x[:, 2]))
    return pd.DataFrame(x).add_prefix("x").assign(label=(random.random(rows) < risk).astype(int))


def mean_loss(result, sites):
    fresh = rings(999, 4000)
    return np.mean([log_loss(fresh.label, result.models[s].predict_proba(fresh)) for s in sites])


@pytest.mark.parametrize("rows", [150, pytest.param(800, marks=pytest.mark.slow)])
def test_a_site_keeps_its_own_model_where_only_its_trees_show_that_the_shared_one_misleads(rows):
    tables = {f"s{i}": wave(i, 1500, phase=0) for i in range(2)} | {"odd": wave(7, rows, np.pi / 2)}
    fresh = wave(99, 2000, np.pi / 2)
    with changed("center.strategies.group_split.PARAMS", like_correlation=-1):
        joined = train(tables, task="regress", privacy="exact", steps=60)
    alone = train(tables, task="regress", privacy="exact", steps=60, strategy="local")
    assert joined.site_reports["odd"]["chosen"] == "own"
    assert joined.models["odd"].predict(fresh) == pytest.approx(alone.models["odd"].predict(fresh))


@pytest.mark.slow
def test_small_sites_gain_by_averaging_with_their_own_models():
    over_local, over_plain = [], []
    for seed in range(6):
        tables = {f"s{i}": rings(10 * seed + i, 400) for i in range(4)}
        averaged, local = train(tables, seed=seed), train(tables, seed=seed, strategy="local")
        with changed("player.finish.choice.PARAMS", most_averaging_subjects=0):
            plain = train(tables, seed=seed)
        over_local.append(mean_loss(local, tables) - mean_loss(averaged, tables))
        # By chance a site's model may miss the reported bound, and it then keeps the shared one.
        moved = [
            site
            for site in tables
            if all(job.site_reports[site]["chosen"] != "shared" for job in (averaged, plain))
        ]
        over_plain.append(mean_loss(plain, moved) - mean_loss(averaged, moved))
    assert np.mean(over_local) > 0.002 and np.mean(over_plain) > 0.002


def test_a_tiny_site_among_large_ones_keeps_what_they_taught():
    result = train({"a": rings(0, 3000), "b": rings(1, 3000), "tiny": rings(2, 40)})
    fresh = rings(999, 4000)
    shared = log_loss(fresh.label, result.shared.predict_proba(fresh))
    assert mean_loss(result, ["tiny"]) < 1.01 * shared < 0.45


def test_averaging_does_not_lower_the_risks_of_a_site_with_no_event():
    def rare(seed, rows):
        random = np.random.default_rng(seed)
        return pd.DataFrame({"a": random.normal(size=rows), "label": random.random(rows) < 0.02})

    tables = {f"s{i}": rare(i, 400) for i in range(3)} | {"none": rare(9, 200).assign(label=False)}
    averaged = train(tables).models["none"]
    with changed("player.finish.choice.PARAMS", most_averaging_subjects=0):
        plain = train(tables).models["none"]
    risks = [model.predict_proba(rare(99, 1000))[:, 1].mean() for model in (averaged, plain)]
    assert risks[0] == pytest.approx(risks[1])
