"""The guarantee itself: one subject moves only noised sums, and those within their bounds.

A job is run, and its posts are replayed to tables that have one subject more or fewer. A new query
is covered as soon as some job asks it, and a test here fails until one does.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from copac.common import pb
from copac.common.data import blocks
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.plan import QUERIES
from copac.common.settings.jobs import SETTINGS, job_settings
from copac.common.settings.study import Analysis
from copac.common.settings.train import TrainSettings
from copac.player.finish.choice import fit_own
from copac.player.jobs import train
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.privacy.releases import SiteFigure, exact_sum
from copac.player.tables import table_source
from tests import harness
from tests.privacy import neighbours

SITE = "site0"
LEVELS = {"standard": {}, "strict": {"privacy_epsilon": 8}}
COHORT = {
    "derive": ["ill = label = 'yes'", "shade = left(colour, 2)", "c = ln(c + 2)"],
    "where": ["a > -1", "b < 1.5 OR b IS NULL"],
}
JOBS = {
    "linear": {"model": "linear", "steps": 2, "epsilon": 0.4},
    "relay": {"steps": 3, "sensitivity": 0.8},
    "network": {"model": "network", "steps": 2},
    "quantity": {"task": "regress", "label": "a", "steps": 2},
    "counts": {"task": "poisson", "label": "visits", "model": "linear"},
    "classes": {"label": "colour", "model": "trees", "steps": 2},
    "visits": {"group": "patient", "model": "linear"},
    "other-units": {"model": "linear", "other_units": True},
    "local": {"strategy": "local", "model": "linear"},
    "centralized": {"strategy": "centralized", "model": "linear", "steps": 2},
    "time": {"time": "days", "steps": 2, "horizon": 50},
    "time-visits": {"time": "days", "group": "patient", "model": "trees", "steps": 2},
    "validate": {"validate": "sites", "model": "linear", "steps": 1},
    "validate-visits": {"validate": "sites", "time": "days", "group": "patient", "steps": 1},
    "time-evaluate": {"kind": "evaluate", "time": "days", "by": "colour"},
    "describe": {"kind": "describe", "by": "colour", "time": "days"},
    "describe-visits": {"kind": "describe", "group": "patient"},
    "regression": {"kind": "regression", "family": "logistic", "formula": "label ~ b + colour"},
    "regression-counts": {
        "kind": "regression",
        "family": "poisson",
        "formula": "visits ~ b + colour",
        "exposure": "days",
        "missing": "indicator",
    },
    "regression-visits": {
        "kind": "regression",
        "family": "linear",
        "formula": "a ~ spline(b, 2)",
        "group": "patient",
    },
    "regression-sites": {
        "kind": "regression",
        "family": "linear",
        "formula": "a ~ b",
        "site_intercepts": True,
    },
    "evaluate": {"kind": "evaluate", "by": "colour"},
    "evaluate-visits": {"kind": "evaluate", "group": "patient"},
    "cohort": {**COHORT, "label": "ill", "model": "linear", "steps": 2},
    "cohort-visits": {**COHORT, "kind": "describe", "group": "patient", "first": "days"},
    "cohort-evaluate": {**COHORT, "kind": "evaluate", "by": "shade", "group": "patient"},
    "study": {"kind": "study"},
}
# Under noise, the gate lets the answers to these through only in a job that sends rows.
ONLY_BESIDE_ROWS = {"Appraise", "Finish", "RankEvents", "Test", "WorthTesting"}
# No job under noise is told these. `test_changed_center` shows that a site refuses them.
TOLD_ONLY_WITHOUT_NOISE = {"Join", "LearnAlone", "Reserve", "Standardize"}
# The one needs the state that `Reserve` makes, and the other reads no row.
TOLD_ONLY_BESIDE_ROWS = {"CapWeights", "AddTrees"}
QUICK = {("linear", "standard"), ("describe", "strict")}


def table(seed, group=None, rows=600):
    frame = harness.table(seed, rows)
    random = np.random.default_rng(seed + 100)
    frame["days"] = (random.lognormal(4, 0.3, rows)).round(1)
    frame["visits"] = random.poisson(np.exp(frame.b / 3))
    if group:
        frame[group] = [f"p{seed}-{n}" for n in random.integers(rows // 2, size=rows)]
    return frame


def awkward_neighbours(frame, group):
    """Yields tables that differ from one by a subject who is awkward in some way."""
    subject = frame[group] if group else frame.index.to_series()
    for place in range(4):  # so that some fall in each part of the rows
        yield f"without subject {place}", frame[subject != subject[place]]

    def plus(rows, **cells):
        added = rows.assign(**cells)
        if group:
            added[group] = "new"
        return pd.concat([added, frame], ignore_index=True)

    for place in range(2):
        yield f"far values {place}", plus(frame.iloc[[place]], a=1e12, b=-1e9, visits=10**9)
    yield "a negative time", plus(frame.iloc[[1]], days=-1)
    yield "a new category", plus(frame.iloc[[2]], colour="mauve")
    yield "a duplicate", plus(frame.iloc[[3]])
    yield "empty cells", plus(frame.iloc[[4]], b=np.nan, colour=None, days=np.nan)
    yield "a negative time", plus(frame.iloc[[0]], days=-3)
    yield "a new class", plus(frame.iloc[[0]], label="perhaps")
    yield "no label", plus(frame.iloc[[0]], label=None)
    yield "the last event", plus(frame.iloc[[0]], label="yes", days=frame.days.max() + 1)
    if group:
        yield "many rows", plus(frame.iloc[:200])


@cache
def foreign_model(time=None):
    group = [harness.player(f"site{i}", table(i + 50)) for i in range(2)]
    harness.run(group, model="linear", privacy="exact", time=time)
    return group[0].state.latest_model


def record(job, level):
    """Returns the first site's table, its options, and the frames that it got in a job."""
    settings = {**JOBS[job], "privacy": level, **LEVELS[level]}
    group = settings.pop("group", None)
    options = {"label": "label", "group": group}
    tables = {f"site{i}": table(i, group) for i in range(3)}
    if settings.pop("other_units", False):
        tables[SITE]["days"] *= 24
    if settings.get("kind") == "evaluate":
        settings["model_file"] = foreign_model(settings.get("time"))
    if settings.get("kind") == "study":
        settings["analyses"] = analyses(privacy=level, **LEVELS[level])
    return tables[SITE], options, neighbours.posts_of(tables, settings, options)


def analyses(**level):
    return (
        Analysis(job_settings("describe", columns=["b"], **level), "baseline"),
        Analysis(job_settings(model="linear", steps=1, **level), "model"),
        Analysis(job_settings("evaluate", where="a > 0", **level), "test", model_from="model"),
    )


recorded = cache(record)


def faults(frame, options, frames):
    own = neighbours.conduct(frames, SITE, frame, frame, options)
    assert not any(reply.HasField("refusal") for reply in own.replies)
    found = []
    for how, other in awkward_neighbours(frame, options["group"]):
        theirs = neighbours.conduct(frames, SITE, other, frame, options)
        found += [f"{how}: {fault}" for fault in neighbours.faults(own, theirs)]
    return found


def cases():
    for job in JOBS:
        for level in LEVELS:
            marks = () if (job, level) in QUICK else pytest.mark.slow
            yield pytest.param(job, level, marks=marks)


@pytest.mark.parametrize(("job", "level"), list(cases()))
def test_one_subject_moves_only_noised_sums_and_within_their_bounds(job, level, monkeypatch):
    recorded(job, level)
    if job not in ("linear", "study"):  # a site's tuning is slow, and comes after its last sum
        monkeypatch.setattr(train, "keep_model", lambda *_: None)
    assert faults(*recorded(job, level)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "job", ["visits", "describe-visits", "regression-visits", "evaluate-visits"]
)
def test_a_subject_with_more_rows_than_a_block_is_bounded_as_a_whole(job, monkeypatch):
    frame, options, frames = recorded(job, "standard")
    small = blocks.BlockSizes(cells=0, fewest_rows=70, most_rows=70, kept_cells=0)
    monkeypatch.setattr(blocks, "SIZES", small)
    monkeypatch.setattr(train, "keep_model", lambda *_: None)
    scattered = pd.concat([frame, frame[:200].assign(patient="new")]).sort_index(kind="stable")
    own, theirs = (neighbours.conduct(frames, SITE, t, frame, options) for t in (frame, scattered))
    assert not any(reply.HasField("refusal") for reply in own.replies)
    assert neighbours.faults(own, theirs) == []


def test_these_jobs_are_of_every_kind():
    assert {job.get("kind", "train") for job in JOBS.values()} == SETTINGS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_these_jobs_ask_every_query_that_noise_allows(level):
    asked = set()
    for job in JOBS:
        _, _, frames = recorded(job, level)
        asked |= {type(unwrap(post)).__name__ for frame in frames for post in frame.batch.posts}
    possible = {name for name, query in QUERIES.items() if not (query.up_to or query.with_rows)}
    assert possible - asked == ONLY_BESIDE_ROWS
    # A post that needs no reply can still change what later sums are made of.
    told = {post.__name__ for post in HANDLERS} - QUERIES.keys()
    assert told - asked == TOLD_ONLY_WITHOUT_NOISE | TOLD_ONLY_BESIDE_ROWS


@pytest.mark.parametrize("level", LEVELS)
def test_nothing_that_a_job_chooses_changes_the_outline(level):
    frame = table(0)
    frame.loc[:40, "colour"] = None
    source = harness.source(frame, SITE, label="label")

    def outline(**settings):
        offer = source.offer(TrainSettings(privacy=level, **settings), 100)
        summaries = {s.column.name: s for s in (*offer.columns, offer.label)}
        rows = offer.training_rows + offer.steering_rows + offer.certificate_rows
        return summaries, rows, offer.notes

    assert outline(seed=1) == outline(seed=2) == outline(holdout=0.5) == outline(label="colour")


@pytest.mark.slow
def test_it_fails_if_rows_are_dealt_by_rank(monkeypatch):
    def by_rank(features, label, subjects, settings, *others, real=table_source.split):
        return real(features, label, subjects, replace(settings, privacy="exact"), *others)

    monkeypatch.setattr(table_source, "split", by_rank)
    assert any("times its bound" in fault for fault in faults(*record("linear", "standard")))


@pytest.mark.slow
def test_it_fails_if_an_exact_count_of_events_leaves(monkeypatch):
    state, real = HANDLERS[pb.ReadOutline]

    def with_events(context, post):
        outline = real(context, post)
        label = context.source.cohort(context.settings).label
        outline.message.rows_tested = int(np.sum(label.codes == label.words.index("yes")))
        return outline

    monkeypatch.setitem(HANDLERS, pb.ReadOutline, (state, with_events))
    assert any("a reply differs" in fault for fault in faults(*record("linear", "standard")))


@pytest.mark.slow
def test_it_fails_if_a_noised_figure_is_of_a_sites_own_model(monkeypatch):
    state, real = HANDLERS[pb.MeasureModel]

    def of_own_model(site, post):
        training, steering = site.training.take(), site.steering.take()
        site.models[post.model] = fit_own(site, training, steering)
        return real(site, post)

    monkeypatch.setitem(HANDLERS, pb.MeasureModel, (state, of_own_model))
    monkeypatch.setattr(train, "keep_model", lambda *_: None)
    assert any("times its bound" in fault for fault in faults(*record("classes", "standard")))


@pytest.mark.parametrize(
    "release", [lambda: SiteFigure(pb.Numbers()), lambda: exact_sum(None, np.ones(1))]
)
def test_the_gate_refuses_any_other_release_under_noise(release, monkeypatch):
    monkeypatch.setitem(HANDLERS, pb.CountRows, (Context, lambda *_: release()))
    (member,) = harness.players(1)
    posts = harness.start(each=[pb.CountRows], privacy="standard"), pb.CountRows()
    (refusal,) = harness.replies(member.answer(harness.batch(*posts)))
    assert "neither the outline nor a noised sum" in refusal.reason
