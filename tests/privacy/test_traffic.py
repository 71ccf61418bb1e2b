"""Counts are measured, add up, and stay within a budget."""

import pytest

import copac
from benchmarks.proxy import Proxy
from copac.common.errors import InputError
from tests import harness

COUNTS = ("rows_sent", "bytes_up", "bytes_down", "messages")


def test_reported_bytes_agree_with_a_proxys(processes, clinics):
    processes.center()
    with Proxy(processes.port) as proxy:
        for name in ("east", "west"):
            processes.player(name, clinics[name], "--share-rows", "all", via=proxy.address)
        job = processes.submit(2, learner="adaboost", model="stump", steps=40)
        totals = processes.finish(job)["totals"]
        reported = totals["bytes_up"] + totals["bytes_down"]
        assert totals["bytes_up"] <= proxy.up
        assert totals["bytes_down"] <= proxy.down
        assert proxy.total <= reported + 100 * totals["messages"] + 10_000 * 2
    assert totals["rows_sent"] > 0
    assert totals["bytes_repeated"] == 0
    assert processes.job(job)["totals"]["bytes_up"] == totals["bytes_up"]


def test_sites_rounds_and_steps_each_add_up_to_the_totals():
    options = {"learner": "adaboost", "model": "stump", "share_rows": "all", "epsilon": 0.2}
    report = copac.train(harness.tables(rows=1000), "label", in_process=True, **options).report
    rounds = report["rounds"]
    assert [r["round"] for r in rounds] == list(range(len(rounds)))
    assert rounds[0]["rows_sent"] == 0 < rounds[1]["rows_sent"]
    for count in COUNTS:
        assert sum(site[count] for site in report["sites"].values()) == report["totals"][count]
        assert sum(r[count] for r in rounds) == report["totals"][count]
        for r in rounds:
            assert sum(s[count] for s in r["by_step"]) == r[count]
            assert sum(s[count] for s in r["by_site"].values()) == r[count]
    passed = sorted(site for r in rounds for site in r["passed"])
    assert passed == [name for name, site in report["sites"].items() if site["certified"]]


@pytest.mark.parametrize("budget", [10_000, 13_000, 24_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"learner": "pooled", "epsilon": 0.001},
        {"learner": "adaboost", "fit_at": "players", "share_with": "everyone"},
        {"learner": "hard-rows", "strategy": "centralized"},
        {"strategy": "all-for-all"},
    ],
    ids=lambda options: options.get("learner") or options.get("strategy", "relay"),
)
def test_a_job_ends_with_models_inside_its_byte_budget(budget, options):
    result = copac.train(
        harness.tables(), "label", in_process=True, share_rows="all", max_bytes=budget, **options
    )
    totals = result.report["totals"]
    assert totals["bytes_up"] + totals["bytes_down"] <= budget
    assert len(result.models) == 3
    assert all(own["error_bound"] for own in result.site_reports.values())


def test_a_budget_too_small_to_start_is_refused():
    with pytest.raises(InputError, match="--max-bytes 500 does not cover"):
        copac.train(harness.tables(), "label", in_process=True, max_bytes=500)
