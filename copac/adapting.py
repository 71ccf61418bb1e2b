"""`copac.adapt`: a site that took no part in a job makes that job's model its own."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from copac.api import Folder
from copac.center.jobs.evaluate import event_of
from copac.center.jobs.labels import check_sensitivity, notes_on_competing
from copac.center.jobs.train import check_method
from copac.center.registry import discover
from copac.common.models.evaluated import as_evaluated
from copac.common.models.file import ModelFile
from copac.common.settings.adapt import JOB_OPTIONS, SITE_OPTIONS
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.options import fields_of, split_options
from copac.common.settings.site import SiteOptions, check_name
from copac.common.settings.train import TrainSettings
from copac.local.job_files import with_files_read
from copac.local.labels import is_derived
from copac.local.naming import name_files
from copac.player import adapting
from copac.player.privacy.secret import load_secret
from copac.player.tables.table import load as load_table
from copac.player.tables.trained import TrainedRows
from copac.predictor import Predictor
from copac.reports.adapted import adapted_data
from copac.reports.data import Report
from copac.reports.site_report import site_report_files
from copac.result import check_writable, write_whole, writing_to

UNNAMED = "site"  # a data frame has no file to be named after


@dataclass(frozen=True, repr=False)
class Adapted:
    """A site's own model, and its exact report."""

    model_file: str
    report: Report

    @cached_property
    def model(self) -> Predictor:
        return Predictor(ModelFile.loads(self.model_file))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `model.json`, `report.json` and `report.html`."""
        files = {"model.json": self.model_file, **site_report_files(self.report, "report")}
        with writing_to(Path(folder)):
            write_whole(Path(folder), files)


def adapt(
    model: str | os.PathLike[str] | Predictor,
    table: Any,
    label: str | int,
    *,
    out: Folder = None,
    unseen: bool = False,
    **options: Any,
) -> Adapted:
    """Tunes a model on one site's table, a path or a data frame, and certifies the result.

    `options` are those of `copac adapt`, with underscores.
    """
    for_job, for_site = split_options(options, JOB_OPTIONS, SITE_OPTIONS)
    if out is not None:
        check_writable(Path(out))
    text = with_files_read({"model_file": model})["model_file"]
    file = ModelFile.loads(text)
    name = UNNAMED
    if isinstance(table, str | os.PathLike):
        ((name, table),) = name_files([table]).items()

    if file.schema.survival:
        for_job["time"] = for_job.get("time") or file.schema.survival.time
    for_job |= {"label": str(label), "privacy": "exact"}
    for_evaluation = {name: for_job[name] for name in for_job.keys() & fields_of(EvaluateSettings)}
    choice = EvaluateSettings(model_file=text, unseen=unseen, **for_evaluation)
    file = as_evaluated(file, choice)
    settings = TrainSettings(task=file.schema.task, **for_job)
    discover()
    check_method(settings)
    positive = event_of(file, choice)
    check_sensitivity(settings.sensitivity, positive)

    site = SiteOptions.parse({"label": "" if is_derived(label, choice) else label, **for_site})
    trained = TrainedRows(None, load_secret(None))
    rows = load_table(table, site)
    made = adapting.adapt(check_name(name), rows, site, file, choice, settings, positive, trained)
    survival = file.schema.wire.survival
    competing = notes_on_competing(str(label), survival.event, survival.others)
    made.report.sites[0].outcome.notes.extend(note.rstrip(".") for note in competing)
    adapted = Adapted(made.model_file, adapted_data(made.report, made.before))
    if out is not None:
        adapted.save(out)
    return adapted
