"""How reports print, copy and fit a screen, in headless Chromium."""

import json
import re
import shutil
import subprocess
import time
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import expect

import copac
from copac.center.server.web.server import serve_http
from copac.common import pb
from copac.common.net.address import Address
from copac.reports.files import data_files
from copac.reports.page.render import render
from tests.reports.test_browser import WIDTHS, authority, browser, look, visit
from tests.studies.trial import site

__all__ = ["authority", "browser"]  # fixtures

pytestmark = pytest.mark.system

SITES = [f"university-hospital-{n:02}" if n % 3 else f"clinic{n:02}" for n in range(24)]
JOBS = ["describe", "train", "regression"]
WARDS = ["cardiology", "general surgery", "oncology", "intensive care"]
CUT_OFF = """() => [...document.querySelectorAll("body, div, dl, th, td")]
    .filter(box => !box.matches(".plot"))
    .filter(box => box.clientWidth && box.scrollWidth > box.clientWidth + 1)
    .map(box => box.innerText)"""
COPY = """table => {
    getSelection().selectAllChildren(table);
    return [getSelection().toString(), [...table.rows].map(row => row.cells.length)];
}"""


def table(seed):
    random = np.random.default_rng(seed)
    return site(seed, 400).assign(
        ward=random.choice(WARDS, 400),
        cost=random.normal(2_500_000, 400_000, 400).round(-3),
        admitted=(np.datetime64("2020-01-01") + random.integers(900, size=400)).astype(str),
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The folders of three jobs at 24 sites."""
    out = tmp_path_factory.mktemp("out")
    frames = {name: table(seed) for seed, name in enumerate(SITES)}
    common = {"in_process": True, "independent_rows": True}
    copac.describe(frames, "died", by="ward", time="months", out=out / "describe", **common)
    copac.regression(frames, "died", "logistic", out=out / "regression", **common)
    copac.train(
        frames, "died", positive="1", model="linear", sensitivity=0.7, out=out / "train", **common
    )
    return out


def printed_pages(page, path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs `pdftotext`, from poppler-utils")
    page.pdf(path=path, format="A4")
    command = ["pdftotext", "-raw", path, "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode().split("\f")


def numbers(text):
    return Counter(re.findall(r"\d(?:[\d,.-]*\d)?", text))


@pytest.mark.parametrize("job", JOBS)
def test_every_site_and_number_is_printed_whole(browser, out, job, tmp_path):
    with visit(browser, (out / job / "report.html").as_uri(), "desktop") as (page, _):
        cells = " ".join(page.locator("td").all_inner_texts())
        headings = Counter(page.locator("th").all_inner_texts())
        text = " ".join(printed_pages(page, tmp_path / "report.pdf"))
    assert numbers(cells) - numbers(text) == Counter()
    for name in SITES:
        assert text.count(name) >= headings[name] > 0


def test_a_heading_is_printed_with_its_chart_wherever_the_sheet_ends(browser, out, tmp_path):
    charts = [
        ("describe", "#survival", "Kaplan–Meier", "Share without died = 1 100%"),
        ("train", "h3:has(+ p + #calibration)", "Each dot is a group", "Predicted risk"),
        ("train", "#cost", "What did it cost?", "Bytes sent so far"),
    ]
    space = """(start, height) => start.insertAdjacentHTML(
        "beforebegin", `<div style="break-before: page; height: ${height}mm">.</div>`)"""
    for job, start, heading, axis_title in charts:
        for height in (190, 220):
            with visit(browser, (out / job / "report.html").as_uri(), "desktop") as (page, _):
                page.locator(start).evaluate(space, height)
                sheets = printed_pages(page, tmp_path / "report.pdf")
            (sheet,) = [" ".join(text.split()) for text in sheets if heading in text]
            assert axis_title in sheet


@pytest.mark.parametrize("job", JOBS)
def test_tables_copy_as_a_grid(browser, out, job):
    with visit(browser, (out / job / "report.html").as_uri(), "desktop") as (page, _):
        grids = []
        for each in page.locator("table").all():
            text, cells = each.evaluate(COPY)
            grids.append([line.split("\t") for line in text.strip("\n").split("\n")])
            assert [len(line) for line in grids[-1]] == cells, text
            assert not re.search("[\u00a0\u00ad]", text)
    header, *lines = grids[0]
    if job == "describe":
        *wards, last = (f"ward = {ward}" for ward in sorted(WARDS))
        assert header == ["Characteristic", "All", *wards]  # dates and costs are too wide for more
        assert grids[1][0] == ["Characteristic", last, "SMD"]
        assert {"age: mean (SD)", "arm: control", "arm: drug"} <= {line[0] for line in lines}
    elif job == "train":
        assert header[:3] == ["Site", "Rows", "Rows with died = 1"]
    else:
        assert header == ["Term", "", "Odds ratio", "95% interval", "p"]


@pytest.mark.parametrize("job", JOBS)
def test_nothing_is_cut_off(browser, out, job, tmp_path):
    with visit(browser, (out / job / "report.html").as_uri(), "desktop") as (page, _):
        for width in (1200, 768, 360):
            page.set_viewport_size({"width": width, "height": 800})
            look(page, tmp_path / f"{width}.png")
            assert page.evaluate(CUT_OFF) == [], width


def test_a_served_report_links_to_its_files(browser, out):
    report = json.loads((out / "describe" / "report.json").read_text())
    served = {
        "report": lambda job: render(report, files_at=f"{job}/"),
        "report_files": lambda job: data_files(report),
    }
    with (
        serve_http(Address("127.0.0.1", 0), pb.StatusResponse, lambda: "key", **served) as web,
        visit(browser, f"http://{web}/?token=key", "desktop") as (page, _),
    ):
        page.goto(f"http://{web}/reports/{report['job']}")
        links = page.locator("a").evaluate_all("all => all.map(a => [a.innerText, a.href])")
        assert dict(links).keys() == {"report.json", "baseline.csv", "survival.csv"}
        for name, address in links:
            assert page.request.get(address).body() == (out / "describe" / name).read_bytes()


@pytest.mark.parametrize("width", WIDTHS)
def test_the_live_page_shows_seven_players_whole_and_no_empty_card(browser, width, tmp_path):
    now = time.time()
    traffic = pb.Traffic(rows_sent=1_234_567, bytes_up=123_000_000, bytes_down=456_000)
    job = pb.JobStatus(job="0123456789ab", state="running", started=now - 9e4, totals=traffic)
    job.settings.kind = "describe"
    status = pb.StatusResponse(jobs=[job], time=now)
    for number, name in enumerate(SITES[:7]):
        player = status.players.add(name=name, job=job.job, traffic=traffic, since=now - 9e4)
        player.connected = number > 2
        player.drop_time = now + 600
    with (
        serve_http(Address("127.0.0.1", 0), lambda: status, lambda: "key") as web,
        visit(browser, f"http://{web}/?token=key", width) as (page, _),
    ):
        expect(page.locator("#attendance")).to_have_text("4 of 7 connected")
        look(page, tmp_path / "live.png")
        assert page.evaluate(CUT_OFF) == []
        assert page.locator(".table").evaluate_all(
            "a => a.every(t => t.scrollHeight <= t.clientHeight)"
        )
        expect(page.locator(".cards dt:visible")).to_have_text(["Rows sent", "Traffic"])
        status.jobs[0].MergeFrom(pb.JobStatus(round=1, step=3, error=0.2))
        expect(page.locator(".cards dt:visible")).to_have_count(4)
