"""A site's standing terms on privacy."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from copac.common.errors import InputError
from copac.common.protocol.levels import PRIVACY_LIMIT
from copac.common.settings.base import LEVELS, PRIVACY_EPSILON, JobSettings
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
    privacy_limit: float | None = PRIVACY_LIMIT  # in standard jobs; None keeps no accounts
    signer: "Signer | None" = None
    approve: str = "auto"  # as where nobody could approve; `copac player` defaults to routine
    near_tables: bool = False  # exact figures may leave a cohort that is nearly an earlier one
    foreign_models: bool = False  # it evaluates a model file that no job gave it
    expressions: bool = False  # it runs a job's --derive and --where

    def __post_init__(self) -> None:
        one_of("--privacy", self.privacy, LEVELS)
        one_of("--approve", self.approve, ("routine", "auto", "manual"))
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

    @property
    def keeps_accounts(self) -> bool:
        """Whether the site remembers its jobs, as a deployed one does and a local one does not."""
        return self.privacy_limit is not None

    def refusal(self, reason: str) -> InputError:
        """Returns the error for a job beyond the policy, which names approval as a way on."""
        if not self.keeps_accounts:
            return InputError(reason)
        if self.approve == "auto":
            way_on = "start the player with --approve routine, and the job waits"
        else:
            way_on = "submit the job again, and it waits"
        return InputError(f"{reason}. Or {way_on} for `copac approve` at the site")

    def accepts_level(self, settings: JobSettings) -> bool:
        return LEVELS.index(_level(settings)) >= LEVELS.index(self.privacy)

    def accepts_epsilon(self, settings: JobSettings) -> bool:
        return settings.privacy != "strict" or _epsilon(settings) <= self.privacy_epsilon

    def check(self, settings: JobSettings) -> None:
        """Raises unless the site accepts the job's level of privacy."""
        if not self.accepts_level(settings):
            level = _level(settings)
            raise self.refusal(
                f"the job runs at --privacy {level}, and the player accepts nothing weaker than "
                f"{self.privacy}: start it with --privacy {level}, or change the job"
            )
        if not self.accepts_epsilon(settings):
            raise self.refusal(
                f"the job has --privacy-epsilon {_epsilon(settings):g}, and the player accepts at "
                f"most {self.privacy_epsilon:g}: give it a higher --privacy-epsilon, or change "
                "the job"
            )


def _level(settings: JobSettings) -> str:
    """Returns a job's level. One that names none counts as the weakest."""
    return settings.privacy or LEVELS[0]


def _epsilon(settings: JobSettings) -> float:
    return settings.privacy_epsilon or PRIVACY_EPSILON
