"""Prints a job's terms in plain words, for the people at a site who decide on it."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from copac.common import pb
from copac.common.expressions.derivations import parse_derivations
from copac.common.phrases import joined, printable
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.guarantee import guarantee_in_words
from copac.common.protocol.plan import QUERIES, gets_noise, sends_rows
from copac.common.protocol.validation import validation_in_words
from copac.common.settings.base import JobSettings
from copac.common.settings.options import changed_options, flag
from copac.player.privacy.budget import job_cost
from copac.player.runtime.approvals import Request
from copac.player.runtime.plans import stages_at, takes_part
from copac.reports.terminal import say

WARNINGS_BY_SITES = {
    1: "This site is alone in {}, so no mask hides its sums from the center.",
    2: "With two sites, each can work out the other's part of a total.",
}
PURPOSES = {
    "describe": "It summarises the columns, as a baseline table",
    "regression": "It fits a regression",
    "train": "It trains a model to predict the label",
    "evaluate": "It measures a model on the rows",
}
COHORT_OPTIONS = ("derive", "where", "first")  # which have sentences of their own


def print_terms(request: Request, site: str) -> None:
    """Prints what a job would do at a site. Its terms must be readable."""
    start, sites = request.terms.start, request.terms.sites
    if start.settings.HasField("study"):
        study = start.settings.study
        say(f"Study: {study.title or '(it has no title)'}")
        say(f"Its file's SHA-256: {study.digest[:64]}")
    say(f"Sites: {joined(sites, len(sites))}. {_warning(sites, 'the job')}")
    if start.stages:
        _print_stages(start, site)
    else:
        _print_options(start, start.sites)
        _print_cohort(settings_from_wire(start.settings))
        _print_releases([start])
    print()
    print_guarantee(start, site)
    granted = request.needs.values()
    _print_list("Beyond this site's policy, and granted to this job by approval", granted)


def _warning(sites: Sequence[str], what: str) -> str:
    return WARNINGS_BY_SITES.get(len(sites), "").format(what)


def _print_stages(start: pb.Start, site: str) -> None:
    """Prints each stage that the site takes part in, and then what they release and cost."""
    own = stages_at(site, start)
    cohorts = [_cohort_sentences(settings_from_wire(stage.settings)) for stage in own]
    have_one_cohort = all(cohort == cohorts[0] for cohort in cohorts)
    if own and have_one_cohort:
        _print_list("Every analysis here first chooses its rows", cohorts[0])
    for number, stage in enumerate(start.stages, 1):
        print()
        name = f", {stage.name}" if stage.name else ""
        heading = f"Analysis {number} of {len(start.stages)}{name}"
        if not takes_part(site, stage):
            say(f"{heading}: this site takes no part in it.")
            continue
        say(f"{heading}: {PURPOSES.get(stage.settings.kind, 'It runs').lower()}.")
        if stage.members:
            members = stage.members
            say(f"Sites: {joined(members, len(members))}. {_warning(members, 'it')}")
        if stage.model_from:
            say(f"The center says that the model is the one from analysis {stage.model_from!r}.")
        _print_options(stage, len(stage.members) or start.sites)
        if not have_one_cohort:
            _print_cohort(settings_from_wire(stage.settings))
    _print_releases(own)
    cost = sum(job_cost(settings_from_wire(stage.settings)) for stage in own)
    print()
    say(
        f"In all, this site takes part in {len(own)} of the {len(start.stages)}, which "
        + (f"spend up to {cost:.3g}" if cost else "spend nothing")
        + " of the --privacy-limit."
    )


def print_guarantee(start: pb.Start, site: str) -> None:
    """Prints what a job guarantees a site. Where its stages differ in that, it names them."""
    groups: dict[tuple[bool, bool], list[pb.Start]] = {}
    for stage in stages_at(site, start):
        has_rows = sends_rows(stage.plan)
        is_exact = has_rows or stage.settings.privacy == "exact"
        groups.setdefault((has_rows, is_exact), []).append(stage)
    for (has_rows, _), stages in groups.items():
        sentences = guarantee_in_words([stage.settings for stage in stages], has_rows)
        if len(groups) > 1:
            names = [stage.name or stage.settings.kind for stage in stages]
            sentences.insert(0, f"Taking {joined(names, len(names))} alone as one job:")
        say(" ".join(sentences))


def _print_options(stage: pb.Start, sites: int) -> None:
    settings = settings_from_wire(stage.settings)
    cost = job_cost(settings)
    options = " ".join(_written_options(settings)) or "the defaults"
    spending = f" It spends up to {cost:.3g} of the --privacy-limit." if cost else ""
    say(f"Kind: {settings.kind}. Options: {options}.")
    say(f"Privacy: {settings.privacy}.{spending}")
    say(f"Rows: {'whole rows leave the site' if sends_rows(stage.plan) else 'none leaves'}.")
    if stage.settings.validate:
        say(" ".join(validation_in_words(stage.settings.privacy, sites)))


def _written_options(settings: JobSettings) -> Iterator[str]:
    """Yields the options that differ from the defaults, as the operator would write them.

    A value is never cut short, since its end could change its meaning.
    """
    for name, value in changed_options(vars(settings), type(settings)):
        if name not in ("privacy", *COHORT_OPTIONS):
            yield flag(name) if value is True else f"{flag(name)} {value!r}"


def _print_cohort(settings: JobSettings) -> None:
    _print_list("It first chooses its rows", _cohort_sentences(settings))


def _cohort_sentences(settings: JobSettings) -> list[str]:
    sentences = []
    for derived in parse_derivations(settings.derive):
        sentences.append(f"It makes the column {derived.name!r} from: {derived.expression.text}")
    sentences += [f"It keeps the rows where: {condition}" for condition in settings.where]
    if settings.first:
        sentences.append(f"Of each subject, it keeps the row with the least {settings.first!r}")
    return sentences


def _print_releases(stages: Sequence[pb.Start]) -> None:
    """Prints what may leave the site in any of these stages."""
    noised_sums = []
    exact_sums = []
    each: list[str] = []
    for stage in stages:
        for name in stage.plan.sums:
            if gets_noise(QUERIES[name], stage.plan, stage.settings.privacy):
                noised_sums.append(name)
            else:
                exact_sums.append(name)
        each.extend(stage.plan.each)
    _print_list("The center may learn, as noised totals", _texts(noised_sums))
    _print_list("The center may learn, as exact totals over the sites", _texts(exact_sums))
    _print_list("The center may learn, of this site alone", _texts(each))


def _print_list(title: str, lines: Collection[str]) -> None:
    if lines:
        print(f"\n{title}:")
    for line in lines:
        first, *more = f"{line}.".split("\n")  # as an expression may have several
        say(f"- {first}")
        for rest in more:
            print(f"    {printable(rest)}")


def _texts(queries: Iterable[str]) -> list[str]:
    """Returns what the queries say that they release, without repeats."""
    return list(dict.fromkeys(QUERIES[name].text for name in queries))
