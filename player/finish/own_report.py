"""A site's own report of a job. It is exact, and never leaves the site."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from copac.common import pb
from copac.common.protocol.convert import settings_to_wire, without_model
from copac.common.protocol.plan import has_exact_figures, plan_in_words
from copac.common.stats import measures
from copac.common.stats.conclusions import conclude, missing_reason
from copac.player.finish.held_out import HeldOut
from copac.player.jobs.handlers import Context
from copac.player.privacy.offer import public_notes
from copac.player.tables.own_steps import own_steps
from copac.player.tables.table_source import TableSource

log = logging.getLogger(__name__)


@contextmanager
def site_only_work(context: Context) -> Iterator[None]:
    """Under noise, logs a failure of exact work and goes on, as a refusal would tell of a row."""
    try:
        yield
    except Exception:
        if has_exact_figures(context.plan, context.settings.privacy):
            raise
        log.exception("unexpected error", extra={"site": context.name})


def keep_own_report(held_out: HeldOut, outcome: pb.Outcome) -> None:
    """Hands over a report that has this site as its only one. A simulated site keeps none."""
    context = held_out.context
    if isinstance(context.source, TableSource):
        with site_only_work(context):
            context.keep_report(own_report(held_out, outcome, context.source))


def own_report(held_out: HeldOut, outcome: pb.Outcome, source: TableSource) -> pb.Report:
    context, schema = held_out.context, held_out.rows.schema
    task = schema.task
    cohort = source.cohort(context.settings, task)
    # All sites together do as much work on the importance as they would for one total.
    shuffled = measures.shuffled_share(schema, len(held_out.rows) * context.sites, context.sites)
    figures = held_out.figures_alone(shuffled)
    figures.MergeFrom(pb.Figures(at_threshold=held_out.flagged()))
    report = pb.Report(
        settings=without_model(settings_to_wire(context.settings)),
        columns=[column.name for column in schema.columns],
        classes=schema.classes,
        cohort=own_steps(cohort, context.settings),
        job_sites=context.sites,
        plan=context.plan,
        queries=plan_in_words(context.plan, context.settings.privacy),
    )
    site = report.sites.add(
        name=context.name,
        rows=len(cohort),
        outcome=outcome,
        withheld=[pb.Withheld(column=name, reason=why) for name, why in cohort.withheld.items()],
        unlabelled_rows=cohort.unlabelled,
        noise=context.options.noise,
        figures=figures,
    )
    dependence = source.dependence(context.settings, task)
    min_group = context.options.min_group
    site.outcome.notes.extend(public_notes(cohort, dependence, context.settings, min_group))
    site.figures.reason = missing_reason(
        site, held_out.positive is not None or bool(schema.survival)
    )
    report.overall.CopyFrom(site.figures)
    for name, part in held_out.subgroups.items():
        report.subgroups.append(part.figures_alone(shuffled=0))
        report.subgroups[-1].subgroup = name
    conclude(report, schema, held_out.positive)
    return report
