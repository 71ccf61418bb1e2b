"""What `describe` and `regression` share: agreeing on the columns of whole tables, and the end."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from google.protobuf.message import Message

from copac.center.job import BudgetSpentError
from copac.center.jobs.agreement import check_offer, check_positions, merge, offered_columns
from copac.center.jobs.binning import Cells
from copac.center.jobs.labels import check_categories, check_labels
from copac.center.jobs.spelling import reconcile
from copac.center.jobs.train import NAMING_SHARE, OUTCOME_BYTES
from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import places_in
from copac.common.data.table import Texts, find_name, is_yes_no, truth
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined, listed
from copac.common.protocol import digits
from copac.common.settings.jobs import JobSettings


class Tables:
    """The columns that all sites offer, by the name that the first gives each."""

    def __init__(self, sites: Sites, offers: dict[str, pb.Offer], settings: JobSettings) -> None:
        self.sites, self.settings, self.offers = sites, settings, reconcile(offers)
        check_positions(self.offers)
        offered, gaps = offered_columns(self.offers)
        shared = [summaries for summaries in offered if len(summaries) == len(self.offers)]
        self.notes = [f"Left out {gap}." for gap in gaps]
        self.columns: dict[str, Cells] = {}
        self.summaries: dict[str, dict[str, pb.Summary]] = {}  # by column, then by site
        scarce = []
        for summaries in shared:
            cells = merge(summaries)
            if not cells.column.kind:
                scarce.append(cells.column.name)
                continue
            self.columns[cells.column.name], self.summaries[cells.column.name] = cells, summaries
            self.notes += check_categories({site: s.column for site, s in summaries.items()})
        if not self.columns:
            raise InputError(
                "no column has a value in at least --min-group rows of a site: the tables are "
                "too small"
            )
        if scarce:
            self.notes.append(f"Left out {listed(scarce)}: no site has enough rows with a value.")
        self.min_group = max(offer.min_group for offer in offers.values())

    @classmethod
    async def agree(cls, sites: Sites, settings: JobSettings) -> "Tables":
        sites.budget.spend(OUTCOME_BYTES * len(sites))
        naming = NAMING_SHARE * (settings.privacy == "strict")
        return cls(
            sites, await sites.each(pb.ListColumns(), pb.Offer, check_offer, naming), settings
        )

    def column(self, name: str, option: str) -> pb.Column:
        """Returns the column that an option names."""
        if not (places := find_name(name, list(self.columns))):
            raise InputError(
                f"{option} {name!r} has too few values at every site, or differs in its name"
            )
        return list(self.columns.values())[places[0]].column

    def quantity(self, name: str, option: str) -> pb.Column:
        if (column := self.column(name, option)).kind != pb.KIND_NUMBER:
            found = "dates" if column.kind == pb.KIND_DATE else "text"
            raise InputError(f"{option} {name!r} should hold numbers, and holds {found}")
        return column

    @property
    def label(self) -> str:
        names = {offer.label.column.name: site for site, offer in self.offers.items()}
        first, *others = names
        if other := next((name for name in others if not find_name(name, [first])), None):
            raise InputError(
                f"the label is {first!r} at {names[first]} but {other!r} at {names[other]}: name "
                "one with --label, or give it one name with --dictionary"
            )
        return first

    def event(self, positive: str | None) -> pb.Event:
        """Returns which class of the label is the event: `--positive`, or else yes or 1."""
        column = self.column(self.label, "--label")
        self.notes += check_labels({s: c.column for s, c in self.summaries[column.name].items()})
        classes, event = list(column.categories), pb.Event(column=column.name)
        if positive is not None:
            (place,) = places_in(classes, Texts(np.zeros(1, np.int32), (positive,)))
            if place < 0 and len(classes) > 1:
                raise InputError(
                    f"--positive {positive!r} is no class of {column.name!r}: {listed(classes)}"
                )
            event.positive = classes[place] if place >= 0 else positive
        elif is_yes_no(classes):
            spelled = {True: "1", False: "0"} | {bool(truth(word)): word for word in classes}
            event.positive, event.negative = spelled[True], spelled[False]
        else:
            raise InputError(
                f"the label {column.name!r} is {listed(classes)}: say with --positive which of "
                "them is the event"
            )
        return event

    def total(self, query: Message, *shape: int) -> Question[Floats]:
        """Asks for an exact sum over the sites, of counts or of digits."""
        return self.sites.sum(query, shape, digits.LARGEST, len(self.sites), 1)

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

    async def conclude(self, query: Message, report: pb.Report) -> pb.Report:
        """Ends the job at the sites, and adds their remarks to its report."""
        counted, outcomes = set(self.sites), {}
        self.sites.close()
        with suppress(SiteLostError):
            outcomes = await self.sites.each(query, pb.Outcome)
        for name in self.sites.hellos:
            offer = self.offers.get(name, pb.Offer())
            site = report.sites.add(name=name, withheld=offer.withheld)
            site.unlabelled_rows = offer.unlabelled_rows
            site.outcome.notes.extend(outcomes.get(name, pb.Outcome()).notes)
        if absent := sorted(self.sites.hellos.keys() - counted):
            self.notes.append(f"No figure includes the rows of {joined(absent)}.")
        report.notes.extend(self.notes)
        return report
