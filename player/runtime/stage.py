"""One stage of a job at a site: it hands each post to its handler, through the gate."""

from functools import partial
from typing import TypeVar

from copac.common import pb
from copac.common.errors import MalformedError, require
from copac.common.plugins import import_all
from copac.common.protocol.envelope import unwrap
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.jobs.regression import Formula
from copac.player.privacy.gate import Gate
from copac.player.privacy.queries import is_query
from copac.player.runtime.exact_cohorts import CohortGuard

import_all("copac.player.jobs", "copac.player.queries")  # which registers the handlers

T = TypeVar("T")


class Stage:
    """Holds the handlers' state, and a gate with the stage's own plan, settings and budget."""

    def __init__(self, context: Context, gate: Gate, cohorts: CohortGuard) -> None:
        self._gate = gate
        self._cohorts = cohorts
        self._states: dict[type, object] = {Context: context}  # one of each class

    def handle(self, envelope: pb.Post) -> None:
        if self._gate.observe(envelope):
            return
        post = unwrap(envelope)
        if type(post) not in HANDLERS:
            raise OutOfTurnError(post)
        state_class, handler = HANDLERS[type(post)]
        if state_class not in self._states:
            raise OutOfTurnError(post)
        state = self._states[state_class]

        if is_query(envelope):
            self._gate.release(envelope, partial(handler, state, post))
            return
        new_state = handler(state, post)
        if new_state:
            if state_class is Context:
                # A second `Agree` would renew the site's share of δ.
                require(type(new_state) not in self._states, "a post came twice")
            self._states[type(new_state)] = new_state
        if isinstance(post, pb.SetFormula | pb.SetTerms):
            self._cohorts.observe(post, self.state(Formula))
        if isinstance(post, pb.Examine):
            self._cohorts.observe_model()

    def state(self, kind: type[T]) -> T:
        """Returns the handlers' state of a class, which a post must have made."""
        state = self._states[kind]
        assert isinstance(state, kind)
        return state


class OutOfTurnError(MalformedError):
    def __init__(self, post: object) -> None:
        super().__init__(f"a {type(post).__name__} post came out of turn")
