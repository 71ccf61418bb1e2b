"""Both pages in headless Chromium, at the width of a desktop and of a phone."""

import base64
import csv
import hashlib
import json
import os
import re
import shutil
import signal
import time
from contextlib import contextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.sync_api import expect, sync_playwright

import copac
from benchmarks.evidence import JOB, patients, tables
from copac.center.server.web.server import serve_http
from copac.common import pb
from copac.common.net.address import Address
from copac.deploy.certs import Authority
from copac.reports.numbers import decimals
from copac.reports.page.render import render
from tests.processes import free_port, until
from tests.reports import samples as reports

pytestmark = pytest.mark.system

SCRIPT = '<script>alert("run")</script>'
IMAGE = '"><img src=x onerror=alert(1)>'
HOSTILE = [SCRIPT, "../x", "=1+1", IMAGE]
WIDTHS = {"desktop": 1200, "phone": 360}

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority.create(tmp_path_factory.mktemp("certs"), ["127.0.0.1"])


@pytest.fixture(scope="module")
def browser(authority):
    """A browser that trusts the center's key."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not program:
        pytest.skip("needs `chromium` on PATH, or CHROMIUM set to a browser's path")
    pem = (authority.kit("center") / "cert.pem").read_bytes()
    key = x509.load_pem_x509_certificate(pem).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    trust = f"--ignore-certificate-errors-spki-list={base64.b64encode(digest.digest()).decode()}"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic", trust]
        )


@contextmanager
def visit(browser, url, width):
    """A page that must raise no error or dialog, and load nothing from anywhere else."""
    with browser.new_context(viewport={"width": WIDTHS[width], "height": 800}) as context:
        page, faults = context.new_page(), []
        origin = url.partition("?")[0]
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url.startswith(origin) or faults.append(asked.url))
        page.goto(url)
        yield page, faults
        assert faults == []
        assert page.locator("body script, img").count() == 0


def look(page, picture):
    """Keeps a screenshot in the test's folder."""
    page.screenshot(path=picture, full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.fixture(scope="module")
def hostile_tables(clinics, tmp_path_factory):
    """The clinics, with hostile names for the sites, two columns and both classes."""
    folder, tables = tmp_path_factory.mktemp("hostile"), {}
    renamed = {"age": IMAGE, "bmi": "=1+1", "yes": SCRIPT, "no": "../x"}
    for name, path in zip(HOSTILE, clinics.values(), strict=True):
        tables[name] = folder / path.name
        with path.open(newline="") as source, tables[name].open("w", newline="") as copy:
            rows = ([renamed.get(cell, cell) for cell in row] for row in csv.reader(source))
            csv.writer(copy).writerows(rows)
    return tables


@pytest.fixture(scope="module")
def hostile_job(hostile_tables, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    result = copac.train(hostile_tables, "disease", strategy="all-for-all", epsilon=0.3, out=out)
    return result.report, out / "report.html"


@pytest.mark.parametrize("width", WIDTHS)
def test_a_real_report_shows_its_figures_and_hostile_names_as_text(
    browser, hostile_job, width, tmp_path
):
    report, path = hostile_job
    with visit(browser, path.as_uri(), width) as (page, _):
        look(page, tmp_path / "report.png")
        for name, site in report["sites"].items():
            row = page.locator("#errors tbody tr").filter(has_text=name)
            assert row.locator("th").inner_text() == name
            shown = float(row.locator(".strong").inner_text().rstrip("%")) / 100
            assert site["error_bound"] <= shown < site["error_bound"] + 0.001
            # Measured against the target's line, the bar is as long as the bound.
            bar, line = (row.locator(mark).bounding_box() for mark in (".band", ".target"))
            scale = (line["x"] + line["width"] / 2 - bar["x"]) / 0.3
            assert bar["width"] / scale == pytest.approx(site["error_bound"], abs=0.005)
            sent = page.locator("#disclosure tbody tr").filter(has_text=name)
            assert f"{site['bytes_up']:,}" in sent.locator("td").all_inner_texts()
        assert sorted(page.locator(".map li").all_text_contents()) == sorted(HOSTILE)
        assert {SCRIPT, "../x"} <= set(page.locator("#classes tbody th").all_inner_texts())
        assert {IMAGE, "=1+1"} <= set(page.locator("#job bdi").all_inner_texts())


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    "make",
    [reports.troubled, lambda: reports.report({"W" * 100: reports.site()})],
    ids=["troubled", "one long name"],
)
def test_awkward_reports_fit_the_screen(browser, make, width, tmp_path):
    (path := tmp_path / "report.html").write_text(render(make()), encoding="utf-8")
    with visit(browser, path.as_uri(), width) as (page, _):
        look(page, tmp_path / "report.png")


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """The folders of jobs with thresholds, subgroups, margins, and twelve classes."""
    out, names = tmp_path_factory.mktemp("evidence"), ["W" * 100, SCRIPT, "c"]
    events, amounts = (
        dict(zip(names, tables(0, 850, without).values(), strict=True))
        for without in ("amount", "event")
    )
    job = {**JOB, "model": "linear"}
    model = copac.train(events, "event", sensitivity=0.8, out=out / "flags", **job).shared
    fresh = {name: patients(i + 1, 600).assign(ward=HOSTILE * 150) for i, name in enumerate(names)}
    copac.evaluate(model, fresh, "event", by="ward", out=out / "subgroups", **JOB)
    copac.train(amounts, "amount", task="regress", validate="sites", out=out / "margins", **job)
    for frame in amounts.values():
        frame["amount"] = [f"grade {round(1.5 * max(-4, min(x, 3.3)))}" for x in frame.amount]
    copac.train(amounts, "amount", out=out / "classes", **job)
    return out


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("job", ["flags", "subgroups", "margins", "classes"])
def test_the_evidence_is_all_on_the_screen(browser, evidence, job, width, tmp_path):
    folder = evidence / job
    for data in (folder / "report.json", *folder.glob("sites/[Wc]*.json")):
        report = json.loads(data.read_text())
        with visit(browser, data.with_suffix(".html").as_uri(), width) as (page, _):
            look(page, tmp_path / f"{data.stem}.png")
            cut = "all => all.filter(t => t.scrollWidth > t.clientWidth + 1).map(t => t.innerText)"
            assert page.locator(".table").evaluate_all(cut) == []
            line = page.locator("#metrics tbody tr").first.inner_text()
            assert report.get("site", "All sites") in line
            for found in filter(None, report["metrics"].values()):
                assert decimals(found["value"]) in line
            assert page.locator("#calibration circle").count() == len(report["calibration"] or ())
            missed = []  # the consortium's report has no such figures under noise
            if "site" in report:
                missed = [report["site"]] if report["threshold"] else report["classes"]
            assert page.locator("#classes tbody th").all_inner_texts() == missed
            parts = [part["name"] for part in report.get("subgroups", ())]
            assert page.locator("#subgroups tbody th").all_inner_texts() == parts
            if across := report.get("across_sites"):
                drawn = page.locator("#across-sites > .forest tbody th").all_inner_texts()
                assert drawn == [*across["sites"], "Mean", "Range at a new site"]


def test_a_thousand_sites_scroll_on_screen_and_are_all_printed(browser, tmp_path):
    (path := tmp_path / "report.html").write_text(render(reports.crowd(1000)), encoding="utf-8")
    with visit(browser, path.as_uri(), "desktop") as (page, _):
        look(page, tmp_path / "report.png")
        table = page.locator("#disclosure .table")
        assert table.bounding_box()["height"] < 800
        page.emulate_media(media="print")
        assert table.bounding_box()["height"] > 1000 * 15


def test_the_live_page_follows_a_job(browser, processes, cli, hostile_tables, tmp_path):
    def operate(*arguments):
        return cli(*arguments, "--center", processes.address).stdout.strip()

    addresses = ("--listen", processes.address, "--http", f"127.0.0.1:{free_port()}")
    processes.start("center", "center", *addresses, "--state", tmp_path / "center")
    link = until(lambda: re.search(r"Live page: (\S+)", processes.log("center")))[1]
    with (
        visit(browser, link, "desktop") as (page, faults),
        visit(browser, link, "phone") as (phone, phone_faults),
    ):
        pages = {"desktop": page, "phone": phone}

        def both_show(state):
            for width, each in pages.items():
                expect(each.locator("#current .pill")).to_have_text(state)
                look(each, tmp_path / f"{state}-{width}.png")

        expect(page.get_by_text("No job yet")).to_be_visible()
        assert "token" not in page.url
        first = operate("run", "--sites", 4, "--detach", "--model", "linear")
        both_show("waiting")

        for number, (name, table) in enumerate(hostile_tables.items()):
            site = ("--name", name, "--data", table, "--label", "disease", "--privacy", "exact")
            state = ("--center", processes.address, "--state", tmp_path / f"site{number}")
            processes.start(f"site{number}", "player", *site, *state)
        expect(page.locator("#attendance")).to_have_text("4 of 4 connected")
        assert page.locator("#players th").all_inner_texts() == sorted(HOSTILE)
        both_show("done")
        messages = json.loads(operate("status", "--json"))["jobs"][0]["totals"]["messages"]
        expect(page.locator("#current")).to_contain_text(f"in {messages:,} messages")

        expect(page.locator("#current")).to_contain_text(re.compile(r"ended [\d:]+ · took \d+"))

        # The paper's hundreds of rounds keep this job going for as long as the test looks at it.
        endless = ("--strategy", "centralized", "--constants", "paper", "--epsilon", 0.01)
        # Under noise, so many rounds would leave no steering error clear enough to draw.
        job = operate("run", "--sites", 4, "--detach", "--privacy", "exact", *endless)
        expect(page.locator("#jobs th")).to_have_text([job, first])
        for each in pages.values():
            expect(each.locator("#curve")).to_be_visible()
        both_show("running")
        traffic = page.locator("#current [data-field=messages]")
        expect(traffic).not_to_have_text(traffic.inner_text())

        processes.kill("site1")
        expect(page.locator("#players tr").first).to_contain_text("../xabsent")
        both_show("waiting")

        assert faults == phone_faults == []
        processes.kill("center")
        expect(page.locator("#fault")).to_contain_text("does not answer")
        both_show("unknown")
        processes.start("center")
        expect(page.locator("#link")).to_have_text("live")
        expect(phone.locator("#link")).to_have_text("live")
        assert job in page.locator("h1:visible").inner_text()
        for said in (faults, phone_faults):  # the browser's own word on each poll that failed
            said[:] = [fault for fault in said if "net::ERR_" not in str(fault)]


def test_over_https_the_live_page_shows_a_loss_and_leads_to_the_report(
    browser, authority, processes, cli, clinics, tmp_path
):
    def operate(*arguments):
        kit = authority.kit("operator")
        return cli(*arguments, "--center", processes.address, "--certs", kit).stdout.strip()

    processes.authority, web = authority, f"127.0.0.1:{free_port()}"
    center = ("--listen", processes.address, "--http", web, "--state", tmp_path / "center")
    processes.start("center", "center", *center, "--certs", authority.kit("center"), "--grace", 6)
    for name, days, approve in (("east", 700, "auto"), ("west", 20, "manual")):
        authority.issue(name, days=days)
        processes.player(name, clinics[name], "--approve", approve)
    link = until(lambda: re.search(r"Live page: http(\S+)", processes.log("center")))[1]
    link, hopeless = f"https{link}", ("--model", "linear", "--epsilon", 0.01)
    with visit(browser, link, "desktop") as (page, _):
        expect(page.locator("#attendance")).to_have_text("2 of 2 connected")
        expect(page.locator("#warnings")).to_contain_text("certificate of 'west' expires")
        operate("run", "--site", "east", *hopeless)
        expect(page.locator("#current .pill")).to_have_text("target missed")

        job = operate("run", "--sites", 2, "--detach", "--model", "trees", "--epsilon", 0.01)
        expect(page.locator("#current .pill")).to_have_text("awaiting approval")
        expect(page.locator("#current")).to_contain_text("Awaiting approval at west.")
        look(page, tmp_path / "awaiting.png")
        processes.start("approval", "approve", job, "--state", tmp_path / "west")
        log = tmp_path / "west" / "audit" / f"{job}.jsonl"
        until(lambda: log.exists() and "Agree" in log.read_text())
        processes.running["west"].send_signal(signal.SIGSTOP)  # so that the job cannot finish
        expect(page.locator("#players tr").last).to_contain_text(f"in job {job}")
        processes.kill("west")
        countdown = re.compile(f"will be dropped from job {job} in [1-6] s")
        expect(page.locator("#players tr").first).to_contain_text(countdown)
        assert page.locator("#jobs a[href]").count() == 1
        look(page, tmp_path / "absent.png")

        expect(page.locator("#current .pill")).to_have_text("site dropped, target missed")
        expect(page.locator("#current")).to_contain_text("Dropped west. Met the target at 0 of 2")
        look(page, tmp_path / "dropped.png")
        page.get_by_text("Open the report").click()
        expect(page).to_have_title(f"copac report {job}")
        expect(page.locator("body")).to_contain_text("stayed away")
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="report.json").click(modifiers=["Control"])
        expect(opened.value.locator("body")).to_contain_text(f'"job": "{job}"')
        look(page, tmp_path / "report.png")


@pytest.mark.parametrize("width", WIDTHS)
def test_only_a_job_with_no_shortfall_is_green(browser, width, tmp_path):
    now, sites = time.time(), ["north", SCRIPT]
    ended = {"state": "done", "started": now - 9e4, "ended": now - 8e4, "participants": sites}
    rare = pb.Figures(auc=pb.Estimate(value=0.81), error=0.015, baseline_error=0.015)
    jobs = {
        "done": ended,
        "no better than guessing": ended | {"skill": pb.SKILL_NONE, "cut_short": True},
        "ranks risk only": ended | {"skill": pb.SKILL_RANKS, "overall": rare},
        "site dropped": ended | {"dropped": [SCRIPT]},
        "target missed": ended | {"uncertified": [SCRIPT]},
        "site dropped, target missed": ended | {"dropped": [SCRIPT], "uncertified": sites},
        "awaiting approval": {"state": "waiting", "submitted": now - 70, "unapproved": [SCRIPT]},
    }
    common = {"totals": pb.Traffic(), "settings": pb.Settings(strategy="local")}
    status = pb.StatusResponse(
        jobs=[pb.JobStatus(job=f"{n:012}", **job, **common) for n, job in enumerate(jobs.values())],
        time=now,
        warnings=[IMAGE],
    )
    with (
        serve_http(Address("127.0.0.1", 0), lambda: status, lambda: "secret") as web,
        visit(browser, f"http://{web}/?token=secret", width) as (page, _),
    ):
        pills = page.locator("#jobs .pill")
        expect(pills).to_have_text(list(jobs)[::-1])
        *others, green = pills.evaluate_all("all => all.map(p => getComputedStyle(p).color)")
        assert green not in others
        expect(page.locator("#current")).to_contain_text(f"Awaiting approval at {SCRIPT}.")
        expect(page.locator("#current")).to_contain_text("waiting for 1 min 10 s")
        expect(page.locator("#jobs")).to_contain_text("AUC 0.81. Error 1.5%, where always guessing")
        expect(page.locator("#jobs")).to_contain_text("The byte budget cut learning short.")
        look(page, tmp_path / "states.png")
