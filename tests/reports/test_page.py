"""What report.html says, read as text. tests/reports/test_browser.py looks at how it is drawn."""

import html
import re
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from copac.reports.numbers import bound, percent, size
from copac.reports.page import charts
from copac.reports.page.render import render
from tests.reports.samples import blank_site, crowd, report, site, troubled


def words(data, section=None):
    return text_of(render(data), section)


def text_of(page, section=None):
    page = page.partition("<body>")[2]
    if section:
        page = page.partition(f'<section id="{section}">')[2].partition("</section>")[0]
    page = re.sub(r"(?s)<svg.*?</svg>|</?(b|bdi)>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@given(st.floats(1e-9, 1))
def test_a_bound_is_never_rounded_down(share):
    shown = Decimal(bound(share).rstrip("%")) / 100
    assert share * (1 - 1e-11) <= shown < share + min(0.001, share / 10) * 1.001


def test_numbers_keep_their_digits():
    assert [percent(x) for x in (0, 0.00042, 0.07, 1)] == ["0%", "0.042%", "7.0%", "100.0%"]
    assert [size(x) for x in (0, 999, 999_900, 1_881e6)] == ["0 B", "999 B", "1 MB", "1.88 GB"]


@given(st.floats(0, 1e15).filter(lambda top: top == 0 or top > 1e-30))
def test_an_axis_covers_its_values_with_a_few_ticks(top):
    axis = charts.Axis.covering([None, top])
    assert 3 <= len(axis.ticks) <= 6
    assert axis.at(top) <= 100
    assert axis.at(top) > 60 or top == 0


@pytest.mark.parametrize(
    ("sites", "epsilon", "headline"),
    [
        ([site(certified=True)], 0.1, "The site is certified at an error of 10% or less"),
        ([site(certified=True)] * 2, 0.1, "Every site is certified"),
        ([site(certified=True), blank_site(lost=True)], 0.1, "1 of 2 sites is certified"),
        ([site(certified=False)], 0.001, "No site is certified at an error of 0.1% or less"),
        ([site(certified=True, noise=0.1)], 0.02, "error of 2% or less on true labels"),
        ([site(0.05), site(0.10001)], None, "Error is at most 14.1% at every site"),
        ([site(), blank_site()], None, "Error is at most 9.0% at 1 of 2 sites"),
        ([blank_site(reason="in doubt")], None, "their error is not known"),
    ],
)
def test_the_headline_claims_no_more_than_the_certificates(sites, epsilon, headline):
    assert headline in words(report({f"s{i}": s for i, s in enumerate(sites)}, epsilon=epsilon))


def test_sites_in_trouble_come_first_with_their_reasons():
    text = words(troubled(), "errors")
    assert (
        "west – – 0% – lost south – – 0% – no bound north 12.0% 16.0% 0% – not certified "
        "noisy 14.0% 18.0% 10% 10.0% certified east 3.0% 7.0% 0% – certified"
    ) in text
    assert "west Dropped from the job, as it was away. It has no model from this job." in text
    assert "give --group patient" in text
    assert "only if the declared rate is right" in text
    assert "earlier jobs" in text


def test_gain_counts_the_sites_that_lost_too():
    gain = {"value": 0.0, "low": -0.1, "high": 0.1}
    verdicts = ["better", "better", "worse", "cannot tell"]
    sites = {f"s{i}": site(gain=gain, together=verdict) for i, verdict in enumerate(verdicts)}
    answer = "2 sites did better together; 1 site did worse together; the rows cannot tell at 1"
    assert answer in words(report(sites), "gain")
    assert words(report({"a": site(), "b": site()}, strategy="local"), "gain") == ""
    unmeasured = {"a": site(own_error=None), "b": site(own_error=None)}
    assert "did not measure" in words(report(unmeasured), "gain")


def test_a_class_is_weighed_by_its_rows():
    few = site(class_errors=[{"label": "ill", "rows": 10, "error": 0.5}])
    many = site(class_errors=[{"label": "ill", "rows": 90, "error": 0.0}])
    assert "ill 5.0% 100 2 of 2 few (50.0%)" in words(report({"few": few, "many": many}), "classes")


def test_the_privacy_officer_is_told_who_saw_rows():
    assert "No row left any site" in words(report({"a": site()}), "disclosure")
    text = words(troubled(), "disclosure")
    assert "1 site sent 120 rows" in text
    assert "to the center alone" in text
    assert "east 1,000 120 12.0% 41,000 63,000" in text
    assert "patient: looks like an identifier" in text
    sites = {"a": site(rows_sent=9, rows_down=7)}
    text = words(report(sites, learner="pooled", fit_at="players"), "disclosure")
    assert "and to the other sites" in text
    assert "center alone" not in text


def test_regression_has_estimates_and_no_certificate():
    sites = {
        "a": blank_site(rmse=2.5, rmse_low=2.0, rmse_high=3.25, own_rmse=4.0),
        "b": blank_site(rmse=1500.0, own_rmse=1400.0, reason="in doubt"),
    }
    text = words(report(sites, task="regress", strategy="all-for-all"))
    assert "estimates, not certificates" in text
    assert "b 1,500 – estimated a 2.5 2 to 3.25 estimated" in text
    assert not re.search("certified|bound|confidence", text.partition("What left each site?")[0])


def test_the_map_puts_like_sites_side_by_side():
    drawn = charts.similarity(crowd(40)["distances"])
    groups = [int(name.removeprefix("site")) % 4 for name in drawn.names]
    assert np.count_nonzero(np.diff(groups)) == 3
    assert sum(map(int, re.findall(r"h(\d+)v", drawn.paths[0]))) == 4 * 10 * 10


def test_a_thousand_sites_make_a_small_page_that_names_them_all():
    data = crowd(1000)
    page = render(data)
    assert len(page) < 1_500_000
    disclosure = page.partition('id="disclosure"')[2].partition("</section>")[0]
    assert set(re.findall(r"site\d+", disclosure)) == set(data["sites"])


def test_a_job_that_measured_nothing_leads_with_the_cause_and_claims_no_test():
    data = report({name: blank_site(reason="--holdout 0 left no rows") for name in "ab"})
    data["metrics_reason"] = "no site has held-out rows"
    assert "no figures over all sites: --holdout 0 left no rows." in words(data)[:250]
    assert "Each site tested" not in words(data) and not words(data, "classes")
    data["sites"]["b"]["reason"] = "too few rows"
    assert "no figures over all sites: no site has held-out rows." in words(data)[:250]
