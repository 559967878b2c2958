"""The value of the model's predictions, for payoffs and amounts that are named after the estimate."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from typing import Any

from sjs_opt.errors import InputError
from sjs_opt.inference.answer import Answer
from sjs_opt.inference.estimates import Estimates
from sjs_opt.inference.labels.sample import label_sample
from sjs_opt.inference.quantities import breakdown
from sjs_opt.inference.source import Origin
from sjs_opt.tables import Partitions, Records, extract
from sjs_opt.tables.table import column_name


def value(origin: Origin, answer: Answer, payoffs: breakdown.Payoffs, amount: Any) -> Estimates:
    reference = origin.reference
    if reference.rows.predictions is None:
        raise InputError("Payoffs follow the model's predictions. Name `proba` or `prediction` in the estimate.")
    if not isinstance(amount, Hashable):
        raise InputError(f"`amount` must name a column of the target, not be a {type(amount).__name__}.")
    money = breakdown.money(reference.model, payoffs, reference.layout.classes, amount is not None)
    if amount is not None and column_name(amount) != reference.layout.roles["amount"]:
        answer = _with_amounts(origin, answer, column_name(amount))
    return answer.measure([money])


def _with_amounts(origin: Origin, answer: Answer, amount: str) -> Answer:
    """The same fit, on both tables read again with that column."""
    layout = replace(origin.reference.layout, roles=origin.reference.layout.roles.naming("amount", amount))
    reference = replace(origin.reference, layout=layout)
    data = origin.target if isinstance(origin.target, Partitions) else extract(origin.target, layout, labelled=False)
    if isinstance(data, Records) and isinstance(origin.target_data, Records):
        data = replace(data, segments=origin.target_data.segments)
    target = reference.target(data)
    sides = copy(answer.sides)
    update = answer.update
    sides.source = replace(sides.source, amounts=extract(origin.source, layout, labelled=True).amounts)
    if update:
        update = replace(update, model=update.model.on(label_sample(sides, target)))
    return replace(answer, sides=sides, target=target, update=update)
