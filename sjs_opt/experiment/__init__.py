"""Reproducible studies: a grid of scenarios and methods in, a table of runs and a report out."""

from sjs_opt.experiment.reporting.comparison import Comparison, compare
from sjs_opt.experiment.reporting.writing import report
from sjs_opt.experiment.running.runner import Outcome, run

__all__ = ["Comparison", "Outcome", "compare", "report", "run"]
