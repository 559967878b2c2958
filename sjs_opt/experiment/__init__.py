"""Reproducible studies: a grid of scenarios and methods in, a table of runs and a report out."""

from sjs_opt.experiment.comparison import Comparison, compare
from sjs_opt.experiment.runner import Outcome, run
from sjs_opt.experiment.writing import report

__all__ = ["Comparison", "Outcome", "compare", "report", "run"]
