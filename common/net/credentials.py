"""Follows a kit's folder, so that a daemon takes up a renewed kit without a restart."""

import asyncio
import logging
from pathlib import Path

from copac.common.errors import InputError
from copac.common.net.expiry import Expiries, moment
from copac.common.net.kit import Kit

log = logging.getLogger(__name__)

RELOAD_SECONDS = 1


class Credentials:
    """Keeps as `kit` the last valid kit that a folder held, so a half-copied one does no harm."""

    def __init__(self, folder: Path) -> None:
        self.expiries = Expiries()
        self._fault = ""
        self._adopt(Kit.load(folder))

    def reload(self) -> None:
        """Takes up the folder's kit if it is new and valid. It logs each fault once."""
        try:
            kit = Kit.load(self.kit.folder)
            new = kit.identity
            if new.name != self.kit.identity.name:
                raise InputError(f"{kit.folder} now holds the kit of {new.name!r}")
        except InputError as error:
            if str(error) != self._fault:
                log.error("kit unusable", extra={"reason": error})
            self._fault = str(error)
        else:
            self._fault = ""
            if kit != self.kit:
                self._adopt(kit)
                log.info("kit renewed", extra={"expires": moment(new.expires.timestamp())})

    async def follow(self) -> None:
        """Reloads the kit and logs coming expiries, until cancelled."""
        while True:
            self.expiries.log()
            await asyncio.sleep(RELOAD_SECONDS)
            self.reload()

    def _adopt(self, kit: Kit) -> None:
        self.kit = kit
        self.expiries.times["authority"] = kit.issuer.expires.timestamp()
        self.expiries.times[kit.identity.name] = kit.identity.expires.timestamp()
