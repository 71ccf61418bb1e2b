"""Runs copac beside its peers and two baselines, and writes the docs' tables and plot.

    python -m benchmarks.bench [FOLDER]

FOLDER holds train/SITE.csv and test/SITE.csv. Without it, the benchmark generates its table.
"""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import TypeAlias

from benchmarks.bench import page, rivals
from benchmarks.bench.contender import Copac
from benchmarks.bench.figures import Empty, Figures, Results
from benchmarks.bench.processes import ROOT
from benchmarks.bench.rivals import Peer
from benchmarks.bench.tables import Encoded, Tables, encode, generate
from benchmarks.cases import read_case
from benchmarks.tuned import tuned
from copac.common.errors import CopacError

Fresh: TypeAlias = Callable[[], Path]


def peers(tables: Encoded) -> dict[str, Peer]:
    federated = partial(Peer, tables, "xgboost", "federated_server", "federated_site")
    methods = {
        "xgboost": federated(),
        "xgboost-16": federated(bins=16),
        "flower": Peer(tables, "flower", "bagging_server", "bagging_site"),
        "rows": Peer(tables, "xgboost", "rows_server", "rows_site"),
        "alone": Peer(tables, "xgboost", None, "alone"),
    }
    if tables.classes > 2:
        del methods["flower"]  # its bagging files every tree under the first class
    return methods


def measure(methods: dict[str, Copac | Peer], fresh: Fresh, repeat: int) -> dict[str, Figures]:
    costs = {}
    for name, method in methods.items():
        costs[name] = cost = method.cost(fresh())
        print(f"{name}: error {cost.error:.2%}, {cost.bytes:,} bytes", file=sys.stderr)
    print("Timing each method", file=sys.stderr)
    # Taking turns spreads a busy spell of the machine over all methods.
    turns = [{name: m.seconds(fresh()) for name, m in methods.items()} for _ in range(repeat)]
    return {name: Figures(costs[name], median(turn[name] for turn in turns)) for name in methods}


def measure_empty(methods: dict[str, Copac | Peer], fresh: Fresh, repeat: int) -> dict[str, Empty]:
    print("Timing empty steps", file=sys.stderr)
    turns = [{name: m.empty(fresh(), False) for name, m in methods.items()} for _ in range(repeat)]
    return {
        name: Empty(
            median(turn[name].seconds for turn in turns), method.empty(fresh(), True).site_memory
        )
        for name, method in methods.items()
    }


def run(args: argparse.Namespace, work: Path) -> Results:
    def fresh() -> Path:
        return Path(mkdtemp(dir=work))

    if args.folder:
        tables = Tables(args.folder.resolve(), args.label)
        larger = args.larger and Tables(args.larger.resolve(), args.label)
    else:
        tables, larger = generate(fresh(), args.rows), generate(fresh(), 10 * args.rows)
    encoded, copac = encode(tables, fresh()), Copac(tables)
    methods: dict[str, Copac | Peer] = {
        "copac": copac,
        "exact": Copac(tables, ("--privacy", "exact")),
        "trees": Copac(tables, ("--privacy", "exact", "--model", "trees")),
        **peers(encoded),
    }
    if larger:
        methods["larger"] = Copac(larger)
    flower = Peer(encoded, "flower", "empty_server", "empty_site")
    return Results(
        name=f"`{args.folder.resolve().name}`" if args.folder else "A generated table",
        tables=encoded,
        methods=measure(methods, fresh, args.repeat),
        empty=measure_empty({"copac": copac, "flower": flower}, fresh, args.repeat),
        linked={name: methods[name].linked(fresh()) for name in ("copac", "exact", "xgboost-16")},
        tuned=tuned(*read_case(tables.folder), tables.label).error,
        larger_rows=sum(len(larger.read(file)) for file in larger.files("train")) if larger else 0,
        repeat=args.repeat,
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--label", default="label", help="the label column of FOLDER's tables")
    parser.add_argument("--larger", type=Path, help="a folder like FOLDER, with more rows")
    parser.add_argument("--rows", type=positive, default=57_000, help="of the generated table")
    parser.add_argument("--repeat", type=positive, default=3, help="timed runs of each method")
    parser.add_argument("--out", type=Path, default=ROOT / "docs", help="for the page and plot")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.larger and not args.folder:
        parser.error("--larger needs FOLDER")
    if not args.isolated:
        rivals.install()
        again = (sys.executable, "-m", "benchmarks.bench", "--isolated", *sys.argv[1:])
        os.execvp("unshare", rivals.isolated(*again))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no peer is left running
    os.environ.pop("OMP_NUM_THREADS", None)  # it would hold back the peers alone
    with TemporaryDirectory() as work:
        print(page.write(run(args, Path(work)), args.out))


if __name__ == "__main__":
    try:
        main()
    except CopacError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
