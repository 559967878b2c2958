"""The default method: every explanation of the target that the data allow, each by its probability.

diagnosis   sets aside what broke (checks), chooses features (search), and names the kind of shift
sparse      explains the target by a shift of those features and the label
diffuse     explains it by a drift of all features, on top of a sparse shift
allowance   widens either for the failure of its assumption
rescored    spans what the scores may mean, where they changed on their own
adjustment  makes rates, weights and posteriors agree with the estimate
tuning      holds the constants
"""

from dataclasses import replace
from functools import partial

from sjs_opt.arrays.blas import one_blas_thread
from sjs_opt.methods.auto import allowance
from sjs_opt.methods.auto.adjustment import adjust
from sjs_opt.methods.auto.averaging import contenders, faded
from sjs_opt.methods.auto.diffuse.explanation import explain_diffuse
from sjs_opt.methods.auto.rescored import explain_rescored
from sjs_opt.methods.auto.sparse.explanation import explain_sparse
from sjs_opt.methods.fit import Diagnosis, Fit
from sjs_opt.options import Options
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target


@one_blas_thread()
def fit(sides: Sides, target: Target, diagnosis: Diagnosis, options: Options) -> Fit:
    trusted = sides.without(diagnosis.broken, diagnosis.scores_changed)
    tested = trusted.thinned()
    best = diagnosis.choice.best
    diffuse = _diffuse_share(diagnosis, options)
    # Whoever names the features has stated the assumption, until its test rejects it.
    doubted = options.fixed_features is None and "allowance" not in options.without

    explanations = []
    for features, probability in ({best: 1.0} if diffuse == 1 else contenders(trusted, diagnosis.choice)).items():
        sparse = explain_sparse(trusted, target, features, options, rough=diffuse == 1)
        if doubted and diffuse < 1:
            feared = allowance.missed_drift(tested, best) * allowance.feared_share(tested, features)
            sparse = allowance.with_unseen_changes(sparse, min(feared, 1.0), sparse.weights)
        explanations.append(sparse.weighed(probability * (1 - diffuse)))
    if diffuse > 0:
        explanations += [part.weighed(diffuse) for part in explain_diffuse(trusted, target.size, best)]
    if "residuals" in options.without:
        explanations = [replace(part, residual_share=0.0) for part in explanations]
    if diagnosis.scores_changed:
        explanations = explain_rescored(sides.without(diagnosis.broken, False), trusted, explanations)

    faults = diagnosis.faults
    doubt = ("allowance" not in options.without) * max(doubted, diffuse)
    return Fit(
        diagnosis,
        trusted.cells(best),
        tuple(explanations),
        partial(adjust, trusted, target, explanations),
        voids=tuple(note for note in faults if note.code == "outcome-feature"),
        doubts=tuple(note for note in faults if note.code == "scores-changed"),
        notes=(*(note for note in faults if note.code == "broken-feature"), *diagnosis.suspicions),
        allowance=allowance.for_figures(tested, best, explanations, doubt) if doubt else None,
    )


def _diffuse_share(diagnosis: Diagnosis, options: Options) -> float:
    if "diffuse" in options.without:
        return 0.0
    share = faded(diagnosis.diffuse_probability)
    return float(round(share)) if "averaging" in options.without else share
