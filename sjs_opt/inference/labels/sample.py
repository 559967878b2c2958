"""The labelled target rows as a probability sample: how much of the target each one speaks for."""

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
SCORE_CUTS = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class LabelSample:
    rows: Rows  # the labelled ones
    chances: Floats  # (rows,) of each, as far as the sample was really labelled
    stands_for: Floats  # (rows,) its share of the target over its chance
    weights: Floats  # (rows,) the same, adjusted so that the sample resembles the target
    posteriors: Floats  # (rows, classes) without the labels
    smoother: Smoother
    compared: Rows  # a sample of all the target's rows
    compared_chances: Floats
    unreachable: float  # the share of the target that had no chance of a label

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
    shares = np.array([0.0, 1.0, 0.0]) if rows.chances is None else _stratum_shares(target)
    # Rows that were sure of a label, and the others, are each scaled to their share: a sheet may be half filled.
    filled = ratio(group_sums(_stratum(rows), rows.counts / target.size / _given(rows), 3), shares)
    chances, compared_chances = (_given(part) * filled[_stratum(part)] for part in (rows, compared))
    stands_for = rows.counts / target.size / chances
    compared_chances[np.isnan(compared_chances)] = ratio(rows.counts @ (_stratum(rows) == 1) / target.size, shares[1])
    chances, compared_chances = (np.where(part > 1 - 1e-9, 1.0, part) for part in (chances, compared_chances))
    _check_random(sides, rows, stands_for, compared.take(compared_chances > 0), worth)

    likeness, posteriors = Likeness.of(sides, compared, corrector), corrector(rows)
    drawn, open_rows = chances < 1, (compared_chances > 0) & (compared_chances < 1)
    smoother, weights = fit_smoother(
        rows, likeness(rows), rows.indicators - posteriors, stands_for * drawn,
        likeness(compared), compared.shares * open_rows, worth,
    )  # fmt: skip
    weights = np.where(drawn, weights, stands_for)
    unreachable = float(shares[filled == 0].sum())
    return LabelSample(
        rows, chances, stands_for, weights, posteriors, smoother, compared, compared_chances, unreachable
    )


def _given(rows: Rows) -> Floats:
    """NaN for a row of which we know only that it was not drawn."""
    return np.ones(len(rows)) if rows.chances is None else rows.chances


def _stratum(rows: Rows) -> Ints:
    """0 for no chance of a label, 1 for some, 2 for a sure one."""
    return np.ones(len(rows), dtype=np.intp) if rows.chances is None else (rows.chances != 0) * 1 + (rows.chances == 1)


def _stratum_shares(target: Target) -> Floats:
    shares, (blank, stood_for, squares) = (part / target.size for part in target.total(_by_stratum))
    if blank > 0 and abs(stood_for - shares[1]) > 5 * np.sqrt(squares / target.size):
        raise InputError(
            "`label_chance` is blank for some rows, so those that have one are taken as the whole sample. But they "
            f"stand for {stood_for + shares[2]:.0%} of the target. Give the chance of every row that was drawn, "
            "labelled or not, and a chance of 0 to rows that could not be drawn."
        )
    return shares


def _by_stratum(rows: Rows) -> list[Floats]:
    chances, stratum = _given(rows), _stratum(rows)
    listed = (stratum == 1) & ~np.isnan(chances)
    stands_for = rows.counts[listed] / chances[listed]
    sums = [rows.counts @ np.isnan(chances), stands_for.sum(), ratio(stands_for**2, rows.actual[listed]).sum()]
    return [group_sums(stratum, rows.counts, 3), np.array(sums)]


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
