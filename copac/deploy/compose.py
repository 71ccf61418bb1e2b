"""The compose cluster's `certs` service: fills the empty volumes, or runs `copac certs ...`."""

import os
import pwd
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from copac.common.net.kit import KEY
from copac.deploy.certs import Authority
from copac.local.clinics import write_clinics

KITS = Path("/kits")
DATA = Path("/data")
READY = Path("/tmp/ready")


def prepare(kits: Path, data: Path, hosts: list[str]) -> None:
    """Writes kits and tables to empty volumes only, so a revoked site stays revoked on restart."""
    if not (kits / "authority" / KEY).exists():
        Authority.create(kits, hosts)
    for kit in _empty_folders(kits):
        Authority(kits).issue(kit.name)
        print(f"Issued a kit to {kit.name}.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        tables = write_clinics(Path(scratch))
        for folder in _empty_folders(data):
            if folder.name in tables:
                shutil.copy(tables[folder.name], folder / "table.csv")
                print(f"Wrote a simulated table for {folder.name}.", flush=True)


def _empty_folders(parent: Path) -> list[Path]:
    return [folder for folder in sorted(parent.glob("*")) if not any(folder.iterdir())]


def _drop_privileges(user: str, volumes: list[Path]) -> None:
    """Chowns the volumes and drops root. A volume is root's unless the image has its folder."""
    account = pwd.getpwnam(user)
    for volume in volumes:
        if volume.stat().st_uid == 0:
            volume.chmod(0o700)
            os.chown(volume, account.pw_uid, account.pw_gid)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


if __name__ == "__main__":
    _drop_privileges("copac", [*KITS.glob("*"), *DATA.glob("*")])
    if sys.argv[1:]:
        os.execvp("copac", ["copac", "certs", *sys.argv[1:]])
    prepare(KITS, DATA, os.environ["CENTER_HOSTS"].split())
    READY.touch()
    # A service that exits would end `up --exit-code-from job` before the job had begun.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()
