"""What sites offer, and how the center makes one schema of it."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import copac
from copac.center.jobs.agreement import agree_on_columns, check_offer, merge_offers
from copac.center.jobs.schema import agree_on_schema
from copac.common import pb
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.local.cluster import Participant, run_job
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from tests import harness
from tests.harness import table


def source(name, frame, **options):
    site = SiteOptions(**options)
    return TableSource(name, load(frame, site), site)


def agreed(north, south, task="classify", **options):
    async def script(sites):
        settings = TrainSettings(task=task)
        agreement = await agree_on_columns(sites, settings, 50)
        return await agree_on_schema(sites, agreement, settings, 50), agreement.notes

    group = [harness.player("north", north, **options), harness.player("south", south, **options)]
    return harness.scripted(group, script, task=task, privacy="exact")


def test_case_spacing_and_trailing_zeros_make_no_difference():
    north, south = (table(i).assign(label=lambda t: (t.label == "yes") * 1) for i in range(2))
    other = south.assign(
        colour=south.colour.str.upper() + " ", label=south.label.map("{}.0".format)
    )
    schema, notes = agreed(north, other.rename(columns={"a": " A", "colour": "Col our"}))
    assert (schema.wire, notes) == (agreed(north, south)[0].wire, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(a=t.colour), "column 'a' holds numbers at north but text at south"),
        (
            lambda t: t.assign(a="2024-01-31"),
            "column 'a' holds numbers at north but dates at south",
        ),
        (lambda t: t.assign(label=t.label + "."), "'no' at north but 'no.' at south"),
        (lambda t: t.assign(label=t.label.str[::-1]), "spelled differently at north and at south"),
        (lambda t: t.assign(label=2), "spelled differently at north and at south"),
        (lambda t: t.add_prefix("x").assign(label=t.label), "no column in common"),
    ],
)
def test_a_disagreement_names_the_sites_and_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        agreed(table(0), change(table(1)))


def test_tables_with_no_header_must_be_as_wide(tmp_path):
    frame = table(0).iloc[:, ::-1]
    frame.to_csv(tmp_path / "north", header=False, index=False)
    frame.drop(columns="b").to_csv(tmp_path / "south", header=False, index=False)
    with pytest.raises(InputError, match="4 at south but 5 at north"):
        agreed(tmp_path / "north", tmp_path / "south", label="1")


def test_too_wide_a_table_is_refused_with_the_limit():
    offer = pb.Offer(columns=[{"column": {"name": f"c{j}"}} for j in range(2001)])
    check_offer("north", offer)  # which would drop the site
    with pytest.raises(InputError, match="2,001 columns, and a job takes at most 2,000"):
        merge_offers({"north": offer})


def test_sites_may_each_have_one_class_and_lack_a_columns_values():
    schema, notes = agreed(table(0).assign(label="yes"), table(1).assign(label="no", a=np.nan))
    assert (schema.classes, notes) == (["no", "yes"], [])
    assert [column.gappy for column in schema.columns] == [True, False, False, False]


def test_what_is_left_out_or_doubtful_is_noted():
    south = table(1).drop(columns="c").replace({"red": "r", "green": "g", "blue": "b", "no": "ok"})
    notes = " ".join(agreed(table(0), south)[1])
    assert "Used 'c', which south did not offer" in notes
    assert "'colour' has no category in common at north and at south" in notes
    assert "together they have 'no', 'ok', 'yes'" in notes


def test_a_quantity_with_a_few_common_values_is_not_taken_for_classes():
    frame = table(0).iloc[:150].assign(label=np.r_[np.arange(120) / 7, [20.5, 21.5] * 15])
    with pytest.raises(InputError, match="--task regress"):
        agreed(frame, frame)
    grades = frame.assign(label=[0.5, 1, 1.5] * 50)
    assert len(agreed(grades, grades)[0].classes) == 3


def test_a_regression_label_with_a_word_is_refused_without_quoting_it(caplog):
    frame = table(0, 60).assign(label=lambda t: t.a.map("{:.2f}".format).str.replace(".", ","))
    assert agreed(frame, frame, "regress")[0].wire.label.scale == pytest.approx(0.9, abs=0.3)
    frame.loc[3:40, "label"] = np.resize(["ask Ada", "ask Bo", "ask Cy"], 38)
    with pytest.raises(InputError, match="should hold numbers, and holds text") as caught:
        agreed(frame, frame, "regress")
    assert "Ada" not in str(caught.value)
    assert "Ada" in caplog.text


def test_an_exclusion_may_name_a_column_of_one_site_only():
    tables = {"north": table(0).assign(secret=1.5), "south": table(1)}
    options = {"strategy": "local", "model": "stump", "in_process": True}
    assert "secret" not in str(copac.train(tables, "label", exclude="secret", **options).report)
    with pytest.raises(InputError, match="no column 'secert' for --exclude"):
        copac.train(tables, "label", exclude="secert", **options)


@pytest.mark.parametrize("rows", [80, 300])
@pytest.mark.parametrize("level", ["exact", "standard"])
@pytest.mark.parametrize(
    "spell", ["Qxzvj{} Zed".format, lambda i: f"qxzvj{chr(97 + i % 26)}{i // 26}"]
)
def test_planted_values_never_leave(rows, spell, level):
    def planted(seed):
        frame = table(seed, rows)
        frame.loc[[5, 6], "colour"] = "qxzvjmauve"
        frame.loc[7, "a"] = 987654.0
        return frame.assign(u=[*map(spell, range(rows))], v=[spell(i // 10) for i in range(rows)])

    sites = {n: Participant(source(n, planted(i)), SiteOptions()) for i, n in enumerate("ab")}
    result = run_job(sites, TrainSettings(model="linear", privacy=level), "memory")
    # Keys and masked words are random bytes, which may spell anything.
    said = (re.sub(r"(words|public|keys): .*", "", str(entry)) for entry in result.blackboard)
    seen = [*said, json.dumps(result.report), *result.model_files.values()]
    assert "colour" in seen[-1]
    # The marker is long, since packed shapes spell any two letters by chance.
    assert not any("qxzvj" in text.lower() for text in seen)
    column = result.models["b"].file.schema.columns[0]
    assert max(*column.cuts, column.center, column.scale) < 8
    assert set(result.report["sites"]["a"]["withheld"]) == {"u", "v"}


@pytest.mark.parametrize("filled", [1, 4, 9, 14, 24])
def test_an_extreme_value_does_not_show_in_a_sparse_column(filled):
    values = np.full(40, np.nan)
    values[:filled] = [1e9, *np.linspace(0, 1, filled - 1)]
    schema, _ = agreed(*(table(i, 40).assign(a=values) for i in range(2)))
    assert max(max(*c.cuts, 0, c.center, c.scale) for c in schema.columns) < 8


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.normal(1e6, 3, n),
        lambda random, n: random.lognormal(-9, 2, n),
        lambda random, n: random.normal(-40, 25, n).round(),
        lambda random, n: random.exponential(5000, n) * (random.random(n) < 0.3),
    ],
)
def test_the_cuts_follow_the_pooled_quantiles_at_any_magnitude(draw):
    values = draw(np.random.default_rng(0), 4000).astype(np.float32)
    schema, _ = agreed(
        *(table(i, 2000).assign(a=np.sort(values)[i * 2000 :][:2000]) for i in (0, 1))
    )
    bins = schema.cuts[0].searchsorted(values[values != 0])
    assert np.bincount(bins).max() < 0.09 * len(bins)
    assert schema.columns[0].center == pytest.approx(values.mean(), abs=0.1 * float(values.std()))


def test_an_offer_holds_no_count_and_no_rare_category():
    frame = table(0).assign(colour=["mauve"] * 4 + ["red"] * 296)
    posts = harness.start([pb.Summarize]), pb.Summarize(cuts=50)
    (offer,) = harness.replies(harness.player("a", frame).answer(harness.batch(*posts)))
    assert [list(s.column.categories) for s in offer.columns] == [[], [], [], ["red"]]
    assert not any(
        s.counts or s.column.cuts or s.column.scale for s in (*offer.columns, offer.label)
    )


@pytest.mark.slow
def test_files_train_as_they_were_published(shared):
    folder = shared / "data" / "as-published"

    def train(pattern, label):
        return copac.train(sorted(folder.glob(pattern)), label, model="linear", in_process=True)

    heart = train("processed.*.data", 14)
    assert [site["rows"] for site in heart.report["sites"].values()] == [303, 294, 123, 200]
    assert heart.models["processed.va"].classes_.tolist() == [0, 1, 2, 3, 4]
    wine = train("winequality-*.csv", "quality")
    assert all(site["error_bound"] < 0.6 for site in wine.site_reports.values())
    with pytest.raises(InputError, match="differ only in punctuation"):
        train("adult-head.*", 15)
    rooms = harness.cohort(folder / "occupancy-head.txt", label="Occupancy")
    assert rooms.features["date"].date
    assert rooms.features["Temperature"].values[0] == 23.7


@pytest.mark.slow
def test_noise_gives_no_column_a_range_that_would_refuse_its_own_table():
    for seed in range(10):
        random = np.random.default_rng(seed)
        values = np.where(random.random((900, 12)) < 0.1, random.normal(100, 30, (900, 12)), np.nan)
        frame = pd.DataFrame(values.round()).add_prefix("c").join(harness.table(seed, 900))
        tables = {f"s{i}": frame[i::4] for i in range(4)}
        result = copac.train(tables, "label", in_process=True, model="linear", steps=1)
        assert len(result.shared.predict(frame)) == 900


def test_a_column_that_a_small_site_lacks_may_be_empty():
    frames = {"large": harness.table(0, 2000), "small": harness.table(1, 12).drop(columns="b")}
    result = copac.train(frames, "label", model="linear", privacy="strict", in_process=True)
    (column,) = (column for column in result.shared.file.schema.columns if column.name == "b")
    assert column.optional and column.gappy


def test_a_labels_scale_is_near_its_own_however_far_it_lies_from_zero():
    random = np.random.default_rng(0)
    for seed in range(12):
        frames = {
            name: frame.assign(label=1e6 + 1e4 * random.exponential(10, len(frame)).round())
            for name, frame in harness.tables(2, 400).items()
        }
        job = {"task": "regress", "model": "linear", "steps": 1, "seed": seed, "in_process": True}
        label = copac.train(frames, "label", **job).shared.file.schema.wire.label
        assert 0.6 < label.scale / 1e5 < 1.6
