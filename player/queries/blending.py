"""The site's half of fitting a blend's weights, on rows that trained none of its members."""

import numpy as np

from copac.common import pb
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum
from copac.player.queries.models import from_recipe
from copac.player.queries.relay import Batch

NUDGE = 1e-4  # of the scores, for a Hessian by differences that suits any loss


@handles(pb.BlendSums, on=Batch)
def blend_sums(batch: Batch, post: pb.BlendSums) -> Sum:
    blend, rows, loss = from_recipe(batch.site, post.at), batch.steering, batch.site.family
    features = [member.margins(rows) for member in blend.members]
    scores = blend.bias + np.tensordot(blend.weights, features, 1)
    features = [post.unit * f for f in features] + [np.ones_like(scores)] * (scores.shape[1] == 1)
    gradient = loss.derivatives(rows, scores)[0]
    changes = [(loss.derivatives(rows, scores + NUDGE * f)[0] - gradient) / NUDGE for f in features]
    terms = np.einsum("ink,jnk->nij", features, [gradient, *changes])
    if post.radius > 0:
        # Clipping would favour the rows that the blend gets right; these weights ignore the label.
        sizes = np.abs(features)[..., 0] if rows.schema.outputs == 1 else np.ptp(features, axis=2)
        terms /= np.maximum(np.square(sizes / post.radius).sum(axis=0), 1)[:, None, None]
        terms[..., 1:] /= post.radius
    return Sum(rows, terms.reshape(len(rows), len(features) * (len(features) + 1)), by_subject=True)


@handles(pb.ResidualTotal, on=Batch)
def residual_total(batch: Batch, post: pb.ResidualTotal) -> Sum:
    rows, site = batch.training, batch.site
    return Sum(rows, site.family.derivatives(rows, site.model(post.model).scores(rows))[0])
