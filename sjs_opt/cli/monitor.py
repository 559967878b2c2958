"""sjs-opt monitor."""

from typing import Annotated

from cyclopts import Group, Parameter

from sjs_opt.cli.flags import MANY, OUTPUT, Flags, Output
from sjs_opt.errors import InputError

PERIODS = Parameter(group=Group("Periods and alerts", sort_key=0))
ALERT_FIRED = 3


def monitor(
    source: str,
    target: str,
    /,
    *,
    flags: Flags,
    by: Annotated[str | None, PERIODS] = None,
    time: Annotated[str | None, PERIODS] = None,
    every: Annotated[str | None, PERIODS] = None,
    day_first: Annotated[bool, PERIODS] = False,
    month_first: Annotated[bool, PERIODS] = False,
    timezone: Annotated[str | None, PERIODS] = None,
    alert: Annotated[list[str] | None, MANY, PERIODS] = None,
    realised: Annotated[bool, Parameter(group=OUTPUT)] = False,
    json: Annotated[bool, Parameter(group=OUTPUT)] = False,
    report: Output = None,
    table: Output = None,
) -> int:
    """Estimate each period of the target, and exit with status 3 if an alert fires.

    Parameters
    ----------
    source
        The labelled table: CSV, TSV, Parquet or xlsx.
    target
        The table to cut into periods; also a folder or glob of Parquet files that fits in memory.
    by
        A column of the target; each of its values is a period.
    time
        A column of dates in the target, to cut by the calendar.
    every
        hour, day, week, month, quarter or year, or several as in "2 weeks".
    day_first
        Read 01/02/2024 as 1 February.
    month_first
        Read 01/02/2024 as 2 January.
    timezone
        Such as Europe/Paris: move times that have an offset there. Default: each as it is written.
    alert
        Such as "accuracy<0.8" or "prior:yes>30%". It fires when the whole interval is past the threshold.
    realised
        Show what the target's labels give, beside estimates that do not use them.
    json
        Print the result as JSON.
    report
        Write a one-page HTML report.
    table
        Write a row for each period and quantity, as CSV, TSV or Parquet.
    """
    from sjs_opt.cli.output import show
    from sjs_opt.estimator import awaiting_target
    from sjs_opt.report import REPORT_FORMATS
    from sjs_opt.tables import TABLE_FORMATS, check_output

    if day_first and month_first:
        raise InputError("--day-first and --month-first contradict each other. Leave one out.")
    for path, formats in ((report, REPORT_FORMATS), (table, TABLE_FORMATS)):
        if path:
            check_output(path, (source, target), formats)

    monitoring = awaiting_target(source, **flags.options(source)).monitor(
        target,
        by=by,
        time=time,
        every=every,
        alerts=alert,
        realised=realised,
        day_first=day_first if day_first or month_first else None,
        timezone=timezone,
    )
    if report:
        monitoring.report(report)
    if table:
        monitoring.write_table(table)
    show(monitoring.to_dict() if json else monitoring.to_text(warnings=False), monitoring.warnings)
    return ALERT_FIRED if monitoring.fired else 0
