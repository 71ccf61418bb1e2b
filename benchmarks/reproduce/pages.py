"""Writes measured tables into the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median


def fill(page: Path, name: str, markdown: str) -> None:
    """Rewrites what stands between `<!-- name -->` and `<!-- /name -->`."""
    block = f"<!-- {name} -->\n{markdown.strip()}\n<!-- /{name} -->"
    pattern = f"<!-- {re.escape(name)} -->.*?<!-- /{re.escape(name)} -->"
    text, found = re.subn(pattern, lambda _: block, page.read_text("utf-8"), flags=re.DOTALL)
    if not found:
        raise ValueError(f"{page} has no place for {name}")
    page.write_text(text, "utf-8")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median, and the range where the seeds differ."""
    middle, low, high = (f"{v:{form}}" for v in (median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low}–{high})"
