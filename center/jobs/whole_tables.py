"""What `describe` and `regression` share: the columns of unsplit tables, and the job's end."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import compress

import numpy as np

from copac.center.job import BudgetSpentError
from copac.center.jobs.agreement import AgreedColumn, Agreement, agree_on_columns
from copac.center.jobs.binning import Binning
from copac.center.jobs.cohort import Z, most_rows, shown_unlabelled
from copac.center.jobs.distribution import Distribution
from copac.center.jobs.labels import class_coded_as_one, named_event, notes_on_competing
from copac.center.jobs.margins import Noise
from copac.center.jobs.units import OtherUnit
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.cells import find_name, is_yes_no, normalize_text
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined, listed
from copac.common.protocol.plan import plan
from copac.common.settings.base import JobSettings
from copac.common.stats.suppression import hidden_parts

WHOLE_TABLES = plan(sums=[pb.Histogram], each=[pb.Summarize, pb.CountSides, pb.Conclude])
RANGE_CUTS = 100  # of each column of numbers


class WholeTables:
    """The columns that every site offers, with the label as one more."""

    def __init__(self, sites: Sites, agreement: Agreement, settings: JobSettings) -> None:
        self.sites = sites
        self.settings = settings
        self.offers = agreement.offers
        self.cohort = agreement.cohort
        self.sources = agreement.sources
        self.with_ranges: dict[str, pb.Column] = {}  # the columns whose ranges have been shared
        self.notes = [f"Left out {gap}." for gap in agreement.gaps] + agreement.notes
        self.other_units: list[OtherUnit] = []
        self.min_group = max(offer.min_group for offer in self.offers.values())
        self.included = list(sites)  # the sites whose rows the figures are of
        common = [agreed for agreed in agreement.columns if not agreed.column.optional]
        if agreement.label and agreement.label.column.kind:
            common.append(agreement.label)
        if not common:
            raise InputError("no column that every site offers has enough rows with a value")
        common.sort(key=lambda agreed: normalize_text(agreed.column.name))
        self.columns: dict[str, AgreedColumn] = {agreed.column.name: agreed for agreed in common}

    @classmethod
    async def agree(cls, sites: Sites, settings: JobSettings) -> "WholeTables":
        return cls(sites, await agree_on_columns(sites, settings), settings)

    def rows(self, site: str) -> int:
        return self.offers[site].training_rows

    def rows_noise(self, sites: Iterable[str]) -> Noise:
        """Returns the noise in some sites' `rows` together: none, unless a filter chose them."""
        return Noise(math.hypot(*(self.offers[site].rows_margin for site in sites)) / Z)

    def published_rows(self) -> dict[str, pb.Statistic]:
        """Returns each site's rows. Those that a filter left are noised, or withheld if few."""
        found = {site: pb.Statistic(value=self.rows(site)) for site in self.included}
        if len(self.cohort) > 1 and self.sites.noised:
            for site, rows in found.items():
                rows.margin = math.ceil(self.rows_noise([site]).margin)
        elif len(self.cohort) > 1:
            subjects = np.array([self.subjects(site) for site in found], float)
            for site in compress(self.included, hidden_parts(subjects, self.min_group)):
                found[site].Clear()
        return found

    def subjects(self, site: str) -> int:
        offer = self.offers[site]
        return round(offer.training_rows / (offer.rows_per_subject or 1))

    @property
    def total_rows(self) -> int:
        return sum(self.rows(site) for site in self.included)

    @property
    def most_rows(self) -> int:
        """A number that the rows of all sites do not pass, for a sum's grid to have room for."""
        return sum(most_rows(self.offers[site]) for site in self.included)

    @property
    def total_subjects(self) -> int:
        return sum(self.subjects(site) for site in self.included)

    @property
    def has_repeats(self) -> bool:
        """Whether some subject has several rows, as `--group` declares."""
        return self.total_subjects < self.total_rows

    def column(self, name: str, option: str) -> pb.Column:
        """Returns the column that an option names."""
        places = find_name(name, list(self.columns))
        if not places:
            raise InputError(
                f"{option} {name!r} has too few values at every site, or differs in its name"
            )
        return list(self.columns.values())[places[0]].column

    def quantity(self, name: str, option: str) -> pb.Column:
        """Returns the column that an option names, which must hold numbers."""
        column = self.column(name, option)
        if column.kind != pb.KIND_NUMBER:
            found = "dates" if column.kind == pb.KIND_DATE else "text"
            raise InputError(f"{option} {name!r} should hold numbers, and holds {found}")
        return column

    @property
    def label(self) -> str:
        """The label's name. The figures are published under it, so the sites must share it."""
        sites = {offer.label.column.name: site for site, offer in self.offers.items()}
        first, *others = sites
        for other in others:
            if not find_name(other, [first]):
                raise InputError(
                    f"the label is {first!r} at {sites[first]} but {other!r} at {sites[other]}: "
                    "name one with --label, or give it one name with --dictionary"
                )
        return first

    def event(self, positive: str | None) -> pb.Event:
        """Returns which class of the label is the event: `--positive`, or else yes or 1.

        With `--time`, it adds a note on any classes that may compete with the event.
        """
        column = self.column(self.label, "--label")
        classes = list(column.categories)
        timed = bool(getattr(self.settings, "time", None))
        named = named_event(column, positive, class_coded_as_one(self.offers.values()), timed)
        if named is None:
            raise InputError(
                f"the label {column.name!r} is {listed(classes)}: say with --positive which of "
                "them is the event"
            )
        event = pb.Event(column=column.name, positive=named)
        others = self.other_classes(event)
        # Beside a time, a third class too rare to name must not pass for censoring unremarked.
        if (positive is None and is_yes_no(classes)) or (timed and len(others) == 1):
            event.negative = next(iter(others), "0")
        if timed:
            self.notes += notes_on_competing(column.name, named, others)
        return event

    def other_classes(self, event: pb.Event) -> list[str]:
        """Returns the label's named classes, but for the event."""
        classes = self.columns[event.column].column.categories
        return [word for word in classes if word != event.positive]

    async def share_ranges(self, columns: Sequence[pb.Column]) -> dict[str, Distribution]:
        """Finds the ranges of some numbers, and the sites that seem to use `other_units` for them.

        Returns the ranges by name. A column with too few rows has none.
        """
        # Binning gives these their cuts, which the job's other queries do without.
        copies = [deepcopy(self.columns[column.name]) for column in columns]
        random = random_source(self.settings.seed, "grid")
        # Exact histograms with a site and without it would give its part away.
        binning = Binning(
            self.sites, self.offers, random, RANGE_CUTS, survives_loss=self.sites.noised
        )
        found = await binning.find_ranges(copies)
        if not self.sites.noised and len(self.sites) < len(self.included):
            raise SiteLostError
        self.with_ranges |= {copy.column.name: copy.column for copy in copies}
        self.included = list(self.sites)
        self.other_units = binning.other_units
        for unit in self.other_units:
            self.offers[unit.site].notes.insert(0, unit.text())
        return found

    async def check_units(self, columns: Sequence[pb.Column]) -> None:
        """Finds the sites in `other_units`. One site alone has nothing to compare them with."""
        await self.share_ranges(columns if len(self.sites) > 1 else [])

    @contextmanager
    def needing_all(self) -> Iterator[None]:
        """Fails the job if a site is lost. Sums with it and without it would give its part away."""
        try:
            yield
        except SiteLostError:
            lost = [f"{site}, as {reason}" for site, reason in self.sites.lost.items()]
            raise CopacError(
                f"a site was lost, whose rows the figures need: {joined(lost, 4)}"
            ) from None
        except BudgetSpentError:
            raise InputError(
                f"--max-bytes {self.settings.max_bytes} does not cover this job; raise it"
            ) from None

    async def conclude(self, report: pb.Report) -> pb.Report:
        """Ends the job at the sites. Adds to a report the notes, and what each site withheld."""
        if absent := sorted(self.sites.hellos.keys() - self.included):
            self.notes.append(f"No figure includes the rows of {joined(absent)}.")
        self.sites.close()
        with suppress(SiteLostError):
            await self.sites.each(pb.Conclude(), pb.Done)
        for name in self.sites.hellos:
            offer = self.offers.get(name, pb.Offer())
            site = report.sites.add(name=name, withheld=offer.withheld)
            site.unlabelled_rows = shown_unlabelled(offer)
            site.outcome.notes.extend(offer.notes)
        report.notes.extend(self.notes)
        report.cohort.extend(self.cohort)
        return report
