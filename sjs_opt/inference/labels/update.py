"""What labels added to an answer."""

from dataclasses import dataclass

from sjs_opt.arrays import Floats
from sjs_opt.inference.estimates import Estimates
from sjs_opt.inference.labels.model import LabelModel
from sjs_opt.inference.labels.past import Past
from sjs_opt.inference.labels.sample import LabelSample

CONTRADICTION = 0.01


@dataclass(frozen=True)
class Update:
    model: LabelModel
    sample_weight: float  # of the difference estimator; one number, so that all figures agree with each other
    gap: Floats  # the whole's figures less the sums over the model's posteriors, with the priors of all classes first
    sampling_width: float  # the priors' intervals, added up, without the part of rows that had no chance of a label
    p_value: float | None  # that a sample's labels agree with the estimate made without them
    new_classes: dict[str, Estimates]  # the prior of each class that the source lacks
    learnt: Past | None  # for the next period

    @property
    def sample(self) -> LabelSample | None:
        return self.model.sample

    @property
    def contradicts(self) -> bool:
        return self.p_value is not None and self.p_value < CONTRADICTION
