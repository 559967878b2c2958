import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from sjs_opt.experiment import peers
from sjs_opt.experiment.peers.learners import calibrated
from sjs_opt.experiment.running.labelling import CHANCE, Labeller
from sjs_opt.simulate import Pair, synthetic


@pytest.mark.parametrize(
    ("peer", "kind"),
    [(peers.quapy, "label"), (peers.domain_classifier, "covariate"), (peers.calibrated_scores, "covariate")],
)
def test_a_peer_is_right_under_its_own_assumption(peer, kind):
    pair = synthetic(kind, signal=1.5, strength=1.5, sharpness=2)
    answer = peer(pair.source, pair.target, **pair.options)
    assert abs(pair.source["y"].mean() - pair.priors["1"]) > 0.08
    assert answer["priors"][1] == pytest.approx(pair.priors["1"], abs=0.03)
    assert answer["metrics"]["accuracy"] == pytest.approx(pair.metrics["accuracy"], abs=0.02)


@pytest.mark.parametrize("calibration", ["logistic", "isotonic"])
def test_pape_mends_a_covariate_shift_that_the_score_does_not_see(calibration):
    rng = np.random.default_rng(0)

    def table(share):
        group, score = rng.random(4000) < share, rng.uniform(0.2, 0.6, 4000)
        return pd.DataFrame(
            {"g": group, "p0": 1 - score, "p1": score, "y": (rng.random(4000) < score + 0.3 * group) * 1}
        )

    source, target = table(0.2), table(0.8)
    options = {"label": "y", "proba": {0: "p0", 1: "p1"}, "positive": 1, "calibration": calibration}
    plain, weighted = (
        peer(source, target.drop(columns="y"), **options) for peer in (peers.calibrated_scores, peers.pape)
    )
    assert plain["priors"][1] == pytest.approx(0.46, abs=0.02)
    assert weighted["priors"][1] == pytest.approx(0.64, abs=0.03)
    assert weighted["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(target["y"], target["p1"]), abs=0.04)


def test_ppi_is_the_published_estimator():
    pair = synthetic("label", source_rows=500, target_rows=20_000, strength=0.5)
    target = pair.target.assign(**Labeller(pair, 0).columns(400, chosen=False, number=0))
    known = target["y"].notna().to_numpy()
    source = Pair(pair.source, pair.source, pair.source["y"], "y", pair.proba)
    guesses = calibrated(source, target, "logistic")[:, 1]
    y, f, unlabelled = pair.labels[known], guesses[known], guesses[~known]
    slope = np.cov(y, f)[0, 1] / ((1 + len(f) / len(unlabelled)) * guesses.var())
    reach = 1.96 * np.sqrt(np.var(y - slope * f) / len(f))
    answer = peers.ppi(pair.source, target, use_target_labels=True, **pair.options)["priors"][1]
    assert 0.5 < slope < 1
    assert answer["estimate"] == pytest.approx(y.mean() + slope * (unlabelled.mean() - f.mean()), abs=2e-4)
    assert (answer["upper"] - answer["lower"]) / 2 == pytest.approx(reach, rel=0.03)

    counted = peers.labels_alone(pair.source, target, use_target_labels=True, **pair.options)["priors"][1]
    wilson = binomtest(int(y.sum()), 400).proportion_ci(method="wilson")
    assert [counted["lower"], counted["upper"]] == pytest.approx(list(wilson), abs=1e-3)
    assert counted["upper"] - counted["lower"] > 1.2 * 2 * reach


def test_ppi_undoes_unequal_chances():
    pair = synthetic("label", source_rows=500, target_rows=20_000)
    chances = np.where(pair.target["p_1"] > 0.5, 0.2, 0.03)
    labels = pair.labels.astype(object).where(np.random.default_rng(0).random(len(chances)) < chances, None)
    target = pair.target.assign(**{"y": labels, CHANCE: chances})
    answer = peers.ppi(pair.source, target, use_target_labels=True, label_chance=CHANCE, **pair.options)["priors"][1]
    assert not answer["lower"] - 0.05 < labels.dropna().mean() < answer["upper"] + 0.05
    assert answer["lower"] < pair.priors["1"] < answer["upper"] < answer["lower"] + 0.06
