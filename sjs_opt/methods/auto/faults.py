"""Signs that a column does not mean in the target what it meant in the source."""

import numpy as np
from scipy import special

from sjs_opt.arrays import Floats, group_sums, ratio
from sjs_opt.errors import Note
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides

FEWEST_ROWS = 50
LEAST_SOURCE_CORRELATION = 0.3
LEAST_SLOPE_KEPT = 0.1


def broken_columns(sides: Sides, revealing: tuple[int, ...]) -> list[Note]:
    """Each of these voids the estimate."""
    if sides.target.total < FEWEST_ROWS:
        return []
    notes = []
    for feature in revealing:
        levels, target = sides.levels[feature], sides.target
        shares = group_sums(target.codes[:, feature], target.shares, levels.size + 1)
        if shares.max() > 0.99 or shares[-1] > 0.5:
            message = (
                f"The feature {levels.name!r} nearly settles the source's label, but in the target it is constant or "
                "new, as an outcome that has not arrived would be. If it is one, `ignore` it; if not, list it in "
                "`features`."
            )
            notes.append(Note("outcome-feature", message))
    if _scores_lost_their_features(sides):
        message = (
            "The target's scores do not follow its features as the source's do. They may be constant or rescaled, or "
            "belong to other classes, other rows or another model. Check the `proba` columns of the target."
        )
        notes.append(Note("scores-changed", message))
    return notes


def _scores_lost_their_features(sides: Sides) -> bool:
    """A shift moves rows, not the model: rows like those that scored high in the source should still score high."""
    source, target = sides.source, sides.target
    if source.scores is None or target.scores is None or source.shares @ (source.scores.max(axis=1) > 0.999) > 0.5:
        return False
    if not np.ptp(target.scores, axis=0).any() and len(np.unique(source.scores[:, 0])) > FEWEST_ROWS:
        # A score that a good part of the source shares is no sign of a fault.
        return bool(source.shares @ np.isclose(source.scores, target.scores[0]).all(axis=1) < 0.01)
    before, after = (special.logit(scores.clip(1e-3, 1 - 1e-3)) for scores in (source.scores, target.scores))
    before, after = _centred(source, before), after - source.shares @ before
    fitted, expected = np.zeros_like(before), np.zeros_like(after)
    for feature in sides.features:
        codes, width = source.codes[:, feature], sides.widths[feature]
        rows = group_sums(codes, source.counts, width)[:, None]
        # Thin levels are shrunk, so that they cannot learn the source's scores by heart.
        effects = group_sums(codes, before * source.counts[:, None], width) / (rows + FEWEST_ROWS)
        fitted += effects.take(codes, axis=0)
        expected += effects.take(target.codes[:, feature], axis=0)
    spread, source_spread = _product(target, expected, expected), _product(source, fitted, fitted)
    correlation = ratio(_product(source, fitted, before), np.sqrt(source_spread * _product(source, before, before)))
    by_chance = 2 * np.sqrt(sum(sides.widths) / source.total)
    if correlation < LEAST_SOURCE_CORRELATION + by_chance or spread < 0.25 * source_spread:
        return False
    slope, source_slope = _product(target, expected, after) / spread, _product(source, fitted, before) / source_spread
    error = np.sqrt(_product(target, after, after) / spread / target.total)
    if slope < LEAST_SLOPE_KEPT * source_slope and source_slope - slope > 5 * error:
        return True
    # Or they follow them on another scale: most rows miss their features' score by more than any source row does.
    usual, found = before - source_slope * fitted, after - source_slope * expected
    return bool((target.shares @ ((found < usual.min(axis=0)) | (found > usual.max(axis=0)))).max() > 0.5)


def _centred(rows: Rows, values: Floats) -> Floats:
    return values - rows.shares @ values


def _product(rows: Rows, left: Floats, right: Floats) -> float:
    """The covariance, added over the classes."""
    return float((rows.shares @ (_centred(rows, left) * _centred(rows, right))).sum())
