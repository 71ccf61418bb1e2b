"""Turns the sums of the loss's derivatives in a tree's leaves into the leaves' values.

A tree's `totals` have the shape (2, leaves, outputs): the gradient's sums, then the Hessian's.
"""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats


@dataclass(frozen=True)
class LeafParameters:
    least_ridge: float = 0.2  # added to each leaf's Hessian
    # A shape flatters the rows that it was grown on, so the ridge in the relay and at its sites is
    # the Hessian of so many average rows.
    ridge_rows: int = 30
    largest_value: float = 4.0  # Newton's method overshoots where a leaf is confidently wrong
    # Under noise, the prior on a leaf's value is a mixture of normals with mean 0.
    normals: int = 8  # their standard deviations are the largest value, half of that, and so on
    em_steps: int = 10  # of expectation-maximisation, to fit the mixture's weights


LEAF = LeafParameters()


def leaf_gains(totals: Floats, noise: float) -> Floats:
    """Returns twice the fall in loss that a Newton step in each leaf would give: G² / (H + λ)."""
    gradient, hessian = totals
    return np.asarray(gradient**2 / (hessian.clip(0) + LEAF.least_ridge + noise))


def newton_values(totals: Floats, rows: float, ridge_rows: float) -> Floats:
    """Returns each leaf's Newton step, −G / (H + λ), from exact sums over so many `rows`.

    The ridge λ is the Hessian of `ridge_rows` average rows.
    """
    gradient = totals[0]
    hessian = totals[1].clip(1e-12)
    ridge = np.maximum(ridge_rows * hessian.sum(axis=0) / max(rows, 1), LEAF.least_ridge)
    return np.asarray(-gradient / (hessian + ridge)).clip(-LEAF.largest_value, LEAF.largest_value)


def signal_shares(totals: Floats, dispersion: float) -> Floats:
    """Returns what to shrink each leaf's step by, as chance alone could give a small gradient."""
    gradient, hessian = totals
    return np.asarray(gradient**2 / (gradient**2 + dispersion * hessian.clip(1e-12)))


def posterior_values(
    trees: list[Floats], noise: float, dispersion: float, of_counts: bool
) -> list[Floats]:
    """Returns each leaf's posterior mean, from the noised totals of some trees.

    A leaf whose best value is v has a gradient of −Hv, plus the labels' chance, of variance
    dispersion × H, plus the noise. The prior on v is fitted to all the leaves, as in adaptive
    shrinkage (Stephens, 2017). The arrays below have the shape (leaves, outputs, normals).
    """
    # Where H counts rows, noise can make a leaf look almost empty, and so its value huge. Of
    # classes, a small H rather means that the rows are well predicted.
    count_noise = noise if of_counts else 0
    gradient, hessian = np.concatenate(trees, axis=1)[..., None]
    hessian = np.maximum(hessian, LEAF.least_ridge)
    deviations = LEAF.largest_value / 2.0 ** np.arange(LEAF.normals)
    variance = (hessian**2 + count_noise**2) * deviations**2 + dispersion * hessian + noise**2
    log_likelihood = -(gradient**2 / variance + np.log(variance)) / 2
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=2, keepdims=True))

    prior = np.ones(LEAF.normals)
    for _ in range(LEAF.em_steps):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=2, keepdims=True)
        prior = posterior.sum(axis=(0, 1)) + 1

    values = -(posterior * deviations**2 * hessian / variance * gradient).sum(axis=2)
    values = values.clip(-LEAF.largest_value, LEAF.largest_value)
    tree_ends = np.cumsum([totals.shape[1] for totals in trees[:-1]])
    return np.split(values, tree_ends)
