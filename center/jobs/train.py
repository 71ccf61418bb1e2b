"""The course of every job: consent, a schema, the strategy, and each site's outcome."""

import math
from collections.abc import Mapping
from dataclasses import replace

from copac.center import registry
from copac.center.job import BudgetSpentError, Job, Member, SiteLostError
from copac.center.jobs.agreement import agree, check_offer
from copac.center.jobs.cost import paper_cost
from copac.center.runtime.blackboard import Blackboard
from copac.common import pb
from copac.common.data.schema import MISSING
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_to_wire
from copac.common.settings import Settings

OUTCOME_BYTES = 800  # kept back from the budget for each site's last exchange
CLASS_BYTES = 24


async def run_training(
    board: Blackboard, settings: Settings, hellos: Mapping[str, pb.Hello]
) -> tuple[Job, dict[str, pb.Outcome]]:
    check_consent(settings, hellos)
    try:
        job = await set_up(board, settings, hellos)
    except BudgetSpentError:
        raise InputError(
            f"--max-bytes {settings.max_bytes} does not cover agreeing on the columns and "
            "reporting back; raise it"
        ) from None
    if settings.constants == "paper":
        board.estimate = paper_cost(job)
        job.notes.append(board.estimate)
    strategy = registry.STRATEGIES[settings.strategy]
    try:
        await run_strategy(job, board, strategy)
    except BudgetSpentError:
        job.notes.append(f"Learning stopped early to stay within --max-bytes {settings.max_bytes}.")
        board.budget.left = 0
    # Learners also stop by themselves, a little short of the budget.
    spent = board.budget.left < (settings.max_bytes or 0) / 10
    board.budget.left = math.inf  # what follows was reserved
    if board.round == 0:
        board.next_round()
    finish = pb.Finish(choose=strategy.sites_choose, budget_spent=spent)
    outcomes = await board.poll(finish, pb.Outcome)
    check_anyone_left(board)
    return job, outcomes


async def set_up(board: Blackboard, settings: Settings, hellos: Mapping[str, pb.Hello]) -> Job:
    sites, cuts = len(hellos), MISSING - 1
    if settings.max_bytes:
        # A cut takes about ten bytes, up and down; the grid gets a sixth of the budget.
        columns = sum(hello.columns for hello in hellos.values())
        cuts = min(cuts, max(7, settings.max_bytes // (60 * max(columns, 1))))
    board.budget.reserve(OUTCOME_BYTES * sites)
    start = pb.Start(
        settings=settings_to_wire(replace(settings, distances=None)),
        sites=sites,
        cuts=min(cuts, max(31, 4096 // sites)),  # many coarse offers make one fine grid
    )
    offers = await board.poll(start, pb.Offer, check_offer)
    check_anyone_left(board)
    schema, notes = agree(offers, settings.task, cuts)
    noisy = [site for site in offers if hellos[site].noise]
    if noisy and len(schema.classes) != 2:
        found = f"{len(schema.classes)} classes" if schema.classes else "none"
        raise InputError(f"--noise at {joined(noisy)} needs a label with two classes, not {found}")
    board.budget.reserve(sites * sum(CLASS_BYTES + len(name.encode()) for name in schema.classes))
    board.tell(pb.Agree(schema=schema.wire), offers)
    members = {site: Member(hellos[site], offer) for site, offer in offers.items()}
    job = Job(board, settings, schema, members)
    job.notes += notes
    return job


async def run_strategy(job: Job, board: Blackboard, strategy: registry.Strategy) -> None:
    waiting = board.sites
    while waiting:
        try:
            return await strategy.run(job, waiting)
        except SiteLostError:
            waiting = [site for site in board.sites if site not in job.passed]
            board.tell(pb.Restart(), waiting)
    return None


def check_consent(settings: Settings, hellos: Mapping[str, pb.Hello]) -> None:
    if not registry.sends_rows(settings):
        return
    if closed := [s for s, h in hellos.items() if h.HasField("share_rows") and not h.share_rows]:
        raise InputError(
            f"--learner {settings.learner} sends rows, and these sites share none: "
            f"{joined(closed, 50)}. Give each --share-rows N (or all), or use --learner relay, "
            "which sends no row"
        )
    private = [site for site, hello in hellos.items() if not hello.share_with_everyone]
    if settings.fit_at == "players" and private:
        raise InputError(
            "--fit-at players shows rows to every site, and these sites show theirs to the center "
            f"alone: {joined(private, 50)}. Give each --share-with everyone, or use --fit-at center"
        )


def check_anyone_left(board: Blackboard) -> None:
    if not board.sites:
        reasons = [f"{site}, as {reason}" for site, reason in board.lost.items()]
        raise CopacError(f"every site was lost: {joined(reasons, 4)}")
