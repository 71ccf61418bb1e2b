"""Completes a finished job's report with its measured traffic, and the tables that changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from copac.center.runtime.blackboard import Blackboard, StageStart
from copac.center.runtime.pacing import then_pause
from copac.center.runtime.store import ALL_ROUNDS, Store, TrafficTotal
from copac.common import pb
from copac.common.phrases import joined


def note_changed_tables(report: pb.Report, hellos: Mapping[str, pb.Hello], store: Store) -> None:
    """Names the sites whose table differs from the one in the last job that they finished."""
    changed = []
    for site, now in hellos.items():
        before = store.latest_hello(site)
        if before is None:
            continue
        if before.rows != now.rows:
            changed.append(f"{site} (from {before.rows:,} to {now.rows:,} rows)")
        elif before.protocol == now.protocol and before.fingerprint != now.fingerprint:
            changed.append(site)  # another protocol version takes its digest differently
    if changed:
        report.notes.append(
            f"The table or site options changed since the last job at {joined(changed, 50)}."
        )


@dataclass(frozen=True)
class Stretch:
    """The part of a job that a report is about: all of it, or one stage."""

    rounds: range
    round_trips: int
    started: float
    hellos: Mapping[str, pb.Hello]
    lost: Mapping[str, str]


async def add_traffic(report: pb.Report, board: Blackboard, store: Store) -> None:
    """Adds what the meter counted: in all, and by site, round and step."""
    started = store.times(board.job).started
    whole = Stretch(ALL_ROUNDS, board.round_trips, started, board.hellos, board.lost)
    await _add_stretch(report, whole, board, store)


async def add_stages_traffic(report: pb.Report, board: Blackboard, store: Store) -> None:
    """Adds the same to the report of each stage that finished, and so lost no site."""
    end = StageStart(0, "", board.round + 1, board.round_trips)
    finished = {n: s.report for n, s in enumerate(report.stages, 1) if s.HasField("report")}
    for start, following in pairwise([*board.stages, end]):
        if own := finished.get(start.number):
            (before,) = await _traffic(store, board.job, ["job"], range(start.round))
            stretch = Stretch(
                rounds=range(start.round, following.round),
                round_trips=following.round_trips - start.round_trips,
                started=before.until,
                hellos={site.name: board.hellos[site.name] for site in own.sites},
                lost={},
            )
            await _add_stretch(own, stretch, board, store)


async def _add_stretch(
    report: pb.Report, stretch: Stretch, board: Blackboard, store: Store
) -> None:
    report.job = board.job
    report.round_trips = stretch.round_trips
    report.started = stretch.started
    (total,) = await _traffic(store, board.job, ["job"], stretch.rounds)
    report.traffic.CopyFrom(total.traffic)
    report.seconds = total.until - report.started
    steps = await _traffic(store, board.job, ["round", "step"], stretch.rounds)
    await _add_sites(report, stretch, store)
    await _add_rounds(report, steps, stretch.rounds, store)
    history = [
        pb.Progress(round=point.round - stretch.rounds.start, step=point.step, error=point.error)
        for point in board.history
        if point.round in stretch.rounds
    ]
    _add_progress(report, steps, history)


async def _add_sites(report: pb.Report, stretch: Stretch, store: Store) -> None:
    """Gives every member a line, in order, whatever the kind of job had to say of it."""
    totals = await _traffic(store, report.job, ["site"], stretch.rounds)
    traffic = {total.site: total.traffic for total in totals}
    reported = {site.name: site.SerializeToString() for site in report.sites}
    del report.sites[:]
    for name, hello in stretch.hellos.items():
        site = report.sites.add(name=name, rows=hello.rows, noise=hello.noise)
        site.MergeFromString(reported.get(name, b""))
        site.rows -= min(site.unlabelled_rows, site.rows)
        site.share_rows = str(hello.share_rows) if hello.HasField("share_rows") else "all"
        site.traffic.CopyFrom(traffic.get(name, pb.Traffic()))
        site.outcome.SetInParent()
        if name in stretch.lost:
            site.lost = True
            site.outcome.reason = f"dropped from the job, as {stretch.lost[name]}"


async def _add_rounds(
    report: pb.Report, steps: list[TrafficTotal], rounds: range, store: Store
) -> None:
    """Gives each round its time and its traffic, also by site and by step."""
    began = report.started
    for total in await _traffic(store, report.job, ["round"], rounds):
        while len(report.rounds) <= total.round:
            report.rounds.add(round=len(report.rounds), traffic=pb.Traffic())
        round_ = report.rounds[total.round]
        round_.traffic.CopyFrom(total.traffic)
        round_.seconds = total.until - began
        began = total.until
    for total in await _traffic(store, report.job, ["round", "site"], rounds):
        report.rounds[total.round].by_site.add(name=total.site, traffic=total.traffic)
    for total in steps:
        round_ = report.rounds[total.round]
        round_.steps = total.step
        round_.by_step.add(step=total.step, traffic=total.traffic)


def _add_progress(report: pb.Report, steps: list[TrafficTotal], history: list[pb.Progress]) -> None:
    """Pairs each recorded error with the bytes that the job had sent by the end of its step."""
    sent_by_step = {}
    sent = 0
    for total in steps:
        sent += total.traffic.bytes_up + total.traffic.bytes_down
        sent_by_step[total.round, total.step] = sent
    sent = 0
    for point in history:
        sent = sent_by_step.get((point.round, point.step), sent)
        report.progress.add(round=point.round, step=point.step, error=point.error, bytes=sent)


async def _traffic(store: Store, job: str, by: list[str], rounds: range) -> list[TrafficTotal]:
    return await then_pause(lambda: store.traffic(job, by, rounds))
