import pytest

import copac
from benchmarks.evidence import JOB, tables


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Three sites' tables, and the folder of a job on them."""
    frames, out = tables(0, 850, "amount"), tmp_path_factory.mktemp("trained")
    result = copac.train(frames, "event", sensitivity=0.8, model="linear", out=out, **JOB)
    return frames, result, out
