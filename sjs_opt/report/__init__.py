"""The one presenter: findings as sentences, terminal tables, charts and HTML pages. It estimates nothing."""

REPORT_FORMATS = (".html", ".htm")
