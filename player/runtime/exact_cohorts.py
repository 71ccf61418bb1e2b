"""The guard on nearly equal tables: it compares an exact job's rows with all earlier ones'."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, product

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints, Mask
from copac.common.errors import InputError
from copac.common.phrases import counted, listed
from copac.common.protocol.convert import settings_from_wire, settings_to_wire
from copac.common.protocol.plan import has_exact_figures, sends_rows
from copac.common.settings.base import JobSettings
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.train import TrainSettings
from copac.common.stats.suppression import is_small
from copac.player.jobs.regression import Formula
from copac.player.privacy.keystream import derive
from copac.player.privacy.near_tables import keyed, nearly_equal, sketch_of
from copac.player.runtime.local_site import LocalSite
from copac.player.tables.cohort import Cohort
from copac.player.tables.table_source import TableSource


class CohortGuard:
    """Guards one stage. It is off unless the stage has exact figures and the site keeps accounts.

    Most stages' rows follow from their settings. A regression's are known only once the sites have
    agreed on columns and terms, so they are foreseen at first, and checked again then.
    """

    def __init__(
        self, site: LocalSite, settings: JobSettings, plan: pb.Plan, stage: str = ""
    ) -> None:
        self._site = site
        self._settings = settings
        self._sends_rows = sends_rows(plan)
        self._stage = stage  # its name, which is its job's id and its number
        self._is_on = has_exact_figures(plan, settings.privacy) and site.policy.keeps_accounts
        serialized = settings_to_wire(settings).SerializeToString(deterministic=True)
        self._terms = derive(site.key, "cohort", site.fingerprint, serialized)

    def foreseen(self) -> list[bytes]:
        """Returns sketches of the cohorts that the stage is likely to use."""
        if not self._is_on:
            return []
        query = "SELECT sketch FROM cohorts WHERE terms = ?"
        met_before = [sketch for (sketch,) in self._site.state.db.execute(query, (self._terms,))]
        if met_before:
            return met_before
        cohort = self._cohort()
        return [] if cohort is None else [self._sketch(likely_places(cohort, self._settings))]

    def is_near(self, sketch: bytes) -> bool:
        """Returns whether a cohort is nearly one of which another stage gave exact figures.

        A repeat, on the same cohort and terms, tells nothing new, and so is near none.
        """
        db = self._site.state.db
        repeat = "SELECT 1 FROM cohorts WHERE answered AND terms = ? AND sketch = ?"
        if db.execute(repeat, (self._terms, sketch)).fetchone():
            return False
        if self._singles_out():
            return True
        others = "SELECT DISTINCT sketch FROM cohorts WHERE answered AND (stage, terms) != (?, ?)"
        earlier = db.execute(others, (self._stage, self._terms)).fetchall()
        return any(nearly_equal(old, sketch, self._site.options.min_group) for (old,) in earlier)

    def _singles_out(self) -> bool:
        """Returns whether a job keeps just a few subjects, or its expressions leave just a few out.

        That is as near to no rows, or to the whole table, as one cohort can be to another.
        """
        cohort = self._cohort()
        if cohort is None or not cohort.is_aimed:
            return False
        min_group = self._site.options.min_group
        groups = [cohort.places]
        if cohort.filters_passed is not None:
            groups.append(np.flatnonzero(cohort.filters_passed < len(self._settings.where)))
        sizes = [cohort.whole.unlabelled_rows(rows=rows).count for rows in groups]
        if cohort.label_name in cohort.table.derived and cohort.has_few_unlabelled(min_group):
            return True
        return bool(is_small(np.array(sizes), min_group).any())

    def open(self) -> None:
        """Admits the stage's cohort, or raises. A regression's is admitted by `observe`."""
        for sketch in self.foreseen():
            if not isinstance(self._settings, RegressionSettings):
                self._admit(sketch)
            elif self._is_refused(sketch):
                raise self._refusal()

    def observe(self, post: object, formula: Formula) -> None:
        """Admits the rows that a post has just left in a regression, or raises."""
        if not self._is_on:
            return
        kept = formula.complete
        if isinstance(post, pb.SetTerms):
            for term in post.without:
                kept = kept & (formula.term(term) == 0)
        self._admit(self._sketch(_places(formula.cohort, kept)))

    def observe_model(self) -> None:
        """Admits an evaluation's rows again, as they may depend on what its model derives."""
        cohort = self._cohort() if self._is_on else None
        if cohort is not None:
            self._admit(self._sketch(cohort.places))

    def _admit(self, sketch: bytes) -> None:
        """Records a cohort: a refused one too, so that the next such job can wait for approval."""
        refused = self._is_refused(sketch)
        key = (self._terms, sketch)
        with self._site.state.writing() as db:
            db.execute("DELETE FROM cohorts WHERE terms = ? AND sketch = ? AND NOT answered", key)
            if not db.execute(
                "SELECT 1 FROM cohorts WHERE terms = ? AND sketch = ?", key
            ).fetchone():
                row = (self._stage, self._terms, not refused, sketch)
                db.execute("INSERT INTO cohorts VALUES (?, ?, ?, ?)", row)
        if refused:
            raise self._refusal()

    def _is_refused(self, sketch: bytes) -> bool:
        return not self._site.policy.near_tables and self.is_near(sketch)

    def _refusal(self) -> InputError:
        min_group = self._site.options.min_group
        if self._singles_out():
            return self._site.policy.refusal(
                "its filters or its derived label keep, or leave out, fewer than "
                f"{counted(min_group, 'subject')} here, whom exact figures would give away: "
                "widen them"
            )
        advice = "wait for more changes"
        if self._sends_rows:
            advice = f"use --learner relay at --privacy standard, or {advice}"
        elif isinstance(self._settings, TrainSettings):
            advice = f"run it at --privacy standard, or {advice}"
        words = near_table_words(min_group)
        return self._site.policy.refusal(f"{words}: {advice}")

    def _cohort(self) -> Cohort | None:
        source = self._site.source
        return foreseen_cohort(source, self._settings) if isinstance(source, TableSource) else None

    def _sketch(self, places: Ints | slice) -> bytes:
        source = self._site.source
        assert isinstance(source, TableSource)
        return sketch_of(
            keyed(source.subject_hashes(places), subjects_key(self._site.policy.secret))
        )


def foreseen_cohort(source: TableSource, settings: JobSettings) -> Cohort | None:
    """Returns a stage's cohort, or None if the table has none, so that the stage fails."""
    for task in ("classify", "regress"):  # an evaluation's model has yet to come
        with suppress(InputError):
            return source.cohort(settings, task)
    return None


def likely_places(cohort: Cohort, settings: JobSettings) -> Ints | slice:
    """Returns where the rows that a stage is likely to use lie in its table."""
    if not isinstance(settings, RegressionSettings):
        return cohort.places
    names = list(cohort.columns)
    if settings.missing == "indicator":
        needed = (cohort.label_name, settings.time, settings.exposure)
        names = [own for name in needed if name and (own := cohort.own_name(name))]
    return _places(cohort, np.all([cohort.columns[name].filled for name in names], axis=0))


def foreseen_near_tables(site: LocalSite, stages: Sequence[pb.Start]) -> str:
    """Says which stages' cohorts are likely to be near an earlier job's or each other's, if any."""
    min_group = site.options.min_group
    near, foreseen = [], []
    for stage in stages:
        name = stage.name  # which is empty in a job that is no study
        guard = CohortGuard(site, settings_from_wire(stage.settings), stage.plan)
        sketches = guard.foreseen()
        foreseen.append((name, sketches))
        if any(map(guard.is_near, sketches)):
            near.append(name)
    pairs = [
        f"{first!r} and {second!r}"
        for (first, earlier), (second, later) in combinations(foreseen, 2)
        if any(nearly_equal(one, other, min_group) for one, other in product(earlier, later))
    ]
    sentences = []
    if near:
        where = f"in {listed(near, len(near))}, " if any(near) else ""
        sentences.append(where + near_table_words(min_group))
    if pairs:
        sentences.append(
            f"these analyses use rows here that differ in fewer than "
            f"{counted(min_group, 'subject')}, whom the two together would expose: "
            + "; ".join(pairs)
        )
    return ". ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)


def near_table_words(min_group: int) -> str:
    return (
        "the rows that it uses here differ from those of an earlier exact job or analysis, or by "
        f"an expression from all rows or none, in fewer than {counted(min_group, 'subject')}, whom "
        "it would expose"
    )


def subjects_key(secret: bytes) -> bytes:
    return derive(secret, "subjects")


def _places(cohort: Cohort, kept: Mask) -> Ints:
    """Returns where some of a cohort's rows lie in its table."""
    return np.arange(len(cohort.table))[cohort.places][kept]
