"""A site's test of the model that the other sites learned without it."""

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.player.finish.held_out import HeldOut
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site, given
from copac.player.jobs.whole_table import table_of


@handles(pb.TestLeftOut, on=Site)
def test_left_out(site: Site, post: pb.TestLeftOut) -> HeldOut:
    """Holds out all of the site's rows. Only a fold's gate charges all their parts for that."""
    require(site.in_fold, "a site was left out of no fold")
    positive = given(post, "positive")
    require(positive is None or positive < len(site.schema.classes), "the event is no class")
    rows = table_of(site.context).cohort(site.settings).rows(site.schema)
    if site.certifier.dependence or (site.exact_figures and shows_a_few(site, positive)):
        rows = Rows.none(site.schema)
    return HeldOut(site.context, site.model(post.model), rows, positive, by_class=False)


def shows_a_few(site: Site, positive: int | None) -> bool:
    """Returns whether the counts of all rows, less the held-out ones', would be a small group's."""
    others = Rows.concat([site.training.take(), site.steering.take()])
    return not site.family.scoring.describable(others, positive, site.min_group)
