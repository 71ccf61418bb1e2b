"""A model file as an ONNX model: an input for each column, and its outputs."""

import json
import logging
from copy import deepcopy
from dataclasses import replace
from functools import singledispatch
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, helper

from copac.common import pb
from copac.common.data.cells import normalize_name
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.families import family_of
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.common.stats.hazard import LARGEST_SCORE
from copac.common.stats.scoring import ClassScoring, Scoring
from copac.common.stats.survival_scoring import SurvivalScoring
from copac.common.storage.private import write_private
from copac.export.columns import Columns
from copac.export.graph import DOUBLE, FLOAT, STRING, Graph, Tensor
from copac.export.models import probabilities, scores
from copac.predictor import Predictor

log = logging.getLogger(__name__)

OPERATOR_SETS = {"": 20, "ai.onnx.ml": 3}
INPUTS = {
    pb.KIND_NUMBER: (FLOAT, "A number; NaN if empty."),
    pb.KIND_DATE: (FLOAT, "A date, in days since 1970-01-01; NaN if empty."),
    pb.KIND_TEXT: (STRING, "A category. One that the model does not know counts as empty."),
}


class Output(NamedTuple):
    name: str
    tensor: Tensor
    width: int


@singledispatch
def outputs_of(scoring: Scoring, predictor: Predictor, columns: Columns) -> list[Output]:
    """Adds the family's inverse link to a model's scores, as `Family.predict` applies it."""
    op = columns.graph.op
    family = family_of(columns.schema)
    scaled = op("Mul", scores(predictor.file.model, columns), family.unit)
    linear_predictor = op("Add", scaled, family.origin)
    return [Output("prediction", op(family.link.onnx_inverse, linear_predictor), 1)]


@outputs_of.register
def class_output(scoring: ClassScoring, predictor: Predictor, columns: Columns) -> list[Output]:
    """Gives each class's probability, in the order of `Predictor.classes_`."""
    found = probabilities(predictor.file.model, columns)
    ordered = columns.graph.op("Gather", found, predictor.order, axis=1)
    return [Output("probabilities", ordered, scoring.classes)]


@outputs_of.register
def risk_outputs(scoring: SurvivalScoring, predictor: Predictor, columns: Columns) -> list[Output]:
    """Gives the hazard ratio, and the risk by each horizon, under the names that `predict` has."""
    op, model = columns.graph.op, predictor.file.model
    ratios = op("Exp", op("Clip", scores(model, columns), -LARGEST_SCORE, LARGEST_SCORE))
    outputs = [Output("prediction", ratios, 1)]
    hazards = scoring.baseline(model).cumulative(scoring.horizons)
    for name, hazard in zip(scoring.risk_names, hazards, strict=True):
        outputs.append(Output(name, op("Sub", 1.0, op("Exp", op("Mul", ratios, -hazard))), 1))
    return outputs


def with_derived_inputs(file: ModelFile) -> tuple[ModelFile, dict[str, str]]:
    """Returns the file with its inputs' names, and the expression of each input that is derived.

    ONNX cannot run SQL, so its caller works those out. One that replaced a column of the table
    gets another name, so that nobody passes the table's own column by mistake.
    """
    by_name = {normalize_name(each.name): each.expression.text for each in file.derivations}
    sources = {normalize_name(column.name) for column in file.inputs}
    wire = deepcopy(file.schema.wire)
    expressions = {}
    for column in wire.columns:
        name = normalize_name(column.name)
        if name in by_name:
            if name in sources:
                column.name += " (derived)"
            expressions[column.name] = by_name[name]
    return replace(file, schema=Schema(wire)), expressions


def to_onnx(predictor: Predictor) -> ModelProto:
    """Returns an ONNX model that predicts as this one does."""
    file, expressions = with_derived_inputs(predictor.file)
    schema = file.schema
    names = [column.name for column in schema.columns]
    graph = Graph(names)
    outputs = []
    for output in outputs_of(family_of(schema).scoring, predictor, Columns(graph, file)):
        name = output.name
        while name in names:  # inputs and outputs share their names
            name += "_"
        graph.nodes.append(helper.make_node("Identity", [output.tensor], [name]))
        outputs.append(helper.make_tensor_value_info(name, DOUBLE, ["rows", output.width]))

    inputs = []
    for column in schema.columns:
        element, description = INPUTS[column.kind]
        if column.takes_others:
            description = "A category. One that the model does not know counts as (other)."
        if column.name in expressions:
            description = f"Derived, as {expressions[column.name]}. {description}"
        inputs.append(helper.make_tensor_value_info(column.name, element, ["rows", 1], description))
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, schema.wire.label.name, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*entry) for entry in OPERATOR_SETS.items()],
        producer_name="copac",
        producer_version=version("copac"),
    )
    facts = {"classes": predictor.classes_.tolist(), "certificate": file.certificate}
    if expressions:
        facts["derive"] = [derivation.written for derivation in predictor.file.derivations]
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model


def write_onnx(predictor: Predictor, path: Path) -> None:
    try:
        write_private(path, to_onnx(predictor).SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if derived := list(with_derived_inputs(predictor.file)[1]):
        log.warning(
            "ONNX runs no SQL, so its caller must work out the inputs %s; each input's "
            "description has its expression, and the metadata `derive` has all steps",
            listed(derived),
        )
