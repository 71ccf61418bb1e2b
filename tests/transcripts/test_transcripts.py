"""One small job for each family of algorithm, compared with its recorded blackboard and models.

After a change that is meant to alter them: `python -m tests.transcripts.test_transcripts`.
"""

import hashlib
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import copac
from copac.common.protocol.envelope import unwrap
from copac.simulation.run import simulate
from tests import harness

HERE = Path(__file__).parent
ROWS = {"share_rows": "all", "share_with": "everyone"}
TABLES = {
    "local": {"strategy": "local"},
    "relay": {"steps": 15},
    "centralized": {"strategy": "centralized", "model": "linear", "steps": 3},
    "pooled": {"learner": "pooled", "epsilon": 0.4, "fit_at": "players", **ROWS},
    "adaboost": {"learner": "adaboost", "model": "stump", "steps": 2, **ROWS},
    "smoothboost": {"learner": "smoothboost", "model": "tree", "steps": 2, **ROWS},
    "hard-rows": {"learner": "hard-rows", "steps": 2, **ROWS},
    "all-for-all": {"strategy": "all-for-all", "steps": 2},
    "all-for-one": {"strategy": "all-for-one", "task": "regress", "label": "a", "steps": 2},
}
SIMULATED = {
    "streams": {"scenario": "clusters", "sites": 8, "dim": 3, "steps": 2},
    "paper": {"scenario": "halfspaces", "sites": 2, "dim": 2, "epsilon": 0.2}
    | {"learner": "pooled", "constants": "paper"},
}


def run(name):
    if name in SIMULATED:
        return simulate(**SIMULATED[name])
    return copac.train(harness.tables(2), **{"label": "label"} | TABLES[name], in_process=True)


def transcript(result):
    def what(entry):
        verb = entry.WhichOneof("body")
        return f"{entry.round}.{entry.step} {verb} {type(unwrap(getattr(entry, verb))).__name__}"

    return [
        f"{line}: {' '.join(site for entry in entries for site in entry.sites)}"
        for line, entries in groupby(result.blackboard, what)
    ]


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def hashes(result):
    return [f"{site} {digest(text.encode())}" for site, text in result.model_files.items()]


def arithmetic():
    """Differs between numpy builds and processors that round differently."""
    x = np.random.default_rng(0).normal(size=(300, 40))
    parts = x.T @ x, *np.linalg.eigh(x.T @ x), np.tanh(x), np.exp(x), np.tanh(x.astype("f4"))
    return f"arithmetic {digest(b''.join(part.tobytes() for part in parts))}"


@pytest.mark.parametrize("name", [*TABLES, *SIMULATED])
def test_a_job_runs_as_recorded(name):
    lines, models = (part.splitlines() for part in (HERE / f"{name}.txt").read_text().split("\n\n"))
    result = run(name)
    assert transcript(result) == lines
    if models[0] == arithmetic():
        assert hashes(result) == models[1:]


if __name__ == "__main__":
    import tests.conftest  # noqa: F401 (for its secret)

    for name in [*TABLES, *SIMULATED]:
        result = run(name)
        lines = [*transcript(result), "", arithmetic(), *hashes(result), ""]
        (HERE / f"{name}.txt").write_text("\n".join(lines))
