"""The default job, from tables to models."""

import numpy as np
import pandas as pd
import pytest

import copac
from benchmarks.accuracy import measure
from copac.common import pb
from copac.common.models.model import Forest, Linear
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.packing import unpack_numbers
from copac.common.settings import Settings, SiteOptions
from copac.local.cluster import Participant, run_job
from copac.player.tables.dataset import load
from copac.player.tables.table_source import TableSource


def line(t):
    return t.a + t.b + (t.colour == "red") > 0


def ring(t):
    return t.a**2 + t.b**2 < 1.4


def table(seed, rule, rows=600, flips=0.0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(3), columns=["a", "b", "c"])
    frame["colour"] = random.choice(["red", "green", "blue", "grey"], rows)
    label = np.asarray(rule(frame))
    return frame.assign(label=label ^ (random.random(rows) < flips) if flips else label)


def tables(rule, sites=3, **more):
    return {f"s{i}": table(i, rule, **more) for i in range(sites)}


def train(frames, **options):
    return copac.train(frames, "label", in_process=True, **options)


def error(result, site, rule):
    fresh = table(999, rule, 2000)
    return (result.models[site].predict(fresh) != fresh.label).mean()


def traffic(result):
    return result.report["totals"]["bytes_up"] + result.report["totals"]["bytes_down"]


def replies(frames, site, **settings):
    """What a site sent after set-up."""
    options = SiteOptions()
    sites = {
        n: Participant(TableSource(n, load(f, options), options), options)
        for n, f in frames.items()
    }
    entries = run_job(sites, Settings(**settings)).blackboard
    return [unwrap(e.replied) for e in entries if e.replied.HasField("relay") and e.sites == [site]]


@pytest.mark.parametrize(("rule", "kind", "most"), [(line, Linear, 0.02), (ring, Forest, 0.05)])
def test_auto_picks_the_kind_of_model_that_suits_and_sends_no_row(rule, kind, most):
    result = train(tables(rule), steps=120)
    assert result.report["totals"]["rows_sent"] == 0
    assert not result.report["notes"]
    for site, model in result.models.items():
        assert isinstance(model.file.model, kind)
        assert error(result, site, rule) < most


@pytest.mark.parametrize("model", ["trees", "linear"])
def test_many_classes_with_words_and_empty_cells_where_a_site_lacks_a_class(model):
    def rule(t):
        t.loc[t.c > 1, "b"] = np.nan
        return np.select([t.b.isna(), t.colour == "red", t.a > 0], ["gap", "red", "up"], "down")

    frames = tables(rule)
    frames["s0"] = frames["s0"].query("label != 'up'")
    result = train(frames, model=model, steps=40)
    assert error(result, "s1", rule) < 0.02
    assert np.allclose(result.models["s0"].predict_proba(frames["s1"]).sum(axis=1), 1)


def test_sites_that_each_have_one_class_learn_the_boundary():
    rows = table(0, ring, 3000)
    sites = {"in": rows[rows.label], "out": rows[~rows.label]}
    assert error(train(sites, strategy="centralized", model="trees", steps=60), "in", ring) < 0.08


def test_sites_that_label_differently_learn_in_groups():
    def contrary(t):
        return ~ring(t)

    rules = {"a": ring, "b": contrary, "c": ring, "d": contrary, "e": ring}
    frames = {site: table(i, rule, 400) for i, (site, rule) in enumerate(rules.items())}
    result = train(frames, model="trees", steps=40)
    assert "a, c, e; b, d" in result.report["notes"][0]
    for site, rule in rules.items():
        assert result.report["sites"][site]["chosen"] != "own"
        assert error(result, site, rule) < 0.08


def test_a_lone_dissenter_keeps_its_own_model():
    result = train(tables(line) | {"odd": table(7, lambda t: t.c > 0)}, model="linear")
    assert result.report["sites"]["odd"]["chosen"] == "own"
    assert error(result, "odd", lambda t: t.c > 0) < 0.03
    assert error(result, "s0", line) < 0.02


def test_a_site_with_its_own_mix_of_classes_tunes_the_shared_model():
    frames = tables(line, rows=1500, flips=0.2)
    frames["s0"] = frames["s0"].query("label or index % 10 == 0")
    site = train(frames, model="linear").report["sites"]["s0"]
    assert site["chosen"] == "tuned"
    assert site["error"] < 0.15


@pytest.mark.parametrize("rows", [12, 30])
def test_many_tiny_sites_learn_together(rows):
    frames = {
        site: f.drop(columns="colour")
        for site, f in tables(lambda t: t.a > t.b, 30, rows=rows).items()
    }
    result = train(frames, min_group=3)
    assert np.mean([error(result, site, lambda t: t.a > t.b) for site in list(frames)[:5]]) < 0.12


def test_steps_and_bytes_are_capped_and_a_small_budget_still_learns():
    frames = tables(ring, rows=1000)
    assert train(frames, steps=17).report["rounds"][1]["steps"] <= 17
    result = train(frames, max_bytes=50_000)
    assert 35_000 < traffic(result) <= 50_000
    assert error(result, "s0", ring) < 0.05
    assert result.report["sites"]["s0"]["chosen"] != "own"


def test_an_easy_epsilon_stops_early():
    result = train(tables(ring, rows=3000), epsilon=0.3, model="trees")
    assert all(site["certified"] for site in result.report["sites"].values())
    assert sum(r["steps"] for r in result.report["rounds"]) < 25


def test_declared_noise_is_seen_through():
    noise = {"s0": 0.05, "s1": 0.2}
    frames = {
        s: table(i, lambda t: t.a > 0.5, 8000, eta) for i, (s, eta) in enumerate(noise.items())
    }
    result = train(frames, epsilon=0.08, noise=noise)
    for site in noise:
        assert result.report["sites"][site]["certified"]
        assert error(result, site, lambda t: t.a > 0.5) < 0.01


@pytest.mark.parametrize("model", ["trees", "linear"])
@pytest.mark.usefixtures("same_split")
def test_replies_do_not_depend_on_which_rare_category_a_row_has(model):
    """So no arithmetic on them can single out that row."""
    sent = []
    for rare in ("blue", "grey"):
        frames = tables(line, 2, rows=300)
        own = frames["s0"].query("colour in ('red', 'green')").reset_index(drop=True)
        own.loc[:3, "colour"] = rare
        every = replies(frames | {"s0": own}, "s0", model=model, steps=12)
        for sums in (reply for reply in every if isinstance(reply, pb.LeafSums)):
            sums.standing.steering_loss = sums.standing.steering_error = 0  # of other rows
        sent.append([reply for reply in every if not isinstance(reply, pb.RelayStanding)])
    assert len(sent[0]) > 10
    assert sent[0] == sent[1]
    for slope in (reply for reply in sent[0] if isinstance(reply, pb.Slope)):
        blue, green, grey, red, intercept = slope.gradient[-5:]
        assert blue == grey == 0
        assert green + red == pytest.approx(intercept, abs=1e-4)


@pytest.mark.usefixtures("same_split")
def test_the_rows_of_a_rare_class_are_in_no_gradient():
    sent = []
    for place in (-3.0, 3.0):
        frames = tables(line, 2, rows=200)
        own = frames["s0"].assign(label=lambda t: t.index < 4)
        own.loc[:3, "c"] = [place, -place, 0, 0]  # the same cells, so the same schema
        sent.append(
            [
                r
                for r in replies(frames | {"s0": own}, "s0", model="linear", steps=1)
                if isinstance(r, pb.Slope)
            ]
        )
    assert any(sent[0][0].gradient)
    assert sent[0] == sent[1]


@pytest.mark.parametrize("model", ["trees", "linear"])
def test_a_site_smaller_than_min_group_says_nothing(model):
    sent = replies(tables(line, 2) | {"tiny": table(5, line, 6)}, "tiny", model=model, steps=6)
    assert len(sent) > 6
    for reply in sent:
        if isinstance(reply, pb.LeafSums):
            assert not unpack_numbers(reply.curvature, len(reply.curvature.plain)).any()
            assert not (reply.gradient.largest or reply.standing.ByteSize())
        elif isinstance(reply, pb.Slope):
            assert not any(reply.gradient)
        else:
            assert not reply.ByteSize()


# The better of scikit-learn's errors on the pooled rows and at each site alone, plus a margin.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("adult", 0.1383 + 0.005),
        ("avila", 0.0003 + 0.005),
        ("blobs", 0.0808 + 0.005),
        ("letter", 0.0383 + 0.005),
        ("magic", 0.1151 + 0.005),
        ("magic-skew", 0.0971 + 0.01),
        ("rivals-even", 0.1461 * 0.9),
        ("shuttle", 0.005),
        ("stroke", 0.2523 + 0.01),
    ],
)
def test_the_default_job_matches_pooling_on_public_data(case, name, most):
    measured = measure(case(name), "label")
    assert measured["rows_sent"] == 0
    assert measured["error"] <= most
    assert name != "blobs" or measured["megabytes"] < 1
