"""Features that do not mean in the target what they meant in the source: stuck, blank or in another unit.

When a feature really shifts, those that go with it follow. When its column breaks, it moves alone.
"""

from functools import partial

import numpy as np

from sjs_opt.arrays import Floats, group_sums, ratio
from sjs_opt.errors import Note
from sjs_opt.methods.auto.margins import margins_of
from sjs_opt.methods.auto.tuning import TUNING
from sjs_opt.rows.levels import MISSING
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target
from sjs_opt.tables import Records

FEWEST_ROWS = 50
NEARLY_ALL = 0.99


def broken_features(sides: Sides, target: Target, kept: tuple[int, ...]) -> dict[int, Note]:
    """`kept` are the features that the user vouches for."""
    if sides.target.total < FEWEST_ROWS:
        return {}
    found = {}
    for feature in sides.features:
        levels, sample = sides.levels[feature], sides.target
        before = np.append(levels.counts, 0) / sides.source.total
        after = group_sums(sample.codes[:, feature], sample.shares, levels.size + 1)
        if feature in sides.encoder.revealing and (after.max() > NEARLY_ALL or after[-1] > 0.5):
            found[feature] = _outcome(levels.name)
        elif feature not in kept and (fault := _fault(sides, target, feature, before, after)):
            found[feature] = _broken(levels.name, fault)
    return found


def _fault(sides: Sides, target: Target, feature: int, before: Floats, after: Floats) -> str | None:
    if np.abs(after - before).sum() / 2 <= TUNING.suspect_share:
        return None
    levels = sides.levels[feature]
    missing = levels.level_of[-2]
    if missing < levels.size or MISSING in target.new_values[feature]:
        # Where the source has no blanks, they share the code of all new values.
        only_blanks = missing < levels.size or len(target.new_values[feature]) == 1
        if only_blanks and (after - before)[missing] > TUNING.suspect_share:
            followed = _followed(sides, feature, before, after)
            evident = missing == levels.size or after[missing] > NEARLY_ALL
            return "blank" if followed is False or (followed is None and evident) else None
    if after.max() > NEARLY_ALL and levels.binned and _is_constant(target, levels.name):
        return (
            "stuck at one value"
            if _is_rare(sides.records, target, levels.name) or _followed(sides, feature, before, after) is False
            else None
        )
    if levels.ranks is not None and after[-1] > NEARLY_ALL:
        return "wholly outside the source's range, as if in another unit"
    if after[:-1].max() > NEARLY_ALL and not levels.binned:
        return "stuck at one value" if _followed(sides, feature, before, after) is False else None
    if levels.binned and _followed(sides, feature, before, after) is False:
        return "on another scale"
    return None


def _followed(sides: Sides, feature: int, before: Floats, after: Floats) -> bool | None:
    """Whether other features moved as they would under a real shift of this one. None if they need not have moved."""
    source, margins = sides.source, margins_of(sides)
    weights = ratio(after, before)[source.codes[:, feature]]
    if not weights.any():
        return None
    weights = source.mean_one(weights)
    others = (margins.feature != feature) & (margins.scale > 0)
    expected = margins.under((source.shares * (weights - 1))[:, None])[:, 0]
    expected, seen = margins.beyond_labels(np.column_stack([expected, margins.change]), others).T
    noise = others.sum() * np.array(
        [source.shares @ (weights - 1) ** 2 / source.total, 1 / source.total + 1 / sides.target.total]
    )
    if expected @ expected <= 2 * noise.sum():
        return None
    # Alone: the others together moved less than half as far as they should have.
    return bool(seen @ seen - noise[1] > (expected @ expected - noise[0]) / 4)


def _is_constant(target: Target, name: str) -> bool:
    return bool(_moments(target, name)[1] == 0)


def _is_rare(source: Records, target: Target, name: str) -> bool:
    """Whether too few of the source's rows have the target's one value for it to be a subgroup of them."""
    at_value = np.isclose(np.asarray(source.features[name]), _moments(target, name)[0])
    return bool(source.counts @ at_value < TUNING.suspect_share * source.counts.sum())


def _moments(target: Target, name: str) -> tuple[float, float]:
    """The mean and variance of a numeric feature, the latter zero where rounding could account for it."""
    rows, total, squares = target.total_of_records(partial(_power_sums, name))
    mean, square = ratio(np.array([total, squares]), rows)
    return mean, 0.0 if square - mean**2 <= 1e-12 * square else square - mean**2


def _power_sums(name: str, records: Records) -> Floats:
    column = np.asarray(records.features[name])
    present = ~np.isnan(column)
    return records.counts[present] @ column[present, None] ** np.arange(3)


def _broken(name: str, fault: str) -> Note:
    message = (
        f"In the target, the feature {name!r} is {fault}, and the other features show no such change. The default "
        "method sets it aside. Mend the column or `ignore` it; if the change is real, name it in `shifted`."
    )
    return Note("broken-feature", message)


def _outcome(name: str) -> Note:
    message = (
        f"The feature {name!r} nearly settles the source's label, but in the target it is constant or new, as an "
        "outcome that has not arrived would be. If it is one, `ignore` it; if not, list it in `features`."
    )
    return Note("outcome-feature", message)
