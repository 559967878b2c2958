import operator

import numpy as np
import pytest
from scipy import stats

import sjs_opt
from sjs_opt import simulate
from sjs_opt.inference.estimates import Estimates

UNBOUNDED = np.array([[-np.inf], [np.inf]])


def of_law(law, level=0.95):
    def interval(at):
        return np.array(law.interval(at))[:, None]

    return Estimates.finish(np.zeros(1), np.array([law.median()]), interval, level, np.ones(1, bool), UNBOUNDED)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("law", [stats.norm(0.3, 0.1), stats.t(4, 0.3, 0.1), stats.beta(2, 9)])
def test_probabilities_are_those_of_the_law(law, level):
    stored = Estimates.from_array(of_law(law, level).to_array().tolist())
    for wanted in (0.01, 0.1, 0.35, 0.5, 0.8, 0.975):
        assert stored.probability(operator.lt, law.ppf(wanted), level) == pytest.approx(wanted, abs=0.01)
        assert stored.probability(operator.ge, law.ppf(wanted), level) == pytest.approx(1 - wanted, abs=0.01)
    assert stored.probability(operator.lt, stored.upper, level) == pytest.approx((1 + level) / 2)


def test_figures_that_are_exact_unbounded_or_missing():
    rows = [[0, 0.5, 0.5, 0.5, 1], [0, 1, -np.inf, np.inf, 0], [0, np.nan, 0.2, 0.8, 0], [0, np.nan, np.nan, np.nan, 0]]
    figures = Estimates.from_array(np.transpose(rows))
    np.testing.assert_allclose(figures.probability(operator.lt, 0.5, 0.95), [0, 0.5, 0.5, np.nan])
    np.testing.assert_allclose(figures.probability(operator.le, 0.5, 0.95), [1, 0.5, 0.5, np.nan])
    np.testing.assert_allclose(figures.probability(operator.gt, 0.4, 0.95)[:2], [1, 0.5])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_share_has_one_interval_however_it_is_asked_for(classes):
    pair = simulate.synthetic("joint", classes=classes, source_rows=800, target_rows=800, seed=4)
    result = sjs_opt.estimate(pair.source, pair.target, **pair.options)
    prior = result.priors.loc["1"]
    assert prior["upper"] - prior["lower"] > 0.02
    assert result.expect(pair.source["y"] == 1).to_dict() == pytest.approx(prior.to_dict())
    others = result.expect(10.0 * (pair.source["y"] != 1))
    assert [others["lower"], others["upper"]] == pytest.approx(10 * (1 - prior[["upper", "lower"]]), abs=0.02)


def test_a_range_that_is_not_identified_has_its_mass_inside():
    limits = np.array([[0], [1]])
    anything = Estimates.finish(np.zeros(1), np.array([0.5]), lambda _: limits, 0.95, np.zeros(1, bool), limits)
    assert (anything.lower, anything.upper) == (0, 1)
    assert anything.probability(operator.lt, 0.25, 0.95) == pytest.approx(stats.norm.cdf(-0.98), abs=1e-3)


def test_the_cells_share_the_allowance_for_a_failed_assumption():
    pair = simulate.synthetic("joint", shifted=["x1"], source_rows=3000, target_rows=3000, seed=4)
    doubted, told = (
        sjs_opt.estimate(pair.source, pair.target, **pair.options, shifted=each) for each in ("auto", ["x1"])
    )
    assert doubted.shift.features == ["x1"]
    widths = [(result.cells["upper"] - result.cells["lower"]).mean() for result in (doubted, told)]
    assert widths[0] > 1.2 * widths[1]
