"""Counts the rows that an analysis of time to event must leave out, and stops it if it is hollow.

`describe` and Cox regression share this. The center decides, from sums: a site's refusal would
tell of its rows.
"""

import math
from dataclasses import dataclass

from copac.center.jobs.exact_sums import exact_counts
from copac.center.jobs.margins import CLEAR, Noise
from copac.center.jobs.whole_tables import WholeTables
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import InputError
from copac.common.phrases import counted
from copac.common.stats.suppression import is_large, is_small

SHAPE = (3, 3)  # of the reply to `CountOutcomes`, whose rows and columns are these
TIMED, NO_TIME, NEGATIVE_TIME = range(3)
CENSORED, EVENT, UNKNOWN = range(3)
NEARLY_ALL = 0.9  # of the censored rows


@dataclass(frozen=True)
class Outcomes:
    """The totals of a `CountOutcomes`."""

    query: pb.CountOutcomes
    rows: Floats
    subjects: Floats
    noise: Noise
    min_group: int

    @staticmethod
    async def exact(tables: WholeTables, query: pb.CountOutcomes) -> "Outcomes":
        counts = await exact_counts(tables, query, *SHAPE)
        return Outcomes(query, counts.rows, counts.subjects, Noise(0), tables.min_group)

    def check(self) -> None:
        """Raises if nearly all censored rows lack a time, as the rest would be only the events."""
        lacking = self.rows[[NO_TIME, NEGATIVE_TIME], CENSORED].sum()
        subjects = self.subjects[[NO_TIME, NEGATIVE_TIME], CENSORED].sum()
        if not is_large(subjects, self.min_group):
            return
        if lacking < CLEAR.unexpected * self.noise.of_total(2).deviation:
            return
        # Under noise, the rows with a time must be shown to be more than a few.
        timed = self.rows[TIMED, CENSORED] - CLEAR.expected * self.noise.deviation
        if lacking >= NEARLY_ALL * (lacking + timed):
            event = self.query.event
            raise InputError(
                f"all or nearly all censored rows, whose {event.column!r} is not "
                f"{event.positive!r}, have no time in {self.query.time.name!r}, so only the events "
                "would be left. Give --time a column that holds their time of last follow-up too"
            )

    def check_used(self, rows: float, events: float) -> None:
        """Raises if a fit's complete rows have kept events, but hardly any censored row."""
        censored, all_events = self.rows[TIMED, [CENSORED, EVENT]]
        if not is_large(self.subjects[TIMED, CENSORED], self.min_group):
            return
        if (rows - events) * all_events < (1 - NEARLY_ALL) * censored * events:
            event = self.query.event
            raise InputError(
                f"all or nearly all censored rows, whose {event.column!r} is not "
                f"{event.positive!r}, have an empty cell, so only the events would be left. Leave "
                "out the column that is filled only for the events, with --drop"
            )

    def notes(self, analysis: str) -> list[str]:
        """Says how many rows an analysis leaves out for each reason, if it leaves out any."""
        time = self.query.time.name
        reasons = {
            f"no time in {time!r}": (NO_TIME, slice(None)),
            f"a negative time in {time!r}": (NEGATIVE_TIME, slice(None)),
            f"nothing in {self.query.event.column!r} to tell the event": (
                TIMED,
                slice(UNKNOWN, None),
            ),
        }
        found = []
        for reason, cells in reasons.items():
            rows = self.rows[cells].sum()
            noise = self.noise.of_total(self.rows[cells].size)
            if rows <= CLEAR.unexpected * noise.deviation:
                continue
            if noise.deviation:
                found.append(f"{rows:,.0f} ±{math.ceil(noise.margin):,} rows with {reason}")
            elif is_small(self.subjects[cells].sum(), self.min_group):
                found.append(f"the rows of fewer than {self.min_group} subjects with {reason}")
            else:
                found.append(f"{counted(round(rows), 'row')} with {reason}")
        return [f"{analysis} left out {rows}." for rows in found]
