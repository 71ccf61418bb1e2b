"""One stage of a job at a site: it hands each post to its handler, through the gate."""

from functools import partial
from typing import TypeVar

from copac.common import pb
from copac.common.errors import MalformedError, require
from copac.common.plugins import import_all
from copac.common.protocol.envelope import unwrap
from copac.common.settings.train import has_folds
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.jobs.regression import Formula
from copac.player.jobs.site import Site
from copac.player.privacy.gate import Gate
from copac.player.privacy.queries import is_query
from copac.player.runtime.exact_cohorts import CohortGuard

import_all("copac.player.jobs", "copac.player.queries")  # which registers the handlers

T = TypeVar("T")
FOR_MASKS = (pb.Members, pb.Proofs, pb.Subset)  # posts that later stages need too


class Stage:
    """Holds the handlers' state, and a gate with the stage's own plan, settings and budget."""

    def __init__(self, first_state: Context | Site, gate: Gate, cohorts: CohortGuard) -> None:
        self._gate = gate
        self._cohorts = cohorts
        self._states: dict[type, object] = {type(first_state): first_state}  # one of each class
        self._folds: dict[int, Stage] = {}  # by number
        self._has_settled = False

    def handle(self, envelope: pb.Post) -> None:
        post = unwrap(envelope)
        # To settle, the site has worked on its exact rows, and any later reply could show how.
        in_turn = not self._has_settled or isinstance(post, FOR_MASKS)
        require(in_turn, "a post came after the site had settled")
        stage = self._fold(envelope.fold) if envelope.fold else self
        stage._dispatch(envelope)
        self._has_settled |= isinstance(post, pb.Settle)

    def _fold(self, number: int) -> "Stage":
        """Returns a fold, which starts from the agreed schema and spends this stage's budget.

        Folds may ask one exact question of several subsets, which shows a site's own sum. So only
        a job whose terms say so may have any.
        """
        if number not in self._folds:
            context = self.state(Context)
            require(has_folds(context.settings), "a fold came in a job without --validate")
            require(number <= context.sites and Site in self._states, "a fold came out of turn")
            site = self.state(Site).for_fold()
            self._folds[number] = Stage(site, self._gate.for_fold(), self._cohorts)
        return self._folds[number]

    def _dispatch(self, envelope: pb.Post) -> None:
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
