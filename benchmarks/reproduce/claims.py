"""Three claims that Tables 1 to 4 do not show: the overhead in k, the outlier, and validity."""

from pathlib import Path
from statistics import median

from benchmarks.reproduce.jobs import Variant, run_all, run_seeds, variants
from benchmarks.reproduce.pages import fill, spread, table
from copac.center.job import Goal, Job
from copac.center.methods import learn
from copac.center.registry import strategy
from copac.center.sites import Sites
from copac.reports.data import ROWS_USED
from copac.simulation.repeats import summary, worst
from copac.simulation.run import simulate

SITES = (1, 2, 3, 8, 17)


def overhead(page: Path) -> None:
    pair = (Variant("local"), Variant("personalized", "pooled"))
    jobs = {
        (dim, sites, variant): variant.job("halfspaces", sites=sites, dim=dim, epsilon=0.05)
        for dim, many in ((100, (4, 32, 256)), (2, (256,)))
        for sites in many
        for variant in pair
    }
    rows = []
    for (dim, sites, variant), runs in run_seeds(jobs, 3).items():
        totals = [job["totals"] for job in runs]
        used = [spread([each[kind] for each in totals]) for kind in ROWS_USED]
        whole = median(sum(each[kind] for kind in ROWS_USED) for each in totals)
        rows.append([variant.name, dim, sites, *used, f"{whole:,.0f}"])
    header = ["Variant", "d", "k", "rows trained on", "steered by", "tested on", "in all"]
    fill(page, "overhead", table(header, rows))


@strategy("one-fit", uses_learner=True, sites_choose=False)
async def one_fit(job: Job, sites: Sites) -> None:
    """What pooling alone would do."""
    job.deliver((await learn(job, sites.uniform(), Goal(job.settings.epsilon))).model, sites)


def outlier(page: Path, seeds: int = 10) -> None:
    runs: dict[str, list[dict]] = {"centralized": [], "one-fit": []}
    for seed in range(seeds):
        job = {"scenario": "outlier", "learner": "pooled", "epsilon": 0.05, "seed": seed}
        report = simulate(**job, strategy="centralized").report
        rows = report["totals"]["rows_trained"]
        runs["centralized"].append(report)
        runs["one-fit"].append(simulate(**job, strategy="one-fit", sample=rows).report)
    lines = [
        [
            name,
            spread([job["totals"]["rows_trained"] for job in jobs]),
            spread([worst(job) for job in jobs], ".3f"),
            f"{sum(worst(job) <= 0.05 for job in jobs)} of {seeds}",
            f"{summary(jobs)['all_certified']} of {seeds}",
        ]
        for name, jobs in zip(("centralized", "one uniform fit"), runs.values(), strict=True)
    ]
    header = ["", "rows trained on", "worst true error", "within ε everywhere", "all certified"]
    fill(page, "outlier", table(header, lines))


def validity(page: Path, seeds: int = 200) -> None:
    """Linear models have exact true errors here; a booster's vote is measured on 20,000 rows."""
    cases = [(variant, 0.1) for noisy in (False, True) for variant in variants(noisy)]
    rows = []
    for variant, epsilon in [*cases, (Variant("local", noisy=True), None)]:
        # smoothboost would run some 30 steps in each of 400 jobs.
        steps = 5 if variant.learner == "smoothboost" else None
        job = variant.job("halfspaces", noise=0.05, dim=4, epsilon=epsilon, steps=steps)
        jobs = [{**job, "sites": SITES[seed % len(SITES)], "seed": seed} for seed in range(seeds)]
        counts = summary(run_all(jobs))
        passes = [counts["all_certified"], counts["false_certificate"]] if epsilon else ["–", "–"]
        terms = [epsilon or "none", f"{job['noise']:g}"]
        rows.append([variant.name, *terms, *passes, counts["bound_under_truth"]])
    header = ["Variant", "ε", "η", "all certified", "false certificate", "bound under the truth"]
    fill(page, "validity", table(header, rows))
