"""The two figures of gradient filtering."""

from matplotlib.figure import Figure

STYLES = {
    "alone": {"color": "#555555", "marker": "o"},
    "one global model": {"color": "#999999", "marker": "s", "linestyle": ":"},
    "all-for-all": {"color": "#0072b2", "marker": "o"},
    "all-for-one": {"color": "#d55e00", "marker": "x", "linestyle": "--"},
}
TITLES = {
    "clusters": "clusters: 4 groups of 25 sites, distances estimated",
    "bernoulli": "bernoulli: 100 means, distances known",
}


def plot_errors(curves, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (scenario, methods) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        for method, errors in methods.items():
            axes.loglog(list(errors), list(errors.values()), label=method, **STYLES[method])
        axes.set_title(TITLES[scenario], fontsize=10)
        axes.set(xlabel="samples per site", ylabel="excess squared error")
        axes.set_xticks(list(errors), list(errors))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


def plot_speed_ups(speed_ups, path):
    figure = Figure(figsize=(5, 3.6), layout="constrained")
    axes, sizes = figure.subplots(), [1, *speed_ups]
    axes.plot(sizes, sizes, color="#999999", linestyle="--", label="the paper's limit")
    axes.plot(
        list(speed_ups), list(speed_ups.values()), label="all-for-all", **STYLES["all-for-all"]
    )
    axes.set(xlabel="neighbours, the site included", ylabel="times fewer samples than alone")
    axes.set_xticks(sizes)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)
