"""Theorems 23 and 34, measured: under label noise, rows sent grow as log(1/ε)."""

from pathlib import Path

from benchmarks.reproduce.jobs import Options, run_seeds
from benchmarks.reproduce.pages import fill, spread, table
from copac.common.models.file import ModelFile
from copac.common.settings.site import SiteOptions
from copac.local.cluster import Participant, run_job
from copac.simulation.repeats import summary, worst
from copac.simulation.run import build, settings_for, sources_of

WORLD = {"scenario": "halfspaces", "sites": 8, "dim": 10}
# Each regime's learner, and its η as a multiple of ε plus a constant.
REGIMES = {
    "ε/10": ("smoothboost", 0.1, 0),
    "ε/2": ("smoothboost", 0.5, 0),
    "0.1": ("hard-rows", 0, 0.1),
    "0.2": ("hard-rows", 0, 0.2),
}
WHOLE_JOBS = [  # the regime, the strategy, each ε, and the one at which `pooled` runs too
    ("ε/10", "personalized", (0.2, 0.05, 0.005, 0.002), 0.005),
    ("ε/10", "centralized", (0.05, 0.005), 0.005),
    ("ε/2", "personalized", (0.2, 0.005, 0.002), 0.005),
    ("ε/2", "centralized", (0.005,), 0.005),
    ("0.1", "personalized", (0.2, 0.05, 0.01, 0.005, 0.002), 0.01),
    ("0.2", "personalized", (0.2, 0.05, 0.01, 0.005, 0.002), 0.01),
]


def job_in(regime: str, epsilon: float, **options: str) -> Options:
    learner, times, plus = REGIMES[regime]
    noise = times * epsilon + plus
    return {**WORLD, "learner": learner, "epsilon": epsilon, "noise": noise, **options}


def whole_jobs(page: Path, seeds: int = 5) -> None:
    """Tabulates the rows sent by jobs that end in certificates, beside those of `pooled`."""
    lines = []
    for regime, strategy, epsilons, compared in WHOLE_JOBS:
        jobs = {epsilon: job_in(regime, epsilon, strategy=strategy) for epsilon in epsilons}
        runs = run_seeds({**jobs, "pooled": {**jobs[compared], "learner": "pooled"}}, seeds)
        sent = {key: [job["totals"]["rows_sent"] for job in found] for key, found in runs.items()}
        for epsilon in epsilons:
            name = f"{strategy}, {jobs[epsilon]['learner']}"
            pooled = spread(sent["pooled"]) if epsilon == compared else ""
            certified = summary(runs[epsilon])["all_certified"]
            within = sum(worst(job) <= epsilon for job in runs[epsilon])
            lines.append([name, regime, epsilon, spread(sent[epsilon]), pooled, certified, within])
    header = ["Variant", "η", "ε", "rows sent", "by `pooled`", "all certified", "all within ε"]
    fill(page, "noise-jobs", table(header, lines))


def overstate(options: Options) -> tuple[int, int, int]:
    """Runs a job whose sites declare too high a rate.

    Returns how many sites refuted it, how many were certified, and how many of those falsely.
    """
    job = dict(options)
    world, declared = build("halfspaces", 3, 4, job["seed"]), job.pop("declared")
    sources = sources_of(world, job.pop("noise"))
    settings = settings_for(world, job)
    site = SiteOptions(share_rows=None, min_group=1, noise=declared)
    result = run_job({s.name: Participant(s, site) for s in sources}, settings, "memory", None)
    refuted, errors = 0, []
    for source in sources:
        figures = result.report["sites"][source.name]
        refuted += "refutes" in (figures["reason"] or "")
        if figures["certified"]:
            kept = ModelFile.loads(result.model_files[source.name])
            errors.append(source.true_error(kept.model, kept.schema, settings))
    return refuted, len(errors), sum(error > job["epsilon"] for error in errors)


def overstated(page: Path, seeds: int = 10) -> None:
    jobs = {
        (learner, rate): {"learner": learner, "epsilon": 0.05, "noise": 0.02, "declared": rate}
        for learner in ("pooled", "smoothboost", "hard-rows")
        for rate in (0.05, 0.15)
    }
    lines = [
        [f"`{learner}`", rate, *map(sum, zip(*counts, strict=True))]
        for (learner, rate), counts in run_seeds(jobs, seeds, overstate).items()
    ]
    header = ["Learner", "declared η", "sites that refute it", "certified", "falsely"]
    fill(page, "overstated", table(header, lines))
