"""A training job: a schema, the strategy, and each site's outcome."""

from collections import Counter
from collections.abc import Mapping

from copac.center.job import BudgetSpentError, Job, Member
from copac.center.jobs import follow_up
from copac.center.jobs.agreement import agree_on_columns
from copac.center.jobs.closing import Closing, exact_closing_plan
from copac.center.jobs.cohort import shown_unlabelled
from copac.center.jobs.cost import paper_cost
from copac.center.jobs.labels import check_sensitivity, class_coded_as_one, event_class
from copac.center.jobs.noised_closing import NoisedClosing, alone_plan, closing_plan
from copac.center.jobs.schema import agree_on_schema
from copac.center.jobs.validation import check_validation, leave_each_out
from copac.center.kinds import KINDS
from copac.center.learners.calibration import calibrate
from copac.center.methods import LEARNERS, STRATEGIES, training_plan
from copac.center.noised_tests import SiteTests, run_tests
from copac.center.sites import OWN, SiteLostError, Sites
from copac.center.sizes import estimate_sizes, sizes_plan, subject_sizes
from copac.common import pb
from copac.common.data.schema import MISSING
from copac.common.errors import InputError
from copac.common.families import check_task, has_classes
from copac.common.models.file import ModelFile, trainer
from copac.common.models.model import Model
from copac.common.phrases import joined
from copac.common.protocol.plan import has_exact_figures, plan, sends_rows
from copac.common.protocol.validation import FOLDS_PART, check_site_count, validation_in_words
from copac.common.settings.options import one_of
from copac.common.settings.train import TrainSettings
from copac.common.stats.conclusions import NO_HOLDOUT, conclude

OWN_MODEL = "its model is its own, so its figures are only in its own report, at the site"


class Train:
    def plan(self, settings: TrainSettings) -> pb.Plan:
        check_method(settings)
        if settings.validate:
            check_validation(settings)
        queries = plan(training_plan(settings), sizes_plan(settings))
        if settings.time:
            queries = plan(queries, follow_up.PLAN)
        if settings.fit_at == "players" and not sends_rows(queries):
            raise InputError("--fit-at players needs a learner that sends rows, such as adaboost")
        if has_exact_figures(queries, settings.privacy):
            return plan(queries, exact_closing_plan(settings.task))
        if settings.validate:
            queries = plan(queries, alone_plan(settings.task))
        return noised_plan(queries, settings)

    async def run(self, sites: Sites, settings: TrainSettings) -> pb.Report:
        if settings.validate:
            check_site_count(len(sites))
            if not all(hello.rows for hello in sites.hellos.values()):
                raise InputError("--validate sites needs a table at each site")
            sites.announce(" ".join(validation_in_words(settings.privacy or "", len(sites))))
            sites = sites.with_privacy(1 - FOLDS_PART)
        job, cohort = await set_up(sites, settings)
        report = await self._learn(job, sites, settings)
        report.cohort.extend(cohort)
        return report

    async def _learn(self, job: Job, sites: Sites, settings: TrainSettings) -> pb.Report:
        coded_as_one = class_coded_as_one(member.offer for member in job.members.values())
        wire = job.schema.wire
        positive = None
        if not settings.time:
            positive = event_class(wire.label, settings.positive, wire.shares, coded_as_one)
        check_sensitivity(settings.sensitivity, positive)
        # Simulated sites know their true errors, and their bytes are what is being studied.
        simulated = all(member.offer.endless for member in job.members.values())
        trainers = () if simulated else tuple(sorted(map(trainer, job.members)))
        job.budget.spend(2 * len(trainers) * len(sites))
        closing: Closing | NoisedClosing
        if job.noised_tests:
            closing = NoisedClosing(sites, job.schema, positive, job.subject_sizes)
        else:
            closing = Closing(sites, job.schema, positive, overall=not simulated)
        if settings.constants == "paper":
            sites.announce(cost := paper_cost(job))
            job.note(cost)
        await run_strategy(job)
        # The relay calibrates for the mixture that it learns on, which `centralized` tilts.
        tilted = not STRATEGIES[settings.strategy].sites_choose
        if (tilted or sends_rows(training_plan(settings))) and not simulated:
            await calibrate(job)
        if job.truncated:
            job.note(f"Learning stopped early to stay within --max-bytes {settings.max_bytes}.")
        job.sites.withdraw()
        if job.sites.round == 0:
            job.sites.next_round()
        left_out = await leave_each_out(job, positive) if settings.validate else {}
        packed = bytes.fromhex("".join(trainers))
        terms = pb.Finish(budget_spent=job.truncated, positive=positive, trainers=packed)
        if job.shared:
            terms.shared = job.sites.send(job.shared)
        for finish in job.finish.values():
            finish.MergeFrom(terms)
        if isinstance(closing, NoisedClosing):
            result = await finish_under_noise(job, closing, positive, trainers)
        else:
            with job.budget.prepaid():
                result = report(job, await sites.each(job.finish, pb.Outcome), trainers)
                sites.tell(pb.HoldOut(told=sites.told))
            await closing.run(result)
        for site in result.sites:
            site.MergeFrom(pb.SiteReport(all_rows=left_out.get(site.name)))
        return result


KINDS["train"] = Train()


def noised_plan(learning: pb.Plan, settings: TrainSettings) -> pb.Plan:
    """Returns a plan with noised sums in the place of the sites' verdicts and outcomes."""
    exact_only = {query.__name__ for query in (pb.WorthTesting, pb.Test, pb.Finish)}
    kept = pb.Plan(sums=learning.sums, each=set(learning.each) - exact_only)
    classes = has_classes(settings.task)
    each = [pb.CountErrors, pb.Settle] if classes else [pb.Settle]
    return plan(kept, closing_plan(settings.task), each=each)


async def set_up(sites: Sites, settings: TrainSettings) -> tuple[Job, list[pb.CohortStep]]:
    """Agrees on the schema. Also returns the rows that were left after each step of the cohort."""
    hellos, cuts = sites.hellos, MISSING - 1
    if settings.max_bytes:
        # A cut takes about twenty bytes, up and down; the grid gets a sixth of the budget.
        columns = sum(hello.columns for hello in hellos.values())
        cuts = min(cuts, max(7, settings.max_bytes // (120 * max(columns, 1))))
    outlines = None
    if not has_exact_figures(training_plan(settings), settings.privacy):
        outlines = sites.each(pb.ReadOutline(task=settings.task), pb.Outcome)
    agreement = await agree_on_columns(sites, settings, cuts)
    offers = agreement.offers
    if agreement.label:  # a doubt about the event must stop the job before it spends its budget
        coded_as_one = class_coded_as_one(offers.values())
        event_class(agreement.label.column, settings.positive, (), coded_as_one)
    await estimate_sizes(sites, offers)
    sizes = await subject_sizes(sites, offers)
    schema = await agree_on_schema(sites, agreement, settings, cuts)
    noisy = [site for site in offers if hellos[site].noise]
    if noisy and len(schema.classes) != 2:
        found = f"{len(schema.classes)} classes" if schema.classes else "none"
        raise InputError(f"--noise at {joined(noisy)} needs a label with two classes, not {found}")
    method = STRATEGIES[settings.strategy]
    model = method.auto if settings.model == "auto" else settings.model
    sites.tell(pb.Agree(schema=schema.wire, model=model, left_empty=agreement.left_empty))
    job = Job(sites, settings, schema, {s: Member(o, hellos[s].noise) for s, o in offers.items()})
    job.notes += agreement.notes
    job.subject_sizes = sizes
    job.varying_share = agreement.varying_share
    if outlines:
        for site, outline in (await outlines).items():
            noise = hellos[site].noise
            job.noised_tests[site] = SiteTests(settings, len(hellos), outline, offers[site], noise)
    for finish in job.finish.values():
        finish.choose = method.sites_choose
    return job, agreement.cohort


async def run_strategy(job: Job) -> None:
    """Runs the strategy; and again, for the unfinished sites, if it cannot go on without one."""
    while waiting := job.sites.only(job.sites.keys() - job.passed.keys()):
        lost = len(job.sites.lost)
        try:
            return await STRATEGIES[job.settings.strategy].run(job, waiting)
        except SiteLostError:
            assert len(job.sites.lost) > lost, "a question was put to no site"
        except BudgetSpentError:
            job.truncated = True
            break
    return None


async def finish_under_noise(
    job: Job, closing: NoisedClosing, positive: int | None, trainers: tuple[str, ...]
) -> pb.Report:
    """Measures the model that each site was sent, and then has the sites settle on theirs."""
    sites, tests = job.sites, job.noised_tests
    models = sent_models(job)
    passed = {site for site, model in models.items() if tests[site].passed(model)}
    measured = sites.only(models)
    with job.budget.prepaid():
        if job.schema.classes:
            untested = {site: model for site, model in models.items() if site not in passed}
            replaceable = {s for s, post in job.finish.items() if post.choose or post.models[1:]}
            await run_tests(tests, sites, untested, last=True, replaceable=replaceable)
        for site in measured:
            number = sites.only([site]).number(models[site])
            sites.tell({site: pb.MeasureModel(model=number, positive=positive)})
        measured.tell(pb.HoldOut(told=sites.told))
    outcomes = {site: noised_outcome(job, site, site in models) for site in sites}
    result = report(job, outcomes, trainers)
    with_own_model = any(models[site] is OWN for site in measured)  # only if it is simulated
    measured = sites.only(()) if with_own_model else measured
    await closing.run(result, measured, job.settings.delta, models=list(models.values()))

    endings = {site: pb.Settle(finish=job.finish[site], passed=site in passed) for site in sites}
    for site, ending in endings.items():
        if outcomes[site].HasField("error_bound"):
            ending.error_bound = outcomes[site].error_bound
    sites.close()
    await sites.each(endings, pb.Done)
    for line in result.sites:
        if line.name in sites.lost:  # it has no model for a figure to be about
            line.outcome.CopyFrom(lost_outcome(job))
    conclude(result, job.schema, positive)
    return result


def sent_models(job: Job) -> dict[str, Model]:
    """Returns the model to measure at each site that has one: that which passed, or the first."""
    by_number = job.sites.models_by_number()
    models = {}
    for site in job.sites:
        tests = job.noised_tests[site]
        delivered = [by_number[number] for number in job.finish[site].models]
        if delivered and tests.can_test:
            models[site] = next(filter(tests.passed, delivered), delivered[0])
    return models


def noised_outcome(job: Job, site: str, measured: bool) -> pb.Outcome:
    """Returns what the center knows of a site: its outline, and its latest test."""
    tests = job.noised_tests[site]
    outcome = pb.Outcome(noised=True)
    outcome.MergeFrom(tests.outline)
    if not job.settings.holdout:
        outcome.reason = NO_HOLDOUT
    elif tests.can_test and not measured:
        outcome.reason = OWN_MODEL
        return outcome
    elif measured and tests.latest:
        outcome.MergeFrom(tests.outcome(job.truncated))
    if job.settings.epsilon is not None:
        outcome.certified = measured and tests.certified
    return outcome


def lost_outcome(job: Job) -> pb.Outcome:
    return pb.Outcome(certified=None if job.settings.epsilon is None else False)


def report(job: Job, outcomes: Mapping[str, pb.Outcome], trainers: tuple[str, ...]) -> pb.Report:
    if spent := sorted(job.received.spent):
        more = "more rows may give a better model"
        job.note(f"The --share-rows allowance ran out at {joined(spent)}; {more}.")
    report = pb.Report(
        columns=[column.name for column in job.schema.columns],
        classes=job.schema.classes,
        distances=job.distances,
        notes=job.notes,
        cut_short=job.truncated,
        shared_model=shared_model(job, trainers),
        rounds=[pb.RoundReport(round=n, traffic=pb.Traffic()) for n in range(job.sites.round + 1)],
    )
    for name in job.sites.hellos:
        offer = job.members[name].offer if name in job.members else pb.Offer()
        site = report.sites.add(
            name=name,
            outcome=outcomes.get(name, lost_outcome(job)),
            withheld=offer.withheld,
            unlabelled_rows=shown_unlabelled(offer),
            neighbours=job.neighbours.get(name, ()),
        )
        site.outcome.notes.extend(offer.notes)
        if site.outcome.certified:
            report.rounds[job.passed.get(name, job.sites.round)].passed.append(name)
    return report


def shared_model(job: Job, trainers: tuple[str, ...]) -> str:
    """Returns the file of the model of all sites, or else of the one that most got first."""
    if job.shared:
        return ModelFile(job.schema, job.shared, {}, trainers=trainers).dumps()
    models = job.sites.models_by_number()
    firsts = Counter(models[post.models[0]] for post in job.finish.values() if post.models)
    del firsts[OWN]
    if not firsts:
        return ""
    return ModelFile(job.schema, firsts.most_common(1)[0][0], {}, trainers=trainers).dumps()


def check_method(settings: TrainSettings) -> None:
    one_of("--strategy", settings.strategy, tuple(sorted(STRATEGIES)))
    one_of("--learner", settings.learner, tuple(sorted(LEARNERS)))
    check_task(settings.task)
    method, named = STRATEGIES[settings.strategy], f"--strategy {settings.strategy}"
    models, regresses = method.models, method.regresses
    if method.uses_learner:
        models, named = LEARNERS[settings.learner].models, f"--learner {settings.learner}"
        regresses &= LEARNERS[settings.learner].regresses
    elif settings.learner != TrainSettings.learner:
        raise InputError(f"{named} uses no learner: drop --learner, or use --strategy personalized")
    if settings.model not in models:
        raise InputError(f"{named} cannot fit --model {settings.model}: use {' or '.join(models)}")
    if not has_classes(settings.task):
        task = "--time" if settings.time else f"--task {settings.task}"
        if not regresses:
            raise InputError(f"{task} needs --strategy personalized with --learner relay, or none")
        if settings.model in ("stump", "tree"):
            raise InputError(f"{task} fits no single tree: use --model auto, trees or linear")
        if settings.epsilon is not None:
            raise InputError(f"{task} gives estimates, not certificates: drop --epsilon")
        if settings.time and settings.sensitivity is not None:
            raise InputError("--time gives risks, and sets no threshold: drop --sensitivity")
        if not settings.time and (settings.sensitivity, settings.positive) != (None, None):
            raise InputError(f"{task} has no events: drop --sensitivity and --positive")
    for name in ("epsilon", "sensitivity"):
        if getattr(settings, name) is not None and not settings.holdout:
            raise InputError(f"--holdout 0 leaves no rows to certify on: drop it, or --{name}")
    if settings.constants == "paper" and settings.epsilon is None:
        raise InputError("--constants paper sizes its samples by ε: add --epsilon")
    if settings.strategy.startswith("all-for-"):
        if settings.constants == "paper":
            raise InputError(f"{named} has no constants to choose: drop --constants")
    else:
        for name in ("distances", "similarity", "radius", "step_size", "scaling"):
            if getattr(settings, name) != getattr(TrainSettings, name):
                option = f"--{name.replace('_', '-')}"
                raise InputError(f"{option} needs --strategy all-for-all or all-for-one")
