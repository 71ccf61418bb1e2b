"""A training job at a site: the agreed schema, and at the end a model file."""

from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.models.file import ModelFile, certificate
from copac.common.settings.train import MODELS, TrainSettings
from copac.player.finish.endings import finish_training
from copac.player.finish.held_out import HeldOut
from copac.player.finish.own_report import keep_own_report
from copac.player.jobs.agreement import with_left_empty
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import OWN, Site, given
from copac.player.privacy.releases import Outline, SiteFigure
from copac.player.tables.table_source import TableSource


@handles(pb.Agree, on=Context)
def agree(context: Context, post: pb.Agree) -> Site:
    settings = context.settings_as(TrainSettings)
    require(post.schema.task == settings.task and post.model in MODELS, "other terms")
    # The model file will carry these, and an evaluation of it will need no approval.
    require(tuple(post.schema.derive) == settings.derive, "other terms")
    schema = Schema(with_left_empty(post.schema, post.left_empty, context.name))
    site = Site(context, schema, post.model)
    if context.trained and isinstance(context.source, TableSource):
        context.trained.add(context.name, schema, context.source.cohort(context.settings))
    return site


@handles(pb.Finish, on=Site)
def finish(site: Site, post: pb.Finish) -> SiteFigure:
    require(site.exact_figures, "exact figures were asked for under noise")
    held_out, outcome = keep_model(site, pb.Settle(finish=post))
    site.held_out = site.held_out or held_out
    return SiteFigure(outcome)


@handles(pb.MeasureModel, on=Site)
def measure(site: Site, post: pb.MeasureModel) -> None:
    require(not site.exact_figures and not site.held_out, "a model is measured out of turn")
    positive = given(post, "positive")
    require(positive is None or positive < len(site.schema.classes), "the event is no class")
    tested = site.certifier.rows_to_count()
    rows = site.certifier.with_other_rows(tested)
    site.held_out = HeldOut(site.context, site.model(post.model), rows, positive, tested=tested)


@handles(pb.Settle, on=Site)
def settle(site: Site, post: pb.Settle) -> Outline:
    keep_model(site, post)
    return Outline(pb.Done())


def keep_model(site: Site, ending: pb.Settle) -> tuple[HeldOut, pb.Outcome]:
    """Settles on the site's model, and stores its file and the site's own report."""
    context, post = site.context, ending.finish
    terms = context.source.local_terms(site.settings, site.schema)
    model, held_out, outcome = finish_training(site, ending)
    outcome.earlier_jobs = context.earlier_jobs
    schema = pb.Schema()
    schema.CopyFrom(site.schema.wire)
    schema.label.categories[:] = terms.spellings
    proof = certificate(context.name, outcome, site.settings, context.options.noise)
    if held_out.positive is not None:
        proof["positive"] = schema.label.categories[held_out.positive]
    if any(column.optional for column in schema.columns):
        proof["needs"] = list(terms.present)  # its guarantees rest on those that it has
    trainers = tuple(post.trainers.hex(" ", 2).split())
    shared_number = post.shared if post.HasField("shared") else next(iter(post.models), OWN)
    if shared_number != OWN:
        shared = site.model(shared_number)
        agreed = Schema(with_left_empty(schema, (), context.name))
        context.keep_shared(ModelFile(agreed, shared, {}, terms.dictionary, trainers=trainers))
    own = Schema(schema)
    context.keep(ModelFile(own, model, proof, terms.dictionary, trainers=trainers).dumps())
    outcome.MergeFrom(held_out.terms())
    del outcome.class_errors[:]
    keep_own_report(held_out, outcome)
    return held_out, outcome


@handles(pb.HoldOut, on=Site)
def hold_out(site: Site, post: pb.HoldOut) -> HeldOut:
    require(site.held_out, "closing figures were asked for before the end")
    assert site.held_out
    return site.held_out
