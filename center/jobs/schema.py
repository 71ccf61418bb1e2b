"""Completes the agreed columns to a schema for training: cuts, scales and the classes' shares."""

from copac.center.jobs import follow_up
from copac.center.jobs.agreement import AgreedColumn, Agreement
from copac.center.jobs.binning import Binning
from copac.center.jobs.distribution import ESTIMATING, Distribution
from copac.center.jobs.empty_cells import EmptyCells
from copac.center.jobs.labels import check_classes
from copac.center.jobs.units import left_empty
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats, random_source
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.families import has_classes
from copac.common.phrases import listed
from copac.common.settings.train import TrainSettings

TO_NAME_THEM = "for --privacy strict to name them: declare them in --dictionary, as `categories`"


async def agree_on_schema(
    sites: Sites, agreement: Agreement, settings: TrainSettings, cuts: int
) -> Schema:
    """Returns the schema, and adds to the agreement's notes what was left out."""
    label = agreement.label
    if label is None:
        raise InputError("training needs --label")
    gaps = [f"Used {gap}: those cells count as empty there." for gap in agreement.gaps]
    agreement.notes = gaps + agreement.notes
    if has_classes(settings.task):
        if settings.privacy == "strict" and len(label.column.categories) < 2:
            raise InputError(f"the sites have too few rows of each class {TO_NAME_THEM}")
        check_classes(label.column)

    binning = Binning(sites, agreement.offers, random_source(settings.seed, "grid"), cuts)
    simulated = all(offer.endless for offer in agreement.offers.values())
    if settings.time:
        return await survival_schema(sites, binning, agreement, settings)
    if simulated or not label.column.categories:
        columns, _ = await bin_columns(sites, binning, agreement, label)
        return Schema(schema_of(columns, agreement, settings))

    class_counts, noise = binning.count_classes(label.column)  # sent with the first histograms
    columns, _ = await bin_columns(sites, binning, agreement, label)
    wire = schema_of(columns, agreement, settings)
    try:
        counts = (await class_counts).clip(1)
        counts[:-1] = counts[:-1].clip(noise)  # a class that noise hides may have so many rows
    except SiteLostError:
        return Schema(wire)  # the classes then start out equally likely
    wire.shares.extend(class_shares(label.column, counts))
    unnamed = counts[-1]
    clear = max(ESTIMATING.bin_deviations * noise, ESTIMATING.fewest_rows)
    if settings.privacy == "strict" and unnamed > clear:
        agreement.notes.append(
            f"About {unnamed:,.0f} training rows have classes that are too rare {TO_NAME_THEM}. "
            "They were left out."
        )
    return Schema(wire)


async def survival_schema(
    sites: Sites, binning: Binning, agreement: Agreement, settings: TrainSettings
) -> Schema:
    """Returns the schema for the time to an event. The time is binned too, but is no feature."""
    assert agreement.label
    survival = follow_up.agree_on_event(agreement, settings)
    outcome = pb.Schema(label=pb.Column(name=agreement.label.column.name), survival=survival)
    agreement.notes += await follow_up.check_outcomes(sites, agreement.offers, outcome)
    columns, ranges = await bin_columns(sites, binning, agreement, agreement.label)
    for unit in binning.other_units:
        if unit.column == survival.time and unit.odd:
            raise InputError(f"{unit.site}: {unit.text()}")
    if survival.time not in ranges:
        remedy = ": add rows, or use --privacy exact" if sites.noised else ""
        raise InputError(f"the tables have too few rows to find the range of --time{remedy}")
    features = [column for column in columns if column.name != survival.time]
    if not features:
        raise InputError("there is no column to learn from, besides --time and --label")
    times = ranges[survival.time]
    agreement.notes += await follow_up.add_baseline(
        sites, agreement.offers, survival, times, settings
    )
    wire = schema_of(features, agreement, settings)
    wire.label.CopyFrom(outcome.label)
    wire.survival.CopyFrom(survival)
    return Schema(wire)


def schema_of(columns: list[pb.Column], agreement: Agreement, settings: TrainSettings) -> pb.Schema:
    assert agreement.label
    return pb.Schema(
        columns=columns,
        label=agreement.label.column,
        task=settings.task,
        derive=settings.derive,
        sources=agreement.sources,
    )


async def bin_columns(
    sites: Sites, binning: Binning, agreement: Agreement, label: AgreedColumn
) -> tuple[list[pb.Column], dict[str, Distribution]]:
    """Returns the columns, less those with too few rows for a range, and each number's range."""
    numbers = [agreed for agreed in agreement.columns if needs_range(agreed.column)]
    empty_cells = EmptyCells(sites, agreement.offers, [c.column for c in agreement.columns])
    ranges = await binning.find_ranges(numbers, label if needs_range(label.column) else None)
    await empty_cells.mark()
    if of_label := ranges.get(label.column.name):
        agreement.varying_share = max(of_label.varying_rows(), 1) / max(of_label.counts.sum(), 1)
    agreement.left_empty = left_empty(binning.other_units)
    for unit in binning.other_units:
        consequence = ", so it is left empty here" if unit.odd else ""
        agreement.offers[unit.site].notes.insert(0, unit.text(consequence))
    without_range = [agreed for agreed in (*numbers, label) if needs_range(agreed.column)]
    columns = [agreed.column for agreed in agreement.columns if agreed not in without_range]
    names = listed([agreed.column.name for agreed in without_range])
    if label in without_range or not columns:
        remedy = ": add rows, or use --privacy exact" if sites.noised else ""
        raise InputError(f"the tables have too few rows to find the range of {names}{remedy}")
    if without_range:
        reason = "too few rows have a value for its range to be found"
        agreement.notes.append(f"Left out {names}: {reason}.")
    return columns, ranges


def needs_range(column: pb.Column) -> bool:
    """Returns whether a column holds numbers with no scale yet. A simulation publishes its own."""
    return not column.categories and not column.scale


def class_shares(label: pb.Column, counts: Floats) -> list[float]:
    """Returns each class's share, given the rows of each class and then the rows of none."""
    named = counts[:-1]
    check_classes(label, named.sum() / counts.sum())
    return list(named / named.sum())
