"""The options of a site, and the rule for its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from copac.common import limits
from copac.common.errors import InputError
from copac.common.settings.options import Option, Options


@dataclass(frozen=True)
class SiteOptions(Options):
    label: Annotated[str, Option("COL", "The label of the jobs that name none of their own.")] = (
        "label"  # empty if the site has none
    )
    share_rows: Annotated[
        int | None,  # None shares all
        Option("N|all", "Distinct rows that may ever leave the site.", within=(0, 2**63)),
    ] = 0
    share_with: Annotated[
        str,
        Option(
            "WHO", "Who may see those rows: center or everyone.", choices=("center", "everyone")
        ),
    ] = "center"
    noise: Annotated[float, Option("ETA", "The known rate of flipped labels, below 0.5.")] = 0.0
    exclude: Annotated[
        tuple[str, ...], Option("COL", "Never use or mention this column; repeatable.")
    ] = ()
    keep: Annotated[
        tuple[str, ...],
        Option("COL", "Use a column that looks like an id or the label; repeatable."),
    ] = ()
    group: Annotated[
        str | None, Option("COL", "The column that names a row's subject, such as a patient id.")
    ] = None
    independent_rows: Annotated[bool, Option("", "Declare that no two rows share a subject.")] = (
        False
    )
    min_group: Annotated[
        int,
        Option("N", "The smallest group of rows that a summary may describe.", within=(1, 10**9)),
    ] = 5
    secret: Annotated[
        str | None,
        Option(
            "FILE", "Masks and noise come from it. [default: one that is made once]", is_file=True
        ),
    ] = None
    query: Annotated[
        str | None, Option("SQL", "Selects the table, where a database's URL stands for a file.")
    ] = None
    encoding: Annotated[
        str | None, Option("NAME", "Such as cp1251, for text that is not Unicode or Windows-1252.")
    ] = None
    dictionary: Annotated[
        str | None,
        Option("FILE", "TOML, by column: type, names, missing codes, values, scale.", is_file=True),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.noise < 0.5:
            raise InputError(f"--noise must be at least 0 and below 0.5, not {self.noise}")
        if self.group and self.independent_rows:
            raise InputError("give either --group or --independent-rows, not both")

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "SiteOptions":
        """Reads the options as a user writes them, with `share_rows` a number or `all`."""
        share = str(given.get("share_rows", 0)).lower()
        if share != "all" and not share.isdecimal():
            raise InputError(f"--share-rows must be a number of rows or all, not {share!r}")
        options = {**given, "share_rows": None if share == "all" else int(share)}
        options["dictionary"] = given.get("dictionary") or None
        return SiteOptions(**options)


def check_name(name: str) -> str:
    """Returns a site's name, or raises if it cannot be one."""
    if not isinstance(name, str):
        raise InputError(f"a site's name is text, not {name!r}")
    if not 0 < len(name) <= limits.NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"a site's name needs 1 to {limits.NAME_LENGTH} printable characters, "
            f"not {name[: limits.NAME_LENGTH]!r}"
        )
    return name
