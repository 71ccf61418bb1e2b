"""Sites learn in groups only where they label like rows differently."""

import numpy as np
import pandas as pd
import pytest

import copac

LEVELS = pytest.mark.parametrize("level", ["exact", "standard"])


def table(seed, sign=1, shift=0.0, center=0.0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(1500, 3)).round(3)
    x[:, 0] += center
    odds = sign * (2 * np.abs(x[:, 0]) + 2 * x[:, 1] - 2) + shift
    return pd.DataFrame(x, columns=list("abc")).assign(label=random.logistic(size=len(x)) < odds)


def notes_on_groups(tables, level):
    sites = dict(zip("pqrs", tables, strict=True))
    result = copac.train(sites, "label", in_process=True, privacy=level, model="linear", steps=3)
    return [note for note in result.report["notes"] if "groups" in note]


@LEVELS
def test_rivals_form_groups_whatever_their_rates(level):
    tables = [table(0), table(1, sign=-1), table(2, shift=-1.5), table(3, sign=-1, shift=1)]
    (note,) = notes_on_groups(tables, level)
    assert "p, r; q, s" in note


@LEVELS
def test_sites_with_other_rates_stay_together(level):
    tables = [table(seed, shift=shift) for seed, shift in enumerate([-5, -4, 0, 1])]
    assert not notes_on_groups(tables, level)


@LEVELS
def test_sites_on_the_two_slopes_of_a_valley_stay_together(level):
    def valley(seed, center):
        frame = table(seed, center=center)
        return frame.assign(label=frame.a.abs() + frame.c / 2 > 1.5)

    tables = [valley(seed, center) for seed, center in enumerate([-1.5, -1.5, 1.5, 1.5])]
    assert not notes_on_groups(tables, level)
