"""Names the sites of a local job after their tables."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from copac.common import limits
from copac.common.errors import InputError
from copac.common.settings.site import check_name
from copac.player.tables.database import is_url, parse_url

FRAMES_NEED_NAMES = "give data frames in a mapping, from each site's name to its frame"
NAMED = re.compile(r"([^=:/]+)=(.*)", re.DOTALL)


Tables: TypeAlias = Mapping[str, Any] | Iterable[str | os.PathLike[str]]


def name_tables(tables: Tables) -> dict[str, Any]:
    """Returns each site's table by the site's name."""
    if hasattr(tables, "iloc"):  # one pandas data frame
        raise InputError(FRAMES_NEED_NAMES)
    if isinstance(tables, Mapping):
        return dict(tables)
    if isinstance(tables, str | os.PathLike):
        return name_files([tables])
    return name_files(tables)


def check_sites(named: Mapping[str, Any]) -> None:
    """Checks the number of sites and their names."""
    if not 1 <= len(named) <= limits.SITES:
        raise InputError(f"a job takes 1 to {limits.SITES} sites, not {len(named)}")
    if len({check_name(name).casefold() for name in named}) < len(named):
        raise InputError("sites' names must differ in more than letter case")


def name_files(tables: Iterable[Any]) -> dict[str, Any]:
    """Returns each path or URL by its site's name. `NAME=URL` gives the name itself."""
    databases, paths = [], []
    for given in tables:
        name, table = split_name(given)
        if is_url(table):
            databases.append((name or database_name(table), table))
        else:
            paths.append(table)
    named: dict[str, Any] = name_paths(paths)
    for name, url in databases:
        if name in named:
            raise InputError(f"two sites would be named {name!r}; give a database as NAME=URL")
        named[name] = url
    return named


def split_name(given: Any) -> tuple[str | None, Any]:
    """Splits `NAME=URL`. Anything else has no name."""
    match = NAMED.fullmatch(given) if isinstance(given, str) else None
    return (match[1], match[2]) if match and is_url(match[2]) else (None, given)


def database_name(url: Any) -> str:
    """Returns the name of a URL's database, or the stem of its file."""
    name = Path(parse_url(url).database or "").stem
    if not name:
        raise InputError("a URL names no database to call its site after; give it as NAME=URL")
    return name


def name_paths(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """Names a site after each file's stem, or after as much of its path as tells them apart."""
    try:
        files = [Path(path).absolute() for path in paths]
    except TypeError:
        raise InputError(FRAMES_NEED_NAMES) from None
    for path, count in Counter(path.resolve() for path in files).items():
        if count > 1:
            raise InputError(f"{path} is given twice")
    stems = [Path(path.name.removesuffix(".gz")).stem for path in files]
    with_suffix = [path.name for path in files]
    with_folder = [f"{path.parent.name}-{path.name}" for path in files]
    for names in (stems, with_suffix, with_folder):
        if len({name.casefold() for name in names}) == len(files):
            return dict(zip(names, files, strict=True))
    raise InputError("sites are named after their files, so give the files different names")
