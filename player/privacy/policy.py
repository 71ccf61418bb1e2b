"""A site's standing terms on privacy."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from copac.common.errors import InputError
from copac.common.settings.jobs import LEVELS, PRIVACY_EPSILON, JobSettings
from copac.common.settings.options import between, one_of, within
from copac.common.settings.site import SiteOptions
from copac.player.privacy.secret import load_secret, new_secret

if TYPE_CHECKING:  # X.509 is slow to import, and only a site under TLS needs it
    from copac.player.privacy.signer import Signer

ANY_EPSILON = 100  # no job can ask for more
LARGEST_LIMIT = 1e9


@dataclass(frozen=True)
class Policy:
    secret: bytes = field(repr=False)
    privacy: str = "standard"  # the weakest level that the site accepts
    privacy_epsilon: float = PRIVACY_EPSILON  # the largest that it accepts under strict
    privacy_limit: float | None = 20  # in standard jobs; None keeps no account between jobs
    signer: "Signer | None" = None
    approve: str = "auto"
    near_tables: bool = False  # exact figures may leave a table that is nearly the last one's

    def __post_init__(self) -> None:
        one_of("--privacy", self.privacy, LEVELS)
        one_of("--approve", self.approve, ("auto", "manual"))
        between("--privacy-epsilon", self.privacy_epsilon, 0, 1e9)
        within("--privacy-limit", self.privacy_limit, 0, LARGEST_LIMIT)

    @staticmethod
    def local(options: SiteOptions, settings: JobSettings) -> "Policy":
        """Returns the policy where one person holds every file, so that asking is consent."""
        if settings.privacy == "exact" and options.secret is None:
            secret = new_secret()  # exact models owe nothing to it, so none is stored
        else:
            secret = load_secret(options.secret)
        return Policy(secret, privacy="exact", privacy_epsilon=ANY_EPSILON, privacy_limit=None)

    def accepts_level(self, settings: JobSettings) -> bool:
        return LEVELS.index(_level(settings)) >= LEVELS.index(self.privacy)

    def accepts_epsilon(self, settings: JobSettings) -> bool:
        return settings.privacy != "strict" or _epsilon(settings) <= self.privacy_epsilon

    def check(self, settings: JobSettings) -> None:
        """Raises unless the site accepts the job's level of privacy."""
        if not self.accepts_level(settings):
            level = _level(settings)
            raise InputError(
                f"the job runs at --privacy {level}, and the player accepts nothing weaker than "
                f"{self.privacy}: start it with --privacy {level}, or change the job"
            )
        if not self.accepts_epsilon(settings):
            raise InputError(
                f"the job has --privacy-epsilon {_epsilon(settings):g}, and the player accepts at "
                f"most {self.privacy_epsilon:g}"
            )


def _level(settings: JobSettings) -> str:
    """Returns a job's level. One that names none counts as the weakest."""
    return settings.privacy or LEVELS[0]


def _epsilon(settings: JobSettings) -> float:
    return settings.privacy_epsilon or PRIVACY_EPSILON
