"""The default method: the sparse shifts that fit and a diffuse one, each by its probability."""

from dataclasses import replace
from functools import partial

import numpy as np

from sjs_opt.methods.auto.adjustment import adjust
from sjs_opt.methods.auto.diffuse import explain_diffuse
from sjs_opt.methods.auto.sparse import evidence_of, explain_sparse
from sjs_opt.methods.fit import Diagnosis, Fit
from sjs_opt.options import Options
from sjs_opt.rows.sides import Sides
from sjs_opt.rows.target import Target

# An explanation less likely than this is not fitted; above it, it fades in.
LEAST_PROBABILITY = 0.04


def fit(sides: Sides, target: Target, diagnosis: Diagnosis, options: Options) -> Fit:
    choice, without = diagnosis.choice, options.without
    diffuse = float(np.clip((diagnosis.diffuse_probability - LEAST_PROBABILITY) / (1 - 2 * LEAST_PROBABILITY), 0, 1))
    diffuse = 0.0 if "diffuse" in without else float(round(diffuse)) if "averaging" in without else diffuse
    contenders = {choice.best: 1.0} if "averaging" in without or diffuse == 1 else choice.contenders()
    explanations = []
    for features, probability in contenders.items():
        evidence = evidence_of(sides, target, features, "shrinkage" not in without)
        sparse = explain_sparse(sides.source, target.size, evidence, options.solver, "residuals" not in without)
        explanations.append(replace(sparse, probability=probability * (1 - diffuse), share=probability * (1 - diffuse)))
    if diffuse > 0:
        leading = choice.best
        if choice.log_odds and leading:
            leading = max(((feature,) for feature in leading), key=choice.scores.__getitem__)
        drift = explain_diffuse(sides, target.size, leading, choice.best, "residuals" not in without)
        explanations.append(replace(drift, probability=diffuse, share=diffuse))
    finish = partial(adjust, sides, target, explanations)
    return Fit(diagnosis, sides.cells(choice.best), tuple(explanations), finish, voids=diagnosis.faults)
