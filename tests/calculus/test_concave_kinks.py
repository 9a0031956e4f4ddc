"""A small fall in the slope, which the loss's curvature hides from a coarse grid."""

import numpy as np
import pytest

from sklearn_losses import LinearLossRegressor

SMOOTH = {
    "softplus": lambda r: np.logaddexp(0, -r),
    "square": lambda r: r * r / 2,
    "log cosh": lambda r: np.logaddexp(r, -r),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("at", [1.0, -0.37])
@pytest.mark.parametrize("jump", [-0.01, 0.0, 0.01])
def test_a_loss_of_y_and_the_score_is_proved_only_if_its_kink_is_convex(name, at, jump):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = X[:, 0] + rng.normal(size=60)

    def loss(y, score):
        r = y - score
        return SMOOTH[name](r) + jump * np.maximum(at - r, 0) + 0.02 * np.logaddexp(0, r)

    assert (LinearLossRegressor(loss).fit(X, y).dual_gap_ is None) == (jump < 0)
