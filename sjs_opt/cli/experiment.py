"""sjs-opt experiment."""

from pathlib import Path


def run(
    config: Path, /, *, out: Path | None = None, quick: bool = False, jobs: int = 1, scheduler: str | None = None
) -> None:
    """Run the study in a TOML file, or finish one that was interrupted.

    Parameters
    ----------
    config
        The study.
    out
        The folder for its results. Default: results/NAME, or results/NAME-quick.
    quick
        Run the study's small version.
    jobs
        Processes to use; -1 for one on each core.
    scheduler
        The address of a Dask cluster to use instead.
    """
    from sjs_opt import experiment
    from sjs_opt.cli.output import show

    show(str(experiment.run(config, out, quick, jobs, scheduler)))


def report(folder: Path, /) -> None:
    """Write a study's report and figures again from its runs.csv.

    Parameters
    ----------
    folder
        The study's results.
    """
    from sjs_opt import experiment
    from sjs_opt.cli.output import show

    show(f"Wrote {experiment.report(folder)}")
