"""An evaluation: a model file goes to the sites, and its closing figures come back."""

from copac.center.jobs.agreement import OUTCOME_BYTES
from copac.center.jobs.closing import PLAN as CLOSING
from copac.center.jobs.closing import Closing, event_class
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import pb
from copac.common.data.table import NUMBER, normalize_text
from copac.common.errors import InputError
from copac.common.limits import SUBGROUPS
from copac.common.models.file import ModelFile
from copac.common.protocol.plan import plan
from copac.common.settings.jobs import EvaluateSettings


class Evaluate:
    def plan(self, settings: EvaluateSettings) -> pb.Plan:
        if settings.model_file is not None:  # a stage's model may not exist yet
            event_of(ModelFile.loads(settings.model_file), settings)
        return plan(CLOSING, sums=[pb.CountSubgroups] if settings.by else [], each=[pb.Evaluate])

    async def run(self, sites: Sites, settings: EvaluateSettings) -> pb.Report:
        file = ModelFile.loads(text := settings.model_file or "")
        schema, positive = file.schema, event_of(file, settings)
        sites.tell(pb.Examine(model_file=text, positive=positive))
        sites.budget.spend(OUTCOME_BYTES * len(sites))
        closing = Closing(sites, schema, positive)
        with sites.budget.prepaid():
            outcomes = await sites.each(pb.Evaluate(), pb.Outcome)
        names = subgroups(list(outcomes.values()), settings.by)
        sites.next_round()
        sites.tell(pb.Subgroups(names=names))
        report = pb.Report(
            columns=[column.name for column in schema.columns],
            classes=schema.classes,
            sites=[pb.SiteReport(name=name, outcome=outcome) for name, outcome in outcomes.items()],
        )
        await closing.run(report, names)
        return report


KINDS["evaluate"] = Evaluate()


def event_of(file: ModelFile, settings: EvaluateSettings) -> int | None:
    """Returns the place of the event: `--positive`, or else the event of the model's training."""
    classes, trained_for = file.schema.classes, file.certificate.get("positive")
    if settings.positive is None and trained_for in classes:
        return classes.index(trained_for)
    return event_class(file.schema, settings.positive, file.schema.wire.shares)


def subgroups(outcomes: list[pb.Outcome], by: str | None) -> list[str]:
    """The categories of `--by` that some site names."""
    named = {normalize_text(word): word for outcome in outcomes for word in outcome.subgroups}
    if by is not None and not 0 < len(named) <= SUBGROUPS:
        raise InputError(
            f"--by {by!r} has {len(named)} values of --min-group rows or more at a site, and "
            f"needs 1 to {SUBGROUPS}"
        )
    numeric = all(NUMBER.fullmatch(word.lower()) for word in named.values())
    return sorted(named.values(), key=float if numeric else normalize_text)
