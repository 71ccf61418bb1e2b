"""Collaborative learning with a certificate for each site."""

import importlib
from typing import TYPE_CHECKING

from copac.common.errors import CopacError, InputError

if TYPE_CHECKING:
    from copac.adapting import adapt
    from copac.api import describe, evaluate, regression, train
    from copac.deploy.remote import connect
    from copac.predictor import load
    from copac.result import Result
    from copac.simulation.run import simulate
    from copac.studies.local import study

__all__ = [
    "CopacError",
    "InputError",
    "Result",
    "adapt",
    "connect",
    "describe",
    "evaluate",
    "load",
    "regression",
    "simulate",
    "study",
    "train",
]

# Imported on first use, so that `copac --help` loads neither numpy nor gRPC.
_MODULES = {
    "adapt": "adapting",
    "describe": "api",
    "evaluate": "api",
    "regression": "api",
    "train": "api",
    "connect": "deploy.remote",
    "study": "studies.local",
    "load": "predictor",
    "Result": "result",
    "simulate": "simulation.run",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'copac' has no attribute {name!r}")
    return getattr(importlib.import_module(f"copac.{_MODULES[name]}"), name)
