"""The default method: every explanation of the target that the data allow, each by its probability.

diagnosis   sets aside what broke (broken), chooses features (search), and tests their fit (fit_test)
sparse      explains the target by those features' cells (moments, pilot, hierarchy)
diffuse     explains it by a drift of all features, on top of a sparse shift (drift, credit, margins)
rescored    spans what the scores may mean, where they changed on their own
adjustment  makes rates, weights and posteriors agree with the estimate
tuning      holds the constants
"""

from dataclasses import replace
from functools import partial

from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.methods.auto.adjustment import adjust
from sjs_opt.methods.auto.diagnosis import contenders
from sjs_opt.methods.auto.diffuse import explain_diffuse
from sjs_opt.methods.auto.hierarchy import faded
from sjs_opt.methods.auto.rescored import explain_rescored
from sjs_opt.methods.auto.sparse import explain_sparse
from sjs_opt.methods.fit import Diagnosis, Fit
from sjs_opt.options import Options
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target


@one_blas_thread()
def fit(sides: Sides, target: Target, diagnosis: Diagnosis, options: Options) -> Fit:
    trusted = sides.without(diagnosis.broken, diagnosis.scores_changed)
    best, diffuse = diagnosis.choice.best, _diffuse_share(diagnosis, options)

    sets = {best: 1.0} if diffuse == 1 else contenders(diagnosis.choice, options)
    explanations = [
        explain_sparse(trusted, target, features, options).weighed(probability * (1 - diffuse))
        for features, probability in sets.items()
    ]
    if diffuse > 0:
        explanations += [part.weighed(diffuse) for part in explain_diffuse(trusted, target.size, best)]
    if "residuals" in options.without:
        explanations = [replace(part, residual_share=0.0) for part in explanations]
    if diagnosis.scores_changed:
        explanations = explain_rescored(sides.without(diagnosis.broken, False), trusted, explanations)

    faults = diagnosis.faults
    return Fit(
        diagnosis,
        trusted.cells(best),
        tuple(explanations),
        partial(adjust, trusted, target, explanations),
        voids=tuple(note for note in faults if note.code == "outcome-feature"),
        doubts=tuple(note for note in faults if note.code == "scores-changed"),
        notes=(*(note for note in faults if note.code == "broken-feature"), *diagnosis.suspicions),
    )


def _diffuse_share(diagnosis: Diagnosis, options: Options) -> float:
    share = faded(diagnosis.diffuse_probability)
    return 0.0 if "diffuse" in options.without else float(round(share)) if "averaging" in options.without else share
