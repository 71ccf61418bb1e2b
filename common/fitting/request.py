"""The rows that have left their sites in a job, and the fits that are made to them."""

import hashlib

import numpy as np

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.fitting.local import fit
from copac.common.models.model import Model


def no_rows(schema: Schema) -> Rows:
    return Rows(schema, np.empty((0, len(schema.columns)), np.float32), np.empty(0, np.intp))


def fit_request(order: pb.Fit, pool: Rows) -> Model:
    """The center and the players both fit through here, so that they reach the same model."""
    weights = np.array(order.weights) if order.weights else None
    rows = pool[np.array(order.picks, np.intp)]
    return fit(order.kind, rows, weights, order.noise, order.closely)


def digest(model: Model) -> bytes:
    return hashlib.sha256(model.to_wire().SerializeToString(deterministic=True)).digest()
