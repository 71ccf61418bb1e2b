"""Stores this release's sample files, which every later release must open.

    python -m tests.stored.make [VERSION]

It writes tests/stored/VERSION and VERSION-kinds, and never overwrites those. With no version it
writes `unreleased` and `unreleased-kinds`, which the next run replaces, with a version or without.
"""

import asyncio
import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import copac
from copac.center.runtime.store import Store
from copac.common.protocol.envelope import unwrap
from copac.common.settings.site import SiteOptions
from copac.player.privacy.policy import Policy
from copac.player.runtime.deployed import open_player
from tests import harness

JOBS = (
    {"model": "trees", "steps": 3},
    {"learner": "adaboost", "model": "stump", "steps": 3, "sample": 40},
    {"model": "linear", "steps": 3},
)
ALLOWANCE = 30
UNRELEASED = "unreleased"
PASSING = "*.lock", "*-journal"


def make(folder: Path) -> None:
    """Runs three jobs at two sites, and keeps the center's state and north's."""
    with tempfile.TemporaryDirectory() as name:
        scratch, expected, frame = Path(name), {}, harness.table(0, 120)
        frame.to_csv(scratch / "north.csv", index=False)
        options, state = SiteOptions(share_rows=ALLOWANCE), scratch / "north"
        north = open_player(
            "north", scratch / "north.csv", options, Policy(b"", privacy_limit=20), state
        )
        south = harness.player("south", harness.table(1, 120), share_rows=None)
        with closing(north.state), closing(Store(scratch / "center")) as store:
            for settings in JOBS:
                report = harness.run([north, south], store, **settings)
                model = copac.load(state / "models" / f"{report['job']}.json")
                expected[report["job"]] = {
                    "yes": model.predict_proba(frame[:20])[:, 1].round(7).tolist(),
                    "error_bound": model.certificate["error_bound"],
                    "totals": report["totals"],
                    "blackboard": blackboard(store, report["job"]),
                }
        (scratch / "expected.json").write_text(json.dumps(expected) + "\n")
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns(*PASSING))


def make_kinds(folder: Path) -> None:
    """Keeps a center's state with a job of each other kind, a started one and a queued one."""
    with tempfile.TemporaryDirectory() as name:
        scratch, group = Path(name), harness.players(2, 120)
        harness.run(group, model="linear", steps=3, strategy="local")
        jobs = (
            {"kind": "describe"},
            {"kind": "regression", "family": "logistic", "columns": ["a", "colour"]},
            {"kind": "evaluate", "model_file": group[0].state.latest_model},
        )
        with closing(Store(scratch / "center")) as store:
            ended = {}
            for settings in jobs:
                report = harness.run(group, store, **settings)
                job = report["job"]
                ended[job] = {"report": report, "blackboard": blackboard(store, job)}
            unfinished = asyncio.run(leave_unfinished(store))
        (scratch / "expected.json").write_text(json.dumps({"ended": ended, **unfinished}) + "\n")
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns(*PASSING))


async def leave_unfinished(store: Store) -> dict[str, str]:
    """Stops a center in the middle of one job, while another waits for a third site."""
    async with harness.bench(*harness.players(2, 120), store=store) as running:
        started = running.submit(2, model="trees", steps=10)
        queued = running.submit(3, kind="describe")
        await running.reach(started, 10)
    return {"started": started, "queued": queued}


def blackboard(store: Store, job: str) -> str:
    """The kind of each of a job's entries."""
    return " ".join(kind_of(entry) for entry in store.entries(job, with_rows=False))


def kind_of(entry) -> str:
    body = entry.WhichOneof("body")
    if body == "archived":
        return entry.archived.kind
    if body == "dropped":
        return "Dropped"
    return type(unwrap(getattr(entry, body))).__name__


def write_samples(folder: Path, release: str) -> None:
    """Writes a release's samples in place of the unreleased ones."""
    if release != UNRELEASED and (folder / release).exists():
        sys.exit(f"{folder / release} exists, and a release's files are never rewritten")
    for suffix, write in (("", make), ("-kinds", make_kinds)):
        shutil.rmtree(folder / f"{UNRELEASED}{suffix}", ignore_errors=True)
        write(folder / f"{release}{suffix}")
        print(f"Wrote {folder / release}{suffix}.")


if __name__ == "__main__":
    write_samples(Path(__file__).parent, sys.argv[1] if sys.argv[1:] else UNRELEASED)
