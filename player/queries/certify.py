"""The site's half of BHR's strategies, and the end of every job."""

from collections.abc import Sequence

import numpy as np

from copac.common import pb
from copac.common.errors import MalformedError, require
from copac.common.models.model import Forest, Model, Vote
from copac.player.finish.certifier import Certifier
from copac.player.finish.choice import choose
from copac.player.finish.outcome import outcome
from copac.player.finish.own import fit_own
from copac.player.jobs.site import Site, handles


class Shelf:
    """Models that outlast a learner's run, and a restart."""

    def __init__(self, site: Site) -> None:
        self.best: Model | None = None
        self.roll: list[Model] = []
        self.elected: Model | None = None


@handles(pb.Test)
def test(site: Site, post: pb.Test) -> pb.Verdict:
    return pb.Verdict(passed=site.state(Certifier).test(in_hand(site)))


@handles(pb.Shelve)
def shelve(site: Site, post: pb.Shelve) -> None:
    shelf, model = site.state(Shelf), in_hand(site)
    # A tie keeps the earlier model, which more sites' rows stand behind.
    if shelf.best is None or better(site, model, shelf.best):
        shelf.best = model


@handles(pb.LearnAlone)
def learn_alone(site: Site, post: pb.LearnAlone) -> pb.Appraisal:
    require(post.rows > 0, "no rows to learn from")
    site.model = model = fit_own(site, post.rows)
    site.chosen = "own"
    return appraise(site, [model], [1])


@handles(pb.Enrol)
def enrol(site: Site, post: pb.Enrol) -> pb.Appraisal:
    roll = site.state(Shelf).roll
    require(post.place <= len(roll), "a voter's place is past the roll")
    roll[post.place :] = [in_hand(site)]
    require(all(0 < length <= len(roll) for length in post.lengths), "a vote is past the roll")
    return appraise(site, roll, post.lengths)


@handles(pb.Elect)
def elect(site: Site, post: pb.Elect) -> pb.Prospect:
    shelf, certifier = site.state(Shelf), site.state(Certifier)
    site.model = shelf.elected = vote = majority(shelf.roll, post.length)
    certifier.passed = None
    return pb.Prospect(hopeful=certifier.hopeful(vote))


@handles(pb.Finish)
def finish(site: Site, post: pb.Finish) -> pb.Outcome:
    if site.settings.task == "regress":
        from copac.player.finish.estimate import estimate

        return with_rows_used(site, estimate(site))
    certifier = site.state(Certifier)
    look = certifier.passed
    site.model = model = look.model if look else settle(site, post.choose)
    if look is None and certifier.able:
        look = certifier.last_look(model)
    result = with_rows_used(site, outcome(site, look, post.budget_spent))
    # A model fitted only now, to show the gain over learning alone, is no part of the rows used.
    if look and post.choose and site.own is None and site.reservoir.training.size is not None:
        site.own = fit_own(site)
    if look and site.own:
        result.own_error = site.own.wrong(site.reservoir.certificate.take(look.rows)).mean()
    return result


def with_rows_used(site: Site, result: pb.Outcome) -> pb.Outcome:
    result.rows_trained = site.reservoir.training.used
    result.rows_steered = site.reservoir.steering.used
    result.rows_tested = site.reservoir.certificate.used
    return result


def settle(site: Site, may_choose: bool) -> Model:
    """The best model of a site that has passed no test, judged by steering rows alone."""
    shelf, model = site.state(Shelf), site.model
    if shelf.best and not (model and better(site, model, shelf.best)):
        model = shelf.best
    site.model = shelf.elected or model
    if may_choose and (model is None or site.chosen != "own"):
        choose(site)
    # Where no model arrived and none may be chosen, all sites fall back on the same constant.
    return site.model or Forest(np.zeros(site.schema.outputs), [])


def in_hand(site: Site) -> Model:
    if (model := site.model) is None:
        raise MalformedError("the site has no model yet")
    return model


def majority(roll: list[Model], length: int) -> Model:
    require(0 < length <= len(roll), "a vote is longer than the roll")
    return roll[-1] if length == 1 else Vote(roll[-length:], np.ones(length))


def appraise(site: Site, roll: list[Model], lengths: Sequence[int]) -> pb.Appraisal:
    """The votes overlap, so one running count serves them all and each voter predicts once."""
    rows = site.state(Certifier).steering_rows()
    if rows.count() < site.options.min_group:
        return pb.Appraisal()
    votes, errors = np.zeros((len(rows), len(site.schema.classes))), []
    for voter in roll[::-1][: max(lengths, default=0)]:
        votes[np.arange(len(rows)), voter.predict(rows)] += 1
        errors.append((votes.argmax(axis=1) != rows.y).mean())
    return pb.Appraisal(errors=[errors[length - 1] for length in lengths])


def better(site: Site, one: Model, other: Model) -> bool:
    rows = site.state(Certifier).steering_rows()
    return bool(one.wrong(rows).sum() < other.wrong(rows).sum())
