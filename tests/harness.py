"""A center and players joined in memory, for tests that step in between them."""

import asyncio
from contextlib import asynccontextmanager
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd

from copac.center import registry
from copac.center.kinds import KINDS
from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.errors import CopacError
from copac.common.models.file import ModelFile
from copac.common.models.model import Blend
from copac.common.protocol.convert import settings_to_wire
from copac.common.protocol.envelope import unwrap, wrap
from copac.common.protocol.plan import plan
from copac.common.settings.jobs import job_settings
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.local.memory import join_in_memory
from copac.player.privacy.policy import Policy
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.split import split
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from copac.result import finished

LOCAL = Policy(bytes(32), "exact", privacy_epsilon=100, privacy_limit=None)


def table(seed, rows=300):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3)).round(4)
    colour = random.choice(["red", "green", "blue"], rows)
    sick = x[:, 0] + x[:, 1] ** 2 + (colour == "red") + random.normal(0, 0.2, rows) > 1
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    return frame.assign(colour=colour, label=np.where(sick, "yes", "no"))


def tables(sites=3, rows=300):
    return {f"site{i}": table(i, rows) for i in range(sites)}


def source(data, name="", **options):
    site = SiteOptions(**options)
    return TableSource(name, load(data, site), site)


def cohort(data, task="classify", **options):
    """The rows and columns that a training job takes from a path or a data frame."""
    return source(data, **options).cohort(TrainSettings(task=task))


def parts(cohort, seed=0, privacy="exact", site=""):
    """The places of a cohort's training, steering and certificate rows."""
    settings = TrainSettings(seed=seed, privacy=privacy)
    return split(cohort.features, cohort.label, cohort.subjects, settings, site, 5)


def dependence(data, **options):
    return source(data, **options).dependence(TrainSettings())


def player(name, frame, state=None, kind=Player, policy=LOCAL, **options):
    site = SiteOptions(**options)
    return kind(name, source(frame, name, **options), site, state or State(), None, policy)


def players(sites=3, rows=300, **options):
    return [player(name, frame, **options) for name, frame in tables(sites, rows).items()]


def messages(entries, verb, kind=object, site=None):
    """What a blackboard holds under `told`, `asked` or `replied`."""
    chosen = [e for e in entries if e.HasField(verb) and (site is None or site in e.sites)]
    return [m for e in chosen if isinstance(m := unwrap(getattr(e, verb)), kind)]


def batch(*posts, position=1, job="0" * 12):
    """A frame from a center of the test's own."""
    posts = [post if isinstance(post, pb.Post) else wrap(post, pb.Post) for post in posts]
    return pb.Frame(position=position, job=job, batch=pb.Batch(posts=posts))


def start(each=(), sums=(), **settings):
    wire = settings_to_wire(job_settings(**{"privacy": "exact", **settings}))
    return pb.Start(settings=wire, sites=1, plan=plan(each=each, sums=sums))


@cache
def agreement():
    """Gives the players of `table` their schema."""
    (member,) = players(1)
    run([member], strategy="local", model="stump", privacy="exact")
    return pb.Agree(schema=ModelFile.loads(member.state.latest_model).schema.wire, model="auto")


def training_places(frame):
    """Where the training rows lie, at seed 0."""
    training = (
        source(frame).open(TrainSettings(privacy="exact"), Schema(agreement().schema)).training
    )
    return training.places(np.arange(training.count()))


def replies(frame):
    return [unwrap(reply) for reply in frame.answer.replies]


def models(group):
    return {member.name: member.state.latest_model for member in group}


class Bench:
    def __init__(self, center):
        self.center = center
        self.tasks = {"center": asyncio.create_task(center.work())}

    def join(self, *group):
        for member in group:
            self.tasks[member.name] = asyncio.create_task(join_in_memory(self.center, member))

    async def stop(self, *names):
        tasks = [self.tasks.pop(name) for name in names]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def submit(self, sites, **settings):
        wire = settings_to_wire(job_settings(**settings))
        return self.center.submit(pb.SubmitRequest(settings=wire, sites=sites))

    async def finish(self, job):
        updates = [update async for update in self.center.watch(job)]
        return finished(updates[-1]).report

    async def reach(self, job, position):
        """Waits until the blackboard is that long, or the job is over."""
        store = self.center.store
        while store.last_position(job) < position and not store.status(job):
            await asyncio.sleep(0)


@asynccontextmanager
async def bench(*group, store=None, timeouts=None):
    running = Bench(Center(store or Store(), timeouts))
    running.join(*group)
    try:
        yield running
    finally:
        await running.stop(*running.tasks)


def run(group, store=None, timeouts=None, **settings):
    """One job's report."""

    async def job():
        async with bench(*group, store=store, timeouts=timeouts) as running:
            return await running.finish(running.submit(len(group), **settings))

    return asyncio.run(job())


def scripted(group, script, **settings):
    """What `await script(sites)` returns at a center that may ask for offers and histograms."""
    found = []

    class Script:
        def plan(self, settings):
            return plan(sums=[pb.Histogram], each=[pb.Histogram, pb.Summarize, pb.CountSides])

        async def run(self, sites, settings):
            found.append(await script(sites))
            return pb.Report()

    registry.discover()
    with patch.dict(KINDS, train=Script()):
        report = run(group, **settings)
    if lost := [site["reason"] for site in report["sites"].values() if site["lost"]]:
        raise CopacError(lost[0])
    return found[0]


async def count_labels(sites, share=0.1, classes=("no", "yes"), bound=1):
    """The training rows of each class and then of none, over all sites."""
    label = pb.Column(name="label", kind=pb.KIND_TEXT, categories=classes)
    query = pb.Histogram(columns=[label], label=True, shift=1)
    return await sites.sum(query, (len(classes) + 1,), bound, 2**40, 1, share)


def kinds(model):
    """The kinds of model that a fitted one is made of."""
    model = model.file.model
    return {type(member) for member in (model.members if isinstance(model, Blend) else [model])}
