"""What a model is good for, in the sentences that lead the terminal's report and the page."""

from typing import Any, TypeAlias

from copac.common.phrases import counted, joined
from copac.reports import calibration, survival
from copac.reports.data import Report, event, is_own
from copac.reports.numbers import at_least, bound, exact, figure, interval, percent, size, written

Sites: TypeAlias = list[dict[str, Any]]

ANSWERS = {"better": "Yes", "worse": "No", "the same": "No", "cannot tell": "Cannot tell"}
SITES_BY_GAIN = {
    "better": "{} did better together",
    "worse": "{} did worse together",
    "the same": "{} kept the model of its own rows",
    "cannot tell": "the rows cannot tell at {}",
}


def headline(report: Report) -> str:
    """States the main finding. A model no better than a constant guess is never a success."""
    return _caveat(report) or _finding(report)


def _caveat(report: Report) -> str | None:
    """Returns the reason, if there is one, why the figures must not be taken for a success."""
    sites = _sites(report)
    trained_on = [site for site in sites if site.get("trained_on")]
    if trained_on:
        place = _where(trained_on, sites) or " of this table"
        return f"Rows{place} trained this model, so these figures are too hopeful"
    if report["skill"] == "in doubt":
        figures = "figures" if is_own(report) else "figures over all sites"
        return f"Some rows may not be independent, so the {figures} have no interval"
    if "time" in report:
        return None
    no_better = report["skill"] == "no better than guessing"
    if report["skill"] is None and _has_both_errors(report):
        no_better = _error(report) >= report["baseline_error"]
    if no_better:
        guess = "commonest class" if report["classes"] else "mean"
        return f"The model {_no_better_than_guessing(report)} the {guess}"
    return None


def _finding(report: Report) -> str:
    """Returns the strongest thing that the job showed."""
    if "time" in report:
        return survival.finding(report)
    sites = _sites(report)
    flagging = _having("threshold", sites)
    if flagging:
        wanted = exact(flagging[0]["sensitivity_bound"])
        place = _where(flagging, sites)
        return f"The model flags at least {wanted} of rows with {event(report)}{place}"
    if report["settings"].get("sensitivity") and not report["noised"]:
        wanted = exact(report["settings"]["sensitivity"])
        who = "The site could not" if len(sites) == 1 else "No site could"
        return f"{who} set a threshold that flags {wanted} of rows with {event(report)}"
    if report["skill"] == "ranks risk only":
        auc = report["metrics"]["auc"]
        aside = f" (AUC {written(auc['value'], -2)})" if auc else ""
        return f"The model ranks risk{aside}, but its error {_no_better_than_guessing(report)}"
    if _has_verdicts(sites) and not _not_beating_guessing(sites):
        return _certified(report)
    if _has_both_errors(report):
        return _error_beside_guessing(report)
    if _having("error_bound", sites):
        return _highest_bound(sites).capitalize()
    scores = [site["rmse"] for site in _having("rmse", sites)]
    if scores:
        mean = figure(sum(scores) / len(scores))
        return f"Predictions are typically off by {mean} at the average site"
    if report["kind"] == "evaluate":
        return "The sites have too few rows to show how the model does"
    if report["noised"] and report["settings"]["holdout"]:
        return "The models are trained, but no figure of their error left the sites"
    return "The models are trained, but their error is not known"


def _error(report: Report) -> Any:
    """Returns the error over all sites, or for a quantity the RMSE, or None if it is unknown."""
    if report["classes"]:
        return report["error"]
    rmse = report["metrics"]["rmse"]
    return rmse["value"] if rmse else None


def _has_both_errors(report: Report) -> bool:
    return _error(report) is not None and report["baseline_error"] is not None


def _no_better_than_guessing(report: Report) -> str:
    if _has_both_errors(report) and _error(report) < report["baseline_error"]:
        return "is not shown to be better than always guessing"
    return "is no better than always guessing"


def _error_with_margin(report: Report) -> str:
    """Writes the error of a model of classes, with its noise if that is a point or more."""
    error = f"{_about(report)}{percent(report['error'])}"
    margin = report.get("error_margin") or 0
    return f"{error} (±{written(100 * margin, 0)} points of noise)" if margin >= 0.01 else error


def _error_beside_guessing(report: Report) -> str:
    error = _error(report)
    guess = report["baseline_error"]
    if report["classes"]:
        return (
            f"The model errs on {_error_with_margin(report)}, "
            f"where always guessing errs on {percent(guess)}"
        )
    return (
        f"Predictions are typically off by {figure(error)}, "
        f"where the mean is off by {figure(guess)}"
    )


def lead(report: Report) -> list[str]:
    """Returns the sentences under the headline."""
    lines = []
    sites = _sites(report)
    # Only an evaluation's sites have this key. It is None where the site cannot tell.
    unsure = [site for site in sites if site.get("trained_on", False) is None and not site["lost"]]
    if unsure:
        rows = f"the rows{_where(unsure, sites)}"
        lines.append(f"It is not known whether {rows} trained the model, which would flatter it")
    lines += _guarantees(report)
    if report["held_out_rows"]:
        lines.append(_overall(report))
    elif report["metrics_reason"]:
        missing = "metrics" if is_own(report) else "figures over all sites"
        lines.append(f"There are no {missing}: {_why_unmeasured(report)}")
    if report["classes"] and report["held_out_rows"]:
        lines.append(calibration.verdict(report))
    if report["cut_short"]:
        budget = size(report["settings"]["max_bytes"])
        lines.append(f"The budget of {budget} cut learning short, so more may give a better model")
    return [f"{line}." for line in lines]


def own_findings(side_by_side: Report) -> list[str]:
    """Returns what only the sites' own reports show, given a job's report with those as sites."""
    lines = [f"{line}." for line in _own_guarantees(side_by_side)]
    if _has_verdicts(_sites(side_by_side)):
        lines.insert(0, f"{_certified(side_by_side)}.")
    answer = helped(side_by_side)
    if answer:
        lines.append(f"Did working together help? {answer}")
    return lines


def _guarantees(report: Report) -> list[str]:
    """Returns a sentence for each of the job's bounds."""
    lines = []
    sites = _sites(report)
    settings = report["settings"]
    confidence = f"With {exact(1 - settings['delta'])} confidence"
    weak = _not_beating_guessing(sites)
    if weak:
        lines.append(f"The bound on error is no better than always guessing{_where(weak, sites)}")
    if _having("error_bound", sites):
        labels = ", against the recorded labels" if _has_label_noise(sites) else ""
        lines.append(f"{confidence}, {_highest_bound(sites)}{labels}")
    if _has_verdicts(sites) and _certified(report) != headline(report):
        aside = ", which always guessing may meet too" if weak else ""
        lines.append(_certified(report) + aside)
    return lines + _own_guarantees(report)


def _own_guarantees(report: Report) -> list[str]:
    """Returns a sentence for each bound that a site works out from its exact rows."""
    lines = []
    sites = _sites(report)
    settings = report["settings"]
    confidence = f"With {exact(1 - settings['delta'])} confidence"
    if settings.get("sensitivity"):
        lines.append(_sensitivity(report, confidence))
    covered = _having("margin", sites)
    if covered:
        share = exact(covered[0]["coverage_bound"])
        place = _where(covered, sites)
        lines.append(f"{confidence}, `low` and `high` cover {share} of new rows{place}")
    return lines


def _why_unmeasured(report: Report) -> str:
    """Returns the sites' own reason if none measured and all give the same, or else the job's."""
    sites = _sites(report)
    reasons = {site["reason"] for site in sites}
    measured = _having("error", sites) or _having("rmse", sites)
    reason: str = report["metrics_reason"]
    if report["noised"] and report["settings"].get("strategy") == "local":
        return "each site's model is its own, so its figures are only in its own report"
    if not measured and len(reasons) == 1:
        reason = reasons.pop() or reason
    return reason.rstrip(".")


def _overall(report: Report) -> str:
    """States the main metrics over all sites."""
    metrics = report["metrics"]
    label = report["label"]
    guess = report["baseline_error"]
    rows = _about(report) + counted(report["held_out_rows"], "row")
    if report["kind"] == "train":
        rows += " held out"
    if "time" in report:
        return survival.overall(report, rows)
    if not report["classes"]:
        return (
            f"On {rows}, the RMSE for {label} is {_if_known(metrics['rmse'])}; "
            f"always guessing a site's mean gives {figure(guess)}"
        )
    if metrics["auc"]:
        metric = f"the AUC for {event(report)} is {interval(metrics['auc'])}"
    else:
        metric = f"the log loss for {label} is {_if_known(metrics['log_loss'])}"
    sentence = f"On {rows}, {metric}, and the error is {_error_with_margin(report)}"
    if guess is not None:
        sentence += f"; always guessing a site's commonest class errs on {percent(guess)}"
    return sentence


def _if_known(estimate: dict[str, Any] | None) -> str:
    return interval(estimate) if estimate else "too noisy to give"


def _sensitivity(report: Report, confidence: str) -> str:
    sites = _sites(report)
    wanted = exact(report["settings"]["sensitivity"])
    if report["noised"]:
        return (
            f"Each site's own report says whether it could set a threshold that flags {wanted} of "
            f"rows with {event(report)}"
        )
    flagging = _having("threshold", sites)
    if not flagging:
        who = "The site" if len(sites) == 1 else "Every site"
        return f"{who} missed the target of {wanted} sensitivity for {event(report)}"
    promise = f"sensitivity for {event(report)} is at least {wanted}"
    specificities = [site["specificity_bound"] for site in flagging]
    if None not in specificities:
        promise += f" and specificity at least {at_least(min(specificities))}"
    sentence = f"{confidence}, {promise}{_where(flagging, sites)}"
    missed = [name for name, site in report["sites"].items() if site["threshold"] is None]
    if missed:
        sentence += f"; that target was missed at {joined(missed)}"
    return sentence


def _certified(report: Report) -> str:
    sites = _sites(report)
    count = len([site for site in sites if site["certified"]])
    if count == len(sites):
        who = "The site is" if count == 1 else "Every site is"
    elif count:
        verb = "is" if count == 1 else "are"
        who = f"{count:,} of {len(sites):,} sites {verb}"
    else:
        who = "No site is"
    labels = " on true labels" if _has_label_noise(sites) else ""
    return f"{who} certified at an error of {exact(report['settings']['epsilon'])} or less{labels}"


def _highest_bound(sites: Sites) -> str:
    bounded = _having("error_bound", sites)
    highest = bound(max(site["error_bound"] for site in bounded))
    return f"error is at most {highest}{_where(bounded, sites)}"


def helped(report: Report) -> str | None:
    """Says whether working together helped, by paired losses, or None if that was not measured."""
    verdicts = [site["together"] for site in _having("together", _sites(report))]
    if learned_alone(report) or not (verdicts or report["gain"]):
        return None
    sentences = []
    if report["gain"]:
        loss = "log loss" if report["classes"] else "squared error"
        if "time" in report:
            loss = "log-likelihood"
        where = "at this site" if is_own(report) else "over all sites"
        sentences.append(
            f"{ANSWERS[report['together']]}: {where}, the gain in {loss} on learning alone "
            f"is {interval(report['gain'])}."
        )
    if verdicts and not is_own(report):
        by_site = "; ".join(
            phrase.format(counted(verdicts.count(verdict), "site"))
            for verdict, phrase in SITES_BY_GAIN.items()
            if verdict in verdicts
        )
        sentences.append(f"{by_site.capitalize()}.")
    return " ".join(sentences)


def learned_alone(report: Report) -> bool:
    sites = report["job_sites"] if is_own(report) else len(report["sites"])
    return bool(report["settings"].get("strategy", "local") == "local" or sites == 1)


def _about(report: Report) -> str:
    """Returns the word that leads a noised figure that has no interval beside it."""
    return "about " if report["noised"] else ""


def _sites(report: Report) -> Sites:
    return list(report["sites"].values())


def _having(key: str, sites: Sites) -> Sites:
    return [site for site in sites if site[key] is not None]


def _has_verdicts(sites: Sites) -> bool:
    """Whether the sites were tested against --epsilon. Under noise, their own models are not."""
    return any(site["certified"] is not None and not site["lost"] for site in sites)


def _not_beating_guessing(sites: Sites) -> Sites:
    return [site for site in sites if site["beats_guessing"] is False]


def _has_label_noise(sites: Sites) -> bool:
    return any(site["noise"] for site in sites)


def _where(some: Sites, sites: Sites) -> str:
    """Returns " at 2 of 5 sites", " at every site", or nothing if the job had one site."""
    if len(some) < len(sites):
        return f" at {len(some):,} of {len(sites):,} sites"
    return " at every site" if len(sites) > 1 else ""
