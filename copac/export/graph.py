"""Builds an ONNX graph, one operator at a time."""

from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

Tensor: TypeAlias = str
"""The name of a value in the graph."""

FLOAT = TensorProto.FLOAT
DOUBLE = TensorProto.DOUBLE
STRING = TensorProto.STRING


class Graph:
    def __init__(self, taken: list[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = "_"  # of the graph's own names; no name that is taken starts with it
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Adds a node, and returns its output. An input that is no tensor becomes a constant."""
        names = [item if isinstance(item, Tensor) else self._constant(item) for item in inputs]
        output = f"{self._prefix}{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def double(self, tensor: Tensor) -> Tensor:
        return self.op("Cast", tensor, to=DOUBLE)

    def _constant(self, value: Any) -> Tensor:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
