"""A linear model as an equation, with named terms in the columns' own units."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP, Schema
from copac.common.families import family_of
from copac.common.models.file import ModelFile
from copac.common.models.model import Blend, Linear, Model
from copac.common.phrases import category
from copac.common.settings.survival import written_time
from copac.common.stats.survival_scoring import SurvivalScoring
from copac.reports.predictions import spreadsheet

Equation: TypeAlias = dict[str, Any]

SOFTMAX = "softmax"
# How the sum s of the terms becomes a prediction.
MEANINGS = {
    "identity": "The predicted {} is s.",
    "log": "The predicted {} is exp(s).",
    "logit": "The risk of {} is 1 / (1 + exp(−s)).",
    SOFTMAX: "Each class has its own s. Its probability is exp(s) over the total of all exp(s).",
}


class EquationTerm(NamedTuple):
    outcome: str
    term: str
    coefficient: float
    column: str | None = None
    category: str | None = None
    low: float | None = None  # a number is held between these two
    high: float | None = None


def equation_of(file: ModelFile) -> Equation | None:
    """Returns a model's link and its terms, or None if it is not linear."""
    weights = linear_weights(file.model)
    if weights is None:
        return None
    schema = file.schema
    family, label = family_of(schema), schema.wire.label.name
    outcomes = [category(label, word) for word in schema.classes[-schema.outputs :]] or [label]
    terms: list[EquationTerm] = []
    for outcome, of_outcome in zip(outcomes, family.unit * weights.T, strict=True):
        terms += terms_of(schema, outcome, of_outcome, family.origin)
    equation: Equation = {
        "link": SOFTMAX if schema.outputs > 1 else family.link.name,
        "derive": [derivation.written for derivation in file.derivations],
        "terms": [term._asdict() for term in terms],
    }
    if isinstance(family.scoring, SurvivalScoring):
        times = family.scoring.horizons
        hazards = family.scoring.baseline(file.model).cumulative(times)
        equation["baseline"] = [
            {"time": time, "cumulative_hazard": hazard}
            for time, hazard in zip(times.tolist(), hazards.tolist(), strict=True)
        ]
    return equation


def linear_weights(model: Model) -> Floats | None:
    """Returns the weights of a linear model, or of a blend of only such models."""
    if isinstance(model, Linear):
        return model.weights.astype(float)
    if not isinstance(model, Blend):
        return None
    members = [linear_weights(member) for member in model.members]
    parts = [w * m for w, m in zip(model.weights.tolist(), members, strict=True) if m is not None]
    if len(parts) < len(members):
        return None
    total: Floats = np.sum(parts, axis=0)
    total[-1] += model.bias
    return total


def terms_of(schema: Schema, outcome: str, weights: Floats, origin: float) -> list[EquationTerm]:
    """Takes one output's weights out of the standard units of `Schema.design`."""
    intercept = origin + float(weights[-1])
    terms: list[EquationTerm] = []
    for column, span in zip(schema.columns, schema.spans, strict=True):
        own = weights[span].tolist()
        of_empty = own.pop() if column.gappy else 0.0
        name = column.name
        if column.left_empty:
            intercept += of_empty
            continue
        if column.kind == pb.KIND_TEXT:
            at_baseline = own[0] if own else 0.0
            for word, weight in zip(column.categories, own, strict=True):
                terms.append(
                    EquationTerm(outcome, f"{name}={word}", weight - at_baseline, name, word)
                )
        else:
            slope = own[0] / column.scale
            at_baseline = -slope * column.center
            low, high = column.center - CLIP * column.scale, column.center + CLIP * column.scale
            terms.append(EquationTerm(outcome, name, slope, name, low=low, high=high))
        terms.append(EquationTerm(outcome, f"{name}=(empty)", of_empty - at_baseline, name))
        intercept += at_baseline
    return [EquationTerm(outcome, "(intercept)", intercept), *terms]


def meaning(equation: Equation) -> str:
    """Says how to get a prediction from the sum of the terms."""
    if "baseline" in equation:
        hazards = ", ".join(
            f"{point['cumulative_hazard']:.6g} by {written_time(point['time'])}"
            for point in equation["baseline"]
        )
        return f"The hazard ratio is exp(s). The risk is 1 − exp(−H exp(s)), where H is {hazards}."
    return MEANINGS[equation["link"]].format(equation["terms"][0]["outcome"])


def equation_file(equation: Equation) -> str:
    """Returns the terms as CSV, each with the link."""
    header = [*EquationTerm._fields, "link"]
    return spreadsheet(
        [header, *([*term.values(), equation["link"]] for term in equation["terms"])]
    )
