"""One draw on one worker: make the case, run each method on it, and score the answers."""

import time
import tracemalloc
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sjs_opt.errors import InputError
from sjs_opt.experiment import scenarios
from sjs_opt.experiment.imports import resolve
from sjs_opt.experiment.measures import RUN_COLUMNS
from sjs_opt.experiment.misfit import Misfits
from sjs_opt.experiment.plan import Draw, Run
from sjs_opt.experiment.scoring import score
from sjs_opt.simulate import Pair

Row = dict[str, Any]


def execute(draw: Draw) -> list[Row]:
    """A row for each of the draw's runs. What fails becomes a row with its error."""
    # A limit reaches only the thread pools that are loaded, and imports must not count as a run's time.
    import_module("sklearn.ensemble")
    for call in {run.method.call for run in draw.runs if run}:
        with suppress(InputError):
            resolve(call, draw.folder)
    # Threads would change the order of sums, and with it the last digits, with the number of jobs.
    with threadpool_limits(limits=1):
        try:
            case = scenarios.make(draw.scenario.make, draw.scenario.options, draw.seed, draw.folder)
            misfits = Misfits.behind(case) if isinstance(case, Pair) else None
        except Exception as error:
            return [draw.identity(run) | _failure(error) for run in draw.runs]
        rows = []
        for run in draw.runs:
            try:
                measures = _plain(_measured(run, case, misfits, draw) if run else case)
            except Exception as error:
                measures = _failure(error)
            rows.append(draw.identity(run) | _truth(case) | measures)
    return rows


def _failure(error: Exception) -> Row:
    return {"error": " ".join(f"{type(error).__name__}: {error}".split())[:500]}


def _truth(case: Any) -> Row:
    if not isinstance(case, Pair):
        return {}
    return {"sparse": int(case.sparse), "true_kind": case.kind, "true_features": " ".join(sorted(case.shifted))}


def _plain(measures: Any) -> Row:
    row = (
        {name: np.asarray(value).item() for name, value in measures.items()} if isinstance(measures, Mapping) else None
    )
    if row is None or not all(isinstance(value, int | float | str | None) for value in row.values()):
        raise InputError("Where no pair of tables is scored, a run must return a dict of numbers and text.")
    if taken := [name for name in row if name in RUN_COLUMNS]:
        raise InputError(f"{taken[0]!r} is a column that the runner writes. Give the measure another name.")
    return {name: int(value) if isinstance(value, bool) else value for name, value in row.items()}


def _measured(run: Run, case: Any, misfits: Misfits | None, draw: Draw) -> Row:
    times = []
    for _ in range(run.method.timings):
        work = _prepared(run, case, draw)
        start = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - start
        times.append(answer.get("seconds", seconds) if isinstance(answer, Mapping) else seconds)
    row = score(answer, case, misfits) if isinstance(case, Pair) else _plain(answer)
    row["seconds"] = None if None in times else min(times)
    if run.method.memory:
        row["peak_memory"] = _peak_memory(_prepared(run, case, draw))
    return row


def _prepared(run: Run, case: Any, draw: Draw) -> Callable[[], Any]:
    """The call to time. It gets copies, so that a method which changes its input cannot affect the next."""
    method = run.method
    function = resolve(method.call, draw.folder)
    options = deepcopy(method.options) | ({"solver": run.solver} if run.solver else {})
    if not isinstance(case, Pair):
        return partial(function, deepcopy(case), **options)
    target = case.target.copy()
    if method.oracle:
        options |= _oracle(method.oracle, case, np.random.default_rng([draw.seed, 3]))
    if method.target_labels:
        if case.weight:
            raise InputError("target_labels needs a target of single rows, not exact laws.")
        known = np.random.default_rng([draw.seed, 4]).permutation(len(target)) < method.target_labels
        target[case.label] = case.labels.astype(object).where(known, None)
        options["use_target_labels"] = True
    return partial(function, case.source.copy(), target, **deepcopy(case.options), seed=draw.seed, **options)


def _oracle(choice: str, pair: Pair, rng: np.random.Generator) -> dict[str, Any]:
    """Options that use the true shifted features, which no user would know."""
    true = list(pair.shifted)
    others = [str(name) for name in rng.permutation([name for name in pair.features if name not in true])]
    if choice == "size":
        return {"max_shifted": max(len(true), 1)}
    sets = {"true": true, "too-small": true[:-1], "too-large": true + others[:1], "wrong": others[: max(len(true), 1)]}
    return {"shifted": pair.features if choice == "all" else sets[choice]}


def _peak_memory(work: Callable[[], Any]) -> float:
    """MiB that Python and NumPy hold at the peak, beyond the input. It takes a call of its own, as tracing is slow."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()
