"""The model file: JSON with a format version, a schema, parameters and a certificate."""

import dataclasses
import hashlib
import json
from base64 import b64encode
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message

from copac.common import pb
from copac.common.data.cells import normalize_name
from copac.common.data.dictionary import Dictionary, parse
from copac.common.data.schema import Schema
from copac.common.errors import InputError, require
from copac.common.expressions.derivations import Derivation, parse_derivations
from copac.common.expressions.ordering import needed_for
from copac.common.families import family_of
from copac.common.models.migrations import migrate
from copac.common.models.model import Model, model_from_wire
from copac.common.protocol.convert import plain
from copac.common.settings.train import TrainSettings

FORMAT = 3

INDEPENDENT = "The rows are independent draws from the distribution that the model will meet."
KNOWN_NOISE = "The clean bound holds only if labels flip at the declared rate, in both classes."

TERMS = ("held_out_rows", "few_events", "min_group", "grouped", "independent_rows")
NOISED = ("noised", "best_of_jobs_bound", "repeated_rows")
EVALUATION = ("trained_on", "in_doubt", "subgroups")


@dataclasses.dataclass(frozen=True)
class ModelFile:
    schema: Schema
    model: Model
    certificate: dict[str, Any]
    dictionary: Dictionary = dataclasses.field(
        default_factory=dict
    )  # how the site's new rows are read
    trainers: tuple[str, ...] = ()  # the `trainer` of each site of its job; none in format 1

    @cached_property
    def derivations(self) -> list[Derivation]:
        """Those of its job's `--derive` that the model's columns need, in order."""
        every = parse_derivations(self.schema.wire.derive)
        return needed_for(every, [column.name for column in self.schema.columns])[0]

    @cached_property
    def inputs(self) -> list[pb.Column]:
        """The columns that it reads from a table: its own, and the sources of the derived ones."""
        if not self.derivations:
            return self.schema.columns
        _, names = needed_for(self.derivations, [column.name for column in self.schema.columns])
        _, sources = needed_for(self.derivations, [each.name for each in self.derivations])
        # An expression must find a column in the kind that it had in training.
        known = {normalize_name(column.name): column for column in self.schema.columns}
        kinds = {normalize_name(column.name): column for column in self.schema.wire.sources}
        for name in sources:
            known[normalize_name(name)] = kinds.get(normalize_name(name), pb.Column(name=name))
        return [known[normalize_name(name)] for name in names]

    def dumps(self) -> str:
        content: dict[str, Any] = {
            "format_version": FORMAT,
            "certificate": self.certificate,
            "schema": as_json(self.schema.wire),
            "parameters": as_json(self.model.to_wire()),
        }
        if entries := {name: e.entry() for name, e in self.dictionary.items() if e.entry()}:
            content["dictionary"] = entries
        if self.trainers:
            content["trainers"] = self.trainers
        parts = written(content)
        parts["sha256"] = json.dumps(digest(parts))
        lines = (f' "{key}": {text}' for key, text in parts.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @staticmethod
    def loads(text: str | bytes, name: str = "the model file") -> "ModelFile":
        try:
            content = json.loads(text)
            version = content["format_version"]
            if version in range(1, FORMAT + 1):
                checksum = content.pop("sha256")
                require(checksum == digest(written(content)), "its checksum does not match")
                migrate(content)
                schema = Schema(ParseDict(content["schema"], pb.Schema()))
                family_of(schema)
                parse_derivations(schema.wire.derive)
                model = model_from_wire(ParseDict(content["parameters"], pb.Model()), schema)
                dictionary = parse(dict(content.get("dictionary", {})))
                proof, trainers = dict(content["certificate"]), content.get("trainers", ())
                return ModelFile(schema, model, proof, dictionary, (*map(str, trainers),))
        except (ValueError, KeyError, TypeError, ParseError, RecursionError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{name} is damaged, or is not a copac model: {fault}") from error
        raise InputError(
            f"{name} has format version {version}, and this copac reads {FORMAT}: upgrade it"
        )


def certificate(
    site: str, outcome: pb.Outcome, settings: TrainSettings, noise: float
) -> dict[str, Any]:
    clean = outcome.HasField("clean_error_bound")
    figures = plain(outcome)
    # These are in the report: the same job on the same rows must give the same file.
    for name in ("earlier_jobs", "notes", *TERMS, *NOISED, *EVALUATION):
        del figures[name]
    assumptions = [INDEPENDENT, KNOWN_NOISE] if clean else [INDEPENDENT]
    assumptions += [f"The rows that the model meets satisfy: {each}" for each in settings.where]
    if settings.first:
        assumptions.append(f"Each of those is its subject's row with the least {settings.first}.")
    return {
        "site": site,
        "epsilon": settings.epsilon,
        "delta": settings.delta,
        "sensitivity": settings.sensitivity,
        "noise": noise,
        **figures,
        "assumptions": assumptions,
    }


def trainer(site: str) -> str:
    """Four digits by which a site can tell that it may have trained a model."""
    return hashlib.sha256(site.casefold().encode()).hexdigest()[:4]


def as_json(message: Message) -> dict[str, Any]:
    """Writes a message in protobuf's JSON mapping. `MessageToDict` takes several times as long."""
    content: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.message_type:
            content[field.name] = [*map(as_json, value)] if field.is_repeated else as_json(value)
        elif field.type == field.TYPE_FLOAT:  # with the fewest digits that give the same float32
            content[field.name] = shortest(value[:] if field.is_repeated else value)
        elif field.enum_type:
            content[field.name] = field.enum_type.values_by_number[value].name
        elif field.type == field.TYPE_BYTES:
            content[field.name] = [b64encode(item).decode() for item in value]
        else:
            content[field.name] = value[:] if field.is_repeated else value
    return content


def shortest(values: list[float] | float) -> Any:
    return np.array(values, np.float32).astype(str).astype(float).tolist()


def written(content: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value, sort_keys=True) for key, value in content.items()}


def digest(parts: dict[str, str]) -> str:
    """The checksum, without which a changed digit would go unseen under a false certificate.

    It is that of the whole content as JSON with sorted keys.
    """
    text = ", ".join(f"{json.dumps(key)}: {parts[key]}" for key in sorted(parts))
    return hashlib.sha256(f"{{{text}}}".encode()).hexdigest()
