"""An evaluation: a model file goes to the sites, and its closing figures come back."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from copac.center.jobs.agreement import NAMING_SHARE, OUTCOME_BYTES, check_offer, open_shared_names
from copac.center.jobs.closing import Closing, exact_closing_plan
from copac.center.jobs.cohort import check_cohort, count_cohort, shown_unlabelled
from copac.center.jobs.follow_up import check_outcomes
from copac.center.jobs.labels import event_class
from copac.center.jobs.noised_closing import NoisedClosing, alone_plan, closing_plan
from copac.center.kinds import KINDS
from copac.center.noised_tests import too_few_rows
from copac.center.sites import Sites
from copac.center.sizes import subject_sizes
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.cells import NUMBER, normalize_text
from copac.common.data.input_checks import (
    Counts,
    blank_column,
    may_be_blank,
    other_units,
    unknown_categories,
    unknown_classes,
)
from copac.common.data.schema import Schema
from copac.common.data.units import FAR
from copac.common.errors import InputError
from copac.common.families import by_task
from copac.common.limits import SUBGROUPS
from copac.common.models.evaluated import as_evaluated
from copac.common.models.file import ModelFile
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.survival import SURVIVAL
from copac.common.stats.conclusions import ALL_EQUAL, conclude, soundness
from copac.common.stats.noised_errors import NoisedErrors

HASHES = 3  # by which a site matches its rows with those that trained a model


@dataclass(frozen=True)
class EvaluationParams:
    """How an evaluation under noise spends its privacy budget, and judges an overlap."""

    checks_share: float = 0.1
    overlap_share: float = 0.1
    errors_share: float = 0.2
    # A table trained the model if its matches pass chance by so many deviations of the noise.
    clear_overlap: float = 4
    # A bound needs so many deviations' worth of rows that are like none that trained it.
    fewest_fresh: float = 3


PARAMS = EvaluationParams()


class Evaluate:
    def plan(self, settings: EvaluateSettings) -> pb.Plan:
        tasks = sorted(by_task())  # a stage's model may not exist yet
        if settings.model_file is not None:
            file = as_evaluated(ModelFile.loads(settings.model_file), settings)
            event_of(file, settings)
            tasks = [file.schema.task]
        always = plan(sums=[pb.CountSubgroups] if settings.by else [], each=[pb.SummarizeSubgroups])
        if SURVIVAL in tasks:
            always = plan(always, sums=[pb.CountOutcomes])
        if settings.privacy == "exact":
            return plan(always, *map(exact_closing_plan, tasks), each=[pb.Evaluate])
        each = [
            pb.HasRecord,
            pb.CountOddCells,
            pb.CountOverlap,
            pb.CountEvaluated,
            pb.EndEvaluation,
        ]
        closing = [*map(closing_plan, tasks), *map(alone_plan, tasks)]
        return plan(always, *closing, sums=[pb.CountSubjects], each=each)

    async def run(self, sites: Sites, settings: EvaluateSettings) -> pb.Report:
        text = settings.model_file or ""
        file = as_evaluated(ModelFile.loads(text), settings)
        positive = event_of(file, settings)
        sites.tell(pb.Examine(model_file=text, positive=positive))
        sites.budget.spend(OUTCOME_BYTES * len(sites))
        report = pb.Report(
            columns=[column.name for column in file.schema.columns], classes=file.schema.classes
        )
        await check_cohort(sites, settings)
        if sites.noised:
            await evaluate_under_noise(report, sites, settings, file)
            return report

        closing = Closing(sites, file.schema, positive)
        with sites.budget.prepaid():
            asked = sites.each(pb.Evaluate(), pb.Outcome)
            offers = await sites.each(pb.SummarizeSubgroups(), pb.Offer, check_offer)
            report.cohort.extend(await count_cohort(sites, settings, offers))
            if file.schema.survival:
                report.notes.extend(await check_outcomes(sites, offers, file.schema.wire))
        add_sites(report, await asked, offers)
        names = subgroups(offers, settings.by)
        sites.next_round()
        sites.tell(pb.Subgroups(names=names))
        await closing.run(report, names)
        return report


KINDS["evaluate"] = Evaluate()


async def evaluate_under_noise(
    report: pb.Report, sites: Sites, settings: EvaluateSettings, file: ModelFile
) -> None:
    """Fills in a report from the sites' outlines and noised sums."""
    schema, positive = file.schema, event_of(file, settings)
    naming_share = NAMING_SHARE if settings.privacy == "strict" else 0
    with sites.budget.prepaid():
        outlines = sites.each(pb.ReadOutline(task=schema.task), pb.Outcome)
        records = sites.each(pb.HasRecord(), pb.Verdict)
        offers = await sites.each(pb.SummarizeSubgroups(), pb.Offer, check_offer, naming_share)
        names = subgroups(offers, settings.by)
        report.cohort.extend(await count_cohort(sites, settings, offers))
        await check_tables(sites, schema)
        if schema.survival:
            report.notes.extend(await check_outcomes(sites, offers, schema.wire))
        sizes = await subject_sizes(sites, offers)
        sites.next_round()
        outcomes = await outlines
        await add_soundness(outcomes, sites, await records, settings.unseen)
        if schema.classes:
            await add_errors(outcomes, sites, settings.delta / len(sites.hellos))
    add_sites(report, {site: outcomes[site] for site in sites}, offers)
    sites.tell(pb.Subgroups(names=names))
    closing = NoisedClosing(sites, schema, positive, sizes)
    await closing.add_each_site(report, sites, file.model)
    await closing.run(report, sites, settings.delta, names, [file.model])
    for site in report.sites:
        if not site.outcome.HasField("trained_on"):
            site.outcome.ClearField("rmse_low")
            site.outcome.ClearField("rmse_high")
    sites.close()
    await sites.each(pb.EndEvaluation(), pb.Done)
    conclude(report, schema, positive)


async def check_tables(sites: Sites, schema: Schema) -> None:
    """Raises if noised counts show that the model would lose a predictor, or most labels."""
    columns = len(schema.columns) + 1  # with the label
    bound, share = math.sqrt(columns), PARAMS.checks_share
    counts = await sites.numbers(pb.CountOddCells(), columns, 2, bound=bound, share=share)
    sites_by_fault = defaultdict(list)
    for site, by_column in counts.items():
        noise = math.sqrt(2) * sites.own_noise(bound, share)  # in a sum of two counts
        if fault := first_fault(schema, by_column, noise):
            sites_by_fault[fault].append(site)
    if sites_by_fault:
        raise InputError(". ".join(f"{joined(at)}: {why}" for why, at in sites_by_fault.items()))


def first_fault(schema: Schema, by_column: Floats, noise: float) -> str | None:
    """Says what is wrong with one site's table, given each column's usual and odd cells."""
    rows = by_column[-1].sum()
    *features, label = (Counts(rows, usual + odd, odd, noise) for usual, odd in by_column)
    for column, counts in zip(schema.columns, features, strict=True):
        if counts.is_blank and not may_be_blank(column):
            return blank_column(column.name)
        if column.kind == pb.KIND_TEXT and counts.is_lost(column):
            return unknown_categories(column.name, column.categories)
        if column.kind != pb.KIND_TEXT and counts.odd_share_reaches(FAR.beyond):
            return other_units(column.name)
    return unknown_classes(schema.classes) if label.is_mostly_odd else None


async def add_soundness(
    outcomes: Mapping[str, pb.Outcome],
    sites: Sites,
    records: Mapping[str, pb.Verdict],
    unseen: bool,
) -> None:
    """Adds to each outline whether the site's rows trained the model, and may give a bound."""
    bound, share = math.sqrt(HASHES), PARAMS.overlap_share
    excesses = await sites.numbers(pb.CountOverlap(), HASHES, bound=bound, share=share)
    for site, excess in excesses.items():
        trained = None
        if excess.max() > PARAMS.clear_overlap * sites.own_noise(bound, share):
            trained = True
        elif records[site].passed:
            trained = False
        outcome = outcomes[site]
        outcome.MergeFrom(soundness(trained, unseen, outcome.reason or None))
        outcome.noised = True


async def add_errors(outcomes: Mapping[str, pb.Outcome], sites: Sites, risk: float) -> None:
    """Adds each site's error; and unless its outcome has a reason against one, a bound."""
    share = PARAMS.errors_share
    counts = await sites.numbers(pb.CountEvaluated(), 2, 2, bound=1, share=share)
    for site, by_overlap in counts.items():
        noise = sites.own_noise(1, share)
        outcomes[site].MergeFrom(error_outcome(outcomes[site], by_overlap, noise, risk))


def error_outcome(outline: pb.Outcome, counts: Floats, noise: float, risk: float) -> pb.Outcome:
    """Returns a site's error, given its wrong and right rows among the new and the known ones.

    The known rows are either coincidences or copies, so the bound holds with them and without.
    An overlap too small to show through the noise therefore cannot make it false.
    """
    wrong, right = counts.sum(axis=0)
    every = NoisedErrors(wrong, right, math.sqrt(2) * noise, outline.repeated_rows)
    fresh = NoisedErrors(counts[0, 0], counts[0, 1], noise, outline.repeated_rows)
    if every.rows < outline.min_group:
        return pb.Outcome(reason=too_few_rows(outline.min_group))
    if outline.reason:
        return pb.Outcome(error=every.error)
    if fresh.rows < max(outline.min_group, PARAMS.fewest_fresh * noise):
        return pb.Outcome(error=every.error, reason=ALL_EQUAL)
    outcome, without = (each.outcome(risk, outline.earlier_jobs) for each in (every, fresh))
    outcome.error_bound = max(outcome.error_bound, without.error_bound)
    if outline.earlier_jobs:
        outcome.best_of_jobs_bound = max(outcome.best_of_jobs_bound, without.best_of_jobs_bound)
    return outcome


def add_sites(
    report: pb.Report, outcomes: Mapping[str, pb.Outcome], offers: Mapping[str, pb.Offer]
) -> None:
    for name, outcome in outcomes.items():
        offer = offers[name]
        site = report.sites.add(name=name, outcome=outcome, unlabelled_rows=shown_unlabelled(offer))
        site.outcome.notes.extend(offer.notes)


def event_of(file: ModelFile, settings: EvaluateSettings) -> int | None:
    """Returns the place of the event: `--positive`, or else the event of the model's training."""
    if file.schema.survival:
        return None
    classes, trained_for = file.schema.classes, file.certificate.get("positive")
    if settings.positive is None and trained_for in classes:
        return classes.index(trained_for)
    return event_class(file.schema.wire.label, settings.positive, file.schema.wire.shares)


def subgroups(offers: Mapping[str, pb.Offer], by: str | None) -> list[str]:
    """Returns the categories of `--by` that some site names."""
    open_shared_names(offers)
    columns = [summary.column for offer in offers.values() for summary in offer.columns]
    named = {normalize_text(word): word for column in columns for word in column.categories}
    if by is not None and not 0 < len(named) <= SUBGROUPS:
        raise InputError(
            f"--by {by!r} has {len(named)} values of --min-group rows or more at a site, and "
            f"needs 1 to {SUBGROUPS}"
        )
    numeric = all(NUMBER.fullmatch(word.lower()) for word in named.values())
    return sorted(named.values(), key=float if numeric else normalize_text)
