"""The site's half of fitting a blend's weights, on rows that trained none of its members."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.families.quantity import SIZE_BANDS, Quantity
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum
from copac.player.queries.models import from_recipe
from copac.player.queries.relay import RelayFit

DIFFERENCE_STEP = 1e-4  # in the scores, for a Hessian by finite differences that suits any family


@handles(pb.BlendSums, on=RelayFit)
def blend_sums(fit: RelayFit, post: pb.BlendSums) -> Sum:
    """Sums the loss's gradient and Hessian in a blend's weights, and in a single output's bias."""
    blend = from_recipe(fit.site, post.at)
    rows = fit.steering
    family = fit.site.family
    single_output = rows.schema.outputs == 1
    margins = [member.margins(rows) for member in blend.members]
    scores = blend.bias + np.tensordot(blend.weights, margins, 1)
    # Each is the derivative of the scores in one weight, or in the bias.
    features = [post.unit * margin for margin in margins]
    if single_output:
        features.append(np.ones_like(scores))

    gradient, _ = family.derivatives(rows, scores)
    columns = [gradient]
    for feature in features:
        moved, _ = family.derivatives(rows, scores + DIFFERENCE_STEP * feature)
        columns.append((moved - gradient) / DIFFERENCE_STEP)
    terms = np.einsum("ink,jnk->nij", features, columns)  # a matrix for each row
    if post.radius > 0:
        # Clipping would favour the rows that the blend gets right; these weights ignore the label.
        sizes = np.abs(features)[..., 0] if single_output else np.ptp(features, axis=2)
        terms /= np.maximum(np.square(sizes / post.radius).sum(axis=0), 1)[:, None, None]
        terms[..., 1:] /= post.radius
    return Sum(rows, terms.reshape(len(rows), len(features) * len(columns)))


@handles(pb.ResidualTotal, on=RelayFit)
def residual_total(fit: RelayFit, post: pb.ResidualTotal) -> Sum:
    """Sums a model's residuals on the training rows, beside its Hessian or its predictions."""
    rows = fit.training
    family = fit.site.family
    scores = family.with_offset(rows, fit.site.model(post.model).scores(rows))
    if not isinstance(family, Quantity):
        return Sum(rows, np.hstack(family.row_derivatives(rows.y, scores)))
    require(post.radius > 0, "a radius is not positive")
    # A prediction in standard units is the residual of a label at its center.
    labels = (rows.y, np.full(len(rows), family.center))
    radius = post.radius / math.sqrt(2)  # as a row has a term in each sum
    return Sum.of(*(by_size(rows, family.residuals(label, scores), radius) for label in labels))


def by_size(rows: Rows, terms: Floats, radius: float) -> Sum:
    """Sums terms in bands of size: up to the radius, twice that, and so on.

    Those of each further band are halved once more, which keeps them all within the radius.
    """
    bands = np.frexp(terms[:, 0] / radius)[1].clip(0, SIZE_BANDS - 1).astype(np.intp)
    return Sum(rows, terms / 2.0 ** bands[:, None], groups=bands, size=SIZE_BANDS)
