"""A look as a site reports it, with reasons that a person can act on."""

import math

import numpy as np

from copac.common import pb
from copac.common.stats import bounds
from copac.player.finish.certifier import Certifier, TestResult
from copac.player.jobs.site import Site


def outcome(site: Site, look: TestResult | None, budget_spent: bool) -> pb.Outcome:
    """`look` is None where the certificate rows are too few, or in doubt."""
    certifier, noise = site.state(Certifier), site.options.noise
    result = pb.Outcome(chosen=site.chosen)
    if site.settings.epsilon is not None:
        result.certified = look is not None and certifier.certifies(look)
    if look is None:
        result.reason = site.reservoir.doubt or too_few_to_report(site)
        return result
    result.error = look.mistakes / look.rows
    result.error_bound = look.bound
    result.bound_rows = look.rows
    result.delta_share = look.share
    result.class_errors.extend(class_errors(site, look))
    if certifier.refuted:
        result.reason = (
            f"the data refutes --noise {noise:g}: a model erred on clearly fewer rows than that, "
            "so there is no bound on clean error; declare the true rate, or none"
        )
        return result
    if noise:
        result.clean_error_bound = min(1.0, bounds.clean(look.bound, noise))
    if certifier.limit is not None and not result.certified:
        parts = shortfall(site, look, certifier.limit)
        result.reason = "; ".join([*parts, *remedies(site, look, budget_spent)])
    return result


def class_errors(site: Site, look: TestResult) -> list[pb.ClassError]:
    """Leaves out small classes, and as many more as keep their sum from being a small group."""
    least = site.options.min_group
    counts = np.bincount(look.labels[look.labels >= 0], minlength=len(site.schema.classes))
    shown = [c for c in np.argsort(-counts, kind="stable") if counts[c] >= least]
    if 0 < look.rows - counts[shown].sum() < least:
        shown.pop()
    return [
        pb.ClassError(
            label=site.schema.classes[c], rows=counts[c], error=look.wrong[look.labels == c].mean()
        )
        for c in sorted(shown)
    ]


def too_few_to_report(site: Site) -> str:
    reason = (
        f"with fewer than {site.options.min_group} certificate rows (--min-group), "
        "no error figure may leave the site"
    )
    if (limit := site.state(Certifier).limit) is None:
        return f"{reason}; add rows"
    share = site.settings.delta / site.sites
    needed = max(site.options.min_group, bounds.rows_to_show(site.options.noise, limit, share))
    return f"{reason}; a certificate takes at least {needed:,}"


def shortfall(site: Site, look: TestResult, limit: float) -> list[str]:
    noise, error = site.options.noise, look.mistakes / look.rows
    goal, kind = f"{site.settings.epsilon:g}", "clean error" if noise else "error"
    fewest = bounds.rows_to_show(noise, limit, look.share)
    parts = []
    if look.rows < fewest:
        parts.append(
            f"{look.rows:,} certificate rows cannot show {'a' if noise else 'an'} {kind} under "
            f"{goal}; that takes at least {fewest:,} for a perfect model"
        )
    if error >= limit:
        parts.append(f"the model's {kind} is about {bounds.clean(error, noise):.2g}, over {goal}")
    elif look.rows >= fewest:
        needed = max(look.rows + 1, bounds.rows_to_show(error, limit, look.share))
        parts.append(
            f"the model's {kind} looks under {goal}, but showing it takes about {needed:,} "
            f"certificate rows, not {look.rows:,}"
        )
    return parts


def remedies(site: Site, look: TestResult, budget_spent: bool) -> list[str]:
    parts = []
    if budget_spent:
        parts.append("the byte budget ended training early: raise --max-bytes")
    if site.policy.spent:
        parts.append("the site's row allowance is spent: raise --share-rows")
    endless = site.reservoir.certificate.size is None
    ways = [] if endless else ["add rows (about one in five is a certificate row)"]
    error = bounds.clean(look.mistakes / look.rows, site.options.noise)
    if site.settings.model != "auto" and error >= (site.settings.epsilon or 0):
        ways.append("try --model auto")
    within_reach = math.ceil(1000 * bounds.clean(look.bound, site.options.noise)) / 1000
    if within_reach < 0.5:
        ways.append(f"accept the bound of {within_reach:g}")
    return [*parts, ", or ".join(ways)] if ways else parts
