"""One number, written two ways in the two tables: as a percentage, with a mark for thousands, or with fewer digits."""

from dataclasses import dataclass, replace

import numpy as np

from sjs_opt.arrays import Floats, bin_of
from sjs_opt.tables.values import Values

COMMON = 1 / 500  # a value with this share of the rows could pass for a shift, if its twin fell in another bin
SIX_DIGITS = 5e-6  # the relative error of the fewest digits that programs print; single precision has seven


@dataclass(frozen=True)
class Scale:
    """How a column's numbers are read, so that equal values are equal in every table."""

    shares: bool = False  # 25% is 0.25, not 25
    thousands: bool = False  # 1.234 is 1234, wherever its own column leaves that open
    anchors: tuple[float, ...] = ()  # the source's common fractions, which stand for any number very close to them

    def read(self, values: Values, numbers: Floats) -> Floats:
        if self.thousands and values.as_thousands is not None:
            numbers = np.append(values.as_thousands, np.nan)[values.codes]
        if self.shares and values.percentages.any():
            numbers = np.where(np.append(values.percentages, False)[values.codes], numbers / 100, numbers)
        return _snapped(numbers, np.array(self.anchors)) if self.anchors else numbers


def common_scale(source: Values, target: Values | None, counts: Floats) -> Scale:
    both = [source] if target is None else [source, target]
    scale = Scale(_are_shares(both), target is not None and (_grouped(source, target) or _grouped(target, source)))
    return replace(scale, anchors=_anchors(scale.read(source, source.floats), counts))


def _are_shares(both: list[Values]) -> bool:
    """Whether the plain numbers of the column are nearer in size to a hundredth of its percentages than to them."""
    if not any(values.percentages.any() for values in both):
        return False
    signed = _size([values.parsed[values.percentages] for values in both if not values.is_numeric])
    plain = _size([values.floats if values.is_numeric else values.parsed[~values.percentages] for values in both])
    return plain < signed / 10


def _size(parts: list[Floats]) -> float:
    sizes = np.abs(np.concatenate(parts))
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else np.nan


def _grouped(values: Values, other: Values) -> bool:
    """Whether texts such as 1.234 fit the other table far better as thousands than as they were read."""
    if values.as_thousands is None or other.as_thousands is not None:
        return False
    known = other.floats[np.isfinite(other.floats)]
    if not len(known):
        return False

    def fit(numbers: Floats) -> float:
        within = (numbers >= known.min() - abs(known.min()) / 2) & (numbers <= known.max() + 2 * abs(known.max()))
        return float(np.mean(within & ((numbers % 1 == 0) | (known % 1 > 0).any())))

    doubtful = np.abs(values.as_thousands) > np.abs(values.parsed)
    return fit(values.as_thousands[doubtful]) > fit(values.parsed[doubtful]) + 0.5


def _anchors(numbers: Floats, counts: Floats) -> tuple[float, ...]:
    fractional = (numbers != np.floor(numbers)) & ~np.isnan(numbers)
    if not fractional.any():
        return ()
    distinct, places = np.unique(numbers[fractional], return_inverse=True)
    return tuple(distinct[np.bincount(places, counts[fractional]) >= max(2, COMMON * counts.sum())].tolist())


def _snapped(numbers: Floats, anchors: Floats) -> Floats:
    gaps = np.diff(anchors, prepend=-np.inf, append=np.inf)
    reach = np.minimum(SIX_DIGITS * np.abs(anchors), np.minimum(gaps[:-1], gaps[1:]) / 100)
    zone = bin_of(np.column_stack([anchors - reach, np.nextafter(anchors + reach, np.inf)]).ravel(), numbers)
    near = np.flatnonzero(zone & 1)  # odd zones lie around an anchor
    snapped = numbers.copy()
    snapped[near] = anchors[zone[near] // 2]
    return snapped
