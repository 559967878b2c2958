"""Findings for people: sentences, terminal tables, figures and the HTML page."""

REPORT_FORMATS = (".html", ".htm")
