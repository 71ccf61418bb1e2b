"""Sums over the sites that are exact to the last digit."""

from google.protobuf.message import Message

from copac.center.sites import Question, Sites
from copac.common.arrays import Floats
from copac.common.protocol import digits


def exact_total(sites: Sites, query: Message, *shape: int) -> Question[Floats]:
    """Asks for the total of whole numbers: counts, or the digits that `to_digits` gives."""
    return sites.sum(query, shape, digits.LARGEST, len(sites), 1)
