import pytest

import sjs_opt
from sjs_opt import simulate


@pytest.fixture(scope="session")
def pair():
    return simulate.synthetic("joint", shifted=["x2"], strength=1.5, source_rows=3000, target_rows=3000, seed=2)


@pytest.fixture(scope="session")
def joint(pair):
    return sjs_opt.estimate(pair.source, pair.target, **pair.options)
