"""Estimates the sizes that no outline gives: those of a cohort, and those of its subjects.

Figures are about rows, but the noise must hide a whole subject. So a subject with more rows than
a cap counts for that many, and the noise is set by the cap. A higher cap loses fewer rows, and
takes more noise.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.protocol.plan import plan
from copac.common.protocol.subjects import STEPS, SUBJECT_ROWS
from copac.common.settings.base import JobSettings

PRIVACY_SHARE = 0.01  # for each of the two


def sizes_plan(settings: JobSettings) -> pb.Plan:
    if settings.privacy == "exact":
        return pb.Plan()
    return plan(sums=[pb.CountSubjects], each=[pb.CountRows])


async def estimate_sizes(sites: Sites, offers: Mapping[str, pb.Offer]) -> None:
    """Scales down the offers that give the size of a whole table, and not of the job's cohort."""
    unsized = sites.only(site for site in sites if offers[site].cohort_unknown)
    if not unsized:
        return
    # Each row counts for 1 over its subject's rows, which gives about the cohort's subjects.
    counts = await unsized.numbers(pb.CountRows(), 1, bound=1, share=PRIVACY_SHARE)
    for site, (subjects,) in counts.items():
        offer = offers[site]
        rows = offer.training_rows + offer.steering_rows + offer.certificate_rows
        share = float(np.clip(subjects * offer.rows_per_subject, 1, rows)) / max(rows, 1)
        offer.training_rows = math.ceil(share * offer.training_rows)
        offer.steering_rows = round(share * offer.steering_rows)
        offer.certificate_rows = round(share * offer.certificate_rows)


@dataclass(frozen=True)
class SubjectSizes:
    """How the rows of all sites are spread over their subjects."""

    mean: float = 1  # rows of a subject
    kept: Floats | None = None  # the share of the rows that count under each of `SUBJECT_ROWS`
    noise: Floats | None = None  # the standard deviation of each share

    def cap(self, most_lost: float) -> int:
        """Returns the lowest cap that may lose no more than this share of the rows."""
        if self.kept is None or self.noise is None:
            return 1
        enough = (self.kept + self.noise >= 1 - most_lost) & (self.mean <= SUBJECT_ROWS)
        return int(SUBJECT_ROWS[enough.argmax() if enough.any() else -1])

    def kept_share(self, cap: int) -> float:
        """Returns about what share of the rows count under a cap."""
        if self.kept is None:
            return 1
        return float(np.clip(np.interp(cap, SUBJECT_ROWS, self.kept), 1 / self.mean, 1))


async def subject_sizes(sites: Sites, offers: Mapping[str, pb.Offer]) -> SubjectSizes:
    """Asks for the sizes, unless the sums are exact or every row is its own subject."""
    rows = {s: o.training_rows + o.steering_rows + o.certificate_rows for s, o in offers.items()}
    subjects = sum(rows[site] / (offer.rows_per_subject or 1) for site, offer in offers.items())
    total = sum(rows.values())
    if not sites.noised or subjects >= total:
        return SubjectSizes()
    bound = math.sqrt(len(STEPS))
    reached = await sites.sum(pb.CountSubjects(), STEPS.shape, bound, total, 1, PRIVACY_SHARE)
    noise = sites.noise(bound, PRIVACY_SHARE) * np.sqrt(np.cumsum(np.square(STEPS)))
    kept = np.cumsum(STEPS * reached.clip(0))
    return SubjectSizes(total / subjects, kept / total, noise / total)
