"""The blocks of a Newton system, which are factored in one go."""

import numpy as np
from numpy.testing import assert_allclose

from sklearn_losses._linear.newton_system import NewtonSystem


def test_a_block_that_cannot_be_factored_leaves_the_others_exact():
    rng = np.random.default_rng(0)
    roots, stiffness, rhs = rng.normal(size=(4, 3, 5)), rng.random((4, 3)), rng.normal(size=(4, 3))
    hessians = roots @ roots.mT
    hessians[1], stiffness[1], rhs[1] = 1 - 1e-9 * np.eye(3), 0, 1  # indefinite, as by rounding
    hessians[2, 0, 0] = -np.inf

    steps = NewtonSystem.of(hessians, stiffness).solve(rhs)

    for j in 0, 3:
        assert_allclose(steps[j], np.linalg.solve(hessians[j] + np.diag(stiffness[j]), rhs[j]))
    assert_allclose(steps[1], 1 / 3, rtol=1e-5)
    assert_allclose(steps[2], rhs[2])
