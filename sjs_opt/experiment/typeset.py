"""Names and tables as Markdown or LaTeX, in which a user's text stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sjs_opt.experiment.measures import plain

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$", "−": "$-$"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # at the start of a row they would be read as options of the line break
)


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

        header, *rows = self._lines(cell, " | ")
        rule = " | ".join("---" if index < self.names else "---:" for index in range(len(self.header)))
        return "".join(f"| {line} |\n" for line in [header, rule, *rows]) + (f"\n{self.note}\n" if self.note else "")

    def latex(self) -> str:
        """A tabular in the rules of booktabs."""

        def cell(value: object) -> str:
            escaped = label(value).translate(LATEX)
            escaped = re.sub(r"^-", "$-$", escaped) if isinstance(value, Figures) else escaped
            return rf"\textbf{{{escaped}}}" if isinstance(value, Bold) else escaped

        header, *rows = (rf"{line} \\" for line in self._lines(cell, " & "))
        columns = "l" * self.names + "r" * (len(self.header) - self.names)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", f"% {self.note}\n" if self.note else ""])

    def _lines(self, cell: Callable[[object], str], separator: str) -> list[str]:
        return [separator.join(map(cell, line)) for line in [self.header, *self.rows]]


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
