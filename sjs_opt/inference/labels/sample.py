"""The labelled target rows as a probability sample: how much of the target each one speaks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, Ints, group_sums, ratio
from sjs_opt.errors import InputError
from sjs_opt.inference.labels.likeness import Likeness
from sjs_opt.inference.labels.smoother import Smoother, fit_smoother
from sjs_opt.methods.fit import Corrector
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target

# The labelled rows are compared with this many of the target's, or ten times their own number.
COMPARED_ROWS = 10_000
# A bound on the chance that a truly random sample is refused.
FALSE_REFUSALS = 1e-4
# A sample is aimed at a prediction that has so many labels, and so many times its share of them.
AIMED_LABELS, AIMED_FACTOR = 5, 3
SCORE_CUTS = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class LabelSample:
    rows: Rows  # the labelled ones
    chances: Floats  # (rows,) of each, as far as the sample was really labelled
    stands_for: Floats  # (rows,) its share of the target over its chance
    weights: Floats  # (rows,) the same, adjusted so that the sample resembles the target
    posteriors: Floats  # (rows, classes) without the labels
    smoothers: Sequence[tuple[Ints, Smoother]]  # each with its rows
    compared: Rows  # a sample of all the target's rows
    compared_chances: Floats
    unreachable: float  # the share of the target that had no chance of a label

    def held_out(self, values: Floats) -> Floats:
        """What is left of `values` (rows, quantities) after a fit without the row itself; zero for a sure row."""
        left = np.zeros_like(values)
        for members, smoother in self.smoothers:
            left[members] = smoother.held_out(values[members])
        return left

    @cached_property
    def drawn_together(self) -> float:
        """The rows of one draw: a cluster's where whole clusters were labelled, and one where each cluster has some."""
        drawn, others = self.rows.take(self.chances < 1), self.compared.take(self.compared_chances > 0)
        if drawn.clusters is None or others.clusters is None or not len(drawn):
            return 1.0
        unseen = others.shares @ ~np.isin(others.clusters, self.rows.clusters)  # type: ignore[arg-type]
        return float(1 + (drawn.actual.sum() / len(np.unique(drawn.clusters)) - 1) * unseen)


def label_sample(sides: Sides, target: Target, corrector: Corrector) -> LabelSample:
    rows = target.labelled
    assert rows is not None
    compared, worth = target.thinned(max(COMPARED_ROWS, 10 * len(rows)))
    by_prediction = _stratum_shares(target)
    shares = by_prediction.sum(axis=1)
    # A sheet may come back half filled. That lowers the chances, of the sure rows and of the others.
    filled = ratio(group_sums(_stratum(rows), rows.counts / target.size / _given(rows), 3), shares).clip(max=1)
    chances, compared_chances = (_given(part) * filled[_stratum(part)] for part in (rows, compared))
    stands_for = rows.counts / target.size / chances
    compared_chances[np.isnan(compared_chances)] = ratio(rows.counts @ (_stratum(rows) == 1) / target.size, shares[1])
    chances, compared_chances = (np.where(part > 1 - 1e-9, 1.0, part) for part in (chances, compared_chances))
    _check_random(sides, rows, stands_for, compared.take(compared_chances > 0), worth)

    likeness, posteriors = Likeness.of(sides, compared, corrector), corrector(rows)
    places, others, residuals = likeness(rows), likeness(compared), rows.indicators - posteriors
    drawn, open_rows = chances < 1, compared.shares * ((compared_chances > 0) & (compared_chances < 1))
    open_shares = by_prediction[np.unique(_stratum(rows)[drawn])].sum(axis=0)
    # A prediction that the sample is aimed at is weighted by itself, so that no other rows add noise to its precision.
    labels = group_sums(_predicted(rows), rows.actual * drawn, rows.classes)
    apart = (labels >= AIMED_LABELS) & (labels * open_shares.sum() >= AIMED_FACTOR * open_shares * labels.sum())
    group, smoothers, weights = np.where(apart, np.arange(rows.classes), -1), [], stands_for.copy()
    for kind in np.unique(group[_predicted(rows)[drawn]]):
        members, alike = np.flatnonzero(drawn & (group[_predicted(rows)] == kind)), group[_predicted(compared)] == kind
        share = open_shares[group == kind].sum()
        stands_for[members] *= share / stands_for[members].sum()
        smoother, weights[members] = fit_smoother(
            rows.take(members), places[members], residuals[members], stands_for[members],
            others[alike], open_rows[alike], worth * share * (1 - chances[members]).mean(),
        )  # fmt: skip
        smoothers.append((members, smoother))
    unreachable = float(shares[filled == 0].sum())
    return LabelSample(
        rows, chances, stands_for, weights, posteriors, smoothers, compared, compared_chances, unreachable
    )


def _predicted(rows: Rows) -> Ints:
    return np.zeros(len(rows), dtype=np.intp) if rows.predictions is None else rows.predictions


def _given(rows: Rows) -> Floats:
    """NaN for a row of which we know only that it was not drawn."""
    return np.ones(len(rows)) if rows.chances is None else rows.chances


def _stratum(rows: Rows) -> Ints:
    """0 for no chance of a label, 1 for some, 2 for a sure one."""
    return np.ones(len(rows), dtype=np.intp) if rows.chances is None else (rows.chances != 0) * 1 + (rows.chances == 1)


def _stratum_shares(target: Target) -> Floats:
    """(strata, predictions)."""
    table, (blank, stood_for, squares) = (part / target.size for part in target.total(_by_stratum))
    shares = table.sum(axis=1)
    if blank > 0 and abs(stood_for - shares[1]) > 5 * np.sqrt(squares / target.size):
        raise InputError(
            "`label_chance` is blank for some rows, so those that have one are taken as the whole sample. But they "
            f"stand for {stood_for + shares[2]:.0%} of the target. Give the chance of every row that was drawn, "
            "labelled or not, and a chance of 0 to rows that could not be drawn."
        )
    return table


def _by_stratum(rows: Rows) -> list[Floats]:
    chances, stratum = _given(rows), _stratum(rows)
    listed = (stratum == 1) & ~np.isnan(chances)
    stands_for = rows.counts[listed] / chances[listed]
    sums = [rows.counts @ np.isnan(chances), stands_for.sum(), ratio(stands_for**2, rows.actual[listed]).sum()]
    table = group_sums(stratum * rows.classes + _predicted(rows), rows.counts, 3 * rows.classes)
    return [table.reshape(3, -1), np.array(sums)]


def _check_random(sides: Sides, rows: Rows, stands_for: Floats, reachable: Rows, worth: float) -> None:
    """Refuse labels whose scores or features their chances could hardly have given, by Chernoff's bound."""
    if not len(reachable):
        return
    both = ((rows, stands_for / stands_for.sum()), (reachable, reachable.shares))
    shares: list[tuple] = []
    for label in np.argsort(-(reachable.shares @ reachable.posteriors))[: 1 if rows.classes == 2 else 10]:
        cuts = np.quantile(reachable.posteriors[:, label], SCORE_CUTS, weights=reachable.shares, method="inverted_cdf")
        shares.append(("scores", *(mass @ (part.posteriors[:, label, None] <= cuts + 1e-9) for part, mass in both)))
    for feature in sides.features:
        margins = (group_sums(part.codes[:, feature], mass, sides.widths[feature]) for part, mass in both)
        shares.append((f"values of {sides.levels[feature].name!r}", *margins))
    independent = min(rows.total, stands_for.sum() / (stands_for / rows.actual).max())
    bound = np.log(2 * sum(len(seen) for _, seen, _ in shares) / FALSE_REFUSALS)
    for name, seen, wanted in shares:
        # Where only a sample of the target is at hand, the labelled rows are tested against the two's common share.
        common = (wanted + seen * independent / worth) / (1 + independent / worth)
        if independent * _divergence(seen.clip(0, 1), common.clip(1e-12, 1 - 1e-12)).max() > bound:
            remedy = (
                "Name a column with each row's chance of having been labelled in `label_chance` (--label-chance): 1 "
                "for rows that are always reviewed, 0 for those that never are."
                if rows.chances is None
                else "Check `label_chance`, and label all of the chosen rows or a random part of them."
            )
            raise InputError(
                f"The target's labelled rows are not a random sample: their {name} differ from the whole target's far "
                f"beyond chance. {remedy}"
            )


def _divergence(seen: Floats, wanted: Floats) -> Floats:
    return special.rel_entr(seen, wanted) + special.rel_entr(1 - seen, 1 - wanted)
