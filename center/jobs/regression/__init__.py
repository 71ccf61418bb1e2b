"""A regression on all complete rows of all sites, by Newton's method on exact masked sums."""

import numpy as np

from copac.center.jobs.exact_sums import exact_total
from copac.center.jobs.outcomes import Outcomes
from copac.center.jobs.regression.fit import Term, check_size, fit_terms, plan_fit
from copac.center.jobs.whole_tables import WHOLE_TABLES, WholeTables
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import limits, pb
from copac.common.errors import InputError
from copac.common.families import has_classes
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.regression import RegressionSettings
from copac.common.stats.suppression import is_small

OTHER = "(other)"


class Regression:
    def plan(self, settings: RegressionSettings) -> pb.Plan:
        outcomes = [pb.CountOutcomes] if settings.time else []
        return plan(plan_fit(settings), WHOLE_TABLES, sums=[pb.CountCases, *outcomes])

    async def run(self, sites: Sites, settings: RegressionSettings) -> pb.Report:
        tables = await WholeTables.agree(sites, settings)
        if noisy := [site for site in sites if sites.hellos[site].noise]:
            tables.notes.append(f"The fit does not correct for the --noise of {joined(noisy)}.")
        formula = formula_for(tables, settings)
        with tables.needing_all():
            await tables.check_units(measurements(formula))
            for unit in tables.other_units:
                if unit.odd:
                    raise InputError(f"{unit.site}: {unit.text()}")
            if settings.time:
                query = pb.CountOutcomes(time=formula.time, event=formula.event)
                outcomes = await Outcomes.exact(tables, query)
                outcomes.check()
                tables.notes += outcomes.notes("The fit")
            sites.tell(formula)
            terms = await choose_terms(tables, formula)
            label = formula.event.column or formula.quantity.name
            positive = formula.event.positive if formula.HasField("event") else None
            result = await fit_terms(sites, settings, terms, label, positive, tables.notes)
        offers = tables.offers.values()
        held = sum(offer.training_rows + offer.unlabelled_rows for offer in offers)
        result.rows_left_out = held - result.rows_used
        columns = [column.name for column in formula.columns]
        return await tables.conclude(pb.Report(regression=result, columns=columns))


KINDS["regression"] = Regression()


def formula_for(tables: WholeTables, settings: RegressionSettings) -> pb.SetFormula:
    """Returns the columns that the options name; by default, all that have no other part."""
    label = tables.column(tables.label, "--label").name
    formula = pb.SetFormula(
        time=tables.quantity(settings.time, "--time") if settings.time else None,
        exposure=tables.quantity(settings.exposure, "--exposure") if settings.exposure else None,
    )
    if has_classes(settings.family or ""):
        formula.event.CopyFrom(tables.event(settings.positive))
    else:
        formula.quantity.CopyFrom(tables.quantity(label, "--label"))
    taken = [name for name in (label, formula.time.name, formula.exposure.name) if name]
    named = [tables.column(name, "--columns").name for name in settings.columns]
    if twice := [name for name in taken if name in named or taken.count(name) > 1]:
        raise InputError(f"column {twice[0]!r} is given two parts in the regression")
    names = dict.fromkeys(named or [name for name in tables.columns if name not in taken])
    formula.columns.extend(tables.columns[name].column for name in names)
    return formula


def measurements(formula: pb.SetFormula) -> list[pb.Column]:
    """Returns the numbers that need one unit at all sites.

    Counts and their exposure are left out, as they grow with the size of a site.
    """
    columns = [*formula.columns, formula.time]
    if not formula.HasField("exposure"):
        columns.append(formula.quantity)
    return [column for column in columns if column.kind == pb.KIND_NUMBER]


async def choose_terms(tables: WholeTables, formula: pb.SetFormula) -> list[Term]:
    """Gives each number a term, and each category but the first. Tells the sites."""
    # A column has a count of its empty cells; text also one for each category, and for the others.
    sizes = [2 + len(c.categories) if c.kind == pb.KIND_TEXT else 1 for c in formula.columns]
    totals = await exact_total(tables.sites, pb.CountCases(), 1 + sum(sizes))
    complete_rows = int(totals[0])
    counts_by_column = np.split(totals[1:].astype(int), np.cumsum(sizes)[:-1])

    terms = []
    left_out = []
    empty_cells = {}
    for j, column in enumerate(formula.columns):
        empty, *counts = counts_by_column[j].tolist()
        if empty:
            empty_cells[column.name] = empty
        if column.kind != pb.KIND_TEXT:
            terms.append(Term(column.name, pb.SetTerms.Term(column=j)))
            continue
        if is_small(counts[-1], tables.min_group):
            left_out.append(pb.SetTerms.Term(column=j, category=len(column.categories)))
            tables.notes.append(f"Left out the few rows with a rare category of {column.name!r}.")
            counts[-1] = 0
        own_terms = category_terms(column, j, counts)
        if not own_terms:
            tables.notes.append(f"Left out {column.name!r}: it has one category in the rows used.")
        terms += own_terms

    remark = ""
    if empty_cells:
        where = emptiest_columns(empty_cells, tables.min_group)
        tables.notes.append(f"Rows with an empty cell were left out. These are in {where}.")
        remark = f"; rows with an empty cell are left out: {where}"
    check_size(complete_rows, len(terms), remark)
    if not 0 < len(terms) <= limits.TERMS:
        raise InputError(
            f"a regression takes 1 to {limits.TERMS} terms, and the columns give {len(terms):,}"
        )
    tables.sites.tell(pb.SetTerms(terms=[term.wire for term in terms], without=left_out))
    return terms


def category_terms(column: pb.Column, place: int, counts: list[int]) -> list[Term]:
    """Returns a term for each category that has rows, but the first, which is the reference."""
    words = [*column.categories, OTHER]
    in_use = [i for i, count in enumerate(counts) if count]
    return [
        Term(
            name=f"{column.name}={words[i]}",
            wire=pb.SetTerms.Term(column=place, category=i),
            reference=words[in_use[0]],
        )
        for i in in_use[1:]
    ]


def emptiest_columns(empty_cells: dict[str, int], min_group: int) -> str:
    """Names the columns with the most empty cells, each with their number unless that is small."""
    phrases = []
    for name in sorted(empty_cells, key=lambda name: (-empty_cells[name], name)):
        count = empty_cells[name]
        number = f"fewer than {min_group}" if is_small(count, min_group) else f"{count:,}"
        phrases.append(f"{name!r} ({number})")
    return joined(phrases, 5)
