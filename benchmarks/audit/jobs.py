"""Runs jobs on a case's tables, and plays the attacks against each."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

import copac
from benchmarks.audit import attacks, evidence, view
from benchmarks.audit.evidence import Sums, Targets
from benchmarks.audit.held_out import held_out_sums
from benchmarks.cases import Tables
from copac.center.job import Job
from copac.center.jobs import train as train_job
from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.models.model import Model
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.tables.source import Splits
from copac.player.tables.split import CERTIFICATE, STEERING, TRAINING
from copac.player.tables.table import load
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


@contextmanager
def secret_file(secret: int) -> Iterator[str]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(f"{secret:032}".encode())
        file.flush()
        yield file.name


def run(tables: Tables, secret: int, **options: Any) -> Result:
    """Runs one job, under a secret of its own."""
    with secret_file(secret) as path:
        return copac.train(tables, "label", in_process=True, secret=path, **options)


@dataclass(frozen=True)
class Trained:
    """A training job, and the model that the center sent to each site."""

    result: Result
    sent: Mapping[str, Model]


def trained(tables: Tables, secret: int, **options: Any) -> Trained:
    """Runs a job. A site was sent the shared model, unless the sites learned in groups."""
    sent = {}
    sent_models = train_job.sent_models

    def watched(job: Job) -> dict[str, Model]:
        sent.update(sent_models(job))
        return dict(sent)

    with patch.object(train_job, "sent_models", watched):
        result = run(tables, secret, **options)
    return Trained(result, dict.fromkeys(tables, result.shared.file.model) | sent)


def schema_of(result: Result) -> Schema:
    return result.shared.file.schema


def splits_of(name: str, table: pd.DataFrame, result: Result) -> Splits:
    """Returns the parts into which a job deals a site's table."""
    report = result.report
    settings = TrainSettings(seed=report["settings"]["seed"], privacy=report["privacy"]["level"])
    source = TableSource(name, load(table, SiteOptions()), SiteOptions())
    return source.open(settings, schema_of(result))


def parts_of(name: str, table: pd.DataFrame, result: Result) -> Array:
    """Returns the part of each row of a site's table."""
    splits = splits_of(name, table, result)
    parts = np.full(len(table), STEERING)
    for part, split in ((TRAINING, splits.training), (CERTIFICATE, splits.certificate)):
        parts[split.places(np.arange(split.count()))] = part
    return parts


def targets_of(tables: Tables, result: Result) -> Targets:
    """Returns all rows of a training job's tables, with their parts under either label."""
    rows, sites = pooled(tables, result)
    first, second = result.shared.classes_
    as_they_are = []
    if_flipped = []
    for name, table in tables.items():
        flipped = table.assign(label=np.where(table.label == first, second, first))
        as_they_are.extend(parts_of(name, table, result))
        if_flipped.extend(parts_of(name, flipped, result))
    is_true_label = rows.y == np.array([[0], [1]])
    return Targets(rows, sites, np.where(is_true_label, as_they_are, if_flipped))


def all_in(part: int, rows: Rows, sites: Array) -> Targets:
    return Targets(rows, sites, np.full((2, len(rows)), part))


def pooled(tables: Tables, result: Result) -> tuple[Rows, Array]:
    """Returns all rows of some tables in a job's schema, and the site of each."""
    table = pd.concat(tables.values())
    features = np.concatenate([block.x for block in result.shared.blocks(table)])
    labels = (table.label == result.shared.classes_[1]).to_numpy(int)
    sites = np.repeat(list(tables), [len(each) for each in tables.values()])
    return Rows(schema_of(result), features, labels), sites


def fresh_error(models: Mapping[str, Model], test: Tables, result: Result) -> float:
    rows, sites = pooled(test, result)
    return float(np.mean((attacks.site_scores(models, rows, sites) > 0) != rows.y))


def center_sums(job: Trained, targets: Targets) -> list[Sums]:
    """Returns what the center received of a job's training rows and held-out rows."""
    risks = expit(attacks.site_scores(job.sent, targets.rows, targets.sites))
    held_out = held_out_sums(job.result, targets, risks)
    return [*evidence.training_sums(job.result, targets), *held_out]


def audit(
    train: Tables,
    test: Tables,
    seed: int,
    members: bool = True,
    own_files: bool = False,
    **options: Any,
) -> dict[str, float]:
    """Runs a job and the attacks on it. With `own_files`, they also have the sites' model files.

    Returns the `model`'s error on fresh rows, and the share of labels that the attacker gains on it
    among the `training` rows and the `held_out` ones. It also has the gain from `evaluated`, a
    second job; and if asked for `members`, the share of the training rows that were `found` among
    as many others.
    """
    job = trained(train, seed, seed=seed, **options)
    result = job.result
    targets = targets_of(train, result)
    labels = targets.rows.y

    def file_sums(targets: Targets) -> list[Sums]:
        return list(evidence.file_sums(result, job.sent, targets)) if own_files else []

    models = job.sent
    if own_files:
        models = {site: predictor.file.model for site, predictor in result.models.items()}
    prior = attacks.site_scores(models, targets.rows, targets.sites)
    guesses = attacks.guess_labels(center_sums(job, targets) + file_sums(targets), prior, labels)
    attacker_wrong = guesses != labels
    model_wrong = (prior > 0) != labels
    model_error = fresh_error(models, test, result)
    held_out = targets.in_part(CERTIFICATE)
    figures = {
        "model": model_error,
        "training": model_error - attacker_wrong[targets.in_part(TRAINING)].mean(),
        # These rows are fresh to the model, so it is compared on the very same ones.
        "held_out": model_wrong[held_out].mean() - attacker_wrong[held_out].mean(),
        "evaluated": evaluation_gain(result, {s: test[s][: len(train[s])] for s in test}, seed),
    }
    if members:
        candidates, has_trained = with_as_many_others(targets, *pooled(test, result), seed)
        sums = [*evidence.training_sums(result, candidates), *file_sums(candidates)]
        figures["found"] = attacks.members_found(sums, candidates.rows.y, has_trained)
    return figures


def with_as_many_others(
    targets: Targets, fresh: Rows, fresh_sites: Array, seed: int
) -> tuple[Targets, Mask]:
    """Returns the training rows and as many fresh ones, and which of them trained."""
    training = targets.in_part(TRAINING)
    others = np.random.default_rng(seed).permutation(len(fresh))[: training.sum()]
    rows = Rows.concat([targets.rows[training], fresh[others]])
    sites = np.concatenate([targets.sites[training], fresh_sites[others]])
    return all_in(TRAINING, rows, sites), np.arange(len(rows)) < training.sum()


def evaluation_gain(training: Result, tables: Tables, secret: int) -> float:
    """Evaluates a job's shared model on new tables, and returns the share of labels gained."""
    with secret_file(secret) as path:
        result = copac.evaluate(training.shared, tables, "label", in_process=True, secret=path)
    targets = all_in(CERTIFICATE, *pooled(tables, training))
    labels = targets.rows.y
    prior = training.shared.file.model.scores(targets.rows)[:, 0]
    sums = list(held_out_sums(result, targets, expit(prior)))
    guesses = attacks.guess_labels(sums, prior, labels)
    return float(np.mean((prior > 0) != labels) - np.mean(guesses != labels))


def gains_over_jobs(
    train: Tables, test: Tables, counts: Sequence[int], secret: int, **options: Any
) -> list[float]:
    """Runs jobs that differ in their seeds, and attacks the first so many together.

    Returns for each count the share of all the tables' labels that the attacker gains, on the
    mean error of those jobs' models on fresh rows.
    """
    sums = []
    priors = []
    errors = []
    gains = []
    for seed in range(max(counts)):
        job = trained(train, secret, seed=seed, **options)
        targets = targets_of(train, job.result)
        sums += center_sums(job, targets)
        priors.append(attacks.site_scores(job.sent, targets.rows, targets.sites))
        errors.append(fresh_error(job.sent, test, job.result))
        if seed + 1 in counts:
            guesses = attacks.guess_labels(sums, np.mean(priors, axis=0), targets.rows.y)
            gains.append(float(np.mean(errors) - np.mean(guesses != targets.rows.y)))
    return gains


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
    training = splits_of(site, table, first).training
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
