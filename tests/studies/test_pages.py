"""The reports of `describe` and `regression` in headless Chromium, on a desktop and a phone."""

import math

import pytest

import copac
from tests.reports.test_browser import (
    HOSTILE,
    IMAGE,
    SCRIPT,
    WIDTHS,
    authority,
    browser,
    look,
    visit,
)
from tests.studies.trial import changed, trial

__all__ = ["authority", "browser"]  # fixtures

pytestmark = pytest.mark.system

LONG = "W" * 70
EVERY_FIGURE_IS_TITLED = """tables => tables.every(table => table.tHead.offsetHeight
    || getComputedStyle(table.querySelector("td"), "::before").content !== "none")"""


def hostile():
    frames = changed(trial(), arm=lambda t: t.arm.map({"control": SCRIPT, "drug": LONG}))
    renamed = [frame.rename(columns={"age": IMAGE}) for frame in frames.values()]
    return dict(zip([LONG, *HOSTILE[:3]], renamed, strict=True))


@pytest.mark.parametrize("names", ["plain", "hostile"])
@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_a_description_shows_its_table_and_draws_its_curves(browser, privacy, names, tmp_path):
    frames, age = (trial(), "age") if names == "plain" else (hostile(), IMAGE)
    options = {"by": "arm", "time": "months", "privacy": privacy, "in_process": True}
    report = copac.describe(frames, "died", out=tmp_path, **options).report
    for width in WIDTHS:
        with visit(browser, (tmp_path / "report.html").as_uri(), width) as (page, _):
            look(page, tmp_path / f"{width}.png")
            mean = report["baseline"]["overall"]["columns"][age]["mean"]["value"]
            row = page.locator("#baseline tr").filter(has=page.get_by_text(age, exact=True))
            assert (text := row.locator("td").first.inner_text()).startswith(f"{mean:.1f} (")
            assert ("±" in text) == ("noise" in page.inner_text("header")) == (privacy != "exact")
            assert page.locator("#sites thead .whole").all_inner_texts() == sorted(frames)
            assert page.locator(".strata").evaluate_all(EVERY_FIGURE_IS_TITLED)
            # Measured against the axis, each curve falls as far as its last point says.
            ticks = page.locator("#survival line").all()
            lowest = float(page.locator("#survival .y").last.text_content().rstrip("%")) / 100
            height = ticks[-1].bounding_box()["y"] - ticks[0].bounding_box()["y"]
            lines = page.locator("#survival polyline").all()
            for line, points in zip(lines, report["survival"]["groups"].values(), strict=True):
                drop = line.evaluate("line => line.getBoundingClientRect().height") / height
                assert 1 - drop * (1 - lowest) == pytest.approx(points[-1]["survival"], abs=0.02)


@pytest.mark.parametrize("names", ["plain", "hostile"])
@pytest.mark.parametrize(("family", "label"), [("logistic", "died"), ("linear", "change")])
def test_a_regression_draws_its_forest_plot(browser, family, label, names, tmp_path):
    frames = changed(trial() if names == "plain" else hostile(), twice=lambda t: 2 * t.crp)
    report = copac.regression(frames, label, family, in_process=True, out=tmp_path).report
    for width in WIDTHS:
        with visit(browser, (tmp_path / "report.html").as_uri(), width) as (page, _):
            look(page, tmp_path / f"{width}.png")
            ticks = [tick.get_attribute("data-label") for tick in page.locator(".ticks i").all()]
            first, last = (float(tick) for tick in (ticks[0], ticks[-1]))
            span = last - first if family == "linear" else math.log(last / first)
            rows = page.locator(".forest tbody tr").all()
            for row, line in zip(rows[1:], report["coefficients"][1:], strict=True):
                title = line["term"].replace("=", " = ", 1) if line["reference"] else line["term"]
                assert row.locator("th bdi").first.inner_text() == title
                if line["estimate"] is None:
                    assert "no estimate" in row.inner_text() and not row.locator(".dot").count()
                    continue
                dot, null = (row.locator(mark).bounding_box() for mark in (".dot", ".target"))
                shift = dot["x"] + dot["width"] / 2 - null["x"] - null["width"] / 2
                share = shift / row.locator(".track").bounding_box()["width"]
                assert share == pytest.approx(line["estimate"] / span, abs=0.01)
