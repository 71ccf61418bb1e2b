"""The simulator's command."""

from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from copac.cli.options import Given, Out, options_for
from copac.common.settings.options import within
from copac.common.settings.train import TrainSettings

SCENARIOS = "halfspaces, outlier, long-servedio, thresholds, clusters or bernoulli."


@options_for(TrainSettings)
def simulate(
    scenario: Annotated[str, Argument(metavar="SCENARIO", help=SCENARIOS)],
    out: Out,
    job: Given,
    sites: Annotated[int | None, Option(metavar="K", help="How many sites.")] = None,
    dim: Annotated[int | None, Option(metavar="D", help="How many features.")] = None,
    repeat: Annotated[int, Option(metavar="N", help="Run so many seeds, from --seed up.")] = 1,
    noise: Annotated[
        float, Option(metavar="ETA", help="Flip labels at this rate, which the sites declare.")
    ] = 0.0,
) -> None:
    """Run a job on simulated sites, and compare its bounds with the true errors.

    \b
    Example:
      copac simulate halfspaces --learner adaboost --epsilon 0.05 --repeat 5 --out out
    """
    from copac.reports import terminal
    from copac.reports.data import exit_status
    from copac.reports.progress import progress
    from copac.result import writing_to
    from copac.simulation import repeats, run

    within("--repeat", repeat, 1, 100_000)
    with writing_to(out):  # fail now, not after the work
        pass
    first_seed = job.pop("seed", 0)
    with progress() as show:
        run_job = partial(run.simulate, scenario, sites=sites, dim=dim, noise=noise, on_status=show)
        first = run_job(seed=first_seed, **job)
        jobs = [repeats.brief(first.report)]
        for seed in range(first_seed + 1, first_seed + repeat):
            jobs.append(repeats.brief(run_job(seed=seed, **job).report))
    first.report.update(repeats=jobs, summary=repeats.summary(jobs))
    first.save(out)
    terminal.print_report(first.report)
    print(repeats.in_words(jobs))
    print(f"Open {out / 'report.html'} for the full report of seed {first_seed}.")
    raise Exit(max(map(exit_status, jobs)))
