"""What a job can need of a site that the site gives only by approval."""

from enum import StrEnum


class Need(StrEnum):
    """The values are stored at sites, and sent to the center."""

    ROWS = "rows"
    EVERYONE = "everyone"
    LEVEL = "level"
    LIMIT = "limit"
    MODEL = "model"
    EXPRESSION = "expression"
    NEAR_TABLE = "near table"  # exact figures of a cohort that is nearly an earlier one


# The needs that a site names to the center, in words for the operator. Each follows from the job's
# terms and the site's options and ledgers. One that depends on a row is named at the site alone.
PUBLIC_NEEDS: dict[str, str] = {
    Need.ROWS: "more rows than the player's --share-rows",
    Need.EVERYONE: "the player's --share-with everyone",
    Need.LEVEL: "weaker privacy than the player's --privacy or --privacy-epsilon",
    Need.LIMIT: "more than is left of the player's --privacy-limit",
    Need.MODEL: "to run a model file that no job gave the site",
    Need.EXPRESSION: "to run expressions that the operator wrote",
}
