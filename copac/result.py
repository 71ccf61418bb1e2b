"""What a job leaves behind, and how it is written to a folder."""

import json
import logging
import os
import re
import secrets
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.predictor import Predictor
from copac.reports.data import Report, report_data
from copac.reports.files import data_files
from copac.reports.kinds.study import failure_data, study_data, study_page
from copac.reports.near_analyses import Differences
from copac.reports.page.render import render
from copac.reports.site_report import site_report_files
from copac.reports.word import can_write_word, word_file

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Result:
    """A finished job's reports and models.

    `report` holds what the center learned. A local job also has `site_reports`: each site's own
    exact figures, which the center never saw. A study has the result of each of its `analyses` that
    finished, and its report says why any other failed.
    """

    report: Report
    model_files: Mapping[str, str] = field(default_factory=dict)  # each site's, as text
    shared_file: str = ""  # the consortium's model, as text; none if each site learned alone
    blackboard: Sequence[pb.Entry] = ()  # without rows; from `run_job` alone
    site_reports: Mapping[str, Report] = field(default_factory=dict)
    analyses: Mapping[str, "Result"] = field(default_factory=dict)

    @staticmethod
    def read(folder: Path) -> "Result | None":
        """Returns the result that `save` wrote for a job, or None if its report is not there."""

        def text_of(name: str) -> str:
            path = folder / name
            return path.read_text(encoding="utf-8") if path.exists() else ""

        try:
            report = json.loads(text_of("report.json"))
            stems = {site: file_name(site) for site in report["sites"]}
            models = {site: text_of(f"models/{stem}.json") for site, stem in stems.items()}
            own = {site: text_of(f"sites/{stem}.json") for site, stem in stems.items()}
            return Result(
                report,
                model_files={site: text for site, text in models.items() if text},
                shared_file=text_of("shared.json"),
                site_reports={site: json.loads(text) for site, text in own.items() if text},
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @cached_property
    def models(self) -> dict[str, Predictor]:
        return {site: Predictor(ModelFile.loads(text)) for site, text in self.model_files.items()}

    @cached_property
    def shared(self) -> Predictor | None:
        return Predictor(ModelFile.loads(self.shared_file)) if self.shared_file else None

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `report.json`, `report.html`, the sites' own reports, and the models or tables.

        A study writes those of each analysis to a folder of that name, and then its summary.
        """
        if self.report["kind"] == "study":
            for name, analysis in self.analyses.items():
                analysis.save(Path(folder, name))
            self.save_summary(Path(folder))
            return
        files = {f"models/{file_name(site)}.json": text for site, text in self.model_files.items()}
        files["report.html"] = render(self.report)
        files |= data_files(self.report)
        for site, own in self.site_reports.items():
            own_files = site_report_files(own, file_name(site))
            files |= {f"sites/{name}": text for name, text in own_files.items()}
        if self.shared_file:
            files["shared.json"] = self.shared_file
        write_whole(Path(folder), files)
        patterns = ("models/*.json", "sites/*.json", "shared.json")
        _warn_of_other_files(Path(folder), patterns, written=files)

    def save_summary(self, folder: Path) -> None:
        """Writes a study's `study.html` and `report.json`; and with that extra, `tables.docx`."""
        files: dict[str, str | bytes] = {"study.html": study_page(self.report)}
        files |= data_files(self.report)
        if can_write_word():
            files["tables.docx"] = word_file(self.report)
        write_whole(folder, files)
        written = [*files, *(f"{name}/report.json" for name in self.analyses)]
        _warn_of_other_files(folder, ("*/report.json", "tables.docx"), written)


def write_whole(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Writes every file under a temporary name, and only then gives each its own.

    So a full disk leaves no truncated file, and no mix of this job's files and an earlier one's.
    """
    temporary: dict[Path, Path] = {}
    with writing_to(folder):
        try:
            for name, content in files.items():
                path = folder / name
                path.parent.mkdir(exist_ok=True)
                temporary[path] = path.with_name(f".{secrets.token_hex(8)}.partial")
                temporary[path].write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
            for path, whole in temporary.items():
                whole.replace(path)
        finally:
            for leftover in temporary.values():
                leftover.unlink(missing_ok=True)


def _warn_of_other_files(folder: Path, patterns: Iterable[str], written: Container[str]) -> None:
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    names = [path.relative_to(folder).as_posix() for path in paths]
    others = [name for name in names if name not in written]
    if others:
        log.warning("%s also holds files of another job: %s", folder, listed(sorted(others)))


def finished(update: pb.WatchResponse) -> Result:
    """Returns the result of a job that has ended, or raises the reason why it has none."""
    status = update.status
    if status.state == "done":
        return _result_of(update.report)
    if status.bad_input:
        raise InputError(status.detail)
    ending = f"job {status.job} {status.state}"
    raise CopacError(f"{ending}: {status.detail}" if status.detail else ending)


def _result_of(report: pb.Report) -> Result:
    if not report.settings.HasField("study"):
        return Result(report_data(report), shared_file=report.shared_model)
    results = {}
    for stage in report.stages:
        if stage.HasField("report"):
            stage.report.notes.extend(report.notes)  # such as that a table has changed
            results[stage.name] = _result_of(stage.report)
        else:
            results[stage.name] = failed_analysis(stage.kind, stage.failure, stage.bad_input)
    return study_result(report.settings.study.title, results)


def failed_analysis(kind: str, reason: str, bad_input: bool) -> Result:
    return Result(failure_data(kind, reason, bad_input))


def study_result(
    title: str, results: Mapping[str, Result], differences: Differences | None = None
) -> Result:
    """Joins the results and the failures of a study's analyses."""
    reports = {name: result.report for name, result in results.items()}
    report = study_data(title, reports, differences)
    done = {
        name: replace(results[name], report=shown)
        for name, shown in report["analyses"].items()
        if shown["state"] == "done"
    }
    return Result(report, analyses=done)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Creates a folder, and explains any failure to write there during the block."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def check_writable(folder: Path) -> None:
    """Checks that a folder could be written, before the work is done. It creates nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"cannot write to {folder}: {nearest} is not a folder that you may change")


def file_name(site: str) -> str:
    """Returns the site's name, with whatever a file system would act on written as %XX."""
    return re.sub(r'^\.|[%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", site)
