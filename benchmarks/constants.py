"""Counts the constants in the learners' code, now and in release 0.2.0, for docs/relay.md.

python -m benchmarks.constants

A constant is a number other than 0 or 1 in the source, so one that has no name counts too. Inside
a function, 2 and 1/2 are taken to be arithmetic, and a tiny number to guard a division.
"""

import ast
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.accuracy import PAGE
from benchmarks.reproduce.pages import fill, table

RELEASE = "4ad4f9e"
LEARNING = (
    "center/learners/*",
    "center/strategies/group*",
    "common/fitting/*",
    *(f"player/finish/{name}.py" for name in ("choice", "site_boosting", "tuning")),
)
# The modules of the row learners and of regression, which a default job for classes never runs.
OTHERS = {
    *("adaboost", "band", "calibration", "course", "fitter", "hard_rows", "pooled", "reservoirs"),
    *("sizes", "smoothboost", "local", "single_tree", "newton", "baseline_hazard"),
}


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=PAGE.parents[1], text=True)


def constants(node: ast.AST, in_function: bool = False) -> Iterator[float]:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        is_arithmetic = in_function and (node.value in (2, 0.5) or node.value < 1e-7)
        if node.value not in (0, 1) and not is_arithmetic:
            yield node.value
    for child in ast.iter_child_nodes(node):
        yield from constants(
            child, in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        )


def count(revision: str) -> list[str]:
    """Returns the constants of the default learner, and of the other modules."""
    found: Counter[bool] = Counter()
    for path in map(Path, git("ls-tree", "-r", "--name-only", revision).splitlines()):
        if any(map(path.match, LEARNING)):
            code = ast.parse(git("show", f"{revision}:{path}"))
            found[path.stem in OTHERS] += len(list(constants(code)))
    return [str(found[False]), str(found[True])]


def main() -> None:
    lines = [["0.2.0", *count(RELEASE)], ["Now", *count("HEAD")]]
    print(text := table(["Constants", "The default learner", "The other learners"], lines))
    fill(PAGE, "constants", text)


if __name__ == "__main__":
    main()
