"""A site's model, for use on new rows."""

import os
from pathlib import Path

from copac.common.errors import InputError
from copac.common.model_file import ModelFile


class Predictor:
    def __init__(self, file: ModelFile) -> None:
        self.file = file


def load(path: str | os.PathLike[str]) -> Predictor:
    try:
        return Predictor(ModelFile.loads(Path(path).read_bytes(), str(path)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
