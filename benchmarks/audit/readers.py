"""Readers that know the training rows' features, and solve for labels or for who trained.

Once the models are known, every sum of gradients is linear in the labels and in the rows' presence.
So is each leaf of a tree that a site grew for its own model file.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.audit import view
from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import newton_step
from copac.common.losses import loss_for
from copac.common.models.model import Forest, Model
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.packing import unpack_numbers, unpack_shape
from copac.player.finish.choice import ALONE, FURTHER
from copac.player.finish.noised import NoisedBooster
from copac.result import Result

ITERATIONS = 400
TEMPERS = (1.0, 0.5)  # of the prior, since the model has seen the labels already


@dataclass(frozen=True)
class Sums:
    """`matrix @ (chances - labels)` is about `values`; and likewise for the Hessians, if known."""

    matrix: sparse.csr_array
    chances: Floats
    values: Floats
    noise: Floats | float
    hessians: Floats | None = None
    hessian_noise: float = 0.0


def by_leaf(leaves: Array, size: int, weights: Floats) -> sparse.csr_array:
    return sparse.csr_array((weights, (leaves, np.arange(len(leaves)))), (size, len(leaves)))


def center_sums(result: Result, rows: Rows, sites: Array) -> Iterator[Sums]:
    schema, constant = rows.schema, loss_for(rows.schema).constant[0]
    leaves, size = np.zeros(len(rows), int), 1
    for seen in view.read(result.blackboard):
        if isinstance(seen, pb.Begin):
            scores = np.full(len(rows), constant + seen.offset)
        elif isinstance(seen, pb.AddTree):
            scores = scores + unpack_numbers(seen.values, size)[leaves]
        elif isinstance(seen, view.Total):
            query, weights = seen.query, np.zeros(len(rows))
            for site, weight in seen.weights.items():
                weights[sites == site] = weight
            if isinstance(query, pb.LeafSums):
                shape = unpack_shape(query.shape, schema)
                leaves, size, scale = shape.leaves(rows.bins), shape.size, query.hessian_scale
                gradients, hessians = seen.values[: 2 * size].reshape(size, 2).T
                terms = gradients, seen.noise, hessians / scale, seen.noise / scale
                yield Sums(by_leaf(leaves, size, weights), expit(scores), *terms)
            elif isinstance(query, pb.Gradient):
                if query.radius:
                    weights *= np.minimum(query.radius / np.linalg.norm(rows.design, axis=1), 1)
                matrix, chances = rows.design.T * weights, expit(rows.design @ query.weights[:])
                yield Sums(
                    sparse.csr_array(matrix), chances, seen.values[: len(matrix)], seen.noise
                )


def file_sums(result: Result, rows: Rows, sites: Array, trained: Array) -> Iterator[Sums]:
    """The gradients behind each tree that a site added itself, found by inverting its leaves."""
    posts = (unwrap(entry.asked) for entry in result.blackboard if entry.HasField("asked"))
    shared = {post.shape for post in posts if isinstance(post, pb.LeafSums)}
    shared = {unpack_shape(shape, rows.schema).to_wire().SerializeToString() for shape in shared}
    noised = result.report["privacy"]["level"] != "exact"
    for site, predictor in result.models.items():
        if not isinstance(forest := predictor.file.model, Forest):
            continue
        own = result.report["sites"][site]["chosen"] == "own"
        params, noise = (ALONE, 0) if own else (FURTHER, NoisedBooster.noise * noised)
        here, scores = (sites == site) * 1.0, np.full(len(rows), forest.base[0], float)
        for tree in forest.trees:
            leaves, size = tree.shape.leaves(rows.bins), tree.shape.size
            if own or tree.shape.to_wire().SerializeToString() not in shared:
                chances, matrix = expit(scores), by_leaf(leaves, size, here)
                hessians = matrix @ (chances * (1 - chances) * trained)
                values = tree.values / params.learning_rate
                low, high = np.full((2, size, 1), [[[-1e5]], [[1e5]]])
                for _ in range(45):
                    totals = np.array([middle := (low + high) / 2, hessians[:, None]])
                    under = (
                        newton_step(totals, SimpleNamespace(rows=1, noise=noise), 1, params)
                        > values
                    )
                    low, high = np.where(under, middle, low), np.where(under, high, middle)
                # A reader who does not know who trained knows the Hessians only roughly.
                doubt = 0.02 + (
                    0 if trained.min() == 1 else np.abs(low[:, 0]) / np.sqrt(1 + matrix @ trained)
                )
                yield Sums(matrix, chances, low[:, 0], np.hypot(noise, doubt))
            scores = scores + tree.values[leaves, 0]


def solve(matrix: sparse.csr_array, values: Floats, noise: Floats, prior: Floats) -> Floats:
    """Log-odds of unknowns in {0, 1}: the nearest to the prior, in entropy, that fit the sums."""
    scale = 1 / np.sqrt(matrix.power(2) @ (expit(prior) * expit(-prior)) + noise**2)
    matrix, values, noise = sparse.diags_array(scale) @ matrix, values * scale, noise * scale
    transposed = matrix.T.tocsr()

    def dual(weights: Floats) -> tuple[float, Floats]:
        odds = prior + transposed @ weights
        value = (
            np.logaddexp(0, odds).sum() - values @ weights + np.square(noise * weights).sum() / 2
        )
        return value, matrix @ expit(odds) - values + noise**2 * weights

    found = minimize(dual, 0 * values, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    return prior + transposed @ found.x


def stacked(blocks: list[tuple[sparse.csr_array, Floats, Floats | float]]) -> tuple:
    noises = [np.broadcast_to(noise, len(values)) for _, values, noise in blocks]
    matrices, values, _ = zip(*blocks, strict=True)
    return sparse.vstack(matrices, "csr"), np.concatenate(values), np.concatenate(noises)


def site_scores(models: Mapping[str, Model], rows: Rows, sites: Array) -> Floats:
    scores = np.zeros(len(rows))
    for site, model in models.items():
        scores[sites == site] = model.scores(rows[sites == site])[:, 0]
    return scores


def read_labels(result: Result, rows: Rows, sites: Array) -> float:
    """The share of the training rows' labels that the best of our readers gets wrong."""
    sums = [*center_sums(result, rows, sites), *file_sums(result, rows, sites, np.ones(len(rows)))]
    system = stacked([(s.matrix, s.matrix @ s.chances - s.values, s.noise) for s in sums])
    prior = site_scores({site: m.file.model for site, m in result.models.items()}, rows, sites)
    guesses = [prior, *(solve(*system, temper * prior.clip(-8, 8)) for temper in TEMPERS)]
    return min(float(((odds > 0) != rows.y).mean()) for odds in guesses)


def read_members(result: Result, rows: Rows, sites: Array, trained: Array) -> float:
    """Of the rows that trained, the share found while 1% of the others are named falsely."""
    blocks, even = [], np.full(len(rows), trained.mean())
    for s in (*center_sums(result, rows, sites), *file_sums(result, rows, sites, even)):
        blocks.append((s.matrix * (s.chances - rows.y), s.values, s.noise))
        if s.hessians is not None:
            blocks.append((s.matrix * (s.chances * (1 - s.chances)), s.hessians, s.hessian_noise))
    odds = solve(*stacked(blocks), np.log(even / (1 - even)))
    return float((odds[trained] > np.quantile(odds[~trained], 0.99)).mean())
