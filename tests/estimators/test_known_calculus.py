"""A calculus that is kept between fits is never that of another loss."""

import numpy as np
import pytest

from sklearn_losses import losses
from sklearn_losses._estimators.known_calculus import known
from sklearn_losses.losses._scalar_calculus import ScalarCalculus


@pytest.mark.parametrize(("delta", "unit"), [(1.0, 1.0), (2.0, 1.0), (2.0, 3.0)])
def test_a_built_in_loss_is_probed_once_for_its_parameters_and_unit(delta, unit):
    calculus = known(ScalarCalculus, loss := losses.Huber(delta), unit)
    loss.delta = 9.0
    assert known(ScalarCalculus, losses.Huber(delta), unit) is calculus
    assert calculus.loss.delta == delta
    value = calculus.height * calculus.value_at(np.array([[5.0]]))
    assert value == pytest.approx(delta * (5 * unit - delta / 2))


def test_a_users_loss_is_probed_every_time():
    power = 1

    class Power(losses.MarginLoss):
        def value(self, margin):
            return np.maximum(1 - margin, 0) ** power

    assert known(ScalarCalculus, Power()).kinked
    power = 2
    assert not known(ScalarCalculus, Power()).kinked
