"""The names of the steps by which a job chooses its rows, as every report gives them."""

from copac.common.settings.base import JobSettings

ALL_ROWS = "all rows"
LABELLED = "has a label"


def filter_names(settings: JobSettings) -> list[str]:
    first = [f"each subject's first row by {settings.first}"] if settings.first else []
    return [*settings.where, *first]
