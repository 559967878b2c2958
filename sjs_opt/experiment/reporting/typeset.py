"""Names and tables as Markdown or LaTeX, in which a user's text stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from textwrap import wrap
from unicodedata import lookup

from sjs_opt.experiment.measures import plain

GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
MATHS = {
    "<": "<",
    ">": ">",
    "|": "|",
    "−": "-",
    "±": r"\pm",
    "≤": r"\le",
    "≥": r"\ge",
    "≠": r"\ne",
    "≈": r"\approx",
} | {
    lookup(f"greek {'small' if name.islower() else 'capital'} letter {name.lower().replace('mb', 'm')}"): f"\\{name}"
    for name in GREEK.split()
}
LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {'"': r"\texttt{\char34}", "`": r"\textasciigrave{}", "𝓕": r"$\mathcal{F}$"}
    | {sign: f"${command}$" for sign, command in MATHS.items()}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # at the start of a row they would be read as options of the line break
)
HEADER_WIDTH = 14  # characters; on one line, the headings would make most tables wider than a page


class Figures(str):
    """A cell of our own numbers, which Markdown takes as it is."""


class Bold(Figures):
    """A clear difference."""


@dataclass(frozen=True)
class Table:
    """The first `names` columns go left, and the numbers right."""

    header: Sequence[object]
    rows: Sequence[Sequence[object]]
    names: int = 1
    note: str = ""

    def markdown(self) -> str:
        def cell(value: object) -> str:
            return f"**{value}**" if isinstance(value, Bold) else value if isinstance(value, Figures) else text(value)

        header, *rows = (" | ".join(map(cell, line)) for line in [self.header, *self.rows])
        rule = " | ".join("---" if index < self.names else "---:" for index in range(len(self.header)))
        return "".join(f"| {line} |\n" for line in [header, rule, *rows]) + (f"\n{self.note}\n" if self.note else "")

    def latex(self) -> str:
        """A tabular in the rules of booktabs."""

        def cell(value: object) -> str:
            # Repeated dashes, quotes and commas would be joined into other signs.
            escaped = re.sub(r"([-',])(?=\1)", r"\1{}", label(value).translate(LATEX))
            escaped = re.sub(r"^-(?=\d)", "$-$", escaped)
            return rf"\textbf{{{escaped}}}" if isinstance(value, Bold) else escaped

        def heading(value: object, side: str) -> str:
            lines = [cell(line) for line in wrap(label(value), HEADER_WIDTH, break_long_words=False)]
            stacked = r" \\ ".join(lines)
            return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}" if len(lines) > 1 else stacked

        columns = "l" * self.names + "r" * (len(self.header) - self.names)
        cells = [map(heading, self.header, columns), *(map(cell, row) for row in self.rows)]
        header, *rows = (" & ".join(line) + r" \\" for line in cells)
        note = [rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {cell(self.note)}}} \\"] if self.note else []
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, *note, r"\end{tabular}", ""])


def text(value: object) -> str:
    """A name or a number from the runs table, safe in a sentence or a cell of Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#$~&])", r"\\\1", label(value))


def label(value: object) -> str:
    """One line. Whole numbers get separators, although a column with gaps holds them as floats."""
    if isinstance(value, int | float):
        return f"{value:,.0f}" if float(value).is_integer() else plain(value)
    return " ".join(str(value).split())


def listed(names: list, name: Callable[[object], str] = lambda name: f"*{text(name)}*") -> str:
    """Such as "*a*, *b* and *c*"."""
    *first, last = [*map(name, names)] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last
