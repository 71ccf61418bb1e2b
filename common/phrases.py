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
    return f"{count:,} {thing}{'s' if thing and count != 1 else ''}".rstrip()
