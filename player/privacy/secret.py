"""The secret that a site's masks and noise come from."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from copac.common.errors import InputError
from copac.common.storage.private import private_folder, sync_folder, write_private

SECRET_FILE = "secret"
SECRET_BYTES = 32
LARGEST_SECRET = 2**20  # bytes that are read of the file


def new_secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def load_secret(given: str | None, folder: Path | None = None) -> bytes:
    """Reads `--secret`; or else the one in a folder, by default the user's, and makes it once."""
    if given is not None:
        return _read(Path(given).expanduser())
    if folder is None:
        import platformdirs

        folder = platformdirs.user_data_path("copac")
    path = folder / SECRET_FILE
    if not path.exists():
        _create(path)
    return _read(path)


def _create(path: Path) -> None:
    """Writes a new secret under its name in one step, unless another process is first."""
    draft = private_folder(path.parent) / f".secret-{secrets.token_hex(8)}"
    write_private(draft, new_secret())
    with suppress(FileExistsError):
        path.hardlink_to(draft)
    draft.unlink()
    sync_folder(path.parent)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            secret = file.read(LARGEST_SECRET)
            mode = os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise InputError(f"cannot read the secret {path}: {error.strerror}") from None
    if len(secret) < SECRET_BYTES:
        raise InputError(f"the secret {path} has {len(secret)} bytes, and needs {SECRET_BYTES}")
    if mode & 0o077 and os.name == "posix":
        raise InputError(f"other users can read the secret {path}: run `chmod go= {path}`")
    return secret
