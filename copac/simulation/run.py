"""Jobs on simulated sites, through the same center and players as any other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from copac.api import job_settings
from copac.cluster import OnStatus, Participant, run_job
from copac.common import limits
from copac.common.arrays import random_source
from copac.common.model_file import ModelFile
from copac.common.settings import SiteOptions, within
from copac.result import Result
from copac.simulation.scenario import World, find, site_names
from copac.simulation.source import SimulatedSource


def simulate(
    scenario: str | World,
    *,
    sites: int | None = None,
    dim: int | None = None,
    noise: float | Sequence[float] = 0.0,
    transport: Literal["memory", "grpc"] = "memory",
    on_status: OnStatus = None,
    **options: Any,
) -> Result:
    """Runs one job, and adds each site's `true_error` to its report.

    `options` are job options. Labels flip at the rate `noise`, one for all sites or one for each,
    and the sites declare it. Every site shares any row that a learner asks for.
    """
    if isinstance(scenario, str):
        scenario = build(scenario, sites, dim, options.get("seed", 0))
    settings = job_settings({**scenario.settings, **options})
    sources = sources_of(scenario, noise)
    open_site = SiteOptions(share_rows=None, share_with="everyone")
    participants = {s.name: Participant(s, replace(open_site, noise=s.noise)) for s in sources}
    result = run_job(participants, settings, transport, on_status)
    for source in sources:
        figures = result.report["sites"][source.name]
        figures["true_error"] = None
        if not figures["lost"]:
            kept = ModelFile.loads(result.model_files[source.name])
            figures["true_error"] = source.true_error(kept.model, kept.schema, settings)
    return result


def build(name: str, sites: int | None = None, dim: int | None = None, seed: int = 0) -> World:
    scenario = find(name)
    within("--sites", sites, 1, limits.SITES)
    within("--dim", dim, 1, limits.COLUMNS)
    random = random_source(seed, "scenario", name)
    return scenario.build(sites or scenario.sites, dim or scenario.dim, random)


def sources_of(world: World, noise: float | Sequence[float] = 0.0) -> list[SimulatedSource]:
    names = site_names(len(world.populations))
    rates = noise if isinstance(noise, Sequence) else [noise] * len(names)
    return [SimulatedSource(*site) for site in zip(names, world.populations, rates, strict=True)]
