"""Jobs on simulated sites, through the same center and players as any other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from copac.common import limits
from copac.common.arrays import random_source
from copac.common.errors import InputError
from copac.common.models.file import ModelFile
from copac.common.settings.options import fields_of, split_options, within
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.common.stats import bounds
from copac.local.cluster import Participant, run_job
from copac.local.hosting import OnStatus
from copac.local.job import checked_settings
from copac.result import Result
from copac.simulation.scenario import World, find, site_names
from copac.simulation.source import PLENTY, SimulatedSource

MEMORY = 4e9  # the most bytes that a simulated job's rows may take
BYTES_PER_CELL = 12  # roughly, with the copies that a job makes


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
    settings = settings_for(scenario, options)
    sources = sources_of(scenario, noise)
    open_site = SiteOptions(share_rows=None, share_with="everyone", min_group=1)
    participants = {
        source.name: Participant(source, replace(open_site, noise=source.noise))
        for source in sources
    }
    check_memory(sources, settings)
    result = run_job(participants, settings, transport, on_status)
    for source in sources:
        figures = result.report["sites"][source.name]
        figures["true_error"] = None
        if not figures["lost"]:
            kept = ModelFile.loads(result.model_files[source.name])
            figures["true_error"] = source.true_error(kept.model, kept.schema, settings)
    return result


def build(name: str, sites: int | None = None, dim: int | None = None, seed: int = 0) -> World:
    """Builds the world of a named scenario, at its default size unless one is given."""
    scenario = find(name)
    within("--sites", sites, 1, limits.SITES)
    within("--dim", dim, 1, limits.COLUMNS)
    random = random_source(seed, "scenario", name)
    return scenario.build(sites or scenario.sites, dim or scenario.dim, random)


def sources_of(world: World, noise: float | Sequence[float] = 0.0) -> list[SimulatedSource]:
    names = site_names(len(world.populations))
    rates = noise if isinstance(noise, Sequence) else [noise] * len(names)
    if len(rates) != len(names):
        raise InputError(f"noise takes one rate, or one rate for each of the {len(names)} sites")
    return [
        SimulatedSource(name, population, rate)
        for name, population, rate in zip(names, world.populations, rates, strict=True)
    ]


def settings_for(world: World, options: Mapping[str, Any]) -> TrainSettings:
    """Makes a job's settings from the user's options and the world's defaults."""
    split_options(options, fields_of(TrainSettings).keys() - {"label"})
    task = world.settings.get("task", TrainSettings.task)
    if options.get("task", task) != task:
        raise InputError(f"this scenario's task is to {task}: drop --task")
    given = {"privacy": "exact", **world.settings, **options}
    if "similarity" in options or not given.get("strategy", "").startswith("all-for-"):
        given["distances"] = options.get("distances")  # the scenario's own are not wanted
    try:
        settings = checked_settings(given)
    except InputError:  # the scenario's model gives way to a learner that cannot fit it
        settings = checked_settings({**given, "model": options.get("model", TrainSettings.model)})
    assert isinstance(settings, TrainSettings)
    return settings


def check_memory(sources: Sequence[SimulatedSource], settings: TrainSettings) -> None:
    """Refuses a job whose rows would not fit in memory."""
    size = BYTES_PER_CELL * first_round_rows(sources, settings) * (sources[0].columns + 1)
    if size > MEMORY:
        raise InputError(
            f"this job would hold about {size / 1e9:,.0f} GB of rows, and the simulator's limit is "
            f"{MEMORY / 1e9:.0f} GB: raise --epsilon, or lower --sites, --dim, --noise or --sample"
        )


def first_round_rows(sources: Sequence[SimulatedSource], settings: TrainSettings) -> float:
    """Roughly counts the rows that the first round draws, all of which stay in memory."""
    sites = len(sources)
    sampled = settings.sample or 0
    if settings.task == "regress":
        sampled *= sites
    epsilon = settings.epsilon
    if not epsilon:
        return sampled + 3 * sites * PLENTY  # each site has three splits

    noise = max(source.noise for source in sources)
    risk = settings.delta / sites
    if settings.constants == "paper":
        tested = bounds.rows_to_tell(epsilon, noise, risk)
    else:
        tested = 2 * bounds.rows_to_show(noise, bounds.recorded(epsilon, noise), risk)
    fits = 2 * sites if settings.strategy == "local" else 12
    rows_per_fit = sources[0].columns / (epsilon * (1 - 2 * noise) ** 2)
    return sampled + sites * tested + fits * rows_per_fit
