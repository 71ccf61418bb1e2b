"""Writes the benchmark's results into the docs' page, beside the plot."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.bench.figures import Results
from benchmarks.bench.plot import NAMES, plot
from benchmarks.bench.processes import ROOT
from copac.reports.numbers import NOTHING, size

PAGE = ROOT / "docs" / "benchmarks.md"
PLOT = "error-vs-bytes.png"
BEGIN, END = "<!-- `make bench` writes from here -->", "<!-- to here -->"


def write(results: Results, out: Path) -> str:
    """Returns the part of the page that it rewrote."""
    text = "\n\n".join(
        [setting(results), methods(results), linked(results), empty(results), ratios(results)]
    )
    before, _, rest = PAGE.read_text().partition(BEGIN)
    out.mkdir(parents=True, exist_ok=True)
    (out / PAGE.name).write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{rest.partition(END)[2]}")
    plot(results, out / PLOT)
    return text


def setting(results: Results) -> str:
    tables, runs = results.tables, results.repeat
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{results.name}: {tables.sites} sites, {tables.rows:,} training rows in all, "
        f"{tables.columns} columns and {tables.classes} classes.\n"
        f"Measured on {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else os.uname().machine}. "
        f"Each time is {f'the median of {runs} runs' if runs > 1 else 'from one run'}."
    )


def methods(results: Results) -> str:
    names = NAMES | {"larger": f"copac, on a table of {results.larger_rows:,} training rows"}
    header = ["Method", "Test error", "TCP bytes", "Rows sent", "Launch to models"]
    rows = [
        [
            names[name],
            f"{figures.cost.error:.2%}",
            size(figures.cost.bytes),
            f"{figures.cost.rows_sent:,}",
            f"{figures.seconds:.1f} s",
            size(figures.cost.site_memory),
            size(figures.cost.center_memory) if figures.cost.center_memory else NOTHING,
        ]
        for name, figures in results.methods.items()
    ]
    rows.append(["Tuned LightGBM, on the pooled rows", f"{results.tuned:.2%}", *[NOTHING] * 5])
    return table([*header, "Memory of a site", "Memory of the center"], rows)


def linked(results: Results) -> str:
    rows = [
        [NAMES[name], str(results.methods[name].cost.round_trips or NOTHING), f"{seconds:.1f} s"]
        for name, seconds in results.linked.items()
    ]
    return table(
        ["With a 50 ms round trip and 100 Mbit/s", "Round trips", "Launch to models"], rows
    )


def empty(results: Results) -> str:
    names = {"copac": "copac, with its table loaded", "flower": "Flower, with no table or model"}
    rows = [
        [names[name], f"{1000 * step.seconds:.1f} ms", size(step.site_memory)]
        for name, step in results.empty.items()
    ]
    return table(["An empty step", "Time", "Memory of a site"], rows)


def ratios(results: Results) -> str:
    ours, others = results.methods["copac"], results.methods
    cost, xgboost = ours.cost, others["xgboost"]
    step, round_ = results.empty["copac"], results.empty["flower"]
    pairs = {
        "Bytes, against federated XGBoost": (cost.bytes, xgboost.cost.bytes),
        "Bytes, against the same with 16 bins": (cost.bytes, others["xgboost-16"].cost.bytes),
        "Bytes, against the compressed rows alone": (cost.bytes, others["rows"].cost.bytes_up),
        "Test error, against sending every row": (cost.error, others["rows"].cost.error),
        "Test error, against each site alone": (cost.error, others["alone"].cost.error),
        "Launch to models, against federated XGBoost": (ours.seconds, xgboost.seconds),
        "The same for exact trees, against 16 bins": (
            others["trees"].seconds,
            others["xgboost-16"].seconds,
        ),
        "Over the link, against 16 bins": (results.linked["copac"], results.linked["xgboost-16"]),
        "An empty step, against Flower's empty round": (step.seconds, round_.seconds),
        "Memory of a site, against federated XGBoost": (cost.site_memory, xgboost.cost.site_memory),
    }
    if flower := others.get("flower"):
        pairs["Memory of a site, against Flower"] = (cost.site_memory, flower.cost.site_memory)
    if larger := others.get("larger"):
        rows = f"on {results.larger_rows / results.tables.rows:.0f} times the rows"
        pairs[f"Time {rows}, against its own"] = (larger.seconds, ours.seconds)
        pairs[f"Bytes {rows}, against its own"] = (larger.cost.bytes, cost.bytes)
    return table(
        ["copac's figure", "Ratio"], ([what, ratio(*pair)] for what, pair in pairs.items())
    )


def ratio(ours: float, theirs: float) -> str:
    if not theirs:
        return NOTHING
    return f"1/{theirs / ours:,.0f}" if 0 < ours < theirs / 10 else f"{ours / theirs:.2f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
