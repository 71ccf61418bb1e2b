"""How far a site's ledgers have got, as the ledgers and each line of the audit logs record it."""

from dataclasses import dataclass

from copac.common.phrases import counted


@dataclass(frozen=True, kw_only=True)
class LedgerTotals:
    """None of these ever falls."""

    serial: int = 0  # rises with each change to the ledgers
    starts: int = 0  # how often the site has been asked to start a job
    rows: int = 0  # released
    spent: float = 0  # of privacy, in standard jobs

    def __str__(self) -> str:
        return f"{counted(self.rows, 'row')} released and {self.spent:.3g} standard jobs spent"


def highest(records: list[LedgerTotals]) -> LedgerTotals:
    """Returns the highest value of each total in any of the records."""
    return LedgerTotals(
        serial=max((record.serial for record in records), default=0),
        starts=max((record.starts for record in records), default=0),
        rows=max((record.rows for record in records), default=0),
        spent=max((record.spent for record in records), default=0),
    )
