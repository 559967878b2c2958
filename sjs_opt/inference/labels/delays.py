"""Labels that arrive by outcome: each class's reporting delay, and what it says of a row that still waits."""

from dataclasses import dataclass

import numpy as np

from sjs_opt.arrays import Floats, Ints, normalised, ratio

# Where the classes' chances of still waiting differ by less than this, waiting says nothing of the class.
ALIKE = 0.01
# The most that an uncertain delay adds to the variance of a class's level.
MOST_VARIANCE = 1.0
# The labels that take longer than the whole history are at most this many times as many as its delays suggest.
# Their number has this relative error.
MOST_OVERDUE = 3.0
OVERDUE_ERROR = 0.5


@dataclass(frozen=True)
class Waiting:
    """The rows of one period that have no label yet."""

    survival: Floats  # (rows, classes) the probability of having no label at the row's age, under each class
    variances: Floats  # (classes,) what the delays' own errors add to each class's level, on the logit scale


@dataclass(frozen=True)
class Delay:
    """F(a), the probability that a label of one class has arrived by age a."""

    times: Floats  # the distinct delays seen, rising
    shape: Floats  # F before the first and at each of them, as a share of its last value
    ages: Floats  # of the labelled rows, rising
    completeness: float = 1.0  # F's last value
    doubt: float = 0.0  # the relative error of that

    @staticmethod
    def of(delays: Floats, ages: Floats) -> "Delay":
        """Only delays below a row's age can have been seen, so this is the product-limit estimator in reverse time.

        It is due to Lynden-Bell (1971), and to Lagakos, Barraj and De Gruttola (1988) for reporting delays.
        """
        times, events = np.unique(delays, return_counts=True)
        ages = np.sort(ages)
        at_risk = np.cumsum(events) - np.searchsorted(ages, times)
        # Half a row more at risk, so that one short delay does not rule out all shorter ones.
        kept = 1 - events / (at_risk + 0.5)
        return Delay(times, np.append(np.cumprod(kept[::-1])[::-1], 1), ages)

    def arrived(self, ages: Floats) -> Floats:
        if not len(self.times):
            return np.zeros(len(ages))
        return self.completeness * self.shape[np.searchsorted(self.times, ages, "right")]

    def variance(self, ages: Floats) -> float:
        """Of the logit of F at these ages. Only the labels of older rows show what is still to come."""
        arrived = float(self.arrived(ages).mean())
        older = len(self.ages) - np.searchsorted(self.ages, ages.mean(), "right")
        sampling = ratio(1.0, older * arrived * (1 - arrived), np.inf)
        return float(min(sampling + ratio(self.doubt, 1 - arrived) ** 2, MOST_VARIANCE)) if arrived else 0.0


@dataclass(frozen=True)
class Delays:
    by_class: tuple[Delay, ...]

    @staticmethod
    def of(labels: Ints, delays: Floats, ages: Floats, exposure: Floats, source_shares: Floats) -> "Delays":
        """From all rows so far. `exposure` is a row's chance of being followed up. A waiting row's label is -1."""
        timed = np.isfinite(delays)
        shapes = [
            Delay.of(*(part[timed & (labels == label)] for part in (delays, ages)))
            for label in range(len(source_shares))
        ]
        # Each class's share of all rows, counting only labels that arrive within the oldest row's age.
        counts = np.bincount(labels[labels >= 0], minlength=len(shapes))
        shares = ratio(counts, np.array([exposure @ delay.arrived(ages) for delay in shapes]))
        # Were a class's delays exponential, the odds of arriving in the later half of that time would give its share
        # of labels that take longer still. Rows that this does not explain have lost their label, whatever their class.
        early = np.array([delay.arrived(np.array([ages.max() / 2]))[0] for delay in shapes])
        overdue = source_shares * np.minimum(ratio(1 - early, early, 1.0), 1) ** 2
        unseen = max(1 - shares.sum(), 0)
        overdue *= min(float(ratio(unseen, overdue.sum())), MOST_OVERDUE)
        completeness = ratio(shares, shares + overdue) * (shares + overdue).sum() / (shares.sum() + unseen)
        doubts = OVERDUE_ERROR * ratio(overdue, shares + overdue)
        parts = zip(shapes, completeness, doubts, strict=True)
        return Delays(tuple(Delay(each.times, each.shape, each.ages, part, doubt) for each, part, doubt in parts))

    def waiting(self, ages: Floats, exposure: Floats) -> Waiting | None:
        """For the rows of a period that have no label. None if those that have one are as good as a random sample."""
        if not len(ages):
            return None
        arrived = np.column_stack([delay.arrived(ages) for delay in self.by_class])
        mean = arrived.mean(axis=0)
        if np.ptp(mean) <= ALIKE * mean.max():
            return None
        # A class's delay matters as far as its labels have arrived, beside the others'.
        says = normalised(mean / (1 - mean + ALIKE))
        variances = says**2 * [delay.variance(ages) for delay in self.by_class]
        return Waiting(np.maximum(1 - exposure[:, None] * arrived, 1e-6), variances)
