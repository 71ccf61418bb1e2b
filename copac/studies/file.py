"""Reads a study file, and reports all of its mistakes at once."""

import hashlib
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeAlias

from copac.center import launch
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.settings.jobs import ANALYSIS_SETTINGS, all_job_options
from copac.common.settings.options import Field, as_names, fields_of
from copac.common.settings.site import SiteOptions
from copac.common.settings.study import (
    ANALYSES,
    Analysis,
    StudySettings,
    check_analysis,
    in_analysis,
)
from copac.local.job_files import with_files_read

Entries: TypeAlias = Mapping[str, Any]  # the keys of a TOML table, with their values

FILE_BYTES = 256 * 1024
KINDS = {settings.kind: settings for settings in ANALYSIS_SETTINGS}
ADDED_UP = ("derive", "where", "drop")  # an analysis adds to the study's, and replaces the others
TYPES = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: 'text in quotes, or a list such as ["a", "b"]',
}


def read_study(path: str | os.PathLike[str]) -> StudySettings:
    """Returns the checked settings of a study. Files that it names are relative to its own."""
    path = Path(path)
    try:
        text = _read_text(path)
        return _parse(text, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(FILE_BYTES + 1)
        if len(content) > FILE_BYTES:
            raise InputError(f"a study file has at most {FILE_BYTES // 1024} KiB")
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("a study file is TOML, in UTF-8") from None


def _parse(text: str, folder: Path) -> StudySettings:
    try:
        entries = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"it is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError("its values are nested too deeply") from None
    title = entries.pop("title", "")
    tables = entries.pop("analyses", None)
    if not isinstance(title, str):
        raise InputError(f"title must be {TYPES[str]}")
    common = _options(entries, extra_keys=["title", "analyses"])
    if not isinstance(tables, dict) or not 1 <= len(tables) <= ANALYSES:
        raise InputError(f"it needs 1 to {ANALYSES} analyses, each a table such as [analyses.odds]")

    analyses: list[Analysis] = []
    mistakes: dict[str, InputError] = {}
    taken: set[str] = set()
    for name, table in tables.items():
        try:
            analysis, inherited = _analysis(name, table, common, folder)
            if analysis.model_from not in mistakes:  # which would be reported twice
                check_analysis(analysis, analyses)
        except CopacError as error:
            mistakes[name] = in_analysis(name, error)
        else:
            analyses.append(analysis)
            taken |= inherited
    if mistakes:
        raise InputError("\n  ".join(map(str, mistakes.values())))
    if unused := sorted(common.keys() - taken):
        raise InputError(f"no analysis can take {joined(unused)}")
    digest = hashlib.sha256(text.encode()).hexdigest()
    return StudySettings(title=title, digest=digest, analyses=tuple(analyses))


def _analysis(name: str, table: object, common: Entries, folder: Path) -> tuple[Analysis, set[str]]:
    """Returns an analysis, and the names of the study's options that it can take."""
    if not isinstance(table, dict):
        raise InputError(f"it must be a table, which starts with [analyses.{name[:60]}]")
    kind = table.pop("kind", None)
    model_from = table.pop("model_from", "")
    if not isinstance(kind, str) or kind not in KINDS:
        found = "" if kind is None else f", not {kind!r:.60}"
        raise InputError(f"kind must be one of {joined(list(KINDS))}{found}")
    if not isinstance(model_from, str):
        raise InputError(f"model_from must be {TYPES[str]}")

    own = _options(table, extra_keys=["kind", "model_from"])
    allowed = {"site", *fields_of(KINDS[kind])}
    if others := sorted(own.keys() - allowed):
        raise InputError(f'{others[0]} is no option of kind = "{kind}"')
    inherited = (common.keys() & allowed) - _ruled_out(common, own, allowed, model_from)
    options = {key: common[key] for key in inherited} | own
    for key in ADDED_UP:
        if key in inherited and key in own:
            options[key] = common[key] + own[key]

    sites = tuple(sorted(set(options.pop("site", ()))))
    for key, field in fields_of(KINDS[kind]).items():
        if field.option.is_file and key in options:
            options[key] = folder / options[key]
    settings, _ = launch.check(KINDS[kind](**with_files_read(options)), is_stage=True)
    return Analysis(settings, name, sites, model_from), inherited


def _ruled_out(common: Entries, own: Entries, allowed: set[str], model_from: str) -> set[str]:
    """Returns the study's options that an analysis cannot take, given its others."""
    options = {**common, **own}
    names = set()
    if "formula" in allowed and "formula" in options:
        names |= {"label", "columns", "drop"}
    if own.get("privacy", "strict") != "strict":
        names.add("privacy_epsilon")
    if options.get("family", "cox") != "cox" and "family" in allowed:
        names.add("time")
    if "model_file" not in allowed and ("time" in names or "time" not in options):
        names.add("horizon")
    if model_from:
        names.add("model_file")
    return names


def _options(entries: Entries, extra_keys: list[str]) -> dict[str, Any]:
    """Checks the keys of a table and the types of their values, and returns them as options."""
    fields = {name: field for name, field in all_job_options().items() if name != "kind"}
    fields["site"] = replace(fields["columns"], name="site")
    options = {}
    for key, value in entries.items():
        if key not in fields:
            raise _unknown_key(key, [*fields, *extra_keys])
        options[key] = _value(fields[key], value)
    if options.get("site") == ():
        raise InputError("site names no site: leave it out for all of them")
    return options


def _unknown_key(key: str, known: Iterable[str]) -> InputError:
    if key in fields_of(SiteOptions):
        return InputError(f"{key} is an option of each site, and so no part of a study file")
    if key in ("kind", "model_from"):
        return InputError(f"{key} belongs in an analysis, under a line such as [analyses.odds]")
    if key == "title":
        return InputError("title belongs at the top, before the first analysis")
    nearest = get_close_matches(key[:60].lower(), known, n=1)
    hint = f"; did you mean {nearest[0]}?" if nearest else ""
    return InputError(f"there is no option {key[:60]!r}{hint}")


def _value(field: Field, value: Any) -> Any:
    """Returns an option's value. It must be of the option's type, since "no" would be true."""
    if field.name == "derive" and isinstance(value, dict):
        if not all(isinstance(each, str) and "=" not in name for name, each in value.items()):
            raise InputError('derive must be a table such as { old = "age >= 65" }')
        return tuple(f"{name}={expression}" for name, expression in value.items())
    if field.name == "horizon":  # whose numbers the job's settings check
        return as_names(value if isinstance(value, list) else [value])
    wanted = str if field.option.is_file else field.type
    if not _is_of_type(value, wanted):
        raise InputError(f"{field.name} must be {TYPES[wanted]}, not {value!r:.60}")
    return as_names(value) if wanted is tuple else value


def _is_of_type(value: object, wanted: type) -> bool:
    if wanted is tuple:
        items = value if isinstance(value, list) else [value]
        return all(_is_of_type(item, str) for item in items)
    if wanted is bool:
        return isinstance(value, bool)
    if wanted is str:  # a class or a column may be named by a number, as in positive = 1
        return type(value) in (str, int)
    return type(value) in (int, float)
