"""Files, frames and column names in; arrays out."""

from sjs_opt.tables.extraction import extract
from sjs_opt.tables.layout import Layout, plan
from sjs_opt.tables.loading import load
from sjs_opt.tables.records import Categories, Column, Records
from sjs_opt.tables.table import Table

__all__ = ["Categories", "Column", "Layout", "Records", "Table", "extract", "load", "plan"]
