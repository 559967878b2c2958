"""Class priors, model performance and shifted features on unlabelled data, under sparse joint shift."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sjs_opt.errors import InputError, SJSError, SolverError

if TYPE_CHECKING:
    from sjs_opt.adapt import ShiftAdaptedClassifier
    from sjs_opt.estimator import ShiftEstimator, estimate
    from sjs_opt.monitor.monitoring import Monitoring
    from sjs_opt.program import Program, formulate
    from sjs_opt.result import Result

__all__ = [
    "InputError",
    "Monitoring",
    "Program",
    "Result",
    "SJSError",
    "ShiftAdaptedClassifier",
    "ShiftEstimator",
    "SolverError",
    "estimate",
    "formulate",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "estimate": "estimator",
    "ShiftEstimator": "estimator",
    "formulate": "program",
    "Program": "program",
    "Result": "result",
    "Monitoring": "monitor.monitoring",
    "ShiftAdaptedClassifier": "adapt",
}
_MODULES = ("datasets", "exact", "experiment", "simulate")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
