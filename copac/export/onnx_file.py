"""A model file as an ONNX model: an input for each column, and one output."""

import json
from importlib.metadata import version
from pathlib import Path

from onnx import ModelProto, helper

from copac.common import pb
from copac.common.errors import InputError
from copac.common.families import family_of
from copac.common.storage.private import write_private
from copac.export.columns import Columns
from copac.export.graph import DOUBLE, FLOAT, STRING, Graph
from copac.export.models import probabilities, scores
from copac.predictor import Predictor

OPERATOR_SETS = {"": 20, "ai.onnx.ml": 3}
INPUTS = {
    pb.KIND_NUMBER: (FLOAT, "A number; NaN if empty."),
    pb.KIND_DATE: (FLOAT, "A date, in days since 1970-01-01; NaN if empty."),
    pb.KIND_TEXT: (STRING, "A category. One that the model does not know counts as empty."),
}


def to_onnx(predictor: Predictor) -> ModelProto:
    file, schema = predictor.file, predictor.file.schema
    output = "probabilities" if schema.classes else "prediction"
    names = [column.name for column in schema.columns]
    while output in names:  # inputs and outputs share their names
        output += "_"
    graph = Graph(names)
    columns = Columns(graph, file)
    if schema.classes:
        found = graph.op("Gather", probabilities(file.model, columns), predictor.order, axis=1)
    else:
        loss = family_of(schema)
        found = graph.op(
            "Add", graph.op("Mul", scores(file.model, columns), loss.scale), loss.center
        )
    graph.nodes.append(helper.make_node("Identity", [found], [output]))

    inputs = [
        helper.make_tensor_value_info(c.name, INPUTS[c.kind][0], ["rows", 1], INPUTS[c.kind][1])
        for c in schema.columns
    ]
    outputs = [helper.make_tensor_value_info(output, DOUBLE, ["rows", len(schema.classes) or 1])]
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, schema.wire.label.name, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*entry) for entry in OPERATOR_SETS.items()],
        producer_name="copac",
        producer_version=version("copac"),
    )
    facts = {"classes": predictor.classes_.tolist(), "certificate": file.certificate}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model


def write_onnx(predictor: Predictor, path: Path) -> None:
    try:
        write_private(path, to_onnx(predictor).SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
