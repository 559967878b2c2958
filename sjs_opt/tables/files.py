"""CSV files and spreadsheets, read as text. Libraries decode and split them; finding the header is our part."""

import csv
import gzip
import io
import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sjs_opt.errors import InputError, Note, suggestion
from sjs_opt.options import Options
from sjs_opt.tables.spelling import column_key, text_of
from sjs_opt.tables.table import Table, numbered

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # lines
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_UNITS = re.compile(r"[-=–—]*|[(\[][^\d,]+[23]?[)\]]")
Row = tuple[int, list[str]]  # the line on which it starts, and its cells


def read_text(path: Path, name: str, options: Options, expected: set[str]) -> Table:
    text = _decode(path, name, options.encoding)
    given = {"\\t": "\t", "tab": "\t"}.get(options.delimiter or "", options.delimiter)
    if given is not None and (len(given) != 1 or given in '"\r\n' or not given.isascii()):
        raise InputError(f"The delimiter must be one character, such as ';', or 'tab', not {given!r}.")
    top = list(islice(_lines(text), HEADER_WITHIN))
    candidates = [
        (number, mark, next(_rows(line[:100_000], mark, name))[1])
        for number, line in enumerate(top)
        for mark in given or DELIMITERS
    ]
    start, delimiter, _ = candidates[_header([cells for *_, cells in candidates], expected, name)]
    body = text[sum(map(len, top[:start])) :]
    rows = partial(_rows, body, delimiter, name, start)
    _, header = next(rows())
    grid = _regular(body, delimiter, len(header))
    if grid is not None:
        # With a row on every line, the text need not be kept for finding a row's line.
        dense = body.count("\n") - body.endswith("\n") == len(grid[0]) and body.count("\r") in (0, body.count("\r\n"))
        return _table(
            name, header, grid, partial(numbered, "line #", start + 2) if dense else partial(_line, rows), delimiter
        )
    header, filled = _squared(header, [row for row in islice(rows(strict=True), 1, None) if _filled(row[1])], name)
    return _table(
        name, header, _grid(filled, len(header)), [f"line {line}" for line, _ in filled].__getitem__, delimiter
    )


def read_sheet(path: Path, name: str, options: Options, expected: set[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise InputError(
                f"There is no sheet {options.sheet!r} in {name}. {suggestion(options.sheet, book.sheet_names)}"
            )
        titles = book.sheet_names if options.sheet is None else [options.sheet]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*load_merged_cells")  # either default suits us
            sheets = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in titles}
    except CalamineError as error:
        raise InputError(f"Cannot read {name} as a spreadsheet: {error}. Save it again as xlsx or CSV.") from error
    tops = {title: [list(map(text_of, row)) for row in cells[:HEADER_WITHIN]] for title, cells in sheets.items()}
    found = {title: max((_found(row, expected) for row in top), default=-1) for title, top in tops.items()}
    title, *rivals = [title for title in titles if found[title] == max(found.values())]
    if rivals and found[title] > 0:
        raise InputError(
            f"The sheets {title!r} and {rivals[0]!r} of {name} both have the columns. Choose one with sheet= (--sheet)."
        )
    start = _header(tops[title], expected, name)
    columns = list(zip(*sheets[title][start + 1 :], strict=True)) or [()] * len(tops[title][start])
    grid = [_sheet_column(column, options.decimal or ".") for column in columns]
    return _table(name, tops[title][start], grid, partial(numbered, f"row # in sheet {title!r}", start + 2), None)


def _sheet_column(cells: Sequence[object], decimal: str) -> pa.Array:
    """Cells that the spreadsheet holds as numbers stay numbers, so that their decimal mark is not in doubt."""
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([text_of(cell).replace(".", decimal) if type(cell) is float else text_of(cell) for cell in cells])


def _decode(path: Path, name: str, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        if encoding:
            return raw.decode(encoding).removeprefix("\ufeff")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack {name}: {error}. Compress it again.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {name} as {encoding}: {error}. Check encoding= (--encoding).") from error
    # A table is not prose, so the library's measure of how much it looks like language must not decide.
    readings = from_bytes(raw, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if text is None:
        raise InputError(
            f"Cannot read {name} as UTF-8, UTF-16 or cp1252 text. If it is text, give encoding= (--encoding)."
        )
    return str(text).removeprefix("\ufeff")


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _rows(text: str, delimiter: str, name: str, skipped: int = 0, strict: bool = False) -> Iterator[Row]:
    # Strictness finds a quote that never closes, but would also refuse a space after one that does.
    reader = csv.reader(
        _lines(text), delimiter=delimiter, skipinitialspace=True, strict=strict and text.count('"') % 2 == 1
    )
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"The row at line {line} of {name} is broken ({error}). Check its quotes.") from error


def _line(rows: Callable[[], Iterator[Row]], row: int) -> str:
    """Lines are counted only when a message needs one."""
    return f"line {next(islice((line for line, cells in rows() if cells), row + 1, None))}"


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _found(cells: Sequence[str], expected: set[str]) -> int:
    return len(expected.intersection(map(column_key, cells)))


def _header(rows: Sequence[Sequence[str]], expected: set[str], name: str) -> int:
    """The first of the fullest rows among those with the most expected names. A saved index has no name."""
    ranks = [(_found(row, expected), _filled(row) + (not row[0].strip())) if _filled(row) else (-1, 0) for row in rows]
    if max(ranks, default=(-1, 0))[0] < 0:
        raise InputError(f"There is nothing in {name}. It needs a header and at least one row.")
    return ranks.index(max(ranks))


def _regular(body: str, delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns under the header, by Arrow's fast reader; None if the rows need a closer look."""
    if body.count('"') % 2 or f'{delimiter} "' in body:
        return None
    names = [str(place) for place in range(width)]
    try:
        grid = pyarrow.csv.read_csv(
            io.BytesIO(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return grid.slice(1).columns


def _squared(header: list[str], rows: list[Row], name: str) -> tuple[list[str], list[Row]]:
    """Allow for delimiters at the ends of lines, comments and unnamed row names, and refuse any other ragged row."""
    while len(header) > 1 and not header[-1].strip() and any(len(cells) < len(header) for _, cells in rows):
        header = header[:-1]
    rows = [row for row in rows if len(row[1]) >= len(header) or not row[1][0].startswith("#")]
    longer = all(len(cells) == len(header) + 1 for _, cells in rows)
    numbered = len({cells[0] for _, cells in rows if cells[0].isdigit()}) == len(rows) > 1
    if longer and numbered and any(cells[-1].strip() for _, cells in rows):
        return ["", *header], rows
    for line, cells in rows:
        if len(cells) < len(header) or _filled(cells[len(header) :]):
            raise InputError(
                f"The header of {name} has {len(header)} columns, but line {line} has {len(cells)}. Complete the row, "
                "quote values that hold the delimiter, or give the right one with delimiter= (--delimiter)."
            )
    return header, rows


def _grid(rows: list[Row], width: int) -> list[pa.Array]:
    return [pa.array([cells[place] for _, cells in rows], pa.string()) for place in range(width)]


def _table(
    name: str, header: list[str], grid: list[pa.Array], locate: Callable[[int], str], delimiter: str | None
) -> Table:
    """The table without its empty rows, its empty unnamed columns, and any row of units or of totals."""
    texts = [pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null("")) for column in grid]
    filled = [pc.not_equal(column, "") for column in texts]
    rows = np.flatnonzero(reduce(pc.or_, filled).to_numpy(zero_copy_only=False))
    places = [place for place, title in enumerate(header) if title.strip() or pc.any(filled[place]).as_py()]
    notes = []
    if len(rows) > 1 and len(places) > 1 and all(_UNITS.fullmatch(text[int(rows[0])].as_py()) for text in texts):
        notes.append(Note("units-row", f"The row of units at {locate(int(rows[0]))} of {name} was left out."))
        rows = rows[1:]
    if len(rows) > 2:
        first, *rest = [texts[place][int(rows[-1])].as_py() for place in places]
        alone = _TOTAL.fullmatch(first) and pc.sum(pc.equal(texts[places[0]], first)).as_py() == 1
        if alone and not any(re.search(r"[^\W\d_eE]", cell) for cell in rest):
            notes.append(Note("total-row", f"The row {first!r} at {locate(int(rows[-1]))} of {name} was left out."))
            rows = rows[:-1]
    kept = [grid[place] if len(rows) == len(grid[place]) else grid[place].take(rows) for place in places]
    frame = pa.table(kept, names=[str(place) for place in places]).to_pandas()
    frame.columns = [header[place].strip() or f"Unnamed: {place}" for place in places]
    return Table(name, frame, locate, rows, typed=False, delimiter=delimiter, notes=tuple(notes))
