"""A regression on exact masked sums, which equals the fit to the pooled rows."""

import math
from collections.abc import Sequence

from copac.center.jobs.agreement import is_flag
from copac.center.jobs.exact_sums import exact_total
from copac.center.jobs.outcomes import Outcomes
from copac.center.jobs.regression.by_site import add_sites
from copac.center.jobs.regression.coding import (
    EMPTY,
    OTHER,
    Coder,
    ColumnCounts,
    count_bins,
    split_counts,
)
from copac.center.jobs.regression.fit import cautions, check_size, fit_terms
from copac.center.jobs.regression.inference import add_estimates
from copac.center.jobs.regression.model_file import cox_model_file
from copac.center.jobs.regression.specification import Specification, find_ranges
from copac.center.jobs.regression.terms import Coding, ModelTerm, cells_of, expand
from copac.center.jobs.whole_tables import WholeTables
from copac.common import pb
from copac.common.errors import InputError
from copac.common.formula import Variable
from copac.common.phrases import joined, listed
from copac.common.protocol.plan import plan
from copac.common.settings.regression import RegressionSettings
from copac.common.stats.suppression import is_small


def exact_plan(settings: RegressionSettings) -> pb.Plan:
    of_times = [pb.CountOutcomes, pb.Schoenfeld, pb.Exposures] if settings.time else []
    return plan(
        sums=[pb.CountCases, pb.CountCells, pb.TermMoments, pb.Derivatives, *of_times],
        each=[pb.FitAlone] if settings.by_site else [],
    )


async def fit_exactly(
    tables: WholeTables, model: Specification, settings: RegressionSettings
) -> pb.Report:
    sites = tables.sites
    # One site alone has nothing to compare its units with.
    measurements = model.measurements if len(sites) > 1 else []
    if settings.time:  # the model file has the range of each number and date
        measurements = [c for c in (*model.post.columns, model.post.time) if c.kind != pb.KIND_TEXT]
    distributions = await find_ranges(tables, model, [*measurements, *model.without_knots])
    if settings.time:
        query = pb.CountOutcomes(time=model.post.time, event=model.post.event)
        outcomes = await Outcomes.exact(tables, query)
        outcomes.check()
        tables.notes += outcomes.notes("The fit")

    def is_too_few(word: str, rows: float) -> bool:
        return word in (OTHER, EMPTY) and bool(is_small(rows, tables.min_group))

    sites.tell(model.post)
    coder = Coder(is_too_few, settings.merge_rare, distributions)
    counts, codings, terms = await choose_terms(tables, model, coder, settings)
    without = [ModelTerm((part,)).wire for part in coder.left_out.values()]
    design = pb.SetTerms(terms=[term.wire for term in terms], without=without)
    sites.tell(design)

    cells = cells_of(model.effects, codings, flag_columns(tables, model))
    asked = exact_total(sites, pb.CountCells(cells=[cell.wire for cell in cells]), len(cells) + 1)
    result, estimates, units = await fit_terms(tables, settings, terms, design, model)
    if settings.time:
        outcomes.check_used(result.rows_used, result.events)
    subjects_left_out, *subjects = (await asked).tolist()
    small = [c for c, n in zip(cells, subjects, strict=True) if is_small(n, tables.min_group)]
    check_cells(small, tables.min_group)
    result.min_group = tables.min_group
    add_estimates(result, estimates, tables.notes)
    if settings.by_site:
        await add_sites(result, sites, terms, units, cells, codings)
    tables.notes += cautions(settings, result, len(estimates.terms) - len(estimates.aliased))
    for column, knots in coder.knots.items():
        result.splines.add(column=column, knots=knots)
    set_rows_left_out(result, tables, subjects_left_out)
    report = pb.Report(regression=result)
    if settings.time:
        times = distributions.get(model.post.time.name)
        report.shared_model = await cox_model_file(
            tables, model, settings, counts, codings, estimates, times
        )
    return report


async def choose_terms(
    tables: WholeTables, model: Specification, coder: Coder, settings: RegressionSettings
) -> tuple[list[ColumnCounts], dict[Variable, Coding], list[ModelTerm]]:
    """Returns the categories' counts, how each variable is coded, and the terms."""
    columns = model.post.columns
    totals = await exact_total(tables.sites, pb.CountCases(), len(columns) + count_bins(columns))
    empty_cells = {c.name: round(n) for c, n in zip(columns, totals, strict=False) if n}
    counts = split_counts(columns, totals[len(columns) :])
    complete_rows = round(counts[0].counts.sum())

    remark = ""
    if empty_cells and settings.missing == "complete":
        where = emptiest_columns(empty_cells, tables.min_group)
        remark = f"; rows with an empty cell are left out: {where}"
    check_size(complete_rows, 0, remark)
    codings = model.code(coder, counts)
    for part in coder.left_out.values():
        what = "an empty cell in" if part.name.endswith(EMPTY) else "a rare category of"
        tables.notes.append(f"Left out the few rows with {what} {columns[part.column].name!r}.")
    tables.notes += coder.notes
    if remark:
        tables.notes.append(f"Rows with an empty cell were left out. These are in {where}.")
    terms = expand(model.effects, codings)
    check_size(complete_rows, len(terms), remark)
    return counts, codings, terms


def emptiest_columns(empty_cells: dict[str, int], min_group: int) -> str:
    """Names the columns with the most empty cells, each with their number unless that is small."""
    phrases = []
    for name in sorted(empty_cells, key=lambda name: (-empty_cells[name], name)):
        count = empty_cells[name]
        number = f"fewer than {min_group}" if is_small(count, min_group) else f"{count:,}"
        phrases.append(f"{name!r} ({number})")
    return joined(phrases, 5)


def flag_columns(tables: WholeTables, model: Specification) -> set[int]:
    """Returns the places of the columns in which no site has a number but 0 and 1."""
    columns = enumerate(model.post.columns)
    return {place for place, column in columns if is_flag(tables.columns[column.name])}


def check_cells(small_cells: Sequence[ModelTerm], min_group: int) -> None:
    """Raises if the terms set a small group apart.

    To withhold its coefficient would not do. The others describe all rows but the group's, so with
    a mean of all rows they give the group's away.
    """
    if small_cells:
        raise InputError(
            f"fewer than {min_group} subjects (--min-group) have "
            f"{listed([cell.name for cell in small_cells])}, and the estimates would give them "
            "away. Merge categories with --merge-rare or --derive, or leave the term out of "
            "--formula or its column out with --drop; only the sites can lower --min-group"
        )


def set_rows_left_out(result: pb.Regression, tables: WholeTables, subjects: float) -> None:
    """Counts the rows that the fit did not use, unless they are of a small group.

    `subjects` counts those that have such a row with a label.
    """
    offers = tables.offers.values()
    subjects += sum(math.ceil(o.unlabelled_rows / (o.rows_per_subject or 1)) for o in offers)
    if is_small(subjects, tables.min_group):
        result.few_left_out = True
    else:
        held = sum(offer.training_rows + offer.unlabelled_rows for offer in offers)
        result.rows_left_out = held - result.rows_used
