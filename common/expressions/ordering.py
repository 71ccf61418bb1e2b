"""Works out which of a model's derived columns are wanted, and when, beside a job's own."""

from collections.abc import Iterable, Sequence

from copac.common.data.cells import normalize_name
from copac.common.expressions.derivations import Derivation, column_names


def needed_for(
    derivations: Sequence[Derivation], names: Iterable[str]
) -> tuple[list[Derivation], list[str]]:
    """Returns the derivations that some columns need, and what is then needed of the table."""
    wanted = {normalize_name(name): name for name in names}
    needed = []
    for derivation in reversed(derivations):
        if wanted.pop(normalize_name(derivation.name), None) is not None:
            needed.append(derivation)
            wanted |= {normalize_name(n): n for n in column_names([derivation.expression])}
    return needed[::-1], list(wanted.values())


def merged(of_model: Sequence[Derivation], of_job: Sequence[Derivation]) -> list[Derivation]:
    """Returns the derivations of an evaluation.

    One of the job's takes the place of the model's of that name, so that none is applied twice.
    The model's others come as late as they can, so that the job's may make a column that they read.
    """
    waiting = list(of_model)
    overridden = {normalize_name(derivation.name) for derivation in of_job}
    found = []
    for derivation in of_job:
        names = [normalize_name(each.name) for each in waiting]
        read = set(map(normalize_name, column_names([derivation.expression]))) - overridden
        due = max((place + 1 for place, name in enumerate(names) if name in read), default=0)
        own_name = normalize_name(derivation.name)
        if own_name in names:
            due = max(due - 1, names.index(own_name))
            del waiting[names.index(own_name)]
        found += [*waiting[:due], derivation]
        del waiting[:due]
    return found + waiting
