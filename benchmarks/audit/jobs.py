"""Runs jobs on a case's tables, and plays the readers against each."""

import tempfile
from typing import Any

import numpy as np
import pandas as pd

import copac
from benchmarks.audit import evidence, readers, view
from benchmarks.cases import Tables
from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.settings.jobs import TrainSettings
from copac.common.settings.site import SiteOptions
from copac.player.tables.dataset import load
from copac.player.tables.table_source import TableSource
from copac.result import Result


def dealt(
    train: Tables, test: Tables, sites: int, rows: int | None, seed: int
) -> tuple[Tables, Tables]:
    """All rows dealt at random to so many sites, of so many rows each."""
    parts = []
    for tables, size in ((train, rows), (test, None)):
        table = pd.concat(tables.values()).sample(frac=1, random_state=seed)
        parts.append({f"site{i}": table[i::sites][:size] for i in range(sites)})
    return parts[0], parts[1]


def run(tables: Tables, secret: int, **options: Any) -> Result:
    """One job, under a secret of its own."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(f"{secret:032}".encode())
        file.flush()
        return copac.train(tables, "label", in_process=True, secret=file.name, **options)


def schema_of(result: Result) -> Schema:
    return next(iter(result.models.values())).file.schema


def laid_out(tables: Tables, result: Result, training_only: bool) -> tuple[Rows, Array]:
    """The tables' rows in the job's schema, and the site of each."""
    parts, seed = [], result.report["settings"]["seed"]
    settings = TrainSettings(seed=seed, privacy=result.report["privacy"]["level"])
    for name, table in tables.items():
        if training_only:
            source = TableSource(name, load(table, SiteOptions()), SiteOptions())
            parts.append(source.open(settings, schema_of(result)).training.take())
        else:
            rows = Rows.concat(list(result.models[name].blocks(table)))
            labels = (table.label == result.models[name].classes_[1]).to_numpy(int)
            parts.append(Rows(rows.schema, rows.x, labels))
    parts = [Rows(parts[0].schema, part.x, part.y) for part in parts]
    return Rows.concat(parts), np.repeat(list(tables), list(map(len, parts)))


def audit(
    train: Tables, test: Tables, seed: int, members: bool = True, **options: Any
) -> dict[str, float]:
    """The model's error on fresh rows, the reader's on the training rows, and who was found."""
    with evidence.watching_sites() as grown:
        result = run(train, seed, seed=seed, **options)
    (rows, sites), (fresh, theirs) = laid_out(train, result, True), laid_out(test, result, False)
    models = {site: predictor.file.model for site, predictor in result.models.items()}

    def sums(rows: Rows, sites: Array) -> list[evidence.Sums]:
        files = evidence.file_sums(result, grown, rows, sites)
        return [*evidence.center_sums(result, rows, sites), *files]

    prior = readers.site_scores(models, rows, sites)
    figures = {
        "model": float(((readers.site_scores(models, fresh, theirs) > 0) != fresh.y).mean()),
        "reader": readers.read_labels(sums(rows, sites), rows.y, prior),
    }
    if members:
        others = np.random.default_rng(seed).permutation(len(fresh))[: len(rows)]
        trained = np.arange(len(rows) + len(others)) < len(rows)
        both = Rows.concat([rows, fresh[others]]), np.concatenate([sites, theirs[others]])
        figures["found"] = readers.read_members(sums(*both), both[0].y, trained)
    return figures


def first_gradient(result: Result) -> Floats:
    """The first total of a linear fit, with each number's coordinate in its column's own unit."""
    totals = (seen for seen in view.read(result.blackboard) if isinstance(seen, view.Total))
    schema = schema_of(result)
    total = next(seen for seen in totals if isinstance(seen.query, pb.Gradient)).values
    total = total[: schema.features].copy()
    for column, span, text in zip(schema.columns, schema.spans, schema.text, strict=True):
        if not text:
            total[span.start] = total[span.start] * column.scale + column.center * total[-1]
    return total


def subtract(train: Tables, trial: int, change: str, **options: Any) -> float:
    """The share of a changed row's categories that the difference of two jobs' gradients gives."""
    site, random = next(iter(train)), np.random.default_rng(trial)
    table, options = train[site].reset_index(drop=True), {"model": "linear", "steps": 1, **options}
    first = run(train, trial, **options)
    source = TableSource(site, load(table, SiteOptions()), SiteOptions())
    training = source.open(
        TrainSettings(privacy=first.report["privacy"]["level"]), schema_of(first)
    ).training
    place = int(random.integers(training.count()))
    row, other = training.take()[place : place + 1], table.copy()
    at = int(training.places(np.array([place]))[0])
    if change == "label":
        other.loc[at, "label"] = next(c for c in table.label.unique() if c != table.label[at])
    else:
        other = other.drop(index=at)
    second, schema = run({**train, site: other}, trial, **options), row.schema
    if schema_of(second).features != schema.features:
        return 0.0
    gap = first_gradient(first) - first_gradient(second)
    gap *= -1 if row.y[0] else 1  # the reader is told the row's first label
    words = [
        (j, span)
        for j, span in enumerate(schema.spans)
        if schema.text[j] and not np.isnan(row.x[0, j])
    ]
    return float(np.mean([gap[span].argmax() == row.x[0, j] for j, span in words]))
