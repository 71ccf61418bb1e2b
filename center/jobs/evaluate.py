"""An evaluation: a model file goes to the sites, and its closing figures come back."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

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
from copac.common.stats.noised_overlap import CHANCE_BOUND, EVALUATED_BOUND, HASHES, NoisedOverlap


@dataclass(frozen=True)
class EvaluationParams:
    """How an evaluation under noise spends its privacy budget."""

    checks_share: float = 0.1
    overlap_share: float = 0.1
    errors_share: float = 0.2
    pairs_share: float = 0.05  # in its place, for a model that has no errors to count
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
        records = sites.each(pb.HasRecord(), pb.RecordOutline)
        offers = await sites.each(pb.SummarizeSubgroups(), pb.Offer, check_offer, naming_share)
        names = subgroups(offers, settings.by)
        report.cohort.extend(await count_cohort(sites, settings, offers))
        await check_tables(sites, schema)
        if schema.survival:
            report.notes.extend(await check_outcomes(sites, offers, schema.wire))
        sizes = await subject_sizes(sites, offers)
        sites.next_round()
        outcomes = await outlines
        overlaps = await count_overlaps(sites, await records, schema)
        for name, overlap in overlaps.items():
            outcome = outcomes[name]
            outcome.MergeFrom(soundness(overlap.trained, settings.unseen, outcome.reason or None))
            outcome.noised = True
            if schema.classes:
                risk = settings.delta / len(sites.hellos)
                outcome.MergeFrom(error_outcome(outcome, overlap, risk))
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
    """Raises if noised counts show that the model would lose a predictor, or most outcomes."""
    columns = len(schema.columns) + (2 if schema.survival else 1)  # with the time and the label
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
    if schema.survival and features.pop().odd_share_reaches(FAR.beyond):
        return other_units(schema.survival.time)
    for column, counts in zip(schema.columns, features, strict=True):
        if counts.is_blank and not may_be_blank(column):
            return blank_column(column.name)
        if column.kind == pb.KIND_TEXT and counts.is_lost(column):
            return unknown_categories(column.name, column.categories)
        if column.kind != pb.KIND_TEXT and counts.odd_share_reaches(FAR.beyond):
            return other_units(column.name)
    return unknown_classes(schema.classes) if label.is_mostly_odd else None


async def count_overlaps(
    sites: Sites, records: Mapping[str, pb.RecordOutline], schema: Schema
) -> dict[str, NoisedOverlap]:
    """Has each site count the model's errors, and its subjects that may have trained it."""
    chance_share = PARAMS.overlap_share
    share = PARAMS.errors_share if schema.classes else PARAMS.pairs_share
    asked = sites.numbers(pb.CountOverlap(), 1 + HASHES, bound=CHANCE_BOUND, share=chance_share)
    counts = await sites.numbers(
        pb.CountEvaluated(), 2 + HASHES, bound=EVALUATED_BOUND, share=share
    )
    chances = await asked
    return {
        site: NoisedOverlap(
            record=records[site],
            wrong=counts[site][0],
            right=counts[site][1],
            unpaired=counts[site][2:],
            noise=sites.own_noise(EVALUATED_BOUND, share),
            recorded=chances[site][0],
            within=chances[site][1:],
            chance_noise=sites.own_noise(CHANCE_BOUND, chance_share),
        )
        for site in counts
    }


def error_outcome(outline: pb.Outcome, overlap: NoisedOverlap, risk: float) -> pb.Outcome:
    """Returns a site's error; and unless its outline has a reason against one, a bound.

    The bound counts every wrong subject, but no right one that may have trained the model. An
    overlap too small to show through the noise therefore cannot make it false.
    """
    every = NoisedErrors(overlap.wrong, overlap.right, overlap.noise)
    if every.rows < outline.min_group:
        return pb.Outcome(reason=too_few_rows(outline.min_group))
    if outline.reason:
        return pb.Outcome(error=every.error)
    fresh = replace(every, right=overlap.fresh, repeated_rows=outline.repeated_rows)
    if fresh.right < max(outline.min_group, PARAMS.fewest_fresh * overlap.noise):
        return pb.Outcome(error=every.error, reason=ALL_EQUAL)
    outcome = fresh.outcome(risk, outline.earlier_jobs)
    outcome.error = every.error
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
