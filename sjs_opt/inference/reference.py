"""A fitted source, and the way from any target to its answer."""

from dataclasses import dataclass

from sjs_opt.inference import breakdown
from sjs_opt.inference.answer import Answer, answer
from sjs_opt.inference.assessment import Judge
from sjs_opt.inference.metrics import Model
from sjs_opt.methods import method_named
from sjs_opt.methods.auto.diagnosis import diagnose
from sjs_opt.methods.fit import Fit
from sjs_opt.options import Options
from sjs_opt.rows.encoder import Encoder, learn_encoder
from sjs_opt.rows.naming import Names
from sjs_opt.rows.rows import Rows
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target, in_memory, partitioned, sample_size
from sjs_opt.tables import Layout, Partitions, Records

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

    @staticmethod
    def fit(records: Records, layout: Layout, options: Options) -> "Reference":
        encoder, rows = learn_encoder(records, len(layout.classes), options)
        return Reference.of(records, encoder, rows, layout, options)

    @staticmethod
    def of(records: Records, encoder: Encoder, rows: Rows, layout: Layout, options: Options) -> "Reference":
        model, payoffs = Model(rows, layout.positive), options.payoffs
        quantities = model.metrics()
        if quantities and payoffs is not None:
            quantities.append(breakdown.money(payoffs, layout.classes, layout.amount is not None))
        quantities += breakdown.comparison(model, quantities, [name for name, _ in layout.challengers])
        if quantities and len(layout.classes) <= MOST_LISTED_CLASSES:
            quantities += breakdown.confusion(model, layout.classes) + breakdown.by_class(model, layout.classes)
        return Reference(options, layout, records, encoder, rows, model, Judge.of(rows, quantities))

    def target(self, data: Records | Partitions) -> Target:
        most, seed = sample_size(self.rows), self.options.seed
        if isinstance(data, Partitions):
            return partitioned(data, self.layout, self.encoder, most, seed)
        return in_memory(data, self.encoder.rows(data), self.encoder, most, seed)

    def beside(self, target: Target) -> Sides:
        changes = method_named(self.options.method).changes(self.rows.classes)
        return Sides(self.rows, self.records, target.sample, self.encoder, changes)

    def answer(self, target: Target) -> Answer:
        sides = self.beside(target)
        diagnosis = diagnose(sides, target, self.options)
        return self.answer_from(
            method_named(self.options.method).fit(sides, target, diagnosis, self.options), sides, target
        )

    def answer_from(self, fit: Fit, sides: Sides, target: Target) -> Answer:
        names = Names(self.layout.classes, self.layout.positive, self.encoder.levels, target.new_values)
        return answer(self.judge, sides, target, fit, names, self.options.level)
