"""What a job leaves behind, and how it is written to a folder."""

import logging
import os
import re
import secrets
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.predictor import Predictor
from copac.reports.data import Report, report_data
from copac.reports.files import data_files
from copac.reports.page.render import render
from copac.reports.site_report import site_report_files

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Result:
    """A finished job's reports and models.

    `report` holds what the center learned. A local job also has `site_reports`: each site's own
    exact figures, which the center never saw.
    """

    report: Report
    model_files: Mapping[str, str] = field(default_factory=dict)  # each site's, as text
    shared_file: str = ""  # the consortium's model, as text; none if each site learned alone
    blackboard: Sequence[pb.Entry] = ()  # without rows; from `run_job` alone
    site_reports: Mapping[str, Report] = field(default_factory=dict)

    @cached_property
    def models(self) -> dict[str, Predictor]:
        return {site: Predictor(ModelFile.loads(text)) for site, text in self.model_files.items()}

    @cached_property
    def shared(self) -> Predictor | None:
        return Predictor(ModelFile.loads(self.shared_file)) if self.shared_file else None

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `report.json`, `report.html`, the sites' own reports, and the models or tables."""
        files = {f"models/{file_name(site)}.json": text for site, text in self.model_files.items()}
        files["report.html"] = render(self.report)
        files |= data_files(self.report)
        for site, own in self.site_reports.items():
            own_files = site_report_files(own, file_name(site))
            files |= {f"sites/{name}": text for name, text in own_files.items()}
        if self.shared_file:
            files["shared.json"] = self.shared_file
        with writing_to(Path(folder)):
            _write_whole(Path(folder), files)
        _warn_of_other_files(Path(folder), written=files)


def _write_whole(folder: Path, files: Mapping[str, str]) -> None:
    """Writes every file under a temporary name, and only then gives each its own.

    So a full disk leaves no truncated file, and no mix of this job's files and an earlier one's.
    """
    temporary: dict[Path, Path] = {}
    try:
        for name, text in files.items():
            path = folder / name
            path.parent.mkdir(exist_ok=True)
            temporary[path] = path.with_name(f".{secrets.token_hex(8)}.partial")
            temporary[path].write_text(text, encoding="utf-8", newline="\n")
        for path, whole in temporary.items():
            whole.replace(path)
    finally:
        for leftover in temporary.values():
            leftover.unlink(missing_ok=True)


def _warn_of_other_files(folder: Path, written: Container[str]) -> None:
    paths = [
        *folder.glob("models/*.json"),
        *folder.glob("sites/*.json"),
        *folder.glob("shared.json"),
    ]
    names = [path.relative_to(folder).as_posix() for path in paths]
    others = [name for name in names if name not in written]
    if others:
        log.warning("%s also holds files of another job: %s", folder, listed(sorted(others)))


def finished(update: pb.WatchResponse) -> Result:
    """Returns the result of a job that has ended, or raises the reason why it has none."""
    status = update.status
    if status.state == "done":
        return Result(report_data(update.report), shared_file=update.report.shared_model)
    if status.bad_input:
        raise InputError(status.detail)
    ending = f"job {status.job} {status.state}"
    raise CopacError(f"{ending}: {status.detail}" if status.detail else ending)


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
