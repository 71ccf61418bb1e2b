"""One small job for each kind and method, compared with its recorded blackboard and results.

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
SURVIVAL = {"label": "label", "time": "days"}
STUDIES = {
    "describe": (copac.describe, {"by": "colour", **SURVIVAL}),
    "describe-exact": (copac.describe, {"by": "colour", "privacy": "exact", **SURVIVAL}),
    "logistic": (copac.regression, {"label": "label", "family": "logistic"}),
    "poisson": (copac.regression, {"label": "visits", "family": "poisson", "exposure": "days"}),
    "cox": (copac.regression, {"family": "cox", **SURVIVAL}),
}
NAMES = [*TABLES, *SIMULATED, *STUDIES, "evaluate"]


def followed_up(seed):
    """A table with a time of follow-up and a count."""
    frame, random = harness.table(seed), np.random.default_rng(seed + 100)
    days = random.exponential(100 * np.exp(-frame.a / 2)).round() + 1
    return frame.assign(days=days, visits=random.poisson(days / 50 * np.exp(frame.b / 3)))


def run(name):
    if name in SIMULATED:
        return simulate(**SIMULATED[name])
    if name in TABLES:
        return copac.train(harness.tables(2), **{"label": "label"} | TABLES[name], in_process=True)
    tables = {"east": followed_up(5), "west": followed_up(6)}
    if name in STUDIES:
        job, options = STUDIES[name]
        return job(tables, **options, in_process=True)
    exact = {"model": "linear", "privacy": "exact", "in_process": True}
    model = copac.train(harness.tables(2), "label", **exact).models["site0"]
    return copac.evaluate(model, tables, "label", by="colour", in_process=True)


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


def results(result):
    """A digest of each site's model file, and the figures of a job that gives no model."""
    if result.model_files:
        return [f"{site} {digest(text.encode())}" for site, text in result.model_files.items()]
    keys = ("baseline", "survival", "coefficients", "metrics", "error")
    return [*numbers("", {key: result.report[key] for key in keys if key in result.report})]


def numbers(path, data):
    """Yields a line for each estimate in a part of a report."""
    if isinstance(data, dict):
        name = data.get("name") or data.get("term") or data.get("time") or ""
        for key, value in data.items():
            if key not in ("low", "high", "p", "margin", "time"):
                yield from numbers(f"{path} {name} {key}", value)
    elif isinstance(data, list):
        for item in data:
            yield from numbers(path, item)
    elif isinstance(data, int | float):
        yield " ".join([*path.split(), f"{data:.5g}"])


def arithmetic():
    """Differs between numpy builds and processors that round differently."""
    x = np.random.default_rng(0).normal(size=(300, 40))
    parts = x.T @ x, *np.linalg.eigh(x.T @ x), np.tanh(x), np.exp(x), np.tanh(x.astype("f4"))
    return f"arithmetic {digest(b''.join(part.tobytes() for part in parts))}"


def recorded(name):
    return [part.splitlines() for part in (HERE / f"{name}.txt").read_text().split("\n\n")]


@pytest.mark.parametrize("name", NAMES)
def test_a_job_runs_as_recorded(name):
    lines, (processor, *expected) = recorded(name)
    result = run(name)
    assert transcript(result) == lines
    if processor != arithmetic():
        pytest.skip("the posts match; the results were recorded with other rounding")
    assert results(result) == expected


if __name__ == "__main__":
    import tests.conftest  # noqa: F401 (for its secret)

    for name in NAMES:
        result = run(name)
        lines = [*transcript(result), "", arithmetic(), *results(result), ""]
        (HERE / f"{name}.txt").write_text("\n".join(lines))
