"""The default job, from tables to models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import copac
from benchmarks.accuracy import measure
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.models.file import ModelFile
from copac.common.models.model import Forest, Linear, Network, model_from_wire
from copac.common.protocol.envelope import unwrap
from copac.common.settings.train import TrainSettings
from copac.player.runtime.player import Player
from copac.predictor import Predictor
from tests import harness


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
    return copac.train(frames, "label", in_process=True, **{"privacy": "exact", **options})


def error(result, site, rule):
    fresh = table(999, rule, 2000)
    return (result.models[site].predict(fresh) != fresh.label).mean()


def traffic(result):
    return result.report["totals"]["bytes_up"] + result.report["totals"]["bytes_down"]


@pytest.mark.parametrize(("rule", "kind", "most"), [(line, Linear, 0.02), (ring, Forest, 0.05)])
def test_auto_picks_the_kind_of_model_that_suits_and_sends_no_row(rule, kind, most):
    result = train(tables(rule), steps=120)
    assert result.report["totals"]["rows_sent"] == 0
    assert not result.report["notes"]
    for site, model in result.models.items():
        assert kind in harness.kinds(model)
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


@pytest.mark.slow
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
        assert result.site_reports[site]["chosen"] != "own"
        assert error(result, site, rule) < 0.08


def test_a_lone_dissenter_does_not_keep_the_shared_model():
    result = train(tables(line) | {"odd": table(7, lambda t: t.c > 0)}, model="linear")
    assert result.site_reports["odd"]["chosen"] != "shared"
    assert error(result, "odd", lambda t: t.c > 0) < 0.03
    assert error(result, "s0", line) < 0.02


def test_a_site_with_its_own_mix_of_classes_tunes_the_shared_model():
    frames = tables(line, rows=1500, flips=0.2)
    frames["s0"] = frames["s0"].query("label or index % 10 == 0")
    site = train(frames, model="linear").site_reports["s0"]
    assert site["chosen"] == "tuned"
    assert site["error"] < 0.15


@pytest.mark.parametrize("rows", [12, 30])
@pytest.mark.slow
def test_many_tiny_sites_learn_together(rows):
    frames = {
        site: f.drop(columns="colour")
        for site, f in tables(lambda t: t.a > t.b, 30, rows=rows).items()
    }
    result = train(frames, min_group=3)
    assert np.mean([error(result, site, lambda t: t.a > t.b) for site in list(frames)[:5]]) < 0.12


def test_steps_and_bytes_are_capped_and_a_small_budget_still_learns():
    frames = tables(ring, rows=1000)
    log = train(frames, steps=17).blackboard
    assert len(harness.messages(log, "told", pb.AddTree)) == 17
    log = train(frames, steps=7, model="network").blackboard  # beside trees, it may be dropped
    assert len(harness.messages(log, "asked", pb.TrainNetwork)) == 7
    result = train(frames, max_bytes=50_000)
    assert 35_000 < traffic(result) <= 50_000
    assert error(result, "s0", ring) < 0.05
    assert result.site_reports["s0"]["chosen"] != "own"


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


@pytest.mark.parametrize("classes", [2, 3])
def test_the_shared_linear_model_is_the_one_that_pooled_rows_give(classes):
    def rule(t):
        noise = np.random.default_rng(len(t)).logistic(size=len(t))
        return np.digitize(t.a - t.b + (t.colour == "red") + noise, [0, 1.5][: classes - 1])

    frames = {f"s{i}": table(i, rule, 3000 + i) for i in range(3)}
    result = train(frames, model="linear", strategy="centralized", steps=60)
    schema, pooled = result.models["s0"].file.schema, []
    for name, frame in frames.items():
        pooled.append(
            harness.player(name, frame)
            .source.open(TrainSettings(privacy="exact"), schema)
            .training.take()
        )
    rows = Rows.concat(pooled)
    theirs = LogisticRegression(tol=1e-8, max_iter=1000).fit(rows.design[:, :-1], rows.y)
    first = harness.messages(result.blackboard, "told", pb.SetModel)[0]
    ours = model_from_wire(first.parameters, schema).proba(rows)
    assert np.abs(ours - theirs.predict_proba(rows.design[:, :-1])).max() < 0.005


def test_a_gradient_that_is_truly_zero_is_taken_as_zero():
    """The commonest category is balanced, and the other is not."""
    frame = pd.DataFrame({"colour": ["red"] * 200, "label": False})
    training = harness.parts(harness.cohort(frame))[0]
    frame.loc[training[:40], "colour"], frame.loc[training[30:90], "label"] = "blue", True
    member = harness.player("a", frame)
    colour = pb.Column(name="colour", kind=pb.KIND_TEXT, categories=["blue", "red"])
    label = pb.Column(name="label", kind=pb.KIND_TEXT, categories=["False", "True"])
    agree = pb.Agree(schema=pb.Schema(columns=[colour], label=label, task="classify"), model="auto")
    posts = harness.start([pb.Gradient]), agree, pb.Begin()
    (reply,) = harness.replies(member.answer(harness.batch(*posts, pb.Gradient(weights=[0] * 3))))
    assert list(reply.values) == [10, 0, 10]


def test_a_dropout_among_unlike_sites_keeps_the_trees_so_far():
    """The site that leaves is the easy one, so the steering loss of the rest is higher."""

    class Leaves(Player):
        def answer(self, frame):
            reply = super().answer(frame)
            self.turns = getattr(self, "turns", 0) + 1
            if self.turns == 14:
                reply.answer.replies[0].Clear()
            return reply

    group = [harness.player(f"s{i}", table(i, ring, 1200, flips=0.1)) for i in range(2)]
    easy = harness.player("s2", table(2, ring, 3000), kind=Leaves)
    report = harness.run(
        [*group, easy], model="trees", privacy="exact", strategy="centralized", steps=80
    )
    fresh, model = table(9, ring, 2000), Predictor(ModelFile.loads(group[0].state.latest_model))
    assert report["sites"]["s2"]["lost"]
    assert (model.predict(fresh) != fresh.label).mean() < 0.06


def smooth(t):
    return np.sin(2 * t.a + t.b) + t.b * t.c > 0


@pytest.mark.parametrize(("level", "most"), [("exact", 0.04), ("standard", 0.09)])
def test_the_models_share_round_trips_and_a_network_joins_the_blend(level, most):
    result = train(
        {s: t.drop(columns="colour") for s, t in tables(smooth, rows=2200).items()}, privacy=level
    )
    asked = {}
    for entry in (e for e in result.blackboard if e.HasField("asked")):
        asked.setdefault((entry.round, entry.step), set()).add(type(unwrap(entry.asked)))
    network = pb.TrainNetwork if level == "exact" else pb.NetworkGradient
    assert any({pb.Gradient, pb.LeafSums, network} <= some for some in asked.values())
    shapes = [
        len(post.shapes) for post in harness.messages(result.blackboard, "asked", pb.LeafSums)
    ]
    assert max(shapes) >= 4
    assert Network in harness.kinds(result.shared)
    assert error(result, "s0", smooth) < most
    assert bool(harness.messages(result.blackboard, "told", pb.Join)) == (level == "exact")


def test_a_site_lets_no_steering_row_train_under_noise():
    posts = harness.start(privacy="standard"), harness.agreement(), pb.Begin(), pb.Join()
    (refusal,) = harness.replies(harness.players(1)[0].answer(harness.batch(*posts)))
    assert "no rows may join" in refusal.reason


@pytest.mark.parametrize("holdout", [0, 0.4])
def test_the_holdout_is_the_share_that_certifies(holdout):
    site = train(tables(line), model="linear", holdout=holdout).site_reports["s0"]
    assert (site["rows_tested"], site["rows_trained"]) == (600 * holdout, 540 - 600 * holdout)
    assert bool(site["error_bound"]) == bool(holdout)
    assert holdout or "--holdout 0" in site["reason"]


@pytest.mark.parametrize("level", ["exact", "standard"])
def test_a_column_that_a_site_lacks_is_used_and_counts_as_empty_there(level):
    frames, fresh = tables(line, rows=900), table(9, line, 2000)
    frames["s2"] = frames["s2"].drop(columns=["b", "colour"])
    result = train(frames, model="linear", privacy=level)
    assert "Used 'b', 'colour', which s2 did not offer" in result.report["notes"][0]
    assert error(result, "s0", line) < 0.05
    without = result.models["s2"].predict_proba(fresh.drop(columns=["b", "colour"]))
    assert (without == result.models["s2"].predict_proba(fresh.assign(b=np.nan, colour=None))).all()
    assert 0.2 < ((without[:, 1] > 0.5) != fresh.label).mean() < 0.3
    with pytest.raises(copac.InputError, match="lacks columns that the model needs: 'a'"):
        result.models["s2"].predict(fresh.drop(columns="a"))
    with pytest.raises(copac.InputError, match="lacks columns that the model needs: 'b'"):
        result.models["s0"].predict(fresh.drop(columns="b"))


def test_many_categories_take_a_sparse_design_with_the_same_scores():
    def wide(t):
        codes = np.random.default_rng(len(t)).integers(200, size=(2, len(t)))
        t["u"], t["v"] = ([f"ward {code}" for code in row] for row in codes)
        t.loc[::7, ["u", "c"]] = None
        return t.a + codes[1] % 2 * 2 > 1

    result = train(tables(wide, sites=2, rows=3000), model="linear", keep=["u", "v"])
    (rows,) = result.models["s0"].blocks(table(9, wide, 500))
    assert rows.design.shape[1] > 350 and rows.design.nnz <= 7 * 500
    assert rows.design.sum(axis=1) == pytest.approx(
        np.nansum(
            [
                (x - c.center) / c.scale if c.scale else ~np.isnan(x)
                for x, c in zip(rows.x.T, rows.schema.columns, strict=True)
            ],
            axis=0,
        )
        + 1
        + (np.arange(500) % 7 == 0),
        abs=1e-4,
    )
    assert error(result, "s0", wide) < 0.08


def risky(t):
    return np.random.default_rng(len(t)).logistic(size=len(t)) < t.a + t.b**2 / 2 - 1.5


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "centralized", "model": "linear"},
        {"strategy": "centralized", "learner": "adaboost", "model": "stump", "steps": 20},
        {"learner": "smoothboost", "model": "stump", "steps": 20, "epsilon": 0.3},
        {"learner": "pooled", "model": "tree"},
    ],
    ids=lambda options: options.get("learner", "relay"),
)
@pytest.mark.slow
def test_every_method_gives_calibrated_risks(options):
    fresh, slopes = table(99, risky, 8000), []
    for seed in range(4):  # one job's steering rows tell the slope only to about 0.15
        frames = {f"s{i}": table(3 * seed + i, risky, 2500 + 3 * seed + i) for i in range(3)}
        result = train(frames, share_rows="all", privacy="standard", seed=seed, **options)
        risks = result.models["s0"].predict_proba(fresh)[:, 1]
        assert 0 < risks.min() < risks.max() < 1
        scores = np.log(risks / (1 - risks))[:, None]
        slopes.append(LogisticRegression(C=1e6).fit(scores, fresh.label).coef_[0, 0])
    assert 0.8 < np.mean(slopes) < 1.25
    assert "learner" in options or isinstance(result.models["s0"].file.model, Linear)


# Tuned LightGBM's log loss on the pooled rows, with a margin for one seed's luck.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "level", "most"),
    [
        ("blobs", "exact", 0.145),
        ("blobs", "standard", 0.145 * 1.2),
        ("avila", "exact", 0.015),
        ("adult", "standard", 0.285 * 1.08),
        ("rivals-even", "standard", 0.35),
        ("stroke", "standard", 0.491 * 1.05),
    ],
)
def test_the_default_job_matches_pooling_on_public_data(case, name, level, most):
    measured = measure(case(name), "label", privacy=level)
    assert measured["rows_sent"] == 0
    assert measured["loss"] <= most
    assert name != "blobs" or (measured["megabytes"] < 2 and measured["round_trips"] <= 50)


def test_a_mostly_zero_cost_keeps_its_mean_under_noise():
    def cost(t):
        random = np.random.default_rng(len(t))
        return (random.logistic(size=len(t)) < t.a - 3) * random.gamma(4, 1000, len(t)).round(2)

    frames = {f"s{i}": table(i, cost, 3000 + i) for i in range(4)}
    result, rows = (
        train(frames, task="regress", model="linear", privacy="standard"),
        pd.concat(frames),
    )
    assert 0.92 < result.shared.predict(rows).mean() / rows.label.mean() < 1.08


@pytest.mark.slow
@pytest.mark.parametrize("level", ["exact", "standard"])
def test_an_amount_with_few_rows_at_each_site_gets_its_own_risk(level):
    def claims(seed, rows):
        random = np.random.default_rng(seed)
        amount = (random.random(rows) < 0.15) * random.integers(1, 41, rows) * 10
        frame = table(seed, line, rows).assign(amount=amount)
        odds = frame.a + np.where(amount, np.where(amount % 20, 3, -3), 0)
        return frame.assign(label=random.logistic(size=rows) < odds)

    result = train({f"s{i}": claims(i, 2500) for i in range(8)}, model="trees", privacy=level)
    fresh = claims(99, 10_000).query("amount > 0")
    assert (result.shared.predict(fresh) != fresh.label).mean() < 0.2


def test_codes_of_a_few_rows_each_do_not_take_the_trees_over():
    def visits(seed, rows):
        random = np.random.default_rng(seed)
        codes = {f"code{j}": [f"k{n}x" for n in random.integers(200, size=rows)] for j in range(3)}
        return table(seed, ring, rows, flips=0.15).assign(**codes)

    result, fresh = (
        train({f"s{i}": visits(i, 4000) for i in range(2)}, model="trees"),
        visits(9, 4000),
    )
    assert (result.shared.predict(fresh) != ring(fresh)).mean() < 0.04


def test_a_certified_vote_gets_risks_and_keeps_its_classes():
    options = {"learner": "adaboost", "model": "stump", "epsilon": 0.2, "share_rows": "all"}
    result = train(tables(line, rows=1500), **options)
    model, (rows,) = result.models["s0"].file.model, result.models["s0"].blocks(table(9, line))
    assert result.report["sites"]["s0"]["certified"] and model.weights[0] != 1
    assert (model.predict(rows) == model.members[0].predict(rows)).all()


def test_risks_are_for_rows_when_the_subjects_at_risk_come_back():
    def admissions(seed):
        random = np.random.default_rng(seed)
        visits = np.where(random.random(4000) < 0.06, 10, 1)
        patient = np.arange(len(visits)).repeat(visits)
        frame = table(seed, line, len(patient)).assign(patient=patient + 10_000 * seed)
        risk = np.where(visits[patient] > 1, 0.5, 0.1)
        return frame.assign(label=random.random(len(patient)) < risk)

    frames = {f"s{i}": admissions(i) for i in range(3)}
    result = train(frames, privacy="standard", model="linear", group="patient")
    fresh = pd.concat([admissions(seed) for seed in range(5, 9)])
    for model in result.shared, result.models["s0"]:
        assert 0.9 < fresh.label.mean() / model.predict_proba(fresh)[:, 1].mean() < 1.1


@pytest.mark.slow
def test_a_site_boosts_on_where_only_its_own_rows_show_a_pattern():
    def local_ring(t):
        return line(t) ^ ((t.a - 1) ** 2 + t.c**2 < 0.8)

    frames = tables(line, rows=2000) | {"odd": table(7, local_ring, 2000)}
    result = train(frames, privacy="standard", model="trees")
    fresh = table(999, local_ring, 2000)
    assert (result.shared.predict(fresh) != fresh.label).mean() > 0.14
    assert error(result, "odd", local_ring) < 0.1
