"""Names and counts as messages print them."""

from collections.abc import Sequence


def joined(names: Sequence[str], most: int = 8) -> str:
    """Joins the first few names, and counts the rest."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def listed(names: Sequence[str], most: int = 8) -> str:
    """Joins names in quotes, so that none can steer a terminal."""
    return joined([repr(name[:60]) for name in names], most)


def counted(count: int, thing: str = "") -> str:
    """Writes a count, and what it counts in the singular or the plural: "1,200 rows"."""
    if not thing:
        return f"{count:,}"
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def category(column: str, word: str) -> str:
    """Names a column's category. The spaces keep a word such as ">8" apart from the sign."""
    return f"{column} = {word}"


def printable(text: str) -> str:
    """Escapes control characters, so that a name from another site cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
