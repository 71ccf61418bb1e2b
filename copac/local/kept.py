"""What the sites of a local job kept for themselves. None of it passes through the center."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from copac.common import pb
from copac.player.runtime.player import Player


@dataclass(frozen=True)
class Kept:
    """Each site's model file and its own report, by the site's name, if it has one."""

    models: dict[str, str] = field(default_factory=dict)
    reports: dict[str, pb.Report] = field(default_factory=dict)

    @classmethod
    def by(cls, players: Iterable[Player]) -> Self:
        """Collects what some players kept of their latest job."""
        kept = cls()
        for player in players:
            if player.state.latest_model:
                kept.models[player.name] = player.state.latest_model
            if player.state.latest_report:
                kept.reports[player.name] = player.state.latest_report
        return kept

    def dumps(self) -> str:
        reports = {
            name: b64encode(report.SerializeToString()).decode()
            for name, report in self.reports.items()
        }
        return json.dumps({"models": self.models, "reports": reports})

    @classmethod
    def loads(cls, text: bytes) -> Self:
        data = json.loads(text)
        reports = {
            name: pb.Report.FromString(b64decode(encoded))
            for name, encoded in data["reports"].items()
        }
        return cls(data["models"], reports)
