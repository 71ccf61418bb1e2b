"""A training job at a site: the agreed schema, and at the end a model file."""

from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.models.file import ModelFile, certificate
from copac.common.settings.jobs import MODELS, TrainSettings
from copac.player.finish.appraisal import Appraisal
from copac.player.finish.endings import finish_training
from copac.player.jobs.agreement import with_left_empty
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import OWN, Site
from copac.player.privacy.releases import SiteFigure
from copac.player.tables.table_source import TableSource


@handles(pb.Agree, on=Context)
def agree(context: Context, post: pb.Agree) -> Site:
    require(
        post.schema.task == context.settings_as(TrainSettings).task and post.model in MODELS,
        "other terms",
    )
    schema = Schema(with_left_empty(post.schema, post.left_empty, context.name))
    site = Site(context, schema, post.model)
    if context.trained and isinstance(context.source, TableSource):
        context.trained.add(context.name, schema, context.source.cohort(context.settings))
    return site


@handles(pb.Finish, on=Site)
def finish(site: Site, post: pb.Finish) -> SiteFigure:
    context = site.context
    terms = context.source.local_terms(site.settings, site.schema)
    model, appraisal, outcome = finish_training(site, post)
    outcome.earlier_jobs = context.earlier_jobs
    schema = pb.Schema()
    schema.CopyFrom(site.schema.wire)
    schema.label.categories[:] = terms.spellings
    proof = certificate(context.name, outcome, site.settings, context.options.noise)
    if appraisal.positive is not None:
        proof["positive"] = schema.label.categories[appraisal.positive]
    if any(column.optional for column in schema.columns):
        proof["needs"] = list(terms.present)  # its guarantees rest on those that it has
    trainers = tuple(post.trainers.hex(" ", 2).split())
    if post.models and post.models[0] != OWN:
        shared = site.model(post.models[0])
        agreed = Schema(with_left_empty(schema, (), context.name))
        context.keep_shared(ModelFile(agreed, shared, {}, terms.dictionary, trainers=trainers))
    own = Schema(schema)
    context.keep(ModelFile(own, model, proof, terms.dictionary, trainers=trainers).dumps())
    site.appraisal = site.appraisal or appraisal
    outcome.MergeFrom(appraisal.terms())
    del outcome.class_errors[:]
    return SiteFigure(outcome)


@handles(pb.HoldOut, on=Site)
def hold_out(site: Site, post: pb.HoldOut) -> Appraisal:
    require(site.appraisal, "closing figures were asked for before the end")
    assert site.appraisal
    return site.appraisal
