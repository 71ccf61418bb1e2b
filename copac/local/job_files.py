"""Reads the files that a job's options name, since only their content travels."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from copac.local.distances import read_distances
from copac.predictor import Predictor, model_text


def with_files_read(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options with the distances and the model's text in place of their paths."""
    options = dict(given)
    if isinstance(options.get("distances"), str | os.PathLike):
        options["distances"] = read_distances(Path(options["distances"]))
    model = options.get("model_file")
    if model is not None:
        is_loaded = isinstance(model, Predictor)
        options["model_file"] = model.file.dumps() if is_loaded else model_text(model)
    return options
