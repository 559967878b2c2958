"""Ways to use the labels of earlier periods."""

from typing import Any

import pandas as pd

from sjs_opt.errors import InputError
from sjs_opt.estimator import ShiftEstimator
from sjs_opt.experiment.peers.no_labels import Answer, calibrated_scores, pape, source_figures


def last_period(source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], **options: Any) -> Answer:
    """The figures of the last period whose labels have arrived."""
    return source_figures(history[-1], target, **options)


def recalibrated(
    source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], pooled: bool = False, **options: Any
) -> Answer:
    """`calibrated_scores`, calibrated on the last labelled period or, if `pooled`, on all of them."""
    return calibrated_scores(pd.concat(history if pooled else history[-1:], ignore_index=True), target, **options)


def recent_pape(source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], **options: Any) -> Answer:
    """`pape`, with the last labelled period as its source."""
    return pape(history[-1], target, **options)


def monitor(source: pd.DataFrame, target: pd.DataFrame, *, history: list[pd.DataFrame], **options: Any) -> Answer:
    """The default monitor's last period, with whatever labels it and those before it have."""
    days = pd.date_range("2000-01-01", periods=len(history) + 1)
    periods = (rows.assign(**{"day seen": day}) for rows, day in zip([*history, target], days, strict=True))
    estimator = ShiftEstimator(**options | {"use_target_labels": True}).fit(source)
    monitoring = estimator.monitor(pd.concat(periods, ignore_index=True), time="day seen", every="day").to_dict()
    if error := (last := monitoring["periods"][-1])["error"]:
        raise InputError(error)
    return {"level": monitoring["level"]} | {key: last[key] for key in ("priors", "metrics", "shift", "diagnostics")}
