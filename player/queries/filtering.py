"""The site's half of all-for-all and all-for-one: it differentiates its loss where asked."""

from collections.abc import Sequence

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.models.model import checked
from copac.player.batches import Batch, Delivery, Split, Units
from copac.player.finish.ridge import Prior, personalise
from copac.player.jobs.site import Site, handles


@handles(pb.Describe)
def describe(site: Site, post: pb.Describe) -> pb.Likeness:
    similarity = site.settings.similarity
    simulated = site.reservoir.training.size is None
    require(simulated or similarity == "fits", "a table's moments stay at the site")
    split = site.state(Split)
    own = split.alone.model
    if site.schema.classes:
        site.model, site.chosen = own, "own"  # in case the byte budget ends the job here
    reply = pb.Likeness(smoothness=split.batch.smoothness(), alone=split.steer(own))
    if post.signature:
        reply.signature.extend(split.batch.signature(similarity).ravel().tolist())
    return reply


@handles(pb.DescribeStream)
def describe_stream(site: Site, post: pb.DescribeStream) -> pb.StreamLikeness:
    rows = stream(site)
    whole, even, odd = (
        Batch(site, part).signature(site.settings.similarity)
        for part in (rows, rows[::2], rows[1::2])
    )
    return pb.StreamLikeness(
        signature=whole.ravel().tolist(), variance=np.square(even - odd).sum() / 4, sample=len(rows)
    )


@handles(pb.Differentiate)
def differentiate(site: Site, post: pb.Differentiate) -> pb.Gradient:
    point = read_point(site, post.point)
    batch = Batch(site, stream(site)[post.start : post.stop]) if post.stop else None
    reply = pb.Gradient(values=(batch or site.state(Split).batch).gradient(point).ravel().tolist())
    if post.steer and (steering := site.state(Split).steer(site.state(Units).model(point))):
        reply.steering.CopyFrom(steering)
    return reply


@handles(pb.Deliver)
def deliver(site: Site, post: pb.Deliver) -> None:
    require(0 <= post.share <= 1, "a share is out of range")
    shared = None
    if post.point:
        model, share = site.state(Units).model(read_point(site, post.point)), post.share
        if site.schema.classes or site.reservoir.training.size is not None:
            share = max(share, site.state(Split).evident_share(model))
        shared = Prior(model, share)
    site.state(Delivery).prior = shared
    if not site.schema.classes:
        return  # `estimate` tunes it
    split = site.state(Split)
    choice = personalise(Rows.concat([split.training, split.steering]), shared, site.options.noise)
    site.model, site.chosen, site.own = choice.model, choice.name, choice.own


def read_point(site: Site, values: Sequence[float]) -> Floats:
    return checked(values, site.schema.features, site.schema.outputs)


def stream(site: Site) -> Rows:
    require(site.reservoir.training.size is None, "a table has one batch, not a stream of them")
    return site.reservoir.training.take(site.settings.sample)
