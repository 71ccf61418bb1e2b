"""Which sites hold which models. A model is sent once, and named by a number from then on."""

from collections.abc import Iterable, Set

from copac.center.board import Board
from copac.common import pb
from copac.common.models.model import Blend, Model, Vote
from copac.common.protocol.envelope import wrap


class SentModels:
    def __init__(self, board: Board, own: Model) -> None:
        """`own` stands for the model that each site fits alone, whose number is always 0."""
        self._board = board
        self._numbers: dict[Model, int] = {own: 0}
        self._holders: dict[Model, set[str]] = {own: set(board.hellos)}
        self._free_numbers: list[int] = []
        self._last_vote: Vote | None = None

    def by_number(self) -> dict[int, Model]:
        return {number: model for model, number in self._numbers.items()}

    def send(self, model: Model, sites: Set[str]) -> int:
        """Gives a model to those of the sites that lack it, and returns its number."""
        lacking = sites - self._holders.get(model, set())
        if lacking:
            if isinstance(model, Vote):
                post = pb.SetModel(voters=self._voters(model, lacking))
            elif isinstance(model, Blend):
                post = pb.SetModel(recipe=self.recipe(model, lacking))
            else:
                post = pb.SetModel(parameters=model.to_wire())
            post.model = self.number(model, holders=())
            self._board.post(wrap(post, pb.Post), lacking)
        if isinstance(model, Vote):
            self._last_vote = model
        return self.number(model, holders=sites)

    def number(self, model: Model, holders: Iterable[str]) -> int:
        """Returns a model's number, and notes that these sites hold the model."""
        if model not in self._numbers:
            free = self._free_numbers
            self._numbers[model] = free.pop() if free else len(self._numbers)
        self._holders.setdefault(model, set()).update(holders)
        return self._numbers[model]

    def forget(self, model: Model) -> None:
        """Frees a model's number, so that the next model takes its place at the sites."""
        self._free_numbers.append(self._numbers.pop(model))
        del self._holders[model]

    def recipe(self, blend: Blend, sites: Set[str]) -> pb.Recipe:
        """Gives the sites a blend's members, and describes the blend by their numbers."""
        return pb.Recipe(
            models=[self.send(member, sites) for member in blend.members],
            weights=blend.weights.tolist(),
            bias=blend.bias.tolist(),
            rates=None if blend.rates is None else blend.rates.tolist(),
        )

    def _voters(self, vote: Vote, sites: Set[str]) -> pb.Voters:
        """Describes a vote. One that extends the last vote sent lists only its new members."""
        voters = pb.Voters()
        known = 0
        last = self._last_vote
        if last is not None and sites <= self._holders[last] and vote.extends(last):
            voters.base = self._numbers[last]
            known = len(last.members)
        voters.models.extend([self.send(member, sites) for member in vote.members[known:]])
        voters.weights.extend(vote.weights[known:].tolist())
        return voters
