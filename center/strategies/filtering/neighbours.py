"""Distances between sites, and the neighbourhoods that a radius makes of them.

Neighbourhoods are a square mask, `near`, whose row i marks site i and its neighbours.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.job import Job
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.errors import InputError
from copac.common.phrases import joined
from copac.common.settings.train import Distances


@dataclass(frozen=True)
class RadiusParameters:
    gaps: int = 3  # a radius is tried just under each of so many of the widest gaps
    quantiles: tuple[float, ...] = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # and at these of all distances


PARAMS = RadiusParameters()


def given_distances(known: Distances, sites: list[str]) -> Floats:
    """Returns the matrix of `--distances` for these sites, in their order."""
    place = {site: i for i, site in enumerate(known.sites)}
    missing = [site for site in sites if site not in place]
    if missing:
        raise InputError(
            f"--distances has no row for {joined(missing)}; it names {joined(list(known.sites))}"
        )
    order = [place[site] for site in sites]
    whole = np.reshape(known.values, (len(place), -1)).astype(float)
    matrix = whole[np.ix_(order, order)]
    if matrix.diagonal().any() or not np.allclose(matrix, matrix.T, atol=0):
        raise InputError("--distances must be symmetric, with 0 from each site to itself")
    return np.asarray(np.maximum(matrix, matrix.T))


def distances_between(signatures: Iterable[Sequence[float]]) -> Floats:
    """Returns the matrix of Euclidean distances between the sites' signatures."""
    from scipy.spatial.distance import pdist, squareform

    return np.asarray(squareform(pdist([list(signature) for signature in signatures])))


def candidate_neighbourhoods(distances: Floats) -> list[Mask]:
    """Returns the neighbourhoods to try between everyone and no one, the simplest first.

    Clusters are tidiest just before the radius bridges a wide gap. A few quantiles of the
    distances cover sites that form no clusters.
    """
    from scipy.cluster.hierarchy import linkage

    sites = len(distances)
    if sites < 3:
        return []
    pairs = distances[np.triu_indices(sites, 1)]
    bridges = linkage(pairs, "single")[:, 2]  # the rising radii at which groups of sites join
    widest_gaps = np.argsort(bridges[:-1] / (bridges[1:] + 1e-300), kind="stable")[: PARAMS.gaps]
    options = [distances < bridge for bridge in bridges[widest_gaps + 1] if bridge > 0]
    for share in PARAMS.quantiles:
        if share * sites >= 1:
            options.append(distances <= np.quantile(pairs, share))
    # Neighbourhoods only grow with the radius, so two of the same size are the same.
    by_size = {int(near.sum()): near for near in options}
    useful = [near for size, near in by_size.items() if sites < size < sites**2]
    return sorted(useful, key=lambda near: (count_models(near), -near.sum()))


def count_models(near: Mask) -> int:
    """Returns how many different neighbourhoods, and so models, there are."""
    return len({row.tobytes() for row in near})


def report_neighbours(job: Job, sites: list[str], distances: Floats, near: Mask) -> None:
    """Puts the distances and each site's neighbours in the job's report."""
    job.distances = pb.Distances(sites=sites, values=distances.ravel().tolist())
    job.neighbours = {
        site: [sites[j] for j in np.flatnonzero(near[i]) if j != i] for i, site in enumerate(sites)
    }
    if any(job.neighbours.values()):
        radius = distances[near].max()
        job.note(f"Neighbours are sites at a distance of at most {radius:.3g}.")
