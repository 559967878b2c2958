"""Which of a target's rows get their labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sjs_opt.errors import InputError
from sjs_opt.estimator import estimate
from sjs_opt.result import Result
from sjs_opt.simulate import Pair

CHANCE = "label chance"


@dataclass(frozen=True)
class Labeller:
    """All methods get the same rows of one case, so that their errors can be paired."""

    pair: Pair
    seed: int

    def columns(self, budget: int, chosen: bool, number: int) -> dict[str, pd.Series]:
        """Draw `number` of `budget` labels: random ones, or those that the default asks for, with each row's chance."""
        pair = self.pair
        rng = np.random.default_rng([self.seed, 4, number])
        if pair.weight:
            raise InputError("target_labels needs a target of single rows, not exact laws.")
        labels = pair.labels.astype(object)
        if not chosen:
            return {pair.label: labels.where(rng.permutation(len(labels)) < budget, None)}
        plan = self._unlabelled.choose_rows(budget, seed=int(rng.integers(2**31)))
        return {pair.label: labels.where(plan["chosen"], None), CHANCE: plan["chance"]}

    @cached_property
    def _unlabelled(self) -> Result:
        return estimate(self.pair.source, self.pair.target, **self.pair.options, seed=self.seed)
