"""Sums over the sites that are exact to the last digit."""

from copy import deepcopy
from dataclasses import dataclass

from google.protobuf.message import Message

from copac.center.jobs.whole_tables import WholeTables
from copac.center.sites import Question, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.protocol import digits

FRACTION_STEP = 2**-28  # the precision of a count of subjects, in which a row may be a fraction


def exact_total(sites: Sites, query: Message, *shape: int) -> Question[Floats]:
    """Asks for the total of whole numbers: counts, or the digits that `to_digits` gives."""
    return sites.sum(query, shape, digits.LARGEST, len(sites), 1)


@dataclass(frozen=True)
class ExactCounts:
    """The same cells counted in rows, which are published, and in subjects, which decide if so."""

    rows: Floats
    subjects: Floats


async def exact_counts(
    tables: WholeTables, query: pb.CrossTab | pb.CountOutcomes | pb.FollowUp, *shape: int
) -> ExactCounts:
    """Asks for some counts; where a subject has several rows, a second time in subjects."""
    sites = tables.sites
    rows = sites.sum(query, shape, 1, tables.total_rows, 1)
    subjects = rows
    if tables.has_repeats:
        in_subjects = deepcopy(query)
        in_subjects.count_subjects = True
        subjects = sites.sum(in_subjects, shape, 1, tables.total_rows, FRACTION_STEP)
    return ExactCounts(await rows, await subjects)
