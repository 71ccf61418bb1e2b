"""Resolves options that name a column which only some of a job's tables have."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from copac.common.settings.site import SiteOptions


def narrow_to_own_columns(
    tables: Mapping[str, Any], sites: Mapping[str, SiteOptions]
) -> dict[str, SiteOptions]:
    """Drops from a site's --exclude and --keep the columns that it lacks and another site has.

    A name that no table has is kept, to be refused: such a typo would let a column out.
    """
    named = {name for options in sites.values() for name in (*options.exclude, *options.keep)}
    if not named:
        return dict(sites)
    from copac.player.tables.reading.reader import names_in  # which only players need otherwise

    present = {site: names_in(tables[site], options, named) for site, options in sites.items()}
    present_anywhere = set().union(*present.values())

    def own(site: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            name for name in names if name in present[site] or name not in present_anywhere
        )

    return {
        site: replace(options, exclude=own(site, options.exclude), keep=own(site, options.keep))
        for site, options in sites.items()
    }
