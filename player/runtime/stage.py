"""One stage of a job at a site: it hands each post to its handler, through the gate."""

from functools import partial

from copac.common import pb
from copac.common.errors import MalformedError, require
from copac.common.plugins import import_all
from copac.common.protocol.envelope import unwrap
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.privacy.gate import Gate
from copac.player.privacy.queries import is_query

import_all("copac.player.jobs", "copac.player.queries")  # which registers the handlers


class Stage:
    """Holds the handlers' state, and a gate with the stage's own plan, settings and budget."""

    def __init__(self, context: Context, gate: Gate) -> None:
        self._gate = gate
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


class OutOfTurnError(MalformedError):
    def __init__(self, post: object) -> None:
        super().__init__(f"a {type(post).__name__} post came out of turn")
