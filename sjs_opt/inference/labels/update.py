"""The labels beside the estimate made without them: they set the interval, and the two share the point estimate."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, group_sums, normalised, ratio
from sjs_opt.inference.assessment import Assessment
from sjs_opt.inference.cell_rates import CellRates
from sjs_opt.inference.labels.observed import Observed, observe
from sjs_opt.inference.labels.sample import LabelSample
from sjs_opt.inference.mixture import Mixture
from sjs_opt.inference.quantities import Scorecard
from sjs_opt.rows.cells import Cells

# The label-free estimate's error: its interval is made for bad cases, so it is mostly smaller; yet outcomes may change
# unseen. Each has a factor on its deviation, an unseen change in a share, and a probability. Set on real shifts.
ERRORS = ((0.35, 0.0, 0.45), (1.0, 0.02, 0.35), (1.0, 0.12, 0.2))
# A cell's rates may change by this much where the labels have taken over.
CELL_CHANGE = 0.15
CONTRADICTION = 0.01
# An interval follows the point estimate by up to this many standard errors. At worst, 95% then becomes 93%.
MOST_LEAN = 0.4


@dataclass(frozen=True)
class Update:
    sample: LabelSample
    trust: float  # the labels' share in every point estimate; one number, so that all figures agree with each other
    p_value: float  # that the labels agree with the estimate made without them
    observed: Observed  # of the main scorecard

    @property
    def contradicts(self) -> bool:
        return self.p_value < CONTRADICTION

    def figures(
        self,
        scorecard: Scorecard,
        free: Assessment,
        free_ends: tuple[Floats, Floats],
        observed: Observed,
        target_size: float,
        level: float,
    ) -> tuple[Floats, Floats, Floats]:
        """Estimates, lower ends and upper ends."""
        values = scorecard.evaluate(free.sums + self.trust * (observed.sums - free.sums), target_size)
        most = MOST_LEAN * np.sqrt(observed.noise)
        lower, upper = observed.interval(level) + np.nan_to_num(np.clip(values - observed.values, -most, most))
        if (part := observed.unreachable).any():
            # Only the label-free estimate speaks for those rows, and what the labels show may have reached them too.
            low, high = np.clip(free_ends, *scorecard.limits)
            carried = (values - free.values) * ratio(part, 1 - part)
            middle = observed.values
            lower = middle - np.sqrt((middle - lower) ** 2 + part * (free.values - low) ** 2) + np.minimum(carried, 0)
            upper = middle + np.sqrt((upper - middle) ** 2 + part * (high - free.values) ** 2) + np.maximum(carried, 0)
        # A sample that shows no row of a class leaves its figures open, but only all labels can leave them undefined.
        lost = np.isnan(observed.values + values)
        values = np.where(np.isnan(values) & (observed.noise > 0), free.values, values)
        return values, np.where(lost, scorecard.limits[0], lower), np.where(lost, scorecard.limits[1], upper)


def update_with(sample: LabelSample, scorecard: Scorecard, free: Assessment, target_size: float) -> Update:
    observed = observe(scorecard, sample, free.expected, target_size)
    places = {name: place for place, name in enumerate(scorecard.names, scorecard.classes)}
    # The priors, of which two are one number, and the accuracy.
    tested = [
        *range(scorecard.classes == 2, scorecard.classes),
        *([places["accuracy"]] if "accuracy" in places else []),
    ]
    mixture, seen, noise = _among(tested, free, observed)
    below = special.ndtr((seen - mixture.means) / np.sqrt(_variances(mixture) + noise))
    below = (mixture.probabilities * below).sum(axis=0)
    p_value = float(np.clip(2 * np.minimum(below, 1 - below).min() * len(tested), 0, 1))
    known = np.isfinite(observed.values + free.values)
    judged = tested + [place for place in precisions_in(scorecard) if known[place]]
    mixture, seen, noise = _among(judged, free, observed)
    return Update(sample, labels_share(mixture, free.values[judged], seen, noise), p_value, observed)


def precisions_in(scorecard: Scorecard) -> list[int]:
    """Their places. A sample that is aimed at a rare prediction shows its precision well, and little else."""
    named = enumerate(scorecard.names, scorecard.classes)
    return [place for place, name in named if isinstance(name, tuple) and name[::2] == ("by_class", "precision")]


def _among(places: list[int], free: Assessment, observed: Observed) -> tuple[Mixture, Floats, Floats]:
    mixture = Mixture(*(part[:, places] for part in vars(free.mixture).values()))
    return mixture, observed.values[places], observed.noise[places] + 1e-24


def labels_share(mixture: Mixture, free: Floats, seen: Floats, noise: Floats) -> float:
    """The point on the way from `free` to `seen` that is nearest to the posterior means."""
    if noise.max() <= 1e-20:
        return 1.0
    gap, wanted = seen - free, posterior_means(mixture, seen, noise) - free
    return float(np.clip(ratio((gap / noise) @ wanted, (gap / noise) @ gap, 1.0), 0, 1))


def posterior_means(mixture: Mixture, seen: Floats, noise: Floats) -> Floats:
    """Of shares that labels show as `seen` with a variance of `noise`."""
    factors, changes, chances = np.array(ERRORS).T[:, :, None, None]
    centre = np.average(mixture.means, axis=0, weights=mixture.probabilities)
    means, variances = (
        centre + factors * (mixture.means - centre),
        factors**2 * _variances(mixture) + changes**2,
    )
    gaps, both = seen - means, variances + noise
    odds = special.softmax(
        np.log(chances * mixture.probabilities + 1e-300) - (gaps**2 / both + np.log(both)) / 2, (0, 1)
    )
    return (odds * (means + gaps * variances / both)).sum(axis=(0, 1))


def update_cell_rates(update: Update, cells: Cells, before: CellRates) -> CellRates:
    """Cell by cell, with a normal prior that is as wide as the labels' trust suggests."""
    sample, cell = update.sample, cells.assign(update.sample.rows.codes)
    surprise, weights = sample.rows.indicators - sample.posteriors, sample.stands_for
    seen, squares = group_sums(cell, weights, cells.size)[:, None], weights**2 / sample.rows.actual
    observed = before.mean_posteriors + ratio(group_sums(cell, surprise * weights[:, None], cells.size), seen)
    labels = ratio(seen**2, group_sums(cell, squares, cells.size)[:, None])
    of_one_row = (labels * ratio(group_sums(cell, surprise**2 * weights[:, None], cells.size), seen) + 1) / (labels + 4)
    noise = of_one_row * ratio(group_sums(cell, squares * (1 - sample.chances), cells.size)[:, None], seen**2)
    variances = before.variances + (update.trust * CELL_CHANGE) ** 2 + before.blind[:, None] / 12
    trust = np.where(seen > 0, ratio(variances, variances + noise, 1.0), 0)
    rates, variances = normalised((before.rates + trust * (observed - before.rates)).clip(0)), variances * (1 - trust)
    variances += sample.unreachable * before.variances
    return replace(before, rates=rates, variances=variances, blind=before.blind & (variances.max(axis=1) > 1 / 24))


def _variances(mixture: Mixture) -> Floats:
    """Rows whose labels could be anything count as spread evenly over their reach."""
    return mixture.variances + (mixture.down**2 - mixture.down * mixture.up + mixture.up**2) / 3
