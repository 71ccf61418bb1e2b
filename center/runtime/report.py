"""Completes a finished job's report with its measured traffic, and the tables that changed."""

from collections.abc import Mapping

from copac.center.runtime.blackboard import Blackboard
from copac.center.runtime.store import Store, TrafficTotal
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


def add_traffic(report: pb.Report, board: Blackboard, store: Store) -> None:
    """Adds what the meter counted: in all, and by site, round and step."""
    report.job = board.job
    report.round_trips = board.round_trips
    report.started = store.times(board.job).started
    (total,) = store.traffic(board.job, by=["job"])
    report.traffic.CopyFrom(total.traffic)
    report.seconds = total.until - report.started
    steps = store.traffic(board.job, by=["round", "step"])
    _add_sites(report, board, store)
    _add_rounds(report, steps, store)
    _add_progress(report, steps, board.history)


def _add_sites(report: pb.Report, board: Blackboard, store: Store) -> None:
    """Gives every member a line, in order, whatever the kind of job had to say of it."""
    traffic = {total.site: total.traffic for total in store.traffic(board.job, by=["site"])}
    reported = {site.name: site.SerializeToString() for site in report.sites}
    del report.sites[:]
    for name, hello in board.hellos.items():
        site = report.sites.add(name=name, rows=hello.rows, noise=hello.noise)
        site.MergeFromString(reported.get(name, b""))
        site.rows -= min(site.unlabelled_rows, site.rows)
        site.share_rows = str(hello.share_rows) if hello.HasField("share_rows") else "all"
        site.traffic.CopyFrom(traffic.get(name, pb.Traffic()))
        site.outcome.SetInParent()
        if name in board.lost:
            site.lost = True
            site.outcome.reason = f"dropped from the job, as {board.lost[name]}"


def _add_rounds(report: pb.Report, steps: list[TrafficTotal], store: Store) -> None:
    """Gives each round its time and its traffic, also by site and by step."""
    began = report.started
    for total in store.traffic(report.job, by=["round"]):
        while len(report.rounds) <= total.round:
            report.rounds.add(round=len(report.rounds), traffic=pb.Traffic())
        round_ = report.rounds[total.round]
        round_.traffic.CopyFrom(total.traffic)
        round_.seconds = total.until - began
        began = total.until
    for total in store.traffic(report.job, by=["round", "site"]):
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
