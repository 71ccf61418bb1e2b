"""Converts a job's settings to and from the wire, and messages to plain data."""

import hashlib
from dataclasses import asdict
from typing import Any

from google.protobuf.message import Message

from copac.common import pb
from copac.common.settings.base import JobSettings
from copac.common.settings.jobs import job_settings
from copac.common.settings.study import Analysis, StudySettings
from copac.common.settings.train import Distances


def settings_to_wire(settings: JobSettings) -> pb.Settings:
    if not isinstance(settings, StudySettings):
        return pb.Settings(kind=settings.kind, **asdict(settings))
    study = pb.Study(title=settings.title, digest=settings.digest)
    for analysis in settings.analyses:
        study.analyses.add(
            name=analysis.name,
            settings=settings_to_wire(analysis.settings),
            sites=analysis.sites,
            model_from=analysis.model_from,
        )
    return pb.Settings(kind=settings.kind, privacy=settings.privacy, study=study)


def without_model(wire: pb.Settings) -> pb.Settings:
    """Replaces a model file's text with its digest, in place, and returns the message."""
    if wire.model_file:
        wire.model_file = model_digest(wire.model_file)
    for analysis in wire.study.analyses:
        without_model(analysis.settings)
    return wire


def model_digest(model_file: str) -> str:
    return f"sha256:{hashlib.sha256(model_file.encode()).hexdigest()}"


def settings_from_wire(wire: pb.Settings) -> JobSettings:
    """Checks the settings that a message gives. Any that it leaves unset take their defaults."""
    if wire.kind == StudySettings.kind:
        return _study_from_wire(wire)
    given = {field.name: value for field, value in wire.ListFields()}
    if "distances" in given:
        given["distances"] = Distances(tuple(wire.distances.sites), tuple(wire.distances.values))
    return job_settings(**given)


def _study_from_wire(wire: pb.Settings) -> StudySettings:
    study = wire.study
    analyses = tuple(
        Analysis(settings_from_wire(each.settings), each.name, tuple(each.sites), each.model_from)
        for each in study.analyses
    )
    return StudySettings(
        privacy=wire.privacy or None, title=study.title, digest=study.digest, analyses=analyses
    )


def plain(message: Message) -> dict[str, Any]:
    """Returns every field by name, with numbers as numbers and None for what is unset."""
    fields: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            fields[field.name] = [plain(item) if field.message_type else item for item in value]
        elif field.has_presence and not message.HasField(field.name):
            fields[field.name] = None
        else:
            fields[field.name] = plain(value) if field.message_type else value
    return fields
