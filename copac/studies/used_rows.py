"""Compares the rows that a study's analyses used, where all tables are at hand."""

from collections.abc import Mapping

import numpy as np

from copac.common.arrays import Mask
from copac.common.settings.base import JobSettings
from copac.player.runtime.exact_cohorts import foreseen_cohort, likely_places
from copac.player.tables.table_source import TableSource
from copac.reports.data import Report
from copac.reports.small_counts import rows_used


class UsedRows:
    """The rows of each site that each exact analysis used."""

    def __init__(self, sources: Mapping[str, TableSource]) -> None:
        self._sources = sources
        self._used: dict[str, dict[str, Mask]] = {}  # by analysis, and then by site

    def add(self, name: str, settings: JobSettings, report: Report) -> None:
        """Notes an analysis's rows, unless its report shows that they are not the foreseen ones."""
        if report["state"] != "done" or settings.privacy != "exact":
            return
        used = {site: np.zeros(len(source.table), bool) for site, source in self._sources.items()}
        for site in report["sites"]:
            cohort = foreseen_cohort(self._sources[site], settings)
            if cohort is not None:
                used[site][likely_places(cohort, settings)] = True
        if sum(rows.sum() for rows in used.values()) == rows_used(report):
            self._used[name] = used

    def differences(self, first: str, second: str) -> list[int] | None:
        """Counts each site's subjects with a row in only one of two analyses, if that is known."""
        if first not in self._used or second not in self._used:
            return None
        counts = []
        for site, source in self._sources.items():
            rows = np.flatnonzero(self._used[first][site] != self._used[second][site])
            subjects = source.table.subjects
            counts.append(len(rows if subjects is None else np.unique(subjects[rows])))
        return counts
