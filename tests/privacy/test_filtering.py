"""What gradient filtering lets out of a site."""

import numpy as np
import pytest

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.models.file import ModelFile
from copac.common.protocol.envelope import unwrap
from copac.common.settings import Distances, Settings, SiteOptions
from copac.local.cluster import Participant, run_job
from copac.player.privacy.small_groups import blur_numbers
from copac.player.tables.dataset import load
from copac.player.tables.table_source import TableSource
from tests.harness import tables

SETTINGS = Settings(strategy="all-for-all", radius=1e9, steps=3)


def run(data, settings=SETTINGS, **options):
    site = SiteOptions(**options)
    sources = {name: TableSource(name, load(table, site), site) for name, table in data.items()}
    result = run_job({name: Participant(s, site) for name, s in sources.items()}, settings)
    return result, sources


def messages(result, site, field, kind):
    entries = [e for e in result.blackboard if site in e.sites and e.HasField(field)]
    return [m for e in entries if isinstance(m := unwrap(getattr(e, field)), kind)]


def small_groups(rows):
    """Each way to compute the residuals of 1 to 4 rows from a true gradient, with those rows."""
    design, unit = rows.design, np.eye(rows.schema.features)
    for span, text in zip(rows.schema.spans, rows.schema.text, strict=True):
        ways = [unit[-1] - unit[span].sum(axis=0)] if text else []
        for j in range(span.start, span.stop):
            values, counts = np.unique(design[:, j], return_counts=True)
            ways += [unit[j], unit[j] - values[counts.argmax()] * unit[-1]]
        if text:  # the total, less the categories that are common here
            common = np.flatnonzero(design[:, span].sum(axis=0) >= 5) + span.start
            ways.append(unit[-1] - unit[common].sum(axis=0))
        yield from (way for way in ways if 0 < np.count_nonzero(design @ way) < 5)


def attempts_to_isolate(data):
    """Fails if one succeeds; otherwise counts them."""
    result, sources = run(data)
    attempts = 0
    for name, source in sources.items():
        schema = ModelFile.loads(result.model_files[name]).schema
        rows = source.open(SETTINGS, schema).training.take()
        point = np.array(messages(result, name, "asked", pb.Differentiate)[-1].point)
        sent = np.array(messages(result, name, "replied", pb.Gradient)[-1].values)
        fit = np.array(messages(result, name, "replied", pb.Likeness)[0].signature)
        true = rows.design.T @ (1 / (1 + np.exp(-rows.design @ point)) - rows.y)
        for way in small_groups(rows):
            attempts += 1
            assert way @ sent != pytest.approx(way @ true, rel=1e-3)
        for j, column in enumerate(rows.design.T[:-1]):
            if len(column) - np.unique(column, return_counts=True)[1].max() < 5:
                assert sent[j] == fit[j] == 0
    return attempts


def planted():
    """At site0 a colour, a 1 among 0s and a gap are rare; elsewhere each is common."""
    data = tables(3, 200)
    for name, table in data.items():
        step = 67 if name == "site0" else 4
        table["flag"] = (table.index % step == 0).astype(int)
        table.loc[1::step, "colour"] = "mauve"
        table.loc[2::step, "a"] = np.nan
    return data


def test_rare_cells_cannot_be_isolated():
    assert attempts_to_isolate(planted()) >= 3


@pytest.mark.parametrize("name", ["heart", "stroke", "adult"])
@pytest.mark.slow
def test_rare_cells_of_real_tables_cannot_be_isolated(case, name):
    assert attempts_to_isolate({path.stem: path for path in case(name).glob("train/*.csv")}) > 0


@pytest.mark.usefixtures("same_split")
def test_the_rows_of_a_rare_class_shape_no_gradient():
    def first_gradient(shift):
        data = tables(3, 200)
        for name, table in data.items():
            table.loc[:: 67 if name == "site0" else 4, "label"] = "maybe"
        data["site0"].loc[::67, "colour"] = shift
        return messages(run(data)[0], "site0", "replied", pb.Gradient)[0].values

    assert first_gradient("red") == first_gradient("blue")


def test_a_site_with_too_few_subjects_sends_only_zeros():
    data = {name: table.assign(who=table.index) for name, table in tables(3, 200).items()}
    data["site0"]["who"] %= 6
    result, _ = run(data, group="who")
    gradients = messages(result, "site0", "replied", pb.Gradient)
    (likeness,) = messages(result, "site0", "replied", pb.Likeness)
    assert gradients and not any(any(g.values) or g.HasField("steering") for g in gradients)
    assert not any(likeness.signature) and not likeness.HasField("alone")


def test_steering_losses_cover_a_whole_group():
    result, _ = run(tables(2, 30))  # three steering rows each
    losses = [g.steering for g in messages(result, "site0", "replied", pb.Gradient)]
    assert {loss.subjects for loss in losses} == {5}


def test_no_fit_leaves_when_distances_are_given():
    known = Distances(("site0", "site1"), (0, 1, 1, 0))
    result, _ = run(tables(2), Settings(strategy="all-for-all", distances=known))
    assert not messages(result, "site0", "replied", pb.Likeness)[0].signature


@pytest.mark.parametrize(
    ("cells", "blurred"),
    [
        ([0] * 6 + [1], [0] * 7),
        ([0] * 5 + [1] * 5, [0] * 5 + [1] * 5),
        ([0] * 6 + [1] * 5 + [np.nan], [0] * 6 + [1] * 5 + [0]),
        ([1, 2, 3, 4, 10] + [np.nan] * 5, [4] * 5 + [np.nan] * 5),
        ([1, 2] + [np.nan] * 5, [np.nan] * 7),
    ],
)
def test_numbers_are_blurred_only_where_a_few_stand_out(cells, blurred):
    cells = np.array(cells, np.float32)
    blur_numbers(cells, Rows(None, cells, cells.copy()), 5)
    np.testing.assert_array_equal(cells, blurred)
