"""A training job at a site: the agreed schema, and at the end a model file."""

import hashlib

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.models.file import ModelFile, certificate
from copac.common.models.model import Forest, Model
from copac.common.settings.train import MODELS, TrainSettings
from copac.common.stats.scoring import ClassScoring
from copac.player.finish.endings import finish_training
from copac.player.finish.held_out import HeldOut
from copac.player.finish.outcome import record_choice
from copac.player.finish.own_report import keep_own_report, site_only_work
from copac.player.jobs.agreement import with_left_empty
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import OWN, Site, given
from copac.player.privacy.releases import Outline, SiteFigure
from copac.player.tables.table_source import TableSource

FAILED = "the site's own work on the model failed (see its log), so it kept the delivered one"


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
    gives_bound = isinstance(site.family.scoring, ClassScoring) and site.settings.holdout
    if gives_bound and not site.certifier.dependence and not site.exact_figures:
        site.context.count_bound()
    keep_model(site, post)
    return Outline(pb.Done())


def keep_model(site: Site, ending: pb.Settle) -> tuple[HeldOut, pb.Outcome]:
    """Settles on the site's model, and stores its file and the site's own report."""
    require(not site.in_fold, "a fold gives no model to keep")
    context, post = site.context, ending.finish
    delivered = [site.model(number) for number in post.models]
    positive = given(post, "positive")
    require(positive is None or positive < len(site.schema.classes), "the event is no class")
    terms = context.source.local_terms(site.settings, site.schema)
    schema = pb.Schema()
    schema.CopyFrom(site.schema.wire)
    schema.label.categories[:] = terms.spellings
    trainers = tuple(post.trainers.hex(" ", 2).split())
    chance = None if site.exact_figures else context.chance()

    def file_of(model: Model, held_out: HeldOut, outcome: pb.Outcome) -> str:
        outcome.earlier_jobs = context.earlier_jobs
        proof = certificate(context.name, outcome, site.settings, context.options.noise)
        if held_out.positive is not None:
            proof["positive"] = schema.label.categories[held_out.positive]
        if any(column.optional for column in schema.columns):
            proof["needs"] = list(terms.present)  # its guarantees rest on those that it has
        if chance:  # or whether a guess at the file waits for approval would tell if it is right
            proof["salt"] = hashlib.sha256(chance.normal(size=4).tobytes()).hexdigest()[:32]
        return ModelFile(Schema(schema), model, proof, terms.dictionary, trainers=trainers).dumps()

    own_file = None
    with site_only_work(context):
        model, held_out, outcome = finish_training(site, ending)
        own_file = file_of(model, held_out, outcome)
    if own_file is None:
        model, held_out, outcome = as_delivered(site, delivered, positive)
        with site_only_work(context):
            own_file = file_of(model, held_out, outcome)

    shared_number = post.shared if post.HasField("shared") else next(iter(post.models), OWN)
    if shared_number != OWN:
        shared = site.model(shared_number)
        agreed = Schema(with_left_empty(schema, (), context.name))
        context.keep_shared(ModelFile(agreed, shared, {}, terms.dictionary, trainers=trainers))
    if own_file:
        context.keep(own_file)
    with site_only_work(context):
        outcome.MergeFrom(held_out.terms())
    del outcome.class_errors[:]
    keep_own_report(held_out, outcome)
    return held_out, outcome


def as_delivered(
    site: Site, delivered: list[Model], positive: int | None
) -> tuple[Model, HeldOut, pb.Outcome]:
    """Settles on the model that the center's bound is about, and claims nothing more for it."""
    tested = site.certifier.noised_test
    model = tested.model if tested else next(iter(delivered), Forest(site.family.constant))
    outcome = pb.Outcome(reason=FAILED)
    if site.settings.epsilon is not None:
        outcome.certified = False
    record_choice(outcome, site, "shared")
    return model, HeldOut(site.context, model, Rows.none(site.schema), positive), outcome


@handles(pb.HoldOut, on=Site)
def hold_out(site: Site, post: pb.HoldOut) -> HeldOut:
    require(site.held_out, "closing figures were asked for before the end")
    assert site.held_out
    return site.held_out
