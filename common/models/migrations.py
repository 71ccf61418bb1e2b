"""Brings the content of a model file from each earlier format to the next."""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]


def from_format_1(content: Content) -> None:
    """Adds the task, the label's scale and the event, which format 1 left unsaid."""
    label, certificate = content["schema"]["label"], content["certificate"]
    classes = label.get("categories", [])
    content["schema"]["task"] = "classify" if classes else "regress"
    if not classes:  # its scores are in the label's own units
        label.update(center=0, scale=1)
    rows = {entry["label"]: entry["rows"] for entry in certificate.get("class_errors") or ()}
    if len(classes) == 2 and rows.keys() == set(classes):
        certificate["positive"] = min(reversed(classes), key=rows.__getitem__)


def from_format_2(content: Content) -> None:
    """Drops the quantiles by which sites compared their units, which no prediction uses."""
    for column in content["schema"]["columns"]:
        column.pop("quantiles", None)


MIGRATIONS: dict[int, Callable[[Content], None]] = {1: from_format_1, 2: from_format_2}


def migrate(content: Content) -> None:
    """Changes a file's content to today's format."""
    while content["format_version"] in MIGRATIONS:
        MIGRATIONS[content["format_version"]](content)
        content["format_version"] += 1
