"""The `copac` command with one more strategy, whose steps compute nothing.

The steps still take the whole path: blackboard, store, meter, gRPC, player and audit log.
Run as `python -m benchmarks.bench.empty STARTS COMMAND...`; a center writes its clock to STARTS.
"""

import sys
import time
from pathlib import Path

from benchmarks.peers.plan import EMPTY_STEPS
from copac.cli import main
from copac.common import pb


def ask_nothing(record: Path) -> None:
    from copac.center.job import Job
    from copac.center.registry import strategy
    from copac.center.sites import Sites

    @strategy("empty", pb.Plan(each=["Conclude"]), sites_choose=False)
    async def empty(job: Job, sites: Sites) -> None:
        job.sites.next_round()
        starts = []
        for _ in range(EMPTY_STEPS + 1):
            job.sites.next_step()
            await sites.each(pb.Conclude(), pb.Done)
            starts.append(time.perf_counter())
        record.write_text(" ".join(map(str, starts)))


if __name__ == "__main__":
    record = Path(sys.argv.pop(1))
    if sys.argv[1] != "player":
        ask_nothing(record)
    main()
