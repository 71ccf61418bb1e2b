"""How far a study has come. It is kept in the study's folder, so the same command can go on."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from copac.common.errors import InputError
from copac.common.phrases import joined, printable
from copac.common.protocol.convert import settings_to_wire
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.study import Analysis, StudySettings
from copac.reports.data import Report
from copac.reports.near_analyses import Differences, near_warnings
from copac.result import Result, check_writable, study_result, write_whole

log = logging.getLogger(__name__)

FILE = "progress.json"


@dataclass
class StudyRecord:
    """What `progress.json` holds. A key is a digest of all that a result depends on."""

    key: str = ""  # of the study, as it last ran
    is_whole: bool = False  # all of its analyses finished
    job: str = ""  # that was submitted to a center, and whose end has not been seen
    finished: dict[str, str] = field(default_factory=dict)  # each such analysis, with its key


class Progress:
    """Holds the results of a study's analyses, and writes each to the folder, if there is one.

    It starts with those that finished in an earlier run, with the same settings and sites.
    `sites_key` gives what identifies an analysis's sites. Once a study is whole, any change makes
    it another study, which keeps nothing.
    """

    def __init__(
        self, study: StudySettings, folder: Path | None, sites_key: Callable[[Analysis], object]
    ) -> None:
        self._study = study
        self._folder = folder
        self._keys: dict[str, str] = {}
        release = version("copac")  # another may have written its reports otherwise
        for analysis in study.analyses:
            wire = settings_to_wire(analysis.settings).SerializeToString(deterministic=True)
            source = self._keys.get(analysis.model_from)
            sites = analysis.sites, sites_key(analysis)
            self._keys[analysis.name] = _digest(release, wire, sites, source)
        self._record = StudyRecord(_digest(study.digest, self._keys))
        self._results: dict[str, Result] = {}
        self.kept: list[str] = []  # the analyses that an earlier run finished
        self.superseded_job = ""  # that was submitted before the study changed
        if folder:
            check_writable(folder)
            self._take_up(_read_record(folder / FILE), folder)
        if self.kept:
            log.warning(
                "Keeping what an earlier run finished: %s. To run all anew, use another folder.",
                joined(self.kept),
            )

    @property
    def job(self) -> str:
        return self._record.job

    def left(self) -> list[Analysis]:
        """Returns the analyses that have yet to run, with any model that a finished one gave."""
        analyses = self._study.analyses
        return [self.with_model(each) for each in analyses if each.name not in self._results]

    def with_model(self, analysis: Analysis) -> Analysis:
        """Gives an evaluation the model that it names, if that is there."""
        source = self._results.get(analysis.model_from)
        if source is None or not source.shared_file:
            return analysis
        assert isinstance(analysis.settings, EvaluateSettings)
        settings = replace(analysis.settings, model_file=source.shared_file)
        return replace(analysis, settings=settings, model_from="")

    def note_job(self, job: str) -> None:
        """Writes down a job's id before it is submitted, or none once its end is seen."""
        self._record.job = job
        self._save_record()

    def add(self, name: str, result: Result) -> None:
        """Takes an analysis's result, or its failure."""
        self._results[name] = result
        if result.report["state"] != "done":
            log.warning("Analysis %s failed: %s.", name, printable(result.report["reason"]))
            return
        if self._folder:
            self._save_record()  # which no longer vouches for the files that are replaced
            result.save(self._folder / name)
        self._record.finished[name] = self._keys[name]
        self._save_record()

    def report_of(self, name: str) -> Report:
        return self._results[name].report

    def end(self, differences: Differences | None = None) -> Result:
        """Joins the analyses, and writes the study's own files."""
        results = {each.name: self._results[each.name] for each in self._study.analyses}
        self._record.is_whole = len(self._record.finished) == len(results)
        self._save_record()
        result = study_result(self._study.title, results, differences)
        for warning in near_warnings(result.report):
            log.warning("%s", warning)
        if self._folder:
            for name, analysis in result.analyses.items():
                if analysis.report["cohort"] != results[name].report["cohort"]:  # now withheld
                    analysis.save(self._folder / name)
            result.save_summary(self._folder)
        return result

    def _take_up(self, earlier: StudyRecord, folder: Path) -> None:
        if earlier.key == self._record.key:
            self._record.job = earlier.job
        else:
            self.superseded_job = earlier.job
            if earlier.is_whole:
                return
        for analysis in self._study.analyses:
            name = analysis.name
            has_its_model = not analysis.model_from or analysis.model_from in self.kept
            if earlier.finished.get(name) != self._keys[name] or not has_its_model:
                continue
            if result := Result.read(folder / name):
                self._results[name] = result
                self._record.finished[name] = self._keys[name]
                self.kept.append(name)

    def _save_record(self) -> None:
        if self._folder:
            write_whole(self._folder, {FILE: json.dumps(asdict(self._record), indent=1) + "\n"})


def _read_record(path: Path) -> StudyRecord:
    if not path.exists():
        return StudyRecord()
    try:
        record = StudyRecord(**json.loads(path.read_bytes()))
        return replace(record, job=str(record.job), finished=dict(record.finished))
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"{path} is not the record of a study: delete it to start anew, or use another folder"
        ) from None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
