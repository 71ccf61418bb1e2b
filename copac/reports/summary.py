"""What a model is good for, in the sentences that lead the terminal's report and the page."""

from typing import Any

from copac.common.phrases import counted
from copac.reports.data import Report
from copac.reports.numbers import at_least, bound, exact, figure, interval, percent, size

GUESSING = "always guessing"


def headline(report: Report) -> str:
    """Never presents as a success a model that does no better than a constant guess."""
    sites, skill = list(report["sites"].values()), report["skill"]
    if seen := [site for site in sites if site.get("trained_on")]:
        rows = f"Rows {where(seen, sites) or 'of this table'}"
        return f"{rows} trained this model, so these figures are too hopeful"
    if skill == "in doubt":
        return "Some rows may not be independent, so the figures over all sites have no interval"
    if report["classes"]:
        error, baseline = report["error"], report["baseline_error"]
    else:
        error, baseline = (report["metrics"]["rmse"] or {}).get("value"), report["baseline_error"]
    known = None not in (error, baseline)
    lower = known and error < baseline
    short = f"is {'not shown to be' if lower else 'no'} better than {GUESSING}"
    if skill == "no better than guessing" or (skill is None and known and not lower):
        return f"The model {short} the {'commonest class' if report['classes'] else 'mean'}"
    if flagging := [site for site in sites if site["threshold"] is not None]:
        wanted = exact(flagging[0]["sensitivity_bound"])
        return f"The model flags at least {wanted} of events {where(flagging, sites)}".strip()
    if skill == "ranks risk only":
        auc = f" (AUC {auc['value']:.2f})" if (auc := report["metrics"]["auc"]) else ""
        return f"The model ranks risk{auc}, but its error {short}"
    if report["settings"].get("epsilon") and not unimpressive(sites):
        return certified(report)
    if known:
        if report["classes"]:
            return (
                f"The model errs on {percent(error)}, where {GUESSING} errs on {percent(baseline)}"
            )
        off = f"Predictions are typically off by {figure(error)}"
        return f"{off}, where the mean is off by {figure(baseline)}"
    if any(site["error_bound"] is not None for site in sites):
        return highest_bound(sites).capitalize()
    if scores := [site["rmse"] for site in sites if site["rmse"] is not None]:
        mean = figure(sum(scores) / len(scores))
        return f"Predictions are typically off by {mean} at the average site"
    if report["kind"] == "evaluate":
        return "The sites have too few rows to show how the model does"
    return "The models are trained, but their error is not known"


def lead(report: Report) -> list[str]:
    """The sentences under the headline."""
    sites, settings, lines = list(report["sites"].values()), report["settings"], []
    confidence = f"With {exact(1 - settings['delta'])} confidence"
    if unsure := [s for s in sites if s.get("trained_on", False) is None and not s["lost"]]:
        rows = f"the rows {where(unsure, sites)}".strip()
        lines.append(f"It is not known whether {rows} trained the model, which would flatter it")
    if weak := unimpressive(sites):
        lines.append(
            f"The bound on error is no better than {GUESSING} {where(weak, sites)}".strip()
        )
    if any(site["error_bound"] is not None for site in sites):
        noisy = ", against the recorded labels" * any(site["noise"] for site in sites)
        lines.append(f"{confidence}, {highest_bound(sites)}{noisy}")
    if settings.get("epsilon") and certified(report) != headline(report):
        lines.append(certified(report) + f", which {GUESSING} may meet too" * bool(weak))
    if wanted := settings.get("sensitivity"):
        lines.append(specificity(sites, wanted, confidence))
    if covered := [site for site in sites if site["margin"] is not None]:
        share, place = exact(covered[0]["coverage_bound"]), where(covered, sites)
        lines.append(f"{confidence}, `low` and `high` cover {share} of new rows {place}".strip())
    if report["held_out_rows"]:
        lines.append(overall(report))
    elif report["metrics_reason"]:
        lines.append(f"There are no figures over all sites: {unmeasured(report)}")
    if report["cut_short"]:
        budget = size(settings["max_bytes"])
        lines.append(f"The budget of {budget} cut learning short, so more may give a better model")
    return [f"{line}." for line in lines]


def unmeasured(report: Report) -> str:
    """Why there are no figures: the sites' own reason, if none measured and all give the same."""
    sites = report["sites"].values()
    first, *others = {s["reason"] if s["error"] is s["rmse"] is None else None for s in sites}
    return str(first if first and not others else report["metrics_reason"]).rstrip(".")


def overall(report: Report) -> str:
    metrics, rows = report["metrics"], counted(report["held_out_rows"], "row")
    start = f"On {rows} held out" if report["kind"] == "train" else f"On {rows}"
    if not report["classes"]:
        found = [f"the RMSE for {report['label']} is {interval(metrics['rmse'])}"]
        found.append(f"{GUESSING} a site's mean gives {figure(report['baseline_error'])}")
        return f"{start}, {'; '.join(found)}"
    if metrics["auc"]:
        first = (
            f"the AUC for {report['label']} = {report['positive']} is {interval(metrics['auc'])}"
        )
    else:
        first = f"the log loss for {report['label']} is {interval(metrics['log_loss'])}"
    guess = report["baseline_error"]
    rest = (
        "" if guess is None else f"; {GUESSING} a site's commonest class errs on {percent(guess)}"
    )
    return f"{start}, {first}, and the error is {percent(report['error'])}{rest}"


def specificity(sites: list[dict[str, Any]], wanted: float, confidence: str) -> str:
    flagging = [site for site in sites if site["threshold"] is not None]
    if not flagging:
        return f"No site has the events to guarantee a sensitivity of {exact(wanted)}"
    found = [site["specificity_bound"] for site in flagging]
    spared = "" if None in found else f" and specificity at least {at_least(min(found))}"
    promise = f"sensitivity is at least {exact(wanted)}{spared}"
    return f"{confidence}, {promise} {where(flagging, sites)}".strip()


def certified(report: Report) -> str:
    sites = report["sites"].values()
    count = sum(bool(site["certified"]) for site in sites)
    if count == len(sites):
        who = "The site is" if count == 1 else "Every site is"
    elif count:
        who = f"{count:,} of {len(sites):,} sites {'is' if count == 1 else 'are'}"
    else:
        who = "No site is"
    labels = " on true labels" * any(site["noise"] for site in sites)
    return f"{who} certified at an error of {exact(report['settings']['epsilon'])} or less{labels}"


def highest_bound(sites: list[dict[str, Any]]) -> str:
    bounded = [site for site in sites if site["error_bound"] is not None]
    highest = bound(max(site["error_bound"] for site in bounded))
    return f"error is at most {highest} {where(bounded, sites)}".strip()


def unimpressive(sites: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [site for site in sites if site["beats_guessing"] is False]


def where(some: list[dict[str, Any]], sites: list[dict[str, Any]]) -> str:
    if len(some) < len(sites):
        return f"at {len(some):,} of {len(sites):,} sites"
    return "at every site" if len(sites) > 1 else ""


def helped(report: Report) -> str | None:
    """Whether working together helped, by paired losses; None if that was not measured."""
    verdicts = [site["together"] for site in report["sites"].values() if site["together"]]
    if learned_alone(report) or not (verdicts or report["gain"]):
        return None
    loss, sentences = "log loss" if report["classes"] else "squared error", []
    if gain := report["gain"]:
        answer = {"better": "Yes", "worse": "No", "the same": "No"}.get(report["together"])
        sentences.append(
            f"{answer or 'Cannot tell'}: over all sites, the gain in {loss} on learning alone "
            f"is {interval(gain)}."
        )
    phrases = {
        "better": "{} did better together",
        "worse": "{} did worse together",
        "the same": "{} kept the model of its own rows",
        "cannot tell": "the rows cannot tell at {}",
    }
    counts = ((verdicts.count(verdict), phrase) for verdict, phrase in phrases.items())
    if found := "; ".join(phrase.format(counted(n, "site")) for n, phrase in counts if n):
        sentences.append(f"{found[0].upper()}{found[1:]}.")
    return " ".join(sentences)


def learned_alone(report: Report) -> bool:
    return report["settings"].get("strategy", "local") == "local" or len(report["sites"]) == 1
