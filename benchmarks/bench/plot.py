"""The plot of error against bytes."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.bench.figures import Results
from copac.reports.numbers import size

NAMES = {
    "copac": "copac",
    "exact": "copac, exact",
    "trees": "copac, exact trees",
    "xgboost": "Federated XGBoost",
    "xgboost-16": "Federated XGBoost, 16 bins",
    "flower": "Flower, XGBoost bagging",
    "rows": "Sending every row",
    "alone": "Each site alone",
}
OURS, THEIRS, FAINT = "#17707e", "#5a676b", "#e0e3df"


def plot(results: Results, path: Path) -> None:
    costs = {name: results.methods[name].cost for name in NAMES if name in results.methods}
    costs.pop("trees", None)  # its label would cover the default's
    alone = costs.pop("alone").error
    errors = [alone, *(cost.error for cost in costs.values())]
    figure = Figure(figsize=(8, 4.2), dpi=160, layout="constrained")
    axes = figure.subplots()

    # Learning alone sends nothing, which a logarithmic axis can only show as a level.
    axes.axhline(alone, color=THEIRS, linestyle=(0, (4, 3)), linewidth=1)
    label = f"{NAMES['alone']}: {alone:.2%}, no bytes"
    corner = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points"}
    axes.annotate(label, (1, alone), (0, 4), ha="right", size=9, color=THEIRS, **corner)

    room = 0.35 * (max(errors) - min(errors)) or 0.01
    for name, cost in costs.items():
        ours, above = NAMES[name].startswith("copac"), name == "rows"  # which lies near copac
        colour = OURS if ours else THEIRS
        axes.plot(cost.bytes, cost.error, "o", color=colour, markersize=10 if ours else 7)
        axes.annotate(
            f"{NAMES[name]}\n{cost.error:.2%}, {size(cost.bytes)}",
            (cost.bytes, cost.error),
            (0, 9 if above else -10),
            textcoords="offset points",
            ha="center",
            va="bottom" if above else "top",
            size=10 if ours else 9,
            weight="bold" if ours else "normal",
            color=colour,
        )

    tables = results.tables
    title = f"Error against bytes: {tables.sites} sites, {tables.rows:,} rows"
    axes.set_title(title, loc="left", weight="bold", pad=12)
    axes.set(xscale="log", xlabel="TCP bytes, both ways, all sites", ylabel="Test error")
    axes.set_ylim(max(0, min(errors) - room), max(errors) + room)
    axes.margins(x=0.15)
    axes.xaxis.set_major_formatter(lambda value, _: size(value))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(which="both", length=0, colors=THEIRS, labelsize=9)
    axes.grid(color=FAINT, linewidth=0.6)
    axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Software": None})
