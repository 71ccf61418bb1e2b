"""Attempts to isolate a row from the default job's replies."""

import numpy as np
import pytest

from copac.common import pb
from copac.common.models.file import ModelFile
from copac.common.protocol.packing import unpack_numbers, unpack_shape
from copac.common.settings import Settings
from copac.player.privacy.small_groups import blur
from tests.privacy.test_filtering import messages, planted, run, small_groups

SETTINGS = Settings(steps=30)


def attempts_to_isolate(data):
    """Fails if one succeeds; otherwise counts those on gradients and those on leaves."""
    result, sources = run(data, SETTINGS)
    on_gradients = on_leaves = 0
    for name, source in sources.items():
        schema = ModelFile.loads(result.model_files[name]).schema
        rows = source.open(SETTINGS, schema).training.take()
        weights = np.array(messages(result, name, "asked", pb.FindSlope)[-1].weights)
        sent = np.array(messages(result, name, "replied", pb.Slope)[-1].gradient)
        true = rows.design.T @ (1 / (1 + np.exp(-rows.design @ weights)) - rows.y)
        for way in small_groups(rows):
            on_gradients += 1
            assert way @ sent != pytest.approx(way @ true, rel=1e-3)
        bins = blur(rows, 5).bins
        asked = messages(result, name, "asked", pb.SumLeaves)
        for post, reply in zip(asked, messages(result, name, "replied", pb.LeafSums), strict=False):
            shape = unpack_shape(post.shape, schema)
            sizes = np.bincount(shape.leaves(bins), minlength=shape.size)
            shown = unpack_numbers(reply.curvature, shape.size) != 0
            on_leaves += np.count_nonzero((sizes > 0) & (sizes < 5))
            assert (sizes[shown] >= 5).all()
            assert not 0 < sizes[~shown].sum() < 5
    return on_gradients, on_leaves


def test_planted_rare_cells_cannot_be_isolated():
    assert all(attempts_to_isolate(planted()))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["heart", "stroke", "adult"])
def test_rare_cells_of_real_tables_cannot_be_isolated(case, name):
    assert all(attempts_to_isolate({path.stem: path for path in case(name).glob("train/*.csv")}))
