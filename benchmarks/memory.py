"""The peak memory and the processor time of a large site, in each kind of job.

    python -m benchmarks.memory [--rows N...] [--format csv|parquet] [--way player|command]

The site's table has 20 columns of numbers and a label, and a second site has 5,000 such rows. A
deployed player does the jobs one after another. A local command also reads the table each time.
It runs on Linux alone.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks.scale import cpu_seconds, peak_megabytes
from copac.deploy.client import Operator

COLUMNS = 20
SMALL = 5000
JOBS = ("train", "evaluate", "describe", "regression")
COPAC = (sys.executable, "-m", "copac")


class Cost(NamedTuple):
    job: str
    megabytes: float  # the peak resident memory
    seconds: float  # of processor time


def write_table(path: Path, rows: int) -> Path:
    """Writes normal numbers, and a label that a linear model cannot learn in full."""
    normal = "round(sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()), 4)"
    numbers = ", ".join(f"{normal} AS x{j}" for j in range(COLUMNS))
    risk = "1 / (1 + exp(-2 * (x0 + x1 * x2 + abs(x3) - 0.8 + x4 / 2)))"
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(f"SET enable_progress_bar = false; SELECT setseed({1 / rows})").fetchall()
        database.sql(
            f"COPY (SELECT *, if(random() < {risk}, 'yes', 'no') AS label "
            f"FROM (SELECT {numbers} FROM range({rows}))) TO '{path}'"
        )
    return path


def options_of(job: str, folder: Path, privacy: str) -> list[object]:
    own = {"describe": ["--by", "label"], "regression": ["--family", "logistic"]}
    return [*own.get(job, []), "--privacy", privacy, "--out", folder / job]


def start(stack: ExitStack, folder: Path, *arguments: object) -> subprocess.Popen[str]:
    """Starts a copac command that keeps all its files in the folder."""
    process = subprocess.Popen(
        [*COPAC, *map(str, arguments)],
        stdout=subprocess.PIPE if arguments[0] == "center" else subprocess.DEVNULL,
        stderr=stack.enter_context((folder / "log").open("a")),
        env={**os.environ, "XDG_DATA_HOME": str(folder / "data")},
        text=True,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def run(folder: Path, *arguments: object) -> tuple[float, float]:
    """Runs a command. Returns the peak of its largest process, and the time of them all."""
    with ExitStack() as stack:
        _, status, usage = os.wait4(start(stack, folder, *arguments).pid, 0)
    if status:
        raise RuntimeError((folder / "log").read_text())
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime


def by_commands(
    tables: Sequence[Path], folder: Path, jobs: Sequence[str], privacy: str
) -> Iterator[Cost]:
    for job in jobs:
        model = [folder / "train" / "shared.json"] if job == "evaluate" else []
        label = [] if job == "describe" else ["--label", "label"]
        options = options_of(job, folder, privacy)
        yield Cost(job, *run(folder, job, *model, *tables, *label, *options))


def by_player(
    tables: Sequence[Path], folder: Path, jobs: Sequence[str], privacy: str
) -> Iterator[Cost]:
    """Measures the first table's player, while it reads the table and then in each job."""
    with ExitStack() as stack:
        free = "127.0.0.1:0"
        serving = ("--listen", free, "--http", free, "--state", folder / "center")
        center = start(stack, folder, "center", *serving)
        assert center.stdout
        address = ("--center", center.stdout.readline().split()[-1])
        policy = ("--privacy", "exact", "--privacy-limit", 100, "--approve", "auto")
        large, *_ = [
            start(
                stack,
                folder,
                *("player", *address, "--name", table.stem, "--data", table, "--label", "label"),
                *("--state", folder / table.stem, *policy),
            )
            for table in tables
        ]
        spent = 0.0

        def cost(job: str) -> Cost:
            nonlocal spent
            before, spent = spent, cpu_seconds(large.pid)
            peak = peak_megabytes(large.pid)
            Path(f"/proc/{large.pid}/clear_refs").write_text("5")  # which starts a new peak
            return Cost(job, peak, spent - before)

        while len(asyncio.run(Operator(address[1]).status()).players) < len(tables):
            if large.poll() is not None:
                raise RuntimeError((folder / "log").read_text())
            time.sleep(0.2)
        yield cost("reading")
        for job in jobs:
            model = ["--model-file", folder / "train" / "shared.json"] if job == "evaluate" else []
            options = [*model, *options_of(job, folder, privacy)]
            run(folder, "run", *address, "--sites", len(tables), "--kind", job, *options)
            yield cost(job)


WAYS = {"player": by_player, "command": by_commands}


def measure(
    rows: int, suffix: str, way: str, jobs: Sequence[str] = JOBS, privacy: str = "standard"
) -> Iterator[Cost]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sizes = {"large": rows, "small": SMALL}
        tables = [write_table(folder / f"{site}.{suffix}", size) for site, size in sizes.items()]
        yield from WAYS[way](tables, folder, jobs, privacy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 10_000_000])
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--way", choices=list(WAYS), default="player")
    parser.add_argument("--jobs", choices=JOBS, nargs="+", default=JOBS, help="train comes first")
    parser.add_argument("--privacy", default="standard")
    given = parser.parse_args()
    for rows in given.rows:
        for cost in measure(rows, given.format, given.way, given.jobs, given.privacy):
            print(
                f"{rows:>10,} rows  {cost.job:<10} {cost.megabytes:6.0f} MB {cost.seconds:7.1f} s "
                f"{1e6 * cost.seconds / rows:6.1f} s a million rows",
                flush=True,
            )


if __name__ == "__main__":
    main()
