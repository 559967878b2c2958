"""A fitted source, and the way from any target to its answer."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.inference.answer import Answer, answer
from sjs_opt.inference.assessment import Judge
from sjs_opt.inference.design import as_independent, design_of, design_of_partitions
from sjs_opt.inference.quantities import Quantity, breakdown
from sjs_opt.inference.quantities.metrics import Model
from sjs_opt.methods import method_named
from sjs_opt.methods.auto.diagnosis import diagnose
from sjs_opt.methods.fit import Fit
from sjs_opt.options import Options
from sjs_opt.rows.encoder import Encoder, learn_encoder
from sjs_opt.rows.naming import Names
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Design, Target, in_memory, partitioned, sample_size
from sjs_opt.tables import Layout, Partitions, Records, Table, extract

# With more classes, the figures class by class are worked out only when they are asked for.
MOST_LISTED_CLASSES = 10


@dataclass(frozen=True)
class Reference:
    options: Options
    layout: Layout
    records: Records
    encoder: Encoder
    rows: Rows
    model: Model
    judge: Judge  # of all that every result holds
    kept: dict[Hashable, Any] = field(init=False, default_factory=dict, compare=False)  # work on the source alone

    @staticmethod
    def fit(records: Records, layout: Layout, options: Options) -> "Reference":
        if records.copies is None:
            records = as_independent(design_of(records), records)
        encoder, rows = learn_encoder(records, len(layout.classes), options)
        return Reference.of(records, encoder, rows, layout, options)

    @staticmethod
    @one_blas_thread()
    def of(records: Records, encoder: Encoder, rows: Rows, layout: Layout, options: Options) -> "Reference":
        def figures(model: Model) -> list[Quantity]:
            if options.payoffs is None:
                return model.metrics()
            return [
                *model.metrics(),
                breakdown.money(model, options.payoffs, layout.classes, bool(layout.roles["amount"])),
            ]

        quantities = metrics = figures(model := Model(rows, layout.positive))
        for place, (name, _) in enumerate(layout.challengers):
            quantities = quantities + breakdown.comparison(name, figures(Model(rows, layout.positive, place)), metrics)
        if quantities and len(layout.classes) <= MOST_LISTED_CLASSES:
            quantities += breakdown.confusion(model, layout.classes) + breakdown.by_class(model, layout.classes)
        return Reference(options, layout, records, encoder, rows, model, Judge.of(rows, quantities))

    @one_blas_thread()
    def target(self, data: Records | Partitions) -> Target:
        most, seed = sample_size(self.rows), self.options.seed
        if isinstance(data, Partitions):
            design = design_of_partitions(data, self.layout)
            target = partitioned(data, partial(_read, self.layout, design), self.encoder, most, seed)
        else:
            records = as_independent(design := design_of(data), data)
            target = in_memory(records, self.encoder.rows(records), self.encoder, most, seed)
        return replace(target, design=design)

    def beside(self, target: Target) -> Sides:
        changes = method_named(self.options.method).changes(self.rows.classes)
        return Sides(self.rows, self.records, target.sample, self.encoder, changes, self.options.without, self.kept)

    def answer(self, target: Target) -> Answer:
        sides = self.beside(target)
        diagnosis = diagnose(sides, target, self.options)
        return self.answer_from(
            method_named(self.options.method).fit(sides, target, diagnosis, self.options), sides, target
        )

    def answer_from(self, fit: Fit, sides: Sides, target: Target) -> Answer:
        names = Names(self.layout.classes, self.layout.positive, self.encoder.levels, target.new_values)
        return answer(self.judge, sides, target, fit, names, self.options.level)


def _read(layout: Layout, design: Design, table: Table) -> Records:
    return as_independent(design, extract(table, layout, labelled=False))
