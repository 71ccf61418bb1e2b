"""What the terminal and the page say left the sites, at each level of privacy."""

import pytest

from tests import harness
from tests.reports.test_page import words
from tests.reports.test_statements import said

DESCRIBE = {"kind": "describe"}


@pytest.mark.parametrize(
    ("options", "terms", "strength"),
    [
        ({}, "ε = 10 and δ = 0.00001.", "μ = 2: "),
        ({"privacy": "strict"}, "ε = 3 and δ = 0.000001.", "μ = 0.63"),
    ],
)
@pytest.mark.parametrize("job", [DESCRIBE, {"model": "linear", "steps": 2}])
def test_a_noised_job_states_its_guarantee(job, options, terms, strength, capsys):
    report = harness.run(harness.players(3), **job, **options)
    assert report["privacy"]["differential"]
    terminal, page = said(report, capsys)
    for text in (terminal, page):
        assert "each site sent only its table's outline and sums with noise" in text
        assert f"differential privacy with {terms}" in text
        assert "A changed record counts twice" in text
        assert "trust in" not in text
    section = words(report, "disclosure")
    assert strength in section and "At the default limit, μ = " in section
    assert "Masked sums, with noise" in section and "exact" not in section
    assert "safe to publish" in page


@pytest.mark.parametrize(
    ("options", "opening"),
    [
        ({"privacy": "exact"}, "Privacy was exact: the sites sent exact masked sums"),
        ({"learner": "pooled"}, "Privacy was standard, but rows left the sites."),
    ],
)
def test_a_job_with_exact_figures_rests_on_trust(options, opening, capsys):
    report = harness.run(harness.players(3, share_rows=None), model="linear", steps=2, **options)
    assert not report["privacy"]["differential"]
    for text in said(report, capsys):
        assert opening in text
        assert "It has no differential privacy, and rests on trust" in text
        assert "safe to publish" not in text and "ε = " not in text


@pytest.mark.parametrize(
    ("sites", "limit"),
    [
        (1, "no other to share a mask with, so the center read its noised sums"),
        (2, "each can work out the other's noised sums from a total"),
    ],
)
def test_too_few_sites_to_hide_a_sum_are_told_so(sites, limit, capsys):
    report = harness.run(harness.players(sites), **DESCRIBE)
    for text in said(report, capsys):
        assert limit in text
    assert ("Masked sums" in words(report)) == (sites > 1)
