"""Runs jobs on a case's tables, and plays the attacks against each."""

import tempfile
from typing import Any

import numpy as np
import pandas as pd

import copac
from benchmarks.audit import attacks, evidence, view
from benchmarks.cases import Tables
from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.settings.jobs import TrainSettings
from copac.common.settings.site import SiteOptions
from copac.player.tables.dataset import load
from copac.player.tables.source import Split
from copac.player.tables.table_source import TableSource
from copac.result import Result


def dealt(
    train: Tables, test: Tables, sites: int, rows: int | None, seed: int
) -> tuple[Tables, Tables]:
    """Deals all rows at random to so many sites, with at most so many training rows each."""

    def deal(tables: Tables, most: int | None) -> Tables:
        shuffled = pd.concat(tables.values()).sample(frac=1, random_state=seed)
        return {f"site{i}": shuffled[i::sites][:most] for i in range(sites)}

    return deal(train, rows), deal(test, None)


def run(tables: Tables, secret: int, **options: Any) -> Result:
    """Runs one job, under a secret of its own."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(f"{secret:032}".encode())
        file.flush()
        return copac.train(tables, "label", in_process=True, secret=file.name, **options)


def schema_of(result: Result) -> Schema:
    return next(iter(result.models.values())).file.schema


def training_split(name: str, table: pd.DataFrame, result: Result) -> Split:
    """Returns the rows on which a site trained in a job."""
    report = result.report
    settings = TrainSettings(seed=report["settings"]["seed"], privacy=report["privacy"]["level"])
    source = TableSource(name, load(table, SiteOptions()), SiteOptions())
    return source.open(settings, schema_of(result)).training


def training_rows(tables: Tables, result: Result) -> tuple[Rows, Array]:
    """Returns the rows on which the sites trained, and the site of each."""
    return pooled({name: training_split(name, t, result).take() for name, t in tables.items()})


def fresh_rows(tables: Tables, result: Result) -> tuple[Rows, Array]:
    """Returns all rows of some new tables in the job's schema, and the site of each."""
    by_site = {}
    for name, table in tables.items():
        model = result.models[name]
        rows = Rows.concat(list(model.blocks(table)))
        labels = (table.label == model.classes_[1]).to_numpy(int)
        by_site[name] = Rows(rows.schema, rows.x, labels)
    return pooled(by_site)


def pooled(by_site: dict[str, Rows]) -> tuple[Rows, Array]:
    schema = next(iter(by_site.values())).schema
    parts = [Rows(schema, rows.x, rows.y) for rows in by_site.values()]
    return Rows.concat(parts), np.repeat(list(by_site), [len(rows) for rows in parts])


def audit(
    train: Tables, test: Tables, seed: int, members: bool = True, **options: Any
) -> dict[str, float]:
    """Runs a job and the attacks on it.

    Returns the `model`'s error on fresh rows and the `attacker`'s on the training rows; and if
    asked for `members`, the share of the training rows that were `found` among as many others.
    """
    with evidence.watching_sites() as grown:
        result = run(train, seed, seed=seed, **options)
    rows, sites = training_rows(train, result)
    fresh, fresh_sites = fresh_rows(test, result)
    models = {site: predictor.file.model for site, predictor in result.models.items()}

    def sums(rows: Rows, sites: Array) -> list[evidence.Sums]:
        files = evidence.file_sums(result, grown, rows, sites)
        return [*evidence.center_sums(result, rows, sites), *files]

    predicted = attacks.site_scores(models, fresh, fresh_sites) > 0
    prior = attacks.site_scores(models, rows, sites)
    figures = {
        "model": float((predicted != fresh.y).mean()),
        "attacker": attacks.label_error(sums(rows, sites), rows.y, prior),
    }
    if members:
        others = np.random.default_rng(seed).permutation(len(fresh))[: len(rows)]
        candidates = Rows.concat([rows, fresh[others]])
        candidate_sites = np.concatenate([sites, fresh_sites[others]])
        trained = np.arange(len(candidates)) < len(rows)
        candidate_sums = sums(candidates, candidate_sites)
        figures["found"] = attacks.members_found(candidate_sums, candidates.y, trained)
    return figures


def first_gradient(result: Result) -> Floats:
    """Returns a linear fit's first total, with each number's coordinate in its column's unit."""
    totals = (seen for seen in view.read(result.blackboard) if isinstance(seen, view.Total))
    schema = schema_of(result)
    total = next(seen for seen in totals if isinstance(seen.query, pb.Gradient)).values
    total = total[: schema.features].copy()
    for column, span, is_text in zip(schema.columns, schema.spans, schema.text, strict=True):
        if not is_text:
            total[span.start] = total[span.start] * column.scale + column.center * total[-1]
    return total


def subtract(train: Tables, trial: int, change: str, **options: Any) -> float:
    """Runs two jobs that differ in one row's `label`, or in one `row`, and subtracts their sums.

    Returns the share of that row's categories that the difference of the gradients gives away.
    """
    options = {"model": "linear", "steps": 1, **options}
    first = run(train, trial, **options)

    site = next(iter(train))
    table = train[site].reset_index(drop=True)
    training = training_split(site, table, first)
    index = int(np.random.default_rng(trial).integers(training.count()))
    row = training.take()[index : index + 1]
    place = int(training.places(np.array([index]))[0])
    if change == "label":
        changed = table.copy()
        other_labels = [label for label in table.label.unique() if label != table.label[place]]
        changed.loc[place, "label"] = other_labels[0]
    else:
        changed = table.drop(index=place)
    second = run({**train, site: changed}, trial, **options)

    schema = row.schema
    if schema_of(second).features != schema.features:
        return 0.0
    difference = first_gradient(first) - first_gradient(second)
    if row.y[0]:  # the attacker is told the row's first label
        difference = -difference
    guessed_right = []
    for cell, span, is_text in zip(row.x[0], schema.spans, schema.text, strict=True):
        if is_text and not np.isnan(cell):
            guessed_right.append(difference[span].argmax() == cell)
    return float(np.mean(guessed_right))
