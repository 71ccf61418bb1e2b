"""Where no mask or noise covers a site's replies, changing a few rare rows changes none."""

from itertools import takewhile

import numpy as np
import pytest

import copac
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.settings.train import Distances
from copac.player.privacy.small_groups import suppress_numbers
from tests import harness

ALL_FOR_ALL = {"strategy": "all-for-all", "radius": 1e9, "steps": 3}


def sent(tables, site="site0", **options):
    """What a site sent in the clear between its offer and its outcome."""
    result = copac.train(tables, "label", in_process=True, **options)
    replies = harness.messages(result.blackboard, "replied", site=site)[2:]
    replies = takewhile(lambda reply: not isinstance(reply, pb.Outcome), replies)
    return [reply for reply in replies if not isinstance(reply, pb.Addend)]


def planted(column, cells):
    """Site0 has these cells in its training rows, and elsewhere each is common.

    The tables are coarse, so their rows are dealt by place, and the same rows train.
    """
    tables = {name: frame.round(0) for name, frame in harness.tables(3, 300).items()}
    for name, frame in tables.items():
        frame["flag"] = 0
        if name != "site0":
            frame.loc[::4, ["flag", "colour"]] = 1, "mauve"
            frame.loc[1::4, ["colour", "label"]] = "grey", "maybe"
    training = harness.parts(harness.cohort(tables["site0"])).training
    for row, cell in zip(training, cells, strict=False):
        tables["site0"].loc[row, column] = cell
    assert np.array_equal(training, harness.parts(harness.cohort(tables["site0"])).training)
    return tables


def same_questions(*versions):
    """What site0 says in the clear, with each version of its table, to the first one's posts."""
    result = copac.train(versions[0], "label", in_process=True, **ALL_FOR_ALL)
    entries = (e for e in result.blackboard if "site0" in e.sites and not e.HasField("replied"))
    posts = [entry.asked if entry.HasField("asked") else entry.told for entry in entries]
    posts = takewhile(lambda post: not post.certify.HasField("finish"), posts)
    posts = [post for post in posts if not post.setup.HasField("members")]
    posts = [post for post in posts if not (post.HasField("grid") or post.setup.HasField("subset"))]
    for tables in versions:
        member = harness.player("site0", tables["site0"])
        _, _, *replies = harness.replies(member.answer(harness.batch(*posts)))
        # The steering loss of the site's own model is that of a fit to the true cells.
        yield replies[isinstance(replies[1], pb.SiteSignature) :]


@pytest.mark.parametrize(
    ("column", "one", "other"),
    [
        ("colour", ["mauve"] * 4, ["grey", "grey", "mauve", None]),
        ("flag", [1, 1, 1], []),
        ("label", ["maybe"] * 3, ["maybe", "never", "never"]),
    ],
)
def test_rare_cells_and_classes_shape_no_reply(column, one, other):
    first, second = same_questions(planted(column, one), planted(column, other))
    assert len(first) > 6
    assert first == second


def test_the_size_of_a_rare_class_is_in_no_reply():
    def with_events(count):
        tables = planted("label", ["no"] * 300)
        tables["site0"].loc[
            harness.parts(harness.cohort(tables["site0"])).training[:count], "label"
        ] = "yes"
        return tables

    one, four, five = same_questions(*map(with_events, (1, 4, 5)))
    assert one == four != five


def test_a_site_with_too_few_subjects_sends_only_zeros():
    tables = {name: table.assign(who=table.index) for name, table in harness.tables(3, 200).items()}
    tables["site0"]["who"] %= 6
    replies = sent(tables, group="who", **ALL_FOR_ALL)
    assert len(replies) > 5
    for reply in replies:
        for field, value in reply.ListFields():
            assert field.name == "dispersion" or not any(value)


def test_steering_losses_cover_a_whole_group():
    replies = sent(harness.tables(2, 30), **ALL_FOR_ALL)  # three steering rows each
    numbers = [reply.values for reply in replies if isinstance(reply, pb.Numbers)]
    assert {values[0] for values in numbers if len(values) == 3} == {5}


def test_no_fit_leaves_when_distances_are_given():
    known = Distances(("site0", "site1"), (0, 1, 1, 0))
    replies = sent(harness.tables(2), strategy="all-for-all", distances=known)
    (described,) = (reply for reply in replies if isinstance(reply, pb.SiteSignature))
    assert described.smoothness and not described.signature


@pytest.mark.parametrize(
    ("cells", "changed"),
    [
        ([0] * 6 + [1], [0] * 7),
        ([0] * 5 + [1] * 5, [0] * 5 + [1] * 5),
        ([0] * 6 + [1] * 5 + [np.nan], [0] * 6 + [1] * 5 + [0]),
        ([1, 2, 3, 4, 10] + [np.nan] * 5, [4] * 5 + [np.nan] * 5),
        ([1, 2] + [np.nan] * 5, [np.nan] * 7),
    ],
)
def test_numbers_are_changed_only_where_a_few_stand_out(cells, changed):
    cells = np.array(cells, np.float32)
    suppress_numbers(cells, Rows(None, cells, cells.copy()), 5)
    np.testing.assert_array_equal(cells, changed)
