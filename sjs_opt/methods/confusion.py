"""The conditional confusion-matrix system, Tasche (2024), eq. (44): SEES-d on the predicted classes."""

from sjs_opt.methods.published import Rates
from sjs_opt.methods.sees_d import rates_on
from sjs_opt.methods.subcells import cut_subcells
from sjs_opt.options import Options
from sjs_opt.rows.cells import Cells
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target


def rates(sides: Sides, target: Target, cells: Cells, options: Options) -> Rates:
    return rates_on(cut_subcells(sides.source, cells, (), by_prediction=True), sides.source, target, options)
