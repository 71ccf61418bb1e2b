"""The options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Option

from copac.common.settings import Settings, SiteOptions, options_of

Command: TypeAlias = Callable[..., None]
Given: TypeAlias = dict[str, Any]
"""The options of a group that the user gave, by name."""

Label = Annotated[
    str, Option(metavar="COL", help="The column to predict: its name, or its place from 1.")
]
Center = Annotated[str, Option(metavar="ADDR", help="The center's address, as HOST:PORT.")]
Certs = Annotated[
    Path | None, Option(metavar="KIT", help="A kit from `copac certs`, for mutual TLS.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write to.")]

# Each option's type, the word that stands for its value, and its help.
JOB: dict[str, tuple[Any, str, str]] = {
    "kind": (str, "NAME", "train, evaluate, describe or regression."),
    "label": (str, "COL", "The outcome, or the event of --time. [default: each player's]"),
    "positive": (str, "CLASS", "The class of the label that counts as an event."),
    "model_file": (Path, "MODEL", "evaluate: the model file that every site is sent."),
    "unseen": (bool, "", "Declare that no row trained the model, where no record shows it."),
    "by": (str, "COL", "Give the figures for each category of this column too."),
    "time": (str, "COL", "The time until the event, or until the end of follow-up."),
    "family": (str, "NAME", "logistic, linear, poisson or cox."),
    "exposure": (str, "COL", "poisson: the time at risk, or whatever else the rate is per."),
    "columns": (list[str], "COL", "A column of the regression; repeatable. [default: all]"),
    "site_intercepts": (bool, "", "Give each site an intercept of its own."),
    "strategy": (str, "NAME", "local, personalized, centralized, all-for-all or all-for-one."),
    "learner": (str, "NAME", "relay, or to send rows: pooled, adaboost, smoothboost, hard-rows."),
    "model": (str, "NAME", "auto, stump, tree, trees or linear; for a booster, the weak model."),
    "task": (str, "NAME", "classify or regress."),
    "epsilon": (float, "E", "Stop once every site is certified at this error."),
    "delta": (float, "D", "The chance that any site's bound is wrong."),
    "sensitivity": (float, "S", "Set thresholds that flag at least this share of events."),
    "fit_at": (str, "WHERE", "center, or players: rows are broadcast and no model is sent."),
    "constants": (str, "NAME", "practical, or paper: the sizes and rounds of the proofs."),
    "privacy": (
        str,
        "LEVEL",
        "exact, standard or strict. [default: standard, if the job allows]",
    ),
    "holdout": (float, "SHARE", "Rows kept to certify on; 0 gives no guarantee."),
    "privacy_epsilon": (float, "E", "strict: the job's differential privacy. [default: 3]"),
    "seed": (int, "N", "The same seed gives the same results."),
    "max_bytes": (int, "N", "Send no more than this. Training then ends with its best models."),
    "steps": (int, "N", "The steps of one round, in place of the learner's choice."),
    "sample": (int, "N", "The rows drawn in one step, in place of the learner's choice."),
    "distances": (Path, "FILE", "all-for-*: a CSV matrix of known distances between sites."),
    "similarity": (str, "NAME", "all-for-*: estimate distances from fits or from moments."),
    "radius": (float, "R", "all-for-*: sites this near are neighbours."),
    "step_size": (float, "S", "all-for-*: the size of a gradient step."),
    "scaling": (str, "NAME", "all-for-*: standard, or none to leave features as they are."),
}
SITE: dict[str, tuple[Any, str, str]] = {
    "share_rows": (str, "N|all", "Distinct rows that may ever leave the site."),
    "share_with": (str, "WHO", "Who may see those rows: center or everyone."),
    "noise": (float, "ETA", "The known rate of flipped labels, below 0.5."),
    "exclude": (list[str], "COL", "Never use or mention this column; repeatable."),
    "keep": (list[str], "COL", "Use a column that looks like an id or the label; repeatable."),
    "group": (str, "COL", "The column that names a row's subject, such as a patient id."),
    "independent_rows": (bool, "", "Declare that no two rows share a subject."),
    "min_group": (int, "N", "The smallest group of rows that a summary may describe."),
    "secret": (Path, "FILE", "Masks and noise come from it. [default: one that is made once]"),
    "encoding": (str, "NAME", "Such as cp1251, for text that is not Unicode or Windows-1252."),
    "dictionary": (Path, "FILE", "TOML, by column: type, names, missing codes, values, scale."),
}


def option_group(
    parameter: str, table: Mapping[str, tuple[Any, str, str]], defaults: object
) -> Callable[[Command], Command]:
    """Shows Typer a table's options in place of one parameter, which receives them as `Given`.

    An option that the command declares itself is left to it.
    """

    def expand(command: Command) -> Command:
        own = inspect.signature(command).parameters
        added = [declare(n, *table[n], getattr(defaults, n)) for n in table if n not in own]

        @wraps(command)
        def run(**options: Any) -> None:
            given = {option.name: options.pop(option.name) for option in added}
            command(**options, **{parameter: {k: v for k, v in given.items() if v is not None}})

        kept = [p.replace(kind=p.KEYWORD_ONLY) for p in own.values() if p.name != parameter]
        run.__annotations__ = {p.name: p.annotation for p in (*kept, *added)}
        vars(run)["__signature__"] = inspect.Signature([*kept, *added])
        return run

    return expand


def declare(name: str, kind: Any, metavar: str, text: str, default: object) -> inspect.Parameter:
    shown = "" if default is None or default is False or default == () else f" [default: {default}]"
    option = Option(f"--{name.replace('_', '-')}", metavar=metavar or None, help=text + shown)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def options_for(kind: str) -> Callable[[Command], Command]:
    """The job options of the command that runs one kind of job on this machine."""
    names = set(options_of(kind)) - {"kind", "label"}
    return option_group("job", {name: JOB[name] for name in JOB if name in names}, Settings())


job_options = options_for("train")
options_of_any_job = option_group("job", JOB, Settings())
site_options = option_group("site", SITE, SiteOptions())
