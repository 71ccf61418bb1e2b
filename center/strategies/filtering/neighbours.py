"""Distances between sites, and the neighbourhoods that a radius makes of them."""

from collections.abc import Iterable, Sequence

import numpy as np

from copac.center.job import Job
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.errors import InputError
from copac.common.phrases import joined
from copac.common.settings.jobs import Distances

GAPS = 3
SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # of all pairs of sites


def given(known: Distances, sites: list[str]) -> Floats:
    place = {site: i for i, site in enumerate(known.sites)}
    if missing := [site for site in sites if site not in place]:
        raise InputError(
            f"--distances has no row for {joined(missing)}; it names {joined(list(known.sites))}"
        )
    order = [place[site] for site in sites]
    matrix = np.reshape(known.values, (len(place), -1)).astype(float)[np.ix_(order, order)]
    if matrix.diagonal().any() or not np.allclose(matrix, matrix.T, atol=0):
        raise InputError("--distances must be symmetric, with 0 from each site to itself")
    return np.asarray(np.maximum(matrix, matrix.T))


def between(signatures: Iterable[Sequence[float]]) -> Floats:
    from scipy.spatial.distance import pdist, squareform

    return np.asarray(squareform(pdist([list(signature) for signature in signatures])))


def candidates(distances: Floats) -> list[Mask]:
    """Neighbourhoods worth trying between everyone and no one, the simplest first.

    Clusters are tidiest just before the radius bridges a wide gap. A few quantiles of the
    distances cover sites that form no clusters.
    """
    from scipy.cluster.hierarchy import linkage

    if len(distances) < 3:
        return []
    pairs = distances[np.triu_indices(len(distances), 1)]
    bridges = linkage(pairs, "single")[:, 2]  # the rising radii at which groups of sites join
    widest = np.argsort(bridges[:-1] / (bridges[1:] + 1e-300), kind="stable")[:GAPS]
    options = [distances < bridge for bridge in bridges[widest + 1] if bridge > 0]
    options += [distances <= np.quantile(pairs, s) for s in SHARES if s * len(distances) >= 1]
    distinct = {int(near.sum()): near for near in options}
    useful = [near for size, near in distinct.items() if len(near) < size < near.size]
    return sorted(useful, key=lambda near: (kinds(near), -near.sum()))


def kinds(near: Mask) -> int:
    """How many different neighbourhoods, and so models, there are."""
    return len({row.tobytes() for row in near})


def record(job: Job, sites: list[str], distances: Floats, near: Mask) -> None:
    job.distances = pb.Distances(sites=sites, values=distances.ravel().tolist())
    job.neighbours = {
        site: [sites[j] for j in np.flatnonzero(near[i]) if j != i] for i, site in enumerate(sites)
    }
    if any(job.neighbours.values()):
        radius = distances[near].max()
        job.note(f"Neighbours are sites at a distance of at most {radius:.3g}.")
