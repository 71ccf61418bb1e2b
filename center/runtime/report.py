"""Puts a finished job's outcomes and its measured traffic into one report."""

from collections.abc import Mapping
from itertools import accumulate

from copac.center.job import Job
from copac.center.runtime.blackboard import Blackboard
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.protocol.convert import settings_to_wire


def build_report(
    job_id: str, job: Job, board: Blackboard, outcomes: Mapping[str, pb.Outcome], store: Store
) -> pb.Report:
    report = pb.Report(
        job=job_id,
        settings=settings_to_wire(job.settings),
        columns=[column.name for column in job.schema.columns],
        classes=job.schema.classes,
        distances=job.distances,
        notes=list(dict.fromkeys(job.notes)),
    )
    traffic = {tally.key[0]: tally.traffic for tally in store.tallies(job_id, "site")}
    for name, hello in store.members(job_id).items():
        offer = job.members[name].offer if name in job.members else pb.Offer()
        report.sites.add(
            name=name,
            rows=hello.rows,
            outcome=outcomes[name] if name in outcomes else lost(job, board.lost[name]),
            traffic=traffic.get(name, pb.Traffic()),
            lost=name not in outcomes,
            withheld=offer.withheld,
            unlabelled_rows=offer.unlabelled_rows,
            noise=hello.noise,
            neighbours=job.neighbours.get(name, ()),
        )
    add_rounds(report, store, board.history)
    for name, outcome in outcomes.items():
        if outcome.certified:
            report.rounds[job.passed.get(name, board.round)].passed.append(name)
    return report


def lost(job: Job, reason: str) -> pb.Outcome:
    certified = None if job.settings.epsilon is None else False
    return pb.Outcome(certified=certified, reason=f"dropped from the job, as {reason}")


def add_rounds(report: pb.Report, store: Store, history: list[pb.Progress]) -> None:
    (total,) = store.tallies(report.job, "job")
    clock = store.started(report.job)
    report.traffic.CopyFrom(total.traffic)
    report.seconds = total.until - clock
    for tally in store.tallies(report.job, "round"):
        while len(report.rounds) <= int(tally.key[0]):
            report.rounds.add(round=len(report.rounds), traffic=pb.Traffic())
        report.rounds[-1].traffic.CopyFrom(tally.traffic)
        report.rounds[-1].seconds, clock = tally.until - clock, tally.until
    for tally in store.tallies(report.job, "round, site"):
        report.rounds[int(tally.key[0])].by_site.add(name=tally.key[1], traffic=tally.traffic)
    steps = store.tallies(report.job, "round, step")
    for tally in steps:
        round_ = report.rounds[int(tally.key[0])]
        round_.steps = int(tally.key[1])
        round_.by_step.add(step=round_.steps, traffic=tally.traffic)
    sizes = accumulate(tally.traffic.bytes_up + tally.traffic.bytes_down for tally in steps)
    sent_by = dict(zip((tally.key for tally in steps), sizes, strict=True))
    sent = 0
    for point in history:
        sent = sent_by.get((point.round, point.step), sent)
        report.progress.add(round=point.round, step=point.step, error=point.error, bytes=sent)
