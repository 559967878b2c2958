"""Numbers as people write them, read from arrays of text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sjs_opt.arrays import Bools, Floats

# Among numbers, these stand for a missing one.
_GAP = r"(?i)^(|n\.?/?a\.?|nan|nat|<na>|null|none|nil|missing|\\n|[-–—?.]+|#[a-z/0]+[!?]?)$"
_LETTER = "(?i)[a-dghj-mo-su-xz]"  # all but those of "e" and "infinity"
_REWRITES = (("[−–]", "-"), (r" ?[$€£¥₹%] ?", ""), (r"^\(([\d., ]+)\)$", r"-\1"), (r"^([\d., ]+)-$", r"-\1"))


def matches(texts: pa.Array, pattern: str) -> Bools:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def gaps(texts: pa.Array) -> Bools:
    return matches(texts, _GAP)


def parse(texts: pa.Array, decimal: str) -> Floats:
    """The numbers that trimmed texts spell with this decimal mark, and NaN for the other texts."""
    mark, group = (r"\.", "[, '’]") if decimal == "." else (",", "[. '’]")
    plain = rf"^[+-]?((\d+({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
    numbers = np.full(len(texts), np.nan)
    fits = matches(texts, plain)
    numbers[fits] = _cast(texts.filter(fits), decimal)
    if not fits.all() and (others := ~fits & ~matches(texts, _LETTER)).any():
        rest = pc.utf8_normalize(texts.filter(others), "NFKC")
        for pattern, replacement in _REWRITES:
            rest = pc.replace_substring_regex(rest, pattern, replacement)
        dressed = matches(rest, rf"{plain}|^[+-]?[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}({mark}\d*)?$")
        bare = pc.replace_substring_regex(rest.filter(dressed), group, "")
        numbers[np.flatnonzero(others)[dressed]] = _cast(bare, decimal)
    return numbers


def parse_either(texts: pa.Array) -> Floats:
    """NaN for the texts that are no number under either mark."""
    return np.fmax(parse(texts, "."), parse(texts, ","))


def evident_mark(with_point: Floats, with_comma: Floats) -> str | None:
    """The decimal mark under which more of the texts are numbers."""
    lead = int(np.isnan(with_comma).sum() - np.isnan(with_point).sum())
    return None if lead == 0 else "." if lead > 0 else ","


def _cast(texts: pa.Array, decimal: str) -> Floats:
    pointed = texts if decimal == "." else pc.replace_substring(texts, ",", ".")
    return pointed.cast(pa.float64()).to_numpy(zero_copy_only=False)
