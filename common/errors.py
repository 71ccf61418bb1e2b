"""Errors that say whose fault it is."""


class CopacError(Exception):
    """A fault with a message that a person can act on. Commands exit with status 1."""


class InputError(CopacError, ValueError):
    """Bad usage, bad input or missing consent. Commands exit with status 2."""


class MalformedError(CopacError, ValueError):
    """A message or a stored file that breaks its format."""


def require(condition: object, fault: str) -> None:
    """Checks something that a peer or a file supplied."""
    if not condition:
        raise MalformedError(fault)
