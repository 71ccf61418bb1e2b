"""Completes the agreed columns to a schema for training: cuts, scales and the classes' shares."""

from contextlib import suppress

from copac.center.jobs.agreement import Agreement
from copac.center.jobs.binning import Binning, Cells
from copac.center.jobs.labels import check_classes
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats, random_source
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.families import has_classes
from copac.common.phrases import listed
from copac.common.settings.jobs import TrainSettings

UNNAMED = "for --privacy strict to name them: declare them in --dictionary, as `categories`"
# Rows of unnamed classes get a note once they pass so many deviations of noise, and so many rows.
UNNAMED_DEVIATIONS = 3
UNNAMED_ROWS = 5


async def agree_on_schema(
    sites: Sites, agreement: Agreement, settings: TrainSettings, cuts: int
) -> Schema:
    """Returns the schema, and adds to the agreement's notes what was left out."""
    label, offers = agreement.label, agreement.offers
    if label is None:
        raise InputError("training needs --label")
    agreement.notes[:0] = [
        f"Used {gap}: those cells count as empty there." for gap in agreement.gaps
    ]
    if has_classes(settings.task):
        if settings.privacy == "strict" and len(label.column.categories) < 2:
            raise InputError(f"the sites have too few rows of each class {UNNAMED}")
        check_classes(label.column)

    binning = Binning(sites, offers, random_source(settings.seed, "grid"))
    simulated = all(offer.endless for offer in offers.values())
    counting = None
    if label.column.categories and not simulated:
        counting = binning.count_classes(label.column)  # it travels with the first histograms
    columns = await place_columns(sites, binning, agreement, label, cuts)
    wire = pb.Schema(columns=columns, label=label.column, task=settings.task)
    if counting:
        with suppress(SiteLostError):  # the classes then start out equally likely
            counts = (await counting).clip(1)
            wire.shares.extend(class_shares(label.column, counts))
            fewest = max(UNNAMED_DEVIATIONS * binning.class_noise, UNNAMED_ROWS)
            if settings.privacy == "strict" and counts[-1] > fewest:
                rare = f"About {counts[-1]:,.0f} training rows have classes that are too rare"
                agreement.notes.append(f"{rare} {UNNAMED}. They were left out.")
    return Schema(wire)


async def place_columns(
    sites: Sites, binning: Binning, agreement: Agreement, label: Cells, cuts: int
) -> list[pb.Column]:
    """Finds the range of each number. Returns the columns, less those with too few rows for it."""
    numbers = [cells for cells in agreement.columns if needs_range(cells.column)]
    unplaced = await binning.fill(numbers, label if needs_range(label.column) else None, cuts)
    names = listed([cells.column.name for cells in unplaced])
    if label in unplaced or len(unplaced) == len(agreement.columns):
        remedy = ": add rows, or use --privacy exact" if sites.noised else ""
        raise InputError(f"the tables have too few rows to find the range of {names}{remedy}")
    if unplaced:
        reason = "too few rows have a value for its range to be found"
        agreement.notes.append(f"Left out {names}: {reason}.")
    return [cells.column for cells in agreement.columns if cells not in unplaced]


def needs_range(column: pb.Column) -> bool:
    """Whether a column holds numbers with no scale yet. A simulation publishes its own."""
    return not column.categories and not column.scale


def class_shares(label: pb.Column, counts: Floats) -> list[float]:
    """Returns each class's share, given the rows of each class and then the rows of none."""
    named = counts[:-1]
    check_classes(label, named.sum() / counts.sum())
    return list(named / named.sum())
