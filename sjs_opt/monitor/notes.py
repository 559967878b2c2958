"""What a reader should know of all periods together."""

from collections.abc import Sequence
from itertools import pairwise

from sjs_opt.errors import Note, listing
from sjs_opt.inference.segments.segmentation import basis_notes
from sjs_opt.monitor.period import Period


def period_notes(
    periods: Sequence[Period], column: str, segment_columns: Sequence[str], uses_labels: bool
) -> list[Note]:
    notes = [Note("period-failed", f"No estimate for {each.name}: {each.error}") for each in periods if each.error]
    dated = [period.place for period in periods if period.place.start]
    if dated and (last := periods[-1]).place.missing:
        notes.append(Note("no-date", f"Rows without a date ({last.rows:,.0f}) form the period {last.name}."))
    if gaps := [place.name for before, place in pairwise(dated) if (place.number or 0) > (before.number or 0) + 1]:
        notes.append(Note("empty-periods", f"There are periods without any row just before {listing(gaps)}."))
    wholes = {period.name: period.whole for period in periods if period.whole}
    if uses_labels and not any(part.labelled_rows for part in wholes.values()):
        notes.append(Note("no-labels", "No row of the target has a label yet, so the estimates use none."))
    if informed := [name for name, part in wholes.items() if part.informed]:
        message = f"From {informed[0]} on, earlier labels inform the estimates."
        notes.append(Note("learnt-from-past", message))
    shared = any(part.basis for part in wholes.values())
    notes += basis_notes({name: part.basis or "new" for name, part in wholes.items() if shared}, [column])
    bases = {name: part.basis for period in periods if not period.frozen for name, part in period.segments.items()}
    notes += basis_notes(bases, segment_columns)
    # Each kind of warning once, since most periods would repeat it. The latest lead, or a long history would hide them.
    by_code: dict[str, dict[str, str]] = {}
    for name, part in list(wholes.items())[:: 1 if shared else -1]:
        for note in part.warnings:
            by_code.setdefault(note.code, {})[name] = note.message
    for code, messages in by_code.items():
        name, message = next(iter(messages.items()))
        example = f" (here {name})" if len(set(messages.values())) > 1 else ""
        everywhere = "every period" if dated else f"all rows, whatever their {column}"
        where = everywhere if len(messages) == len(periods) > 1 else listing(messages)
        notes.append(Note(code, f"In {where}{example}: {message}"))
    return notes
