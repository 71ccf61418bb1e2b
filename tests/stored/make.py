"""Stores this release's sample files, which every later release must open.

    python -m tests.stored.make

Run it once, just before a release. It writes tests/stored/VERSION, and overwrites nothing.
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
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
PASSING = "*.lock", "*-journal"


def make(folder: Path) -> None:
    """Runs three jobs at two sites, and keeps the center's state and north's."""
    with tempfile.TemporaryDirectory() as name:
        scratch, expected, frame = Path(name), {}, harness.table(0, 120)
        frame.to_csv(scratch / "north.csv", index=False)
        options, state = SiteOptions(share_rows=ALLOWANCE), scratch / "north"
        north = open_player("north", scratch / "north.csv", options, Policy(b""), state)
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


def blackboard(store: Store, job: str) -> str:
    """The kind of each of a job's entries."""
    entries = store.entries(job, with_rows=False)
    return " ".join(type(unwrap(getattr(e, e.WhichOneof("body")))).__name__ for e in entries)


if __name__ == "__main__":
    target = Path(__file__).parent / version("copac")
    if target.exists():
        sys.exit(f"{target} exists, and a release's files are never rewritten")
    make(target)
    print(f"Wrote {target}.")
