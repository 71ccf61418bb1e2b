"""Chooses the kinds of model that the relay fits, and each one's part of the privacy budget."""

import math
from dataclasses import dataclass

from copac.center.learners.relay_network import layers_for
from copac.center.learners.relay_sums import RelaySums
from copac.common.data.schema import DENSE
from copac.common.fitting.linear import worth_a_linear_fit


@dataclass(frozen=True)
class ChoiceParameters:
    """The signal is the effective rows over the noise of one sum that spends the whole budget."""

    signal_for_trees: int = 800  # with less, only a linear model is fitted
    signal_for_network: int = 6000  # with less, no network is
    network_part: float = 0.6  # of what the linear model leaves; the trees get the rest
    rows_for_network: int = 2000  # the fewest effective rows for one
    most_network_weights: int = 12_000
    measurement_cuts: int = 4  # a column with more cuts than this counts as a measurement


PARAMS = ChoiceParameters()


def choose_models(sums: RelaySums, privacy: float, allow_network: bool) -> dict[str, float]:
    """Returns the kinds of model to fit, each with its part of this share of the budget."""
    settings = sums.job.settings
    if settings.model == "network":
        # With the whole budget, its many sums would tell an attacker too much of the labels.
        return {"network": PARAMS.network_part}
    if settings.model != "auto":
        return {settings.model: 1}

    noise = sums.noise(bound=1, share=privacy)
    signal = sums.effective_rows / noise if noise else math.inf
    if signal < PARAMS.signal_for_trees:
        return {"linear": 1}

    parts = {}
    rest = 1.0
    if worth_a_linear_fit(sums.job.schema, max(sums.training_rows.values())):
        # It gets half of the budget where trees are barely worth it, and less with more signal.
        parts["linear"] = 1 / (1 + signal / PARAMS.signal_for_trees)
        rest -= parts["linear"]
    if allow_network and network_may_help(sums, signal):
        parts["trees"] = rest * (1 - PARAMS.network_part)
        parts["network"] = rest * PARAMS.network_part
    else:
        parts["trees"] = rest
    return parts


def network_may_help(sums: RelaySums, signal: float) -> bool:
    """Tells whether there are rows enough for a network, and the columns suit one."""
    schema = sums.job.schema
    if signal < PARAMS.signal_for_network or sums.effective_rows < PARAMS.rows_for_network:
        return False
    if schema.features > DENSE:
        return False
    # A network gains most on measurements, and under noise it must be likely to earn its part.
    measurements = sum(len(cuts) > PARAMS.measurement_cuts for cuts in schema.cuts)
    if sums.sites.noised and measurements < schema.features - measurements:
        return False
    return layers_for(sums).size <= PARAMS.most_network_weights
