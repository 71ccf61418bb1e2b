"""The digits that numbers are shown with."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from copac.reports.numbers import beside, coefficient, decimals, exact, figure, percent


def digits(text):
    return len(re.sub(r"e.*|\D", "", text).strip("0"))


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ((1.5712, 0.8734, 2.8249), ("1.57", "0.87", "2.82")),
        ((1.10912, 1.06871, 1.15102), ("1.109", "1.069", "1.151")),
        ((1.00011, 0.999812, 1.000409), ("1.00011", "0.99981", "1.00041")),
        ((1.0000003, 1.0000001, 1.0000005), ("1.00000030", "1.00000010", "1.00000050")),
        ((7.6e-6, 7.2e-19, 80_490_646.3), ("7.6e-6", "7.2e-19", "80,500,000")),
        ((3.57e14, 390_888_669, 3.268849e20), ("3.6e+14", "390,000,000", "3.27e+20")),
        ((-152.34, -171.9, -132.78), ("-152", "-172", "-133")),
        ((math.inf, 2.0, math.inf), ("∞", "2.0", "∞")),
    ],
)
def test_a_coefficient_has_the_digits_that_its_interval_needs(numbers, texts):
    assert coefficient(*numbers) == texts


@given(st.floats(-300, 300), st.floats(1e-7, 300))
def test_a_ratio_and_its_ends_stay_short_apart_and_above_zero(log, margin):
    numbers = [math.exp(log), math.exp(log - margin), math.exp(log + margin)]
    texts = coefficient(*numbers)
    value, low, high = shown = [float(text.replace(",", "")) for text in texts]
    assert shown == pytest.approx(numbers, rel=0.05, abs=0)
    assert 0 < low < value < high
    assert max(map(digits, texts)) <= 4 - min(0, math.floor(math.log10(margin)))


@given(st.floats(allow_nan=False, allow_infinity=False, width=32))
def test_no_number_is_long(value):
    for text in (figure(value), decimals(value), percent(value), beside(value, value / 3)):
        assert len(text) <= 20


def test_plain_notation_is_kept_for_ordinary_sizes():
    values = (0, 2.5, 999.7, 12_345.6, 0.000_123_4, 1.234e-9, 1.234e15)
    texts = ["0", "2.5", "1,000", "12,346", "0.000123", "1.23e-9", "1.23e+15"]
    assert [figure(value) for value in values] == texts
    assert [exact(share) for share in (0, 0.1, 0.999, 1)] == ["0%", "10%", "99.9%", "100%"]
    assert [beside(-0.001, 12), beside(0.21, 12, round_up=True)] == ["0.0", "0.3"]
