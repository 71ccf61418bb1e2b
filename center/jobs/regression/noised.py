"""A regression on noised sums, whose intervals allow for the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from copac.center.jobs.distribution import Distribution
from copac.center.jobs.margins import CLEAR, Noise
from copac.center.jobs.regression.coding import (
    EMPTY,
    OTHER,
    Coder,
    ColumnCounts,
    count_bins,
    split_counts,
)
from copac.center.jobs.regression.imagined_rows import ImaginedRows, imagine_rows
from copac.center.jobs.regression.inference import Estimates, add_estimates
from copac.center.jobs.regression.noised_newton import NoisedNewton, Solution
from copac.center.jobs.regression.score_sums import NoisedModel, TooNoisyError
from copac.center.jobs.regression.specification import Specification, find_ranges
from copac.center.jobs.regression.terms import INTERCEPT, ModelTerm, expand
from copac.center.jobs.whole_tables import WholeTables
from copac.center.sizes import subject_sizes
from copac.common import pb
from copac.common.arrays import Floats, random_source
from copac.common.data.terms import empty_bin
from copac.common.errors import InputError
from copac.common.families import family_named
from copac.common.families.family import Family, Label
from copac.common.fitting.newton import NewtonParams, find_aliased, large_parts
from copac.common.phrases import counted, listed
from copac.common.protocol.plan import plan
from copac.common.settings.regression import RegressionSettings

COUNTS_PLAN = plan(sums=[pb.CountBins, pb.CountUsed, pb.CountSubjects])
NOISED_PLAN = plan(COUNTS_PLAN, sums=[pb.CountSizes, pb.Scores, pb.Curvature, pb.ScoreSquares])
ADVICE = "Use fewer terms or more sites' rows, or ask the sites for --privacy exact"


@dataclass(frozen=True)
class NoisedParams:
    bins_share: float = 0.025  # of the privacy budget, to count the categories
    used_share: float = 0.008  # and to count the complete rows
    # A fit is refused with fewer subjects for each parameter, or fewer events or other rows.
    subjects_per_parameter: int = 20
    events_per_parameter: int = 5
    most_rows_lost: float = 0.01  # to the cap on a subject's rows, in the count of them
    named_part: float = 0.4  # a term is named if its part in a direction is this share of the most


PARAMS = NoisedParams()


@dataclass(frozen=True)
class UsedRows:
    """The totals of a `CountUsed`."""

    without_event: float
    with_event: float
    incomplete: float
    impossible: float
    noise: Noise

    @property
    def used(self) -> float:
        return self.without_event + self.with_event


async def fit_under_noise(
    tables: WholeTables, model: Specification, settings: RegressionSettings
) -> pb.Regression:
    sites, kind = tables.sites, family_named(settings.family)
    distributions = await find_all_ranges(tables, model)
    sites.tell(model.post)
    counts, noise = await count_categories(tables, model, settings)

    def is_too_few(word: str, subjects: float) -> bool:
        return subjects < noise * (CLEAR.unexpected if word in (OTHER, EMPTY) else CLEAR.expected)

    coder = Coder(is_too_few, settings.merge_rare, distributions)
    check_size(min(found.counts.sum() for found in counts), 1)
    terms = expand(model.effects, model.code(coder, counts))
    tables.notes += notes_on_left_out(coder) + coder.notes
    without = [ModelTerm((part,)).wire for part in coder.left_out.values()]
    sites.tell(pb.SetTerms(terms=[term.wire for term in terms], without=without))

    intercepts = tuple(sites) if settings.site_intercepts else ("",)
    subjects, rows = await count_used(tables)
    check_sample(kind, subjects, rows, len(intercepts) + len(terms), model)

    for part in coder.left_out.values():
        counts[part.column].counts[list(part.bins)] = 0
    site_rows = np.array([max(tables.rows(site), 1) if site else 1 for site in intercepts], float)
    random = random_source(settings.seed, "imagined rows")
    imagined = imagine_rows(counts, distributions, terms, site_rows, random)
    terms = [INTERCEPT] * len(intercepts) + terms
    label, start = starting_point(kind, model, distributions, rows)
    family = kind(label)
    whitening, aliased = first_whitening(imagined, terms)
    _, curvature = family.row_derivatives(np.zeros(1), np.array([[family.score_of(label.center)]]))
    to_fit = NoisedModel(
        family=kind,
        label=label,
        subjects=subjects.used,
        most_subjects=tables.most_rows,
        has_repeats=tables.has_repeats,
        intercepts=intercepts,
        start=np.array([start if term is INTERCEPT else 0.0 for term in terms]),
        whitening=whitening / math.sqrt(curvature.item() * rows.used / subjects.used),
        imagined=imagined.usual,
    )
    sites.next_round()
    try:
        solution = await NoisedNewton(sites, to_fit).solve()
    except TooNoisyError as error:
        raise too_noisy(error.direction, terms, imagined, subjects.used) from None

    result = summary(family, model, solution, subjects, rows, tables)
    hidden = len(intercepts) if settings.site_intercepts else 0
    add_estimates(result, in_own_units(family, solution, terms, aliased, hidden), tables.notes)
    for column, knots in coder.knots.items():
        result.splines.add(column=column, knots=knots)
    return result


async def find_all_ranges(tables: WholeTables, model: Specification) -> dict[str, Distribution]:
    """Returns the distribution of each number in the model, or raises."""
    every = (*model.post.columns, model.post.quantity, model.post.exposure)
    numbers = [column for column in every if column.kind in (pb.KIND_NUMBER, pb.KIND_DATE)]
    for column in numbers:
        # The outlines tell of a column of 0 and 1, so no noise need suggest values far from those.
        agreed = tables.columns[column.name]
        if all(summary.other_kind == pb.KIND_TEXT for summary in agreed.summaries.values()):
            tables.columns[column.name] = replace(agreed, declared_range=(0, 1))
    distributions = await find_ranges(tables, model, numbers)
    if unknown := [column.name for column in numbers if column.name not in distributions]:
        raise InputError(
            f"too few rows have a value in {listed(unknown)} for a regression under noise. {ADVICE}"
        )
    return distributions


async def count_categories(
    tables: WholeTables, model: Specification, settings: RegressionSettings
) -> tuple[list[ColumnCounts], float]:
    """Returns the subjects with a complete row in each bin of each column, and the counts' noise.

    A number has only one bin to count unless its empty cells are kept, and is then not asked.
    """
    columns = model.post.columns
    keeps_empty = settings.missing == "indicator"
    asked = [j for j, column in enumerate(columns) if keeps_empty or column.kind == pb.KIND_TEXT]
    counts = [
        ColumnCounts(column, j, np.array([tables.total_subjects, 0.0]))
        for j, column in enumerate(columns)
    ]
    if not asked:
        return counts, 1.0
    bound, size = math.sqrt(len(asked)), count_bins([columns[j] for j in asked])
    rows = tables.most_rows
    query = pb.CountBins(columns=asked)
    totals = await tables.sites.sum(query, (size,), bound, rows, 1, PARAMS.bins_share)
    for j, found in zip(asked, split_counts([columns[j] for j in asked], totals), strict=True):
        if not keeps_empty:
            found.counts[empty_bin(found.column)] = 0
        counts[j] = ColumnCounts(found.column, j, found.counts)
    return counts, tables.sites.noise(bound, PARAMS.bins_share)


def notes_on_left_out(coder: Coder) -> list[str]:
    named = [name for name in coder.left_out if not name.endswith((OTHER, EMPTY))]
    if not named:
        return []
    return [f"Left out any rows with {listed(named)}: under the noise they are as good as none."]


async def count_used(tables: WholeTables) -> tuple[UsedRows, UsedRows]:
    """Counts what the fit uses: in subjects, each shared out over its rows, and then in rows."""
    sites, share = tables.sites, PARAMS.used_share
    most = tables.most_rows

    async def count(cap: int) -> UsedRows:
        totals = await sites.sum(pb.CountUsed(), (4,), 1, most, 1, share, cap)
        without_event, with_event, incomplete, impossible = totals.tolist()
        noise = Noise(sites.noise(cap, share))
        return UsedRows(without_event, with_event, incomplete, impossible, noise)

    subjects = await count(1)
    if not tables.has_repeats:
        return subjects, subjects
    sizes = await subject_sizes(sites, tables.offers)
    return subjects, await count(sizes.cap(PARAMS.most_rows_lost))


def check_size(subjects: float, parameters: int, noise: float = 0) -> None:
    if subjects < max(PARAMS.subjects_per_parameter * parameters, CLEAR.unexpected * noise):
        raise InputError(
            f"about {counted(max(round(subjects), 0), 'subject')} with a complete row are too few "
            f"for true intervals under noise. {ADVICE}"
        )


def check_sample(
    kind: type[Family], subjects: UsedRows, rows: UsedRows, parameters: int, model: Specification
) -> None:
    """Raises if the counts show that the fit cannot succeed, or that a column holds codes."""
    if subjects.impossible > CLEAR.unexpected * subjects.noise.deviation:
        names = [c.name for c in (model.post.quantity, model.post.exposure) if c.name]
        raise InputError(
            f"there are negative values in {' or '.join(map(repr, names))}; if they are codes for "
            "no value, put `missing = [...]` in --dictionary"
        )
    check_size(min(subjects.used, rows.used), parameters, subjects.noise.of_total(2).deviation)
    rarer = min(rows.with_event, rows.without_event) if kind.categorical else rows.with_event
    if kind.link.gives_ratios and rarer < PARAMS.events_per_parameter * parameters:
        which = "with" if rarer == rows.with_event else "without"
        raise InputError(
            f"about {counted(max(round(rarer), 0), 'row')} {which} an event are too few for true "
            f"intervals of {counted(parameters, 'parameter')} under noise. {ADVICE}"
        )


def starting_point(
    kind: type[Family],
    model: Specification,
    distributions: Mapping[str, Distribution],
    rows: UsedRows,
) -> tuple[Label, float]:
    """Returns the label's mean and scale, and the intercept of the model with no other term."""
    if kind.categorical:
        label = Label(center=rows.with_event / rows.used)
    else:
        found = distributions[model.label]
        # A histogram can miss the few counts that are not zero.
        least = rows.with_event / rows.used if kind.link.gives_ratios else -math.inf
        center = found.mean() if found.mean() > kind.link.lowest_mean else least
        label = Label(center, found.standard_deviation() or 1.0)
    exposure = 1.0
    if model.post.HasField("exposure"):
        exposure = max(distributions[model.post.exposure.name].mean(), 1e-300)
    return label, kind(label).score_of(label.center / exposure)


def first_whitening(
    imagined: ImaginedRows, terms: Sequence[ModelTerm]
) -> tuple[Floats, dict[int, list[int]]]:
    """Returns the matrix that whitens the imagined rows, and the terms that follow from others.

    Those have a row of zeros, and so stay out of the fit.
    """
    order = sorted(range(len(terms)), key=lambda j: terms[j].precedence)
    even = imagined.even.copy()
    is_intercept = np.array([term is INTERCEPT for term in terms])
    even[:, ~is_intercept] -= even[:, ~is_intercept].mean(axis=0)
    even /= np.linalg.norm(even, axis=0).clip(1e-300)
    aliased = find_aliased(even.T @ even, order, NewtonParams())
    free = [j for j in range(len(terms)) if j not in aliased]
    whitening = np.zeros((len(terms), len(free)))
    whitening[free] = np.linalg.inv(np.linalg.qr(imagined.weighted[:, free], mode="r"))
    return whitening, aliased


def too_noisy(
    direction: Floats | None, terms: Sequence[ModelTerm], imagined: ImaginedRows, subjects: float
) -> InputError:
    """Says that the noise is too much, and for which terms."""
    start = f"about {counted(round(subjects), 'subject')} are too few for true intervals"
    names = []
    if direction is not None:
        parts = large_parts(direction * imagined.usual.std(axis=0), PARAMS.named_part)
        names = [terms[j].name for j in parts if terms[j] is not INTERCEPT]
    if not names:
        return InputError(f"{start} of {counted(len(terms), 'parameter')} under noise. {ADVICE}")
    return InputError(
        f"{start} of {listed(names)} under noise: a category may have few rows or few events, or a "
        "term may nearly follow from others. Merge categories with --merge-rare or --derive, leave "
        "a term out, or ask the sites for --privacy exact"
    )


def in_own_units(
    family: Family,
    solution: Solution,
    terms: Sequence[ModelTerm],
    aliased: Mapping[int, list[int]],
    hidden: int,
) -> Estimates:
    """Takes a solution out of the family's scores, without its first few `hidden` coefficients."""
    values = family.unit * solution.coefficients
    values[0] += family.origin
    return Estimates(
        terms=terms[hidden:],
        values=values[hidden:],
        covariance=family.unit**2 * solution.covariance[hidden:, hidden:],
        freedom=solution.freedom,
        aliased={j - hidden: [i - hidden for i in on if i >= hidden] for j, on in aliased.items()},
    )


def summary(
    family: Family,
    model: Specification,
    solution: Solution,
    subjects: UsedRows,
    rows: UsedRows,
    tables: WholeTables,
) -> pb.Regression:
    """Returns what the fit reports beside its coefficients. Every count is a noised one."""
    held = tables.total_rows + sum(tables.offers[site].unlabelled_rows for site in tables.included)
    used = min(round(rows.used), held)
    result = pb.Regression(
        label=model.label,
        positive=model.positive,
        rows_used=used,
        rows_left_out=held - used,
        rows_margin=math.ceil(rows.noise.of_total(2).margin),
        noise_share=solution.noise_share,
    )
    if family.categorical:
        result.events = round(rows.with_event)
    if tables.has_repeats:
        result.subjects = round(subjects.used)
        tables.notes.append("The standard errors allow for the subjects' repeated rows.")
    elif not family.categorical:
        result.dispersion = solution.dispersion / family.nominal_dispersion
    return result
