"""The command line. Commands import the engine only when they run, so that `--help` is quick."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from sjs_opt.cli import experiment
from sjs_opt.cli.demo import demo
from sjs_opt.cli.estimate import estimate
from sjs_opt.cli.monitor import monitor
from sjs_opt.errors import InputError, SJSError


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 bad input or usage, 3 an alert fired, 1 anything else."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _app()(arguments, exit_on_error=False, print_error=False) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CycloptsError, SJSError) as error:
        from sjs_opt.cli.output import warn

        late = isinstance(error, MissingArgumentError) and any(name in str(error) for name in ("SOURCE", "TARGET"))
        warn(f"Error: {error}" + (" Give both tables before the options." if late else ""))
        return 2 if isinstance(error, CycloptsError | InputError) else 1


def _app() -> App:
    app = App(
        name="sjs-opt",
        help="Class priors, model metrics and shifted features on data whose labels have not arrived.",
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
    )
    app.command(demo, sort_key=0)
    app.command(estimate, sort_key=1)
    app.command(monitor, sort_key=2)
    studies = App(name="experiment", help="Run reproducible studies.", sort_key=3)
    studies.command(experiment.run)
    studies.command(experiment.report)
    app.command(studies)
    return app
