"""How explanations enter the average, so that the answer does not jump when one more row tips a test."""

import numpy as np

from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.methods.selection.choice import Choice
from sjs_opt.rows.cells import FeatureSet
from sjs_opt.rows.sides import Sides


def contenders(sides: Sides, choice: Choice) -> dict[FeatureSet, float]:
    return {choice.best: 1.0} if "averaging" in sides.off else choice.contenders()


def faded(probability: float) -> float:
    """One of two explanations' share: none while it is too unlikely to be fitted, and all while the other is."""
    least = TUNING.least_probability
    return float(np.clip((probability - least) / (1 - 2 * least), 0, 1))
