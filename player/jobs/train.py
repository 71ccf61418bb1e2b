"""A training job at a site: the offer, the agreed schema, and at the end a model file."""

from dataclasses import replace

from copac.common import pb
from copac.common.data.schema import MISSING, Schema
from copac.common.data.table import find_name
from copac.common.errors import InputError, require
from copac.common.models.file import ModelFile, certificate
from copac.common.settings.jobs import MODELS, TrainSettings
from copac.player.finish.appraisal import Appraisal
from copac.player.finish.estimate import estimate
from copac.player.finish.outcome import certify, with_notes
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import OWN, Site
from copac.player.privacy.releases import Names, SiteFigure
from copac.player.tables.table_source import TableSource


@handles(pb.Summarize, on=Context)
def summarize(context: Context, post: pb.Summarize) -> Names:
    require(post.cuts < MISSING, "the job's terms are unknown")
    offer = context.source.offer(context.settings_as(TrainSettings), post.cuts)
    check_label(context, offer.label.column.name)
    return Names(offer)


def check_label(context: Context, name: str) -> None:
    """Raises unless the site's label, of this name, is the job's."""
    if not name:
        raise InputError("this job needs a label, and the site was given no --label")
    if (label := context.settings.label) and not find_name(label, [context.options.label, name]):
        raise InputError(f"the job has --label {label!r}, and the player was started with another")


@handles(pb.Agree, on=Context)
def agree(context: Context, post: pb.Agree) -> Site:
    require(
        post.schema.task == context.settings_as(TrainSettings).task and post.model in MODELS,
        "other terms",
    )
    site = Site(context, Schema(post.schema), post.model)
    if context.trained and isinstance(context.source, TableSource):
        context.trained.add(context.name, site.schema, context.source.dataset, site.dictionary)
    return site


@handles(pb.Finish, on=Site)
def finish(site: Site, post: pb.Finish) -> SiteFigure:
    context = site.context
    model, appraisal, outcome = (certify if site.schema.classes else estimate)(site, post)
    outcome.earlier_jobs = context.earlier_jobs
    schema = pb.Schema()
    schema.CopyFrom(site.schema.wire)
    schema.label.categories[:] = map(context.source.spell, site.schema.classes)
    proof = certificate(context.name, outcome, site.settings, context.options.noise)
    if appraisal.positive is not None:
        proof["positive"] = schema.label.categories[appraisal.positive]
    optional = [column.name for column in schema.columns if column.optional]
    if optional and isinstance(context.source, TableSource):  # its guarantees rest on those it has
        own = list(context.source.dataset.features)
        proof["needs"] = [name for name in optional if find_name(name, own)]
    trainers = tuple(post.trainers.hex(" ", 2).split())
    file = ModelFile(Schema(schema), model, proof, site.dictionary, trainers=trainers)
    context.keep(file.dumps())
    if post.models and post.models[0] != OWN:
        context.keep_shared(replace(file, model=site.model(post.models[0]), certificate={}))
    site.appraisal = site.appraisal or appraisal
    outcome.MergeFrom(appraisal.terms())
    del outcome.class_errors[:]
    return SiteFigure(with_notes(outcome, site.notes, site.settings))


@handles(pb.HoldOut, on=Site)
def hold_out(site: Site, post: pb.HoldOut) -> Appraisal:
    require(site.appraisal, "closing figures were asked for before the end")
    assert site.appraisal
    return site.appraisal
