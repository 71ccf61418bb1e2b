"""A site's standing terms on privacy, and the secret that its masks and noise come from."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from copac.common.errors import InputError
from copac.common.settings.jobs import LEVELS, PRIVACY_EPSILON, JobSettings
from copac.common.settings.options import between, one_of, within
from copac.common.settings.site import SiteOptions
from copac.common.storage.private import private_folder, sync_folder, write_private

if TYPE_CHECKING:
    from copac.player.privacy.signer import Signer

SECRET_BYTES, LARGEST_SECRET = 32, 2**20

ROWS, EVERYONE, LEVEL, LIMIT, NEAR_TABLE = "rows", "everyone", "level", "limit", "near table"
GRANTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    ROWS: ({}, {}),  # the approval itself says how many
    EVERYONE: ({"share_with": "everyone"}, {}),
    LEVEL: ({}, {"privacy": "exact", "privacy_epsilon": 100}),
    LIMIT: ({}, {"privacy_limit": 1e9}),
    NEAR_TABLE: ({}, {"near_tables": True}),
}
"""What each need beyond the standing policy changes, in a site's options and in its policy."""


@dataclass(frozen=True)
class Policy:
    secret: bytes = field(repr=False)
    privacy: str = "standard"  # the weakest level that the site accepts
    privacy_epsilon: float = PRIVACY_EPSILON  # the largest, under strict
    privacy_limit: float | None = 20  # in standard jobs; None keeps no account between jobs
    signer: "Signer | None" = None
    approve: str = "auto"
    near_tables: bool = False  # exact figures may leave a table that is nearly the last one's

    def __post_init__(self) -> None:
        one_of("--privacy", self.privacy, LEVELS)
        one_of("--approve", self.approve, ("auto", "manual"))
        between("--privacy-epsilon", self.privacy_epsilon, 0, 1e9)
        within("--privacy-limit", self.privacy_limit, 0, 1e9)

    @staticmethod
    def local(options: SiteOptions, settings: JobSettings) -> "Policy":
        """The policy where one person holds every file, so that asking for a job is consent."""
        # Exact models owe nothing to the secret, so none is stored for them.
        unneeded = settings.privacy == "exact" and options.secret is None
        secret = secrets.token_bytes(SECRET_BYTES) if unneeded else load_secret(options.secret)
        return Policy(secret, "exact", privacy_epsilon=100, privacy_limit=None)

    def accepts(self, settings: JobSettings) -> bool:
        with suppress(InputError):
            self.check(settings)
            return True
        return False

    def check(self, settings: JobSettings) -> None:
        """Raises unless the site accepts the job's level."""
        level, epsilon = settings.privacy or LEVELS[0], settings.privacy_epsilon or PRIVACY_EPSILON
        if LEVELS.index(level) < LEVELS.index(self.privacy):
            raise InputError(
                f"the job runs at --privacy {level}, and the player accepts nothing weaker than "
                f"{self.privacy}: start it with --privacy {level}, or change the job"
            )
        if level == "strict" and epsilon > self.privacy_epsilon:
            raise InputError(
                f"the job has --privacy-epsilon {epsilon:g}, and the player accepts at most "
                f"{self.privacy_epsilon:g}"
            )


def load_secret(given: str | None, folder: Path | None = None) -> bytes:
    """Reads `--secret`; or else the one in a folder, by default the user's, and makes it once."""
    if given is None:
        import platformdirs

        path = (folder or platformdirs.user_data_path("copac")) / "secret"
        if not path.exists():
            draft = private_folder(path.parent) / f".secret-{secrets.token_hex(8)}"
            write_private(draft, secrets.token_bytes(SECRET_BYTES))
            with suppress(FileExistsError):  # another process was first
                path.hardlink_to(draft)
            draft.unlink()
            sync_folder(path.parent)
    else:
        path = Path(given).expanduser()
    try:
        with path.open("rb") as file:
            secret, mode = file.read(LARGEST_SECRET), os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise InputError(f"cannot read the secret {path}: {error.strerror}") from None
    if len(secret) < SECRET_BYTES:
        raise InputError(f"the secret {path} has {len(secret)} bytes, and needs {SECRET_BYTES}")
    if mode & 0o077 and os.name == "posix":
        raise InputError(f"other users can read the secret {path}: run `chmod go= {path}`")
    return secret
