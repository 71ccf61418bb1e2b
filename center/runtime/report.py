"""Completes a finished job's report with its measured traffic, and the tables that changed."""

from collections.abc import Mapping
from itertools import accumulate

from copac.center.runtime.blackboard import Blackboard
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.phrases import joined


def note_changed_tables(report: pb.Report, hellos: Mapping[str, pb.Hello], store: Store) -> None:
    """Names the sites whose table differs from the one in the last job that they finished."""
    changed = []
    for site, now in hellos.items():
        then = store.latest_hello(site) or now
        if then.rows != now.rows:
            changed.append(f"{site} (from {then.rows:,} to {now.rows:,} rows)")
        elif then.protocol == now.protocol and then.fingerprint != now.fingerprint:
            changed.append(site)  # another protocol version takes its digest differently
    if changed:
        report.notes.append(
            f"The table or site options changed since the last job at {joined(changed, 50)}."
        )


def add_traffic(report: pb.Report, board: Blackboard, store: Store) -> pb.Report:
    """Gives every member a line too, whatever the kind of job had to say of it."""
    report.job, report.round_trips = board.job, board.round_trips
    traffic = {tally.key[0]: tally.traffic for tally in store.tallies(board.job, "site")}
    found = {site.name: site.SerializeToString() for site in report.sites}
    del report.sites[:]
    for name, hello in board.hellos.items():
        site = report.sites.add(name=name, rows=hello.rows, noise=hello.noise)
        site.MergeFromString(found.get(name, b""))
        site.share_rows = str(hello.share_rows) if hello.HasField("share_rows") else "all"
        site.traffic.CopyFrom(traffic.get(name, pb.Traffic()))
        site.outcome.SetInParent()
        if name in board.lost:
            site.lost, site.outcome.reason = True, f"dropped from the job, as {board.lost[name]}"
    add_rounds(report, store, board.history)
    return report


def add_rounds(report: pb.Report, store: Store, history: list[pb.Progress]) -> None:
    (total,) = store.tallies(report.job, "job")
    report.started = clock = store.times(report.job).started
    report.traffic.CopyFrom(total.traffic)
    report.seconds = total.until - clock
    for tally in store.tallies(report.job, "round"):
        while len(report.rounds) <= int(tally.key[0]):
            report.rounds.add(round=len(report.rounds), traffic=pb.Traffic())
        round_ = report.rounds[int(tally.key[0])]
        round_.traffic.CopyFrom(tally.traffic)
        round_.seconds, clock = tally.until - clock, tally.until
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
