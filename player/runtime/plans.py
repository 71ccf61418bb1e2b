"""Works out which queries a job may ask at all, so that a site need not believe the center's plan.

It reads three declarations, and keeps no list.

- The kind. A handler in `jobs/KIND.py` serves that kind alone, and any other serves all. Each
  names the state that it needs, and its return type names the state that it makes. So a query is
  possible only if the kind's handlers can make its state.
- The level. A query's `up_to` names the strictest that allows it.
- The learner. A query `with_rows` needs one that may send rows. Only the center knows the
  learners, so that is any but the default, which promises to send none.
"""

import re
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from copac.common import pb
from copac.common.errors import require
from copac.common.phrases import joined
from copac.common.plugins import import_all
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.plan import QUERIES, sends_rows, strictest
from copac.common.settings.base import LEVELS, JobSettings
from copac.common.settings.jobs import SETTINGS
from copac.common.settings.study import ANALYSIS_NAME
from copac.common.settings.train import TrainSettings
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.privacy.queries import check_known

JOBS_PACKAGE = "copac.player.jobs"

import_all(JOBS_PACKAGE, "copac.player.queries")  # which registers the handlers


def check_plans(start: pb.Start) -> None:
    """Raises if the plan of a job, or of a stage, has a query that its settings rule out."""
    _check_stages(start)
    for terms in (start, *start.stages):
        check_known(terms.plan)
        settings = settings_from_wire(terms.settings)
        asked = {*terms.plan.sums, *terms.plan.each} - {"Introduce"}  # which the gate answers
        # Consent counts the cost of the stages alone, so a job that has some asks nothing else.
        require(not (terms.stages and asked), "the job's terms are wrong")
        others = sorted(asked - possible_queries(settings))
        require(
            not others,
            f"the plan asks for more than this kind of job, its learner and --privacy "
            f"{settings.privacy} allow: {joined(others)}",
        )


def _check_stages(start: pb.Start) -> None:
    """Raises if a stage has stages, or a name that is another's or cannot stand in a file's."""
    require(not any(stage.stages for stage in start.stages), "the job's terms are wrong")
    names = [stage.name.lower() for stage in start.stages if stage.name]
    is_sound = all(re.fullmatch(ANALYSIS_NAME, name) for name in names)
    require(is_sound and len(set(names)) == len(names), "the job's terms are wrong")


def takes_part(site: str, stage: pb.Start) -> bool:
    return not stage.members or site in stage.members


def stages_at(site: str, start: pb.Start) -> list[pb.Start]:
    """Returns the terms of all that a job does at a site: its stages there, or else its own."""
    if not start.stages:
        return [start]
    return [stage for stage in start.stages if takes_part(site, stage)]


def possible_queries(settings: JobSettings) -> set[str]:
    """Returns the names of the queries that a job with these settings may ask of a handler."""
    queries = _posts_of_kind(settings.kind) & QUERIES.keys()
    return {name for name in queries if _fits(name, settings)}


def _fits(query: str, settings: JobSettings) -> bool:
    """Returns whether a job's level and learner allow a query."""
    alone = pb.Plan(each=[query])
    if settings.privacy not in LEVELS[: LEVELS.index(strictest(alone)) + 1]:
        return False
    if sends_rows(alone):
        # Beside rows the folds' figures would be exact, which their terms would not say.
        if not isinstance(settings, TrainSettings) or settings.validate:
            return False
        return settings.learner != TrainSettings.learner
    return True


def _posts_of_kind(kind: str) -> set[str]:
    """Returns the names of the posts that a kind of job can come to handle."""
    other_kinds = {f"{JOBS_PACKAGE}.{other}" for other in SETTINGS if other != kind}
    posts = set()
    reached: set[type] = set()
    unvisited: set[type] = {Context}
    while unvisited:
        state = unvisited.pop()
        reached.add(state)
        for post, (needed, handler) in HANDLERS.items():
            if needed is state and handler.__module__ not in other_kinds:
                posts.add(post.__name__)
                unvisited |= _types_made_by(handler) - reached
    return posts


def _types_made_by(handler: Callable[[Any, Any], Any]) -> set[type]:
    if isinstance(handler, type):
        return {handler}
    returned = get_type_hints(handler).get("return", type(None))
    return {returned, *get_args(returned)}
