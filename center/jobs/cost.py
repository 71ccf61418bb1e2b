"""What `--constants paper` will cost, said before any row is asked for."""

from copac.center.job import Goal, Job
from copac.center.learners.sizes import row_bytes, sample_size, sizes_for
from copac.center.methods import STRATEGIES, training_plan
from copac.common.phrases import counted
from copac.common.protocol.plan import sends_rows
from copac.common.stats.bounds import rows_to_tell
from copac.common.stats.schedule import paper_schedule


def paper_cost(job: Job) -> str:
    """Returns a sentence on the most rounds, rows and bytes that the job may take."""
    settings = job.settings
    sites = len(job.members)
    paper = paper_schedule(settings, sites)
    assert settings.epsilon is not None
    goal = Goal(paper.learn_to, paper.delta)
    noise = max(member.noise for member in job.members.values())
    # A centralized job tests on the certificate rows once, at its end.
    risk = settings.delta if settings.strategy == "centralized" else paper.delta
    tested = rows_to_tell(settings.epsilon, noise, risk / sites)
    if sends_rows(training_plan(settings)):
        sizes = sizes_for(job, job.sites.uniform(), goal)
        size = sizes.most_sent * row_bytes(job.schema)
        work = f"{sizes.rows:,} rows and sends up to {sizes.most_sent:,} of them ({size:,} bytes)"
    else:
        where = "" if STRATEGIES[settings.strategy].uses_learner else " at each site"
        work = f"{sample_size(job, goal, noise):,} rows{where} and sends none"
    return (
        f"--constants paper runs up to {counted(paper.rounds, 'round')}. Each "
        f"trains on {work}, and a test reads up to {tested:,} rows at each site. "
        "A smaller table gives the rows that it has."
    )
