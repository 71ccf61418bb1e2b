"""A filter waits for approval, and at `exact` one that singles a subject out is refused."""

import pytest

from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.protocol.convert import settings_to_wire
from copac.common.settings.describe import DescribeSettings
from copac.player.runtime.exact_cohorts import foreseen_near_tables
from tests import harness
from tests.deploy.test_approval import approved_run, south
from tests.deploy.test_routine import consent

pytestmark = pytest.mark.usefixtures("brisk")

ONLY_ONE = f"a IN ({harness.table(0).a[0]}, {harness.table(1).a[0]})"
ADULTS = "b > 0"
ONE_FEWER = f"{ADULTS} AND a <> {harness.table(0).query(ADULTS).a.iloc[0]}"


@pytest.mark.parametrize("privacy", ["standard", "exact"])
def test_a_filter_waits_and_the_center_is_not_told_whom_it_selects(north, privacy):
    player = north(approve="routine", privacy="exact")
    for n, where in enumerate((ONLY_ONE, ADULTS, ONE_FEWER, "false")):
        answer = consent(player, f"{n:012}", kind="describe", where=where, privacy=privacy)
        assert answer == pb.Consent(waiting=True, needs=["expression"])


@pytest.mark.parametrize(
    "options",
    [
        {"where": ONLY_ONE},
        {"where": f"NOT ({ONLY_ONE})"},
        {"kind": "train", "derive": f"label = if({ONLY_ONE}, label, NULL)"},
        {"kind": "train", "derive": f"label = if({ONLY_ONE}, NULL, label)"},
    ],
)
def test_at_exact_a_filter_that_singles_one_out_is_refused(north, options):
    with pytest.raises(InputError, match="keep, or leave out, fewer than 5 subjects"):
        settings = {"kind": "describe", "privacy": "exact"} | options
        harness.run([north(approve="auto", privacy="exact"), south()], **settings)


@pytest.mark.slow
def test_at_exact_two_filters_that_differ_by_one_are_refused_unless_approved(north):
    job = {"kind": "describe", "privacy": "exact", "columns": ["a"]}
    player = north(approve="auto", privacy="exact")
    harness.run([player, south()], where=ADULTS, **job)
    with pytest.raises(CopacError, match="fewer than 5 subjects"):
        harness.run([player, south()], where=ONE_FEWER, **job)
    player = north(approve="routine", privacy="exact")
    shown, report = approved_run(north, player, where=ONE_FEWER, **job)
    assert "fewer than 5 subjects" in " ".join(shown.split()) and report["cohort"][1]["rows"]


def test_the_need_names_the_analyses_whose_rows_are_nearly_equal(north):
    filters = {"adults": ADULTS, "all": (), "fewer": ONE_FEWER, "one": ONLY_ONE}
    stages = [
        pb.Start(name=name, settings=settings_to_wire(DescribeSettings(privacy="exact", where=w)))
        for name, w in filters.items()
    ]
    words = foreseen_near_tables(north(approve="routine", privacy="exact")._site(), stages)
    assert words.startswith("In 'one', the rows") and words.endswith(": 'adults' and 'fewer'")
