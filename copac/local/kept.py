"""What the sites of a local job kept for themselves. None of it passes through the center."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from copac.common import pb

if TYPE_CHECKING:
    from copac.player.runtime.player import Player


@dataclass(frozen=True)
class Kept:
    """Each site's model file and its own report, by the site's name, if it has one."""

    models: dict[str, str] = field(default_factory=dict)
    reports: dict[str, pb.Report] = field(default_factory=dict)

    @classmethod
    def by(cls, players: Iterable["Player"]) -> Self:
        """Collects what some players kept of their latest job."""
        kept = cls()
        for player in players:
            if player.state.latest_model:
                kept.models[player.name] = player.state.latest_model
            if player.state.latest_report:
                kept.reports[player.name] = player.state.latest_report
        return kept

    def to_json(self) -> dict[str, Any]:
        reports = {
            name: b64encode(report.SerializeToString()).decode()
            for name, report in self.reports.items()
        }
        return {"models": self.models, "reports": reports}

    @classmethod
    def from_json(cls, parts: Iterable[dict[str, Any]]) -> Self:
        """Joins what the sites of several workers kept."""
        kept = cls()
        for part in parts:
            kept.models.update(part["models"])
            for name, encoded in part["reports"].items():
                kept.reports[name] = pb.Report.FromString(b64decode(encoded))
        return kept
