"""What a job needs of the site at which it runs."""

from dataclasses import dataclass, field

from copac.common import pb
from copac.common.settings.site import SiteOptions
from copac.player.privacy.keystream import derive
from copac.player.privacy.policy import Policy
from copac.player.runtime.state import State
from copac.player.tables.source import Source


@dataclass(frozen=True, kw_only=True)
class LocalSite:
    """The player's own site, as it stands when a job is proposed or starts."""

    name: str
    key: bytes = field(repr=False)  # derived from the site's secret and its name
    source: Source
    options: SiteOptions
    policy: Policy
    state: State

    @property
    def fingerprint(self) -> bytes:
        """A keyed digest of the table, and of the options on which the site's answers rest."""
        options = self.options
        rules = options.label, options.noise, options.min_group, options.independent_rows
        declared = sorted(options.keep), self.source.declarations
        return derive(self.key, "answers", self.source.fingerprint, repr((rules, declared)))

    def terms_digest(self, start: pb.Start) -> bytes:
        """Returns a keyed digest that identical jobs on this table have in common."""
        serialized = start.SerializeToString(deterministic=True)
        return derive(self.key, "terms", self.fingerprint, serialized)
