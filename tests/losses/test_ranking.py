"""Ranking losses and their gradients, against plain loops."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import losses, mine_triplets
from sklearn_losses._calculus.ranking import RankingCalculus
from sklearn_losses._embedding.comparisons import Labels
from sklearn_losses._embedding.geometry import Geometry
from sklearn_losses._embedding.objective import RankingBatches

seeded = settings(derandomize=True, deadline=None, max_examples=15, database=None)
LOSSES = [
    losses.Contrastive(1.5),
    *(losses.Triplet(0.7, mining) for mining in ("all", "hard", "semihard")),
    losses.Circle(0.25, 8.0),
]


def mean(values):
    return sum(values) / max(len(values), 1)


def cosine(a, b):
    return a @ b / math.sqrt((a @ a) * (b @ b))


def listed_triplets(y, points, kind, margin):
    for a, p, n in itertools.permutations(range(len(y)), 3):
        if y[a] == y[p] != y[n]:
            gap = math.dist(points[a], points[n]) - math.dist(points[a], points[p])
            if kind in ("all", "hard" if gap <= 0 else "semihard" if gap < margin else "easy"):
                yield (a, p, n), gap


def circle(near, far, m, gamma, held=None):
    held_near, held_far = held or (near, far)
    pull = sum(math.exp(-gamma * max(0, 1 + m - h) * (s - 1 + m)) for s, h in zip(near, held_near))
    push = sum(math.exp(gamma * max(0, h + m) * (s - m)) for s, h in zip(far, held_far))
    return math.log1p(pull * push)


def looped(loss, y, points, held=None):
    """`held` are the points at which circle loss's a_p and a_n are taken."""
    rows = range(len(y))

    def sides(measure, at, a):
        near = [measure(at[a], at[j]) for j in rows if y[j] == y[a] and j != a]
        return near, [measure(at[a], at[j]) for j in rows if y[j] != y[a]]

    if isinstance(loss, losses.Triplet):
        found = listed_triplets(y, points, loss.mining, loss.margin)
        return mean([max(0, loss.margin - gap) for _, gap in found])
    if isinstance(loss, losses.Contrastive):
        near, far = (
            list(itertools.chain(*s)) for s in zip(*(sides(math.dist, points, a) for a in rows))
        )
        return mean(near) + mean([max(0, loss.margin - d) for d in far])
    held = points if held is None else held
    return mean(
        [
            circle(*sides(cosine, points, a), loss.margin, loss.gamma, sides(cosine, held, a))
            for a in rows
        ]
    )


def trained(loss, y, points, exact=True, normalize=False):
    """The value and gradient that a solver sees."""
    geometry, labels = Geometry(loss.metric == "cosine", normalize), Labels(np.arange(len(y)), y)
    return RankingBatches(labels, geometry, RankingCalculus(loss, exact), len(y)).loss(points, y)


def problem(seed, n=9):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 3, n), rng.normal(size=(n, 3)), 1e-7 * rng.normal(size=(n, 3))


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@seeded
@given(seed=st.integers(0, 10**6), n=st.integers(1, 10), normalize=st.booleans())
def test_values_and_gradients_match_loops(loss, seed, n, normalize):
    y, points, nudge = problem(seed, n)

    def expected(at):
        return looped(loss, y, at / np.linalg.norm(at, axis=1, keepdims=True) if normalize else at)

    value, gradient = trained(loss, y, points, normalize=normalize)
    assert loss(y, points) == pytest.approx(looped(loss, y, points))
    assert value == pytest.approx(expected(points))
    change = (expected(points + nudge) - expected(points - nudge)) / 2
    assert np.vdot(gradient, nudge) == pytest.approx(change, rel=1e-5, abs=1e-13)


@pytest.mark.parametrize("loss", [losses.Contrastive(0.6), losses.Circle(0.25, 30.0)], ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@seeded
@given(seed=st.integers(0, 10**6), width=st.integers(1, 40))
def test_kernels_agree_with_the_formula_for_each_anchor(loss, dtype, tolerance, seed, width):
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(-1 if loss.metric == "cosine" else 0, 1, (6, width)).astype(dtype)
    kinds = rng.integers(3, size=matrix.shape)  # some pairs are neither similar nor dissimilar
    masks, formula, exact = (kinds == 0, kinds == 1), loss.formula("value"), matrix.astype(float)
    for name in "value_and_descent", "value_and_derivative":
        values, slopes = loss.formula(name)(matrix, *masks)
        np.testing.assert_allclose(values, formula(exact, *masks), rtol=tolerance, atol=tolerance)
    for j, nudge in enumerate(1e-7 * np.eye(width)):
        change = formula(exact + nudge, *masks) - formula(exact - nudge, *masks)
        np.testing.assert_allclose(slopes[:, j], change / 2e-7, rtol=1e-3, atol=1e-5)


def test_stochastic_circle_gradient_holds_its_weights_constant():
    loss, (y, points, nudge) = losses.Circle(0.25, 8.0), problem(0)
    change = looped(loss, y, points + nudge, points) - looped(loss, y, points - nudge, points)
    gradient = trained(loss, y, points, exact=False)[1]
    assert np.vdot(gradient, nudge) == pytest.approx(change / 2, rel=1e-5)


def test_stochastic_contrastive_gradient_shares_the_push_among_close_pairs():
    loss, (y, points, nudge) = losses.Contrastive(2.0), problem(0)
    pairs = [(i, j) for i in range(len(y)) for j in range(i)]
    close = [(i, j) for i, j in pairs if y[i] != y[j] and math.dist(points[i], points[j]) < 2]

    def mined(at):
        pull = mean([math.dist(at[i], at[j]) for i, j in pairs if y[i] == y[j]])
        return pull + mean([2 - math.dist(at[i], at[j]) for i, j in close])

    value, gradient = trained(loss, y, points, exact=False)
    assert value == pytest.approx(looped(loss, y, points))
    change = mined(points + nudge) - mined(points - nudge)
    assert np.vdot(gradient, nudge) == pytest.approx(change / 2, rel=1e-5)


def test_proxy_circle_matches_loops():
    y, points, _ = problem(1)
    vectors = np.random.default_rng(0).normal(size=(4, 3))
    table = [[cosine(point, vector) for vector in vectors] for point in points]
    expected = mean([circle([s[c]], s[:c] + s[c + 1 :], 0.3, 9) for s, c in zip(table, y)])
    assert losses.ProxyCircle(0.3, 9)(y, points, vectors) == pytest.approx(expected)


def test_sharp_circle_loss_in_float32():
    loss, (y, points, _) = losses.Circle(0.25, 256), problem(2, 40)
    value, gradient = trained(loss, y, points.astype(np.float32))
    assert 0 < value == pytest.approx(loss(y, points), rel=1e-5)
    assert loss(y, points.astype(np.float32)) == pytest.approx(value, rel=1e-5)
    assert gradient.dtype == np.float32 and np.isfinite(gradient).all()


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("y", [[0, 0, 0, 0], [0, 1, 2, 3], [0, 0, 1, 1]])
def test_degenerate_batches_are_finite(loss, y):
    for points in (np.zeros((4, 2)), np.ones((4, 2)), np.array([[1.0, 2], [3, 1]] * 2)):
        value, gradient = trained(loss, np.array(y), points, normalize=True)
        assert np.isfinite([value, loss(y, points), *gradient.ravel()]).all()


@pytest.mark.parametrize("kind", ["all", "hard", "semihard", "easy"])
@seeded
@given(seed=st.integers(0, 10**6))
def test_mining_finds_exactly_the_triplets_of_a_kind(kind, seed):
    y, points = np.arange(9) % 3, np.random.default_rng(seed).integers(0, 5, (9, 1))  # with ties
    expected = sorted(triplet for triplet, _ in listed_triplets(y, points, kind, 2))
    assert sorted(map(tuple, mine_triplets(points, y, kind, margin=2))) == expected
    few = set(map(tuple, mine_triplets(points, y, kind, margin=2, max_triplets=5)))
    assert few <= set(expected) and len(few) == min(5, len(expected))


def test_mining_among_thousands_of_small_classes():
    y, points = np.arange(6000) // 2, np.random.default_rng(0).normal(size=(6000, 4))
    a, p, n = mine_triplets(points, y, max_triplets=500, random_state=0).T
    gaps = np.linalg.norm(points[a] - points[n], axis=1) - np.linalg.norm(
        points[a] - points[p], axis=1
    )
    assert len(a) == 500 and ((y[a] == y[p]) & (y[a] != y[n]) & (gaps > 0) & (gaps < 0.2)).all()


def test_unknown_mining_is_refused():
    with pytest.raises(ValueError, match=r"mining.*'semihard'; got 'semi'"):
        losses.Triplet(mining="semi")([0, 1], [[0], [1]])
    with pytest.raises(ValueError, match=r"kind.*'easy'; got 'semi'"):
        mine_triplets([[0], [1], [2]], [0, 0, 1], "semi")
