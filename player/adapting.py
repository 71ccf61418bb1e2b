"""Tunes a consortium's model at a site that took no part in its job. Nothing leaves the site.

The site does what a player does at the end of a training job: it splits its rows, goes on from
the shared model as far as they warrant, and certifies the result on the held-out ones.
"""

from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.errors import InputError
from copac.common.models.file import ModelFile, trainer
from copac.common.models.model import Linear
from copac.common.models.survival import without_baseline
from copac.common.phrases import listed
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.common.stats.hazard import has_outcome
from copac.player.finish.held_out import HeldOut
from copac.player.jobs.evaluate import check_classes, cohort_for
from copac.player.jobs.handlers import Context
from copac.player.jobs.site import Site
from copac.player.jobs.train import keep_model
from copac.player.privacy.allowance import Allowance
from copac.player.tables.cohort import Cohort
from copac.player.tables.dependence import Dependence
from copac.player.tables.subjects import in_sets_with
from copac.player.tables.table import Table
from copac.player.tables.table_source import TableSource
from copac.player.tables.trained import TrainedRows

GIVEN = 1  # the number under which the site holds the model that it starts from
USE_OWN_FILE = "use the site's own model file from that job, or rows that took no part in it"


@dataclass(frozen=True)
class Adaptation:
    model_file: str
    report: pb.Report
    before: pb.Figures  # of the given model, on the same held-out rows


class SourceForModel(TableSource):
    """A table whose cohort is the one on which a model would be evaluated."""

    def __init__(
        self,
        name: str,
        table: Table,
        options: SiteOptions,
        file: ModelFile,
        choice: EvaluateSettings,
        trained: TrainedRows,
    ) -> None:
        super().__init__(name, table, options)
        self.add_model(choice.model_file or "", file.schema.wire)
        self._fitted, self.differences = cohort_for(self, choice, file, options.min_group)
        self.overlap = trained.overlap(name, file, self._fitted)
        self._verdict = super().dependence(choice)

    def cohort(self, settings: JobSettings, task: str = "classify") -> Cohort:
        """Returns the evaluation's own cohort; for training, that one in the model's kinds."""
        is_evaluation = isinstance(settings, EvaluateSettings)
        return super().cohort(settings, task) if is_evaluation else self._fitted

    def dependence(self, settings: JobSettings, task: str = "classify") -> Dependence:
        """Also takes for copies the few rows that equal some that trained the model."""
        verdict, equal = self._verdict, self.overlap.equal
        if verdict.warning or not equal.any():
            return verdict
        sets = np.arange(len(equal)) if verdict.sets is None else verdict.sets
        sets = np.where(in_sets_with(equal, sets), sets.max() + 1, sets)
        return replace(verdict, sets=sets, repeats=verdict.repeats + int(equal.sum()))


class NoRows:
    """The ledger of a site from which no row can leave."""

    def before(self) -> tuple[set[int], int]:
        return set(), 0

    def release(self, places: list[int], allowance: int | None) -> None:
        raise AssertionError("adapting a model sends no row")


def adapt(
    name: str,
    table: Table,
    options: SiteOptions,
    file: ModelFile,
    choice: EvaluateSettings,
    settings: TrainSettings,
    positive: int | None,
    trained: TrainedRows,
) -> Adaptation:
    """Returns the site's own model file and report.

    The rows are those that an evaluation with the settings `choice` would take.
    """
    options = replace(options, min_group=1)  # no figure leaves, so none need be withheld
    source = SourceForModel(name, table, options, file, choice, trained)
    check_took_no_part(name, file, source.overlap.trained, choice.unseen)

    model_files: list[str] = []
    reports: list[pb.Report] = []
    context = Context(
        name=name,
        options=options,
        settings=settings,
        sites=1,
        source=source,
        allowance=Allowance(0, NoRows()),
        earlier_jobs=0,
        keep=model_files.append,
        keep_shared=lambda shared: None,
        keep_report=reports.append,
        plan=pb.Plan(),
        chance=lambda: None,
    )
    rows = source.cohort(settings).rows(file.schema)
    check_classes(rows, stops=True)
    if file.schema.survival:
        check_outcomes(rows, file.schema.survival)
    site = Site(
        context,
        file.schema,
        "linear" if isinstance(without_baseline(file.model), Linear) else "auto",
    )
    site.models[GIVEN] = file.model
    # With no list of its trainers, a file must stay one of which no record is known to be whole.
    trainers = sorted({*file.trainers, trainer(name)}) if file.trainers else []
    finish = pb.Finish(
        models=[GIVEN], choose=True, positive=positive, trainers=bytes.fromhex("".join(trainers))
    )
    held_out, _ = keep_model(site, pb.Settle(finish=finish))
    trained.add(name, file.schema, source.cohort(settings))

    (report,) = reports
    report.sites[0].outcome.notes.extend(note.public(1) for note in source.differences)
    before = HeldOut(context, file.model, held_out.rows, positive).figures_alone(shuffled=0)
    return Adaptation(model_files[0], report, before)


def check_outcomes(rows: Rows, survival: pb.Survival) -> None:
    """Raises if most rows lack a time or an event, if only the events have a time, or all are 0."""
    is_known = has_outcome(rows.y)
    if is_known.mean() < 1 / 2 or (not is_known.all() and rows.y[is_known, 1].all()):
        raise InputError(
            f"too many rows have no time in {survival.time!r}, or a label that is none of "
            f"{listed([survival.event, *survival.others])}; a censored row needs its time too"
        )
    if not (rows.y[:, 0] > 0).any():
        raise InputError(f"--time {survival.time!r} has no value above 0")


def check_took_no_part(name: str, file: ModelFile, trained: bool | None, unseen: bool) -> None:
    """Raises if the table may have trained the model, as no bound from its rows would be true."""
    if trained:
        raise InputError(f"rows of this table trained the model: {USE_OWN_FILE}")
    if trained is None and trainer(name) in file.trainers and not unseen:
        raise InputError(
            f"a site named {name!r} may have trained the model: {USE_OWN_FILE}; if no row of this "
            "table did, give --unseen"
        )
