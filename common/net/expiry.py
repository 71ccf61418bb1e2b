"""Warns of certificates that are about to expire."""

import logging
import time
from datetime import UTC, datetime

log = logging.getLogger(__name__)

DAY = 86400
NOTICE_DAYS = 30  # how long before an expiry the warnings begin


class Expiries:
    """When each holder's certificate expires, in seconds since the epoch."""

    def __init__(self) -> None:
        self.times: dict[str, float] = {}
        self._logged: dict[str, int] = {}  # the days that were left at each one's last warning

    def warnings(self) -> list[str]:
        """Returns a sentence for each certificate that has expired, or soon will."""
        sentences = []
        for name, days in self._due().items():
            verb = "expired" if days < 0 else "expires"
            sentences.append(f"The certificate of {name!r} {verb} on {moment(self.times[name])}.")
        return sentences

    def log(self) -> None:
        """Logs each warning once a day."""
        due = self._due()
        for name, days in due.items() - self._logged.items():
            facts = {"holder": name, "expires": moment(self.times[name]), "days_left": days}
            log.warning("certificate expired" if days < 0 else "certificate expiring", extra=facts)
        self._logged = due

    def _due(self) -> dict[str, int]:
        """Returns the whole days left to each holder that needs a warning."""
        left = {name: int((end - time.time()) // DAY) for name, end in sorted(self.times.items())}
        return {name: days for name, days in left.items() if days < NOTICE_DAYS}


def moment(seconds: float) -> str:
    """Formats seconds since the epoch as a date and time in UTC."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
