"""Finds the modules that register themselves: a new one is a file in its folder."""

import importlib
import pkgutil
from functools import cache


@cache
def import_all(*packages: str) -> None:
    """Imports every module of some packages, once."""
    for package in packages:
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
