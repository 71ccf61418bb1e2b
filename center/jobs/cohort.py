"""Checks the options that choose a job's cohort, and counts the rows left after each step.

Each row is counted once, at the step that left it out or else in the cohort. So under noise, any
number of steps cost as much as one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.cells import normalize_name
from copac.common.errors import InputError
from copac.common.protocol.cohort_steps import ALL_ROWS, LABELLED, filter_names
from copac.common.protocol.plan import plan
from copac.common.settings.base import JobSettings
from copac.common.stats.suppression import is_small

KINDS = {pb.KIND_NUMBER: "numbers", pb.KIND_DATE: "dates", pb.KIND_TEXT: "text"}
FRACTION_STEP = 2**-20  # the precision of a count of subjects, in which a row may be a fraction
Z = 1.96  # standard deviations in a 95% margin


@dataclass(frozen=True)
class CohortCounting:
    """How the rows are counted under noise."""

    rows_share: float = 0.02  # of the privacy budget
    subjects_share: float = 0.01  # the same, where subjects have several rows
    cap: float = 8  # a subject counts for at most so many times the mean number of rows
    fewest_repeats: float = 1.05  # rows a subject, so that noise cannot hide that some repeat
    clear: float = 1.5  # margins that a count must pass, to be told from none
    room: float = 4  # margins that a count is never short by


COUNTING = CohortCounting()


def cohort_plan(settings: JobSettings) -> pb.Plan:
    """Returns the queries that a job of any kind needs for the options that choose its cohort."""
    checks = plan(each=[pb.CheckCohort] if needs_check(settings) else [])
    if not filter_names(settings):
        return checks
    if settings.privacy == "exact":
        return plan(checks, sums=[pb.CountCohort])
    return plan(checks, each=[pb.CountCohort, pb.CountRows])


def needs_check(settings: JobSettings) -> bool:
    return bool(settings.derive or settings.where or settings.first or settings.drop)


async def check_cohort(sites: Sites, settings: JobSettings) -> list[pb.Column]:
    """Has the sites check the options before anything is spent. Returns what `--derive` reads."""
    if not needs_check(settings):
        return []
    outlines = await sites.each(pb.CheckCohort(), pb.CohortOutline)
    unknown = [{each.column: each.reason for each in o.unknown} for o in outlines.values()]
    for name in settings.drop:
        if all(name in at_a_site for at_a_site in unknown):
            raise InputError(unknown[0][name])

    sources: dict[str, tuple[str, pb.Column]] = {}
    for site, outline in outlines.items():
        for column in outline.sources:
            first_site, first = sources.setdefault(normalize_name(column.name), (site, column))
            if first.kind not in KINDS:
                sources[normalize_name(column.name)] = site, column
            elif column.kind in KINDS and column.kind != first.kind:
                raise InputError(
                    f"--derive reads {column.name!r}, which holds {KINDS[first.kind]} at "
                    f"{first_site} but {KINDS[column.kind]} at {site}; give it one `type` in "
                    "--dictionary"
                )
    return [pb.Column(name=column.name, kind=column.kind) for _, column in sources.values()]


async def count_cohort(
    sites: Sites, settings: JobSettings, offers: Mapping[str, pb.Offer]
) -> list[pb.CohortStep]:
    """Returns the rows of all sites that are left after each step. Raises if too few are.

    Under noise, it also puts each site's count in its offer, which had the whole table's.
    """
    names = filter_names(settings)
    if not names:
        rows = sum(sites.hellos[site].rows for site in sites)
        return [pb.CohortStep(step=ALL_ROWS, rows=rows)] if rows else []
    if sites.noised:
        return await noised_steps(sites, settings, offers)
    try:
        return await exact_steps(sites, names, offers)
    except SiteLostError:  # to count again without the site would give its part away
        return [pb.CohortStep(step=name) for name in (ALL_ROWS, *names)]


def rows_left(counts: Floats) -> Floats:
    """Returns all rows, those left after each filter, and those that also have a label."""
    return np.asarray(counts[::-1].cumsum()[::-1])


async def exact_steps(
    sites: Sites, names: list[str], offers: Mapping[str, pb.Offer]
) -> list[pb.CohortStep]:
    shape, most = (len(names) + 2,), sum(sites.hellos[site].rows for site in sites)
    asked = sites.sum(pb.CountCohort(), shape, 1, most, 1)
    in_subjects = sites.sum(pb.CountCohort(count_subjects=True), shape, 1, most, FRACTION_STEP)
    rows, subjects = rows_left(await asked), rows_left(await in_subjects)
    least = max(offer.min_group for offer in offers.values())
    if rows[-1] < least:
        raise InputError(
            f"the job's filters leave fewer than {least} rows (--min-group) at all sites together"
        )
    if rows[-1] < rows[-2] and not is_small(subjects[-2] - subjects[-1], least):
        names = [*names, LABELLED]
    shown = shown_steps(subjects, least)
    return [
        pb.CohortStep(step=name, rows=count if is_shown else None)
        for name, count, is_shown in zip((ALL_ROWS, *names), rows, shown, strict=False)
    ]


def shown_steps(subjects: Floats, least: int) -> list[bool]:
    """Returns which of some falling counts to show, so that no two differ by a small group.

    The first is known, and the last follows from the job's own figures.
    """
    shown = [True]
    before = subjects[0]
    for count in subjects[1:]:
        shown.append(not is_small(np.array([before - count, count - subjects[-1]]), least).any())
        if shown[-1]:
            before = count
    return shown


async def noised_steps(
    sites: Sites, settings: JobSettings, offers: Mapping[str, pb.Offer]
) -> list[pb.CohortStep]:
    names = filter_names(settings)
    mean_rows = max(offer.rows_per_subject for offer in offers.values())
    cap = math.ceil(COUNTING.cap * mean_rows) if mean_rows > 1 else 1
    share = COUNTING.rows_share
    asked = sites.numbers(pb.CountCohort(), len(names) + 2, bound=1, share=share, subject_rows=cap)
    subjects = {}
    if cap > 1:
        subjects = await sites.numbers(pb.CountRows(), 1, bound=1, share=COUNTING.subjects_share)
    counts = await asked

    estimates = []
    for site in sites:
        estimate = Estimate.of(
            counts[site], sites.hellos[site].rows, sites.own_noise(cap, share), cap
        )
        rows_per_subject = 1.0
        if subjects and settings.first:  # the subjects are the rows, and have far less noise
            estimate.set_last(subjects[site][0], sites.own_noise(1, COUNTING.subjects_share))
        elif subjects and offers[site].rows_per_subject > 1:
            measured = estimate.rows[-1] / max(subjects[site][0], 1)
            fewest = min(COUNTING.fewest_repeats, offers[site].rows_per_subject)
            rows_per_subject = float(np.clip(measured, fewest, cap))
        resize(offers[site], estimate.rows[-1], estimate.margins[-1], rows_per_subject)
        estimates.append(estimate)

    rows = np.sum([estimate.rows for estimate in estimates], axis=0)
    margins = np.linalg.norm([estimate.margins for estimate in estimates], axis=0)
    if rows[-1] < COUNTING.clear * margins[-1]:
        raise InputError(
            f"the job's filters leave too few rows to tell from none under the noise: about "
            f"{max(rows[-1], 0):,.0f}, give or take {margins[-1]:,.0f}"
        )
    if rows[-2] - rows[-1] > COUNTING.clear * math.hypot(margins[-2], margins[-1]):
        names.append(LABELLED)
    elif margins[-1] < margins[-2]:
        rows[-2], margins[-2] = rows[-1], margins[-1]
    falling = np.minimum.accumulate(rows).clip(0)
    steps = [pb.CohortStep(step=ALL_ROWS, rows=rows[0])]
    for name, count, margin in zip(names, falling[1:], margins[1:], strict=False):
        steps.append(pb.CohortStep(step=name, rows=count, margin=margin))
    return steps


@dataclass
class Estimate:
    """One site's `rows_left`, and the 95% margin of each."""

    rows: Floats
    margins: Floats

    @staticmethod
    def of(counts: Floats, total: int, deviation: float, cap: int) -> "Estimate":
        """Fits noised counts to their known total, by least squares.

        Of k counts with noise σ, the sum of m then has the variance σ² m (k − m) / k. The rows that
        a cap took could be missing from any count, so they widen the margins.
        """
        k = len(counts)
        missing = total - counts.sum()
        m = np.arange(k, 0, -1)
        margins = Z * deviation * np.sqrt(m * (k - m) / k)
        if cap > 1:
            margins += max(missing, 0) * np.maximum(m, k - m) / k
        return Estimate(rows_left(counts + missing / k), margins)

    def set_last(self, rows: float, deviation: float) -> None:
        self.rows[-1], self.margins[-1] = rows, Z * deviation


def resize(offer: pb.Offer, rows: float, margin: float, rows_per_subject: float) -> None:
    """Scales an offer's sizes, which are those of a whole table, down to a noised count."""
    whole = offer.training_rows + offer.steering_rows + offer.certificate_rows
    rows = float(np.clip(rows, 1, max(whole, 1)))
    share = rows / max(whole, 1)
    offer.steering_rows = math.floor(share * offer.steering_rows)
    offer.certificate_rows = math.floor(share * offer.certificate_rows)
    offer.training_rows = max(round(rows) - offer.steering_rows - offer.certificate_rows, 1)
    offer.rows_per_subject = rows_per_subject
    offer.rows_margin = margin
    offer.cohort_unknown = False


def shown_unlabelled(offer: pb.Offer) -> int:
    """Returns the rows without a label that a report may count at a site."""
    return 0 if offer.few_unlabelled else offer.unlabelled_rows


def most_rows(offer: pb.Offer) -> int:
    """Returns a number that a site's training rows do not pass, though their count is noised."""
    return offer.training_rows + math.ceil(COUNTING.room * offer.rows_margin)
