"""All-for-all and all-for-one, through real jobs."""

import numpy as np
import pandas as pd
import pytest

import copac
from copac.center.strategies import all_for_all
from copac.common.errors import InputError
from copac.common.settings.train import Distances
from copac.common.stats.measures import rmse_interval
from copac.simulation.run import simulate

BOTH = pytest.mark.parametrize("strategy", ["all-for-all", "all-for-one"])
CHAIN = Distances(("s0", "s1", "s2"), (0, 1, 2, 1, 0, 1, 2, 1, 0))


def sites(count=6, kinds=2, rows=60, dim=6, classes=0, correlation=0.0, noise=1.0, draw=0):
    """Site i has the true model number i % kinds, whatever the draw."""
    weights = np.random.default_rng(99).normal(size=(kinds, dim, classes or 1))
    random, tables = np.random.default_rng(draw), {}
    for i in range(count):
        x = (1 - correlation) ** 0.5 * random.normal(size=(rows, dim))
        x += correlation**0.5 * random.normal(size=(rows, 1))
        scores = x @ weights[i % kinds]
        if classes:
            label = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        else:
            label = scores[:, 0] + noise * random.normal(size=rows)
        tables[f"s{i}"] = pd.DataFrame(x).add_prefix("x").assign(label=label)
    return tables


def train(tables, **options):
    options = {"strategy": "all-for-all", "task": "regress", "in_process": True} | options
    return copac.train(tables, "label", **options)


def mse(models, tables):
    return np.mean([(models[s].predict(t) - t.label) ** 2 for s, t in tables.items()])


def neighbours(result):
    return {name: site["neighbours"] for name, site in result.report["sites"].items()}


@BOTH
@pytest.mark.slow
def test_clusters_are_found_and_halve_the_excess_loss(strategy):
    tables, fresh = sites(8, rows=100), sites(8, rows=1000, draw=1)
    result = train(tables, strategy=strategy)
    assert neighbours(result)["s0"] == ["s2", "s4", "s6"]
    assert neighbours(result)["s7"] == ["s1", "s3", "s5"]
    alone = train(tables, strategy="local")
    assert mse(result.models, fresh) - 1 < (mse(alone.models, fresh) - 1) * 0.6
    matrix = np.array(result.report["distances"]["matrix"])
    assert matrix[0, 2::2].max() < matrix[0, 1::2].min()
    assert result.report["totals"]["rows_sent"] == 0


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_get_certificates_and_a_gain(classes):
    tables = sites(rows=150, classes=classes)
    result = train(tables, task="classify")
    assert neighbours(result)["s0"] == ["s2", "s4"]
    for name, fresh in sites(rows=1000, classes=classes, draw=1).items():
        site = result.site_reports[name]
        assert np.mean(result.models[name].predict(fresh) != fresh.label) < site["error_bound"] < 1
        assert site["own_error"] is not None


@pytest.mark.slow
def test_sites_that_all_differ_do_as_well_as_alone():
    tables, fresh = sites(kinds=6), sites(kinds=6, rows=1000, draw=1)
    result, alone = train(tables), train(tables, strategy="local")
    assert mse(result.models, fresh) <= 1.1 * mse(alone.models, fresh)
    others = [train(sites(kinds=6, draw=draw)) for draw in (2, 3, 4)]
    assert sum(any(neighbours(job).values()) for job in [result, *others]) <= 1  # by chance


@pytest.mark.parametrize("shape", [{}, {"correlation": 0.99, "noise": 0.05}])
@pytest.mark.slow
def test_sites_that_are_alike_do_as_well_as_pooled(shape):
    tables, fresh = sites(kinds=1, **shape), sites(kinds=1, rows=1000, draw=1, **shape)
    pooled = train({"all": pd.concat(tables.values())}, strategy="local").models["all"]
    assert mse(train(tables).models, fresh) <= 1.1 * mse(dict.fromkeys(fresh, pooled), fresh)


def test_a_chain_of_three_diverges_only_with_the_slides_matrix(monkeypatch):
    tables = sites(3, kinds=3, dim=2)
    options = {"distances": CHAIN, "radius": 1, "steps": 150}
    result = train(tables, **options)
    assert neighbours(result) == {"s0": ["s1"], "s1": ["s0", "s2"], "s2": ["s1"]}
    assert result.report["progress"][-1]["error"] < 1.5
    assert not any("diverged" in note for note in result.report["notes"])

    def slides(weights, gradients, curvature):
        return weights @ gradients / curvature.max()

    monkeypatch.setattr(all_for_all, "mix", slides)
    assert any("diverged" in note for note in train(tables, **options).report["notes"])


def test_bytes_per_step_are_linear_in_sites_times_features():
    def cost(count, dim):
        tables = sites(count, dim=dim, rows=30)
        totals = [train(tables, radius=1e9, steps=n).report["totals"] for n in (1, 3)]
        short, long = (t["bytes_up"] + t["bytes_down"] for t in totals)
        return (long - short) / 2 / count

    for count, dim in [(2, 3), (12, 3), (2, 30)]:
        assert 0 < cost(count, dim) - 8 * (dim + 1) < 90


@pytest.mark.parametrize("scaling", ["standard", "none"])
def test_constant_columns_and_wild_scales_cost_nothing(scaling):
    def spoil(tables):
        return {
            name: t.assign(x0=t.x0 * 1e6, x1=t.x1 * 1e-6, same=3.0, mine=float(i))
            for i, (name, t) in enumerate(tables.items())
        }

    tables, fresh = sites(4, kinds=1), sites(4, kinds=1, rows=500, draw=1)
    plain = train(tables, strategy="all-for-all" if scaling == "standard" else "local")
    spoiled = train(spoil(tables), scaling=scaling)
    assert mse(spoiled.models, spoil(fresh)) < 1.05 * mse(plain.models, fresh)


def test_regression_reports_an_estimate_and_no_certificate():
    site = train(sites(2, rows=1000), strategy="local").site_reports["s0"]
    assert site["rmse_low"] < 1 < site["rmse_high"] < site["rmse_low"] + 0.3
    assert site["error_bound"] is None
    assert site["rows_trained"] + site["rows_steered"] + site["rows_tested"] == 1000


def test_a_tiny_site_gets_a_model_but_reports_no_figure():
    tables = sites(3, kinds=1, dim=2)
    tables["s0"] = tables["s0"][:9]
    result = train(tables)
    assert result.report["sites"]["s0"]["rmse"] is None
    assert "held-out rows" in result.report["sites"]["s0"]["reason"]
    assert mse(result.models, {"s0": tables["s1"]}) < 3


@pytest.mark.parametrize("rows", [8, 100])
def test_the_interval_covers_normal_errors(rows):
    errors = np.random.default_rng(0).normal(size=(500, rows))
    sums = zip((errors**2).sum(axis=1), (errors**4).sum(axis=1), strict=True)
    low, high = np.transpose([rmse_interval(*pair, rows, 0.05) for pair in sums])
    assert 0.93 < np.mean((low < 1) & (high > 1)) < 0.99


@BOTH
def test_a_byte_budget_ends_with_the_best_models_so_far(strategy):
    tables = sites()
    result = train(tables, strategy=strategy, max_bytes=30_000)
    totals = result.report["totals"]
    assert totals["bytes_up"] + totals["bytes_down"] <= 30_000
    assert any("--max-bytes" in note for note in result.report["notes"])
    assert mse(result.models, sites(rows=500, draw=1)) < 1.3


def test_a_runaway_step_size_still_leaves_usable_models():
    result = train(sites(3), step_size=1e30)
    assert any("--step-size" in note for note in result.report["notes"])
    assert mse(result.models, sites(3, rows=500, draw=1)) < 1.3


def test_both_transports_give_the_same_files():
    tables = sites(3, kinds=1)
    assert train(tables).model_files == train(tables, in_process=False).model_files


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distances": Distances(("s0", "s1", "S2"), CHAIN.values)}, "no row for s2"),
        ({"distances": Distances(CHAIN.sites, (0, 1, 5, 1, 0, 1, 2, 1, 0))}, "symmetric"),
        ({"distances": Distances(CHAIN.sites, (1,) * 9)}, "itself"),
        ({"sample": 10}, "--sample"),
        ({"similarity": "moments"}, "--similarity"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        train(sites(3), **options)


def true_error(result):
    return np.mean([site["true_error"] for site in result.report["sites"].values()])


@pytest.mark.parametrize("similarity", ["fits", "moments"])
def test_simulated_clusters_are_recovered_from_the_rows_counted(similarity):
    result = simulate("clusters", sites=20, sample=400, similarity=similarity)
    assert neighbours(result)["site07"] == ["site05", "site06", "site08", "site09"]
    assert result.report["totals"]["rows_trained"] == 20 * 400
    assert result.report["totals"]["rows_steered"] == 0
    assert true_error(result) < 2 * 11 / (5 * 400)


@pytest.mark.slow
def test_overlapping_neighbourhoods_gain():
    alone = simulate("bernoulli", strategy="local", distances=None)
    assert true_error(simulate("bernoulli")) < true_error(alone) / 7
