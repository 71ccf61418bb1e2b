"""A site's model, for use on new rows."""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from copac.common.arrays import Array, Floats
from copac.common.data.cells import looks_typed
from copac.common.data.rows import Rows
from copac.common.errors import InputError
from copac.common.families import family_of
from copac.common.models.file import ModelFile
from copac.common.stats.survival_scoring import SurvivalScoring
from copac.player.tables.database import located
from copac.player.tables.new_rows import read_new_rows

BLOCK_CELLS = 250_000  # of a design matrix, that are predicted at once


class Predictor:
    """Predicts for a path or a data frame, in the manner of a scikit-learn estimator."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.certificate = file.certificate
        schema = file.schema
        self.feature_names_in_ = np.array([column.name for column in file.inputs], object)
        self.n_features_in_ = len(file.inputs)
        self._scoring = family_of(schema).scoring
        self._estimator_type = self._scoring.estimator_type
        self._labels = typed(schema.classes, schema.wire.label.quoted)
        self.order = self._labels.argsort()  # sklearn.metrics assumes sorted classes
        self.classes_ = self._labels[self.order]
        self.horizons_ = np.array(schema.wire.survival.horizons)

    def predict(self, table: Any, **options: Any) -> Array:
        """Returns each row's class, or a quantity's mean. The options are those of `blocks`."""
        found = each_block(self.file.model.predict, self.blocks(table, **options))
        return self._labels[found] if len(self._labels) else found

    def predict_proba(self, table: Any, **options: Any) -> Floats:
        """Returns a row for each of the table's, and a column for each of `classes_`."""
        if self.file.schema.survival:
            raise InputError("a model of the time to an event has no classes: use predict_risk")
        if not len(self._labels):
            raise InputError("a regression has no probabilities")
        return each_block(self.file.model.proba, self.blocks(table, **options))[:, self.order]

    def predict_risk(self, table: Any, **options: Any) -> Floats:
        """Returns each row's chance of the event, with a column for each of `horizons_`."""
        if not isinstance(self._scoring, SurvivalScoring):
            raise InputError("only a model that was trained with --time has risks by a horizon")
        risks = partial(self._scoring.risks, self.file.model)
        return each_block(risks, self.blocks(table, **options))

    def flag(self, table: Any, **options: Any) -> Array:
        """Returns 1 where a row's risk reaches the threshold that `--sensitivity` set, else 0."""
        return self._guaranteed(table, "flag", options)[:, 0]

    def predict_interval(self, table: Any, **options: Any) -> Floats:
        """Returns each row's `low` and `high` for a quantity, which cover 90% of new rows."""
        return self._guaranteed(table, "low", options)

    def _guaranteed(self, table: Any, name: str, options: dict[str, Any]) -> Array:
        if name not in self.guaranteed:
            raise InputError(self.lacking or f"this model's certificate gives no `{name}`")
        return each_block(self.guarantees, self.blocks(table, **options))

    @property
    def guaranteed(self) -> list[str]:
        """The names of the columns that `guarantees` gives."""
        if self.certificate.get(self._scoring.guarantee_key) is None:
            return []
        return list(self._scoring.guaranteed_names)

    @property
    def lacking(self) -> str | None:
        """Why a site's model has no such column, if its job was to give one."""
        if self.guaranteed or not self._scoring.guarantee_wanted(self.certificate):
            return None
        names = " and ".join(f"`{name}`" for name in self._scoring.guaranteed_names)
        return f"the model has no {names}: {self.certificate['reason']}"

    def guarantees(self, rows: Rows) -> Array:
        """Returns the columns that follow from the certificate, which may be none."""
        if not self.guaranteed:
            return np.empty((len(rows), 0))
        return self._scoring.guaranteed_columns(self.file.model, rows, self.certificate)

    def columns(self, rows: Rows) -> dict[str, Array]:
        """Returns every column that `copac predict` writes for a block of rows, by name."""
        guarantees = dict(zip(self.guaranteed, self.guarantees(rows).T, strict=True))
        return self._scoring.columns(self.file.model, rows) | guarantees

    def score(self, table: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy on a table with these labels; for a quantity, R²."""
        return self._scoring.score(self.predict(table), np.ravel(y), sample_weight)

    def fit(self, *data: Any, **options: Any) -> NoReturn:
        """Refuses, so that no cross-validation seems to refit. scikit-learn wants it to exist."""
        raise InputError("a copac model cannot be fitted again: copac.train makes a new one")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        classifier = self._estimator_type == "classifier"
        return Tags(
            self._estimator_type,
            TargetTags(required=True),
            classifier_tags=ClassifierTags() if classifier else None,
            regressor_tags=None if classifier else RegressorTags(),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )

    def blocks(
        self,
        table: Any,
        encoding: str | None = None,
        dictionary: str | os.PathLike[str] | None = None,
        ignore_units: bool = False,
        query: str | None = None,
    ) -> Iterator[Rows]:
        """Yields the table's rows, few enough at a time for their design matrix to stay small.

        A `dictionary` is read in place of the one that the model file carries. A table that is
        plainly in other units is refused, unless `ignore_units`. A database's URL needs a `query`.
        """
        schema = self.file.schema
        x = read_new_rows(located(table, query), self.file, encoding, dictionary, ignore_units)
        step = max(1, BLOCK_CELLS // (schema.stored_features + schema.outputs))
        for some in np.split(x, range(step, len(x), step)):
            yield Rows(schema, some, np.full(len(some), -1))

    def __repr__(self) -> str:
        return f"<copac model of site {self.certificate.get('site')!r}>"


def each_block(compute: Callable[[Rows], Array], blocks: Iterator[Rows]) -> Array:
    """Works on as many blocks at a time as there are processors."""
    threads = os.cpu_count() or 1
    found: list[Array] = []
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(blocks, 4 * threads)):
            if len(batch) == 1:  # starting a thread would only cost time
                found.append(compute(batch[0]))
            else:
                found.extend(pool.map(compute, batch))
    return np.concatenate(found)


def typed(classes: list[str], quoted: bool) -> Array:
    """Returns labels as a data frame holds them: as integers, floats, booleans or text."""
    if quoted or not looks_typed(classes):
        return np.array(classes, object)
    if classes and classes[0].isalpha():
        return np.array([word.lower() == "true" for word in classes])
    whole = all(word.lstrip("+-").isdigit() for word in classes)
    return np.array([int(word) if whole else float(word) for word in classes])


def load(path: str | os.PathLike[str]) -> Predictor:
    return Predictor(ModelFile.loads(read(path), str(path)))


def model_text(path: str | os.PathLike[str]) -> str:
    """Returns the text of a model file, once it has been checked."""
    content = read(path)
    ModelFile.loads(content, str(path))
    return content.decode(json.detect_encoding(content))


def read(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
