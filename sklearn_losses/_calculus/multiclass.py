"""The calculus of a loss of all the class scores.

Two forms have a conjugate that can be written down. Both have the slope q - t, where t depends on
the target alone and q is a distribution over the classes:

    a softmax link:  log(sum(exp(scores))) - t * scores + constant
    a maximum link:  max(scores + offsets) - t * scores

For any other convex loss, the conjugate is found row by row: by Newton's method if it is smooth,
and else from its prox or by a bundle method.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import clip
from .._typing import Array
from ..losses import MulticlassLoss
from ..losses.multiclass import softmax
from .base import Curvature, ExactCalculus
from .bundle import Tangent, find_tangent
from .checks import guarded, require_match, require_separate_rows
from .frame import height_for
from .shape import shape_of_scores

SLOPE_NOISE = 1e-7  # within this, a numerical slope counts as the one that was sought
BUNDLED_CELLS = 2**20  # a bundle holds about k^2 numbers for each row; this bounds their memory


class MulticlassCalculus(ExactCalculus):
    """The loss divided by `height`. Its outputs form one block."""

    coupled = True

    def __init__(self, loss: MulticlassLoss, n_classes: int) -> None:
        self.loss, self.n_classes = loss, n_classes
        self._value, self._derivative = loss.formula("value"), loss.formula("derivative")
        self._curvature, self._coupling = loss.formula("curvature"), loss.formula("coupling")
        self._both, self.prox = loss.formula("value_and_derivative"), loss.formula("prox")
        self._pieces = loss.formula("pieces")
        self.typical_slope = 0.5 if loss.log_likelihood else 1.5

        targets, scores = self._trial_rows(7)
        values = self._check_formulas(targets, scores)
        self._divide_by(height_for(self._rise()))
        values = values / self.height
        self._check_derivative(targets, scores, values)
        self.shift_invariant = np.abs(self._value(targets, scores + 1) - values).max() < 1e-9
        self._find_link(targets, scores, values)
        self.convex, self.kinked = True, self.prox is not None or self.max_link
        if not self.linked:
            shape = shape_of_scores(self._value, self._trial_rows)
            self.convex, self.kinked = shape.convex, self.kinked or shape.kinked
        self.goes_flat, self.piecewise = self.kinked, self.max_link

    # What is tried before training. Of this, only `_trial_rows` and `_rise` know what a class is.

    def _trial_rows(self, count: int) -> tuple[Array, Array]:
        """Targets that go through the classes in turn, and scattered scores of order 1."""
        k = self.n_classes
        labels = np.arange(count) % k
        targets = 1.0 * (labels[:, None] == np.arange(k)) if self.loss.soft_labels else labels
        return targets, 2 * np.sin(np.arange(1.0 * count * k) ** 2).reshape(count, k)

    def _check_formulas(self, targets: Array, scores: Array) -> Array:
        """Refuse formulas that fail, have the wrong shape or mix rows. Returns the values."""
        loss, some = self.loss, [4, 2, 1]
        values = guarded(loss, "value", (len(scores),), self._value, targets, scores)
        apart = guarded(
            loss, "value", (len(some),), self._value, targets[some], scores[some], allow_nan=True
        )
        require_separate_rows(loss, values[some], apart)
        if self._derivative:
            guarded(loss, "derivative", scores.shape, self._derivative, targets, scores)
        return values

    def _check_derivative(self, targets: Array, scores: Array, values: Array) -> None:
        """Compare it with a difference of the values, along one direction in each row."""
        if self._derivative:
            direction = np.cos(7 * scores)
            supplied = (self._derivative(targets, scores) * direction).sum(axis=1)
            numerical = (self._value(targets, scores + 1e-6 * direction) - values) / 1e-6
            require_match(self.loss, "derivative", supplied, numerical)

    def _find_link(self, targets: Array, scores: Array, values: Array) -> None:
        """A link gives the conjugate, so a claim to one is checked: it could forge a proof."""
        self.softmax_link, self.max_link = self.loss.log_likelihood, False
        if self.softmax_link:
            t, slopes = self.link_terms(targets), self.value_and_slope(targets, scores)[1]
            self.softmax_link = bool(np.abs(softmax(scores)[0] - t - slopes).max() < SLOPE_NOISE)
        if self._pieces:
            t, offsets = self._t_and_offsets(targets)
            rebuilt = (scores + offsets).max(axis=1) - np.vecdot(t, scores)
            self.max_link = self.shift_invariant and np.abs(rebuilt - values).max() < 1e-9
        self.linked = self.softmax_link or self.max_link

    def _rise(self) -> float:
        """How much the loss changes as the true class's score goes from -1 to 1."""
        targets = self._trial_rows(count := min(self.n_classes, 16))[0]
        true = np.eye(count, self.n_classes)
        return float(np.abs(self._value(targets, -true) - self._value(targets, true)).mean())

    def _divide_by(self, height: float) -> None:
        if height == 1:
            return
        self.height, both, prox = height, self._both, self.prox

        def divided(formula: Callable[..., Array] | None, divisor: float = height) -> Any:
            return formula and (lambda y, scores: formula(y, scores) / divisor)

        formulas = self._value, self._derivative, self._curvature, self._pieces
        self._value, self._derivative, self._curvature, self._pieces = map(divided, formulas)
        self._coupling = divided(self._coupling, height**0.5)
        self._both = both and (lambda y, scores: tuple(part / height for part in both(y, scores)))
        self.prox = prox and (lambda y, scores, step: prox(y, scores, step / height))

    # The links.

    def _t_and_offsets(self, targets: Array) -> tuple[Array, Array]:
        terms = self.link_terms(targets)
        return terms[:, : self.n_classes], terms[:, self.n_classes :]

    def link_terms(self, targets: Array) -> Array:
        """For a softmax link, t. For a maximum link, t and the offsets, side by side."""
        zeros = np.zeros((len(targets), self.n_classes), order="F")
        if self.softmax_link:
            return 1 / self.n_classes - self.value_and_slope(targets, zeros)[1]
        offsets = self._pieces(targets, zeros)
        zeros[:, 0] = 1 + np.ptp(offsets, axis=1)  # the first piece is then the maximum
        t = -self.value_and_slope(targets, zeros)[1]
        t[:, 0] += 1
        return np.hstack([t, offsets])

    # What solvers ask for.

    def value(self, targets: Array, scores: Array) -> Array:
        return self._value(targets, scores)[:, None]

    def _nudged(self, targets: Array, scores: Array, width: float) -> Array:
        """The values with each class's score moved by `width` in turn."""
        moved, values = scores.astype(float), np.empty(scores.shape, order="F")
        for k in range(scores.shape[1]):
            moved[:, k] += width
            values[:, k] = self._value(targets, moved)
            moved[:, k] = scores[:, k]
        return values

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        if self._both:
            values, slopes = self._both(targets, scores)
            return values[:, None], slopes
        if self._derivative:
            return self.value(targets, scores), self._derivative(targets, scores)
        change = self._nudged(targets, scores, 1e-5) - self._nudged(targets, scores, -1e-5)
        return self.value(targets, scores), change / 2e-5

    def curvature(self, targets: Array, scores: Array, damping: Array | float = 0.0) -> Curvature:
        if self.softmax_link:
            probabilities, logs = softmax(scores)
            if np.count_nonzero(damping):
                return Curvature.centred(probabilities + damping / (1 - logs))
            return Curvature(probabilities * (1 - probabilities), probabilities)
        if self._curvature and self._coupling:
            diagonal = np.abs(self._curvature(targets, scores))
            return Curvature(diagonal, self._coupling(targets, scores))
        if self._curvature:
            return self._from_diagonal(self._curvature(targets, scores))
        sides = self._nudged(targets, scores, 0.05) + self._nudged(targets, scores, -0.05)
        return self._from_diagonal((sides - 2 * self.value(targets, scores)) / 0.05**2)

    def _from_diagonal(self, diagonal: Array) -> Curvature:
        """A Hessian with about this diagonal, and the loss's invariance: exact for two classes."""
        diagonal = np.abs(diagonal)
        return Curvature.centred(2 * diagonal) if self.shift_invariant else Curvature(diagonal)

    def _tangent(
        self, targets: Array, scores: Array, step: float, slopes: Array | None = None
    ) -> Tangent:
        """The one at the proximal point or, given `slopes`, the one that is nearest to them."""
        derivative = self._derivative or (self._both and (lambda *given: self._both(*given)[1]))
        size, found = max(BUNDLED_CELLS // self.n_classes**2, 1), []
        for rows in (slice(i, i + size) for i in range(0, max(len(scores), 1), size)):
            value = _of_rows(self._value, targets[rows])
            slope = derivative and _of_rows(derivative, targets[rows])
            tilts, within = (None, np.inf) if slopes is None else (slopes[rows], SLOPE_NOISE / 10)
            found.append(find_tangent(value, slope, scores[rows], step, tilts, within))
        return Tangent(*map(np.concatenate, zip(*found)))

    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        step = float(smoothing[0])
        if not self.prox:
            heights, slopes, _ = self._tangent(targets, scores, step)
            return heights[:, None] - step / 2 * self.by_block(slopes**2), slopes
        points = self.prox(targets, scores, step)
        slopes = (scores - points) / step
        return self.value(targets, points) + step / 2 * self.by_block(slopes**2), slopes

    def envelope_curvature(
        self, targets: Array, scores: Array, smoothing: Array, damping: Array | float = 0.0
    ) -> Curvature:
        step = float(smoothing[0])
        if not self.prox:
            _, slopes, held = self._tangent(targets, scores, step)
            bends = step * self._curvature_beside(targets, scores - step * slopes)
            return self._from_diagonal(((held + bends) / (1 + bends) + damping) / step)
        points = self.prox(targets, scores, step)
        if self._pieces:  # the prox moves those that tie for the maximum as one
            pieces = self._pieces(targets, points)
            below = pieces.max(axis=1, keepdims=True) - pieces
            tied = below < 1e-14 * (1 + np.abs(scores).max(axis=1, keepdims=True))
            fading = 1 / (step + below * (1 + step) / (damping + 1e-290))  # as for a ramp
            return Curvature.centred(np.where(tied, 1 / step, fading * np.sign(damping)))
        width, held = 1e-3 * min(step, 1), np.empty_like(scores)
        for k, nudge in enumerate(width * np.eye(self.n_classes)):
            held[:, k] = 1 - (self.prox(targets, scores + nudge, step) - points)[:, k] / width
        return self._from_diagonal((held * (held > 1e-6) + damping) / step)

    def _curvature_beside(self, targets: Array, scores: Array, width: float = 1e-3) -> Array:
        """The Hessian's diagonal to one side of scores that may lie on a kink. It is the lesser
        side's, as the other may hold another kink."""
        sides = (
            np.diff([self._nudged(targets, scores, i * step) for i in (1, 2, 3)], 2, axis=0)[0]
            for step in (-width, width)
        )
        return clip(np.minimum(*sides), low=0) / width**2

    def nearest_slopes(self, targets: Array, slopes: Array) -> Array:
        if self.kinked and not (self.prox or self.linked):
            nearest = self._tangent(targets, np.zeros(slopes.shape), 1.0, slopes).slopes
            beyond = np.abs(nearest - slopes).max(axis=1, keepdims=True) > SLOPE_NOISE / 2
            slopes = np.where(beyond, nearest, slopes)
        if self.linked:
            t = clip(self.link_terms(targets)[:, : self.n_classes], low=0)
            slopes = np.maximum(slopes, -t)
            room = slopes + t
        elif self.shift_invariant:
            room = np.abs(slopes)
        else:
            return slopes
        # A row's slopes must sum to zero.
        return slopes - room * (self.by_block(slopes) / (self.by_block(room) + 1e-300))

    def conjugate_gap(self, targets: Array, scores: Array, slopes: Array) -> tuple[Array, Array]:
        if self.softmax_link:  # the Kullback-Leibler divergence of q from softmax(scores)
            values, own = self.value_and_slope(targets, scores)
            probabilities, logs = softmax(scores)
            q = clip(slopes - own + probabilities, low=1e-300)
            return values, self.by_block(q * (np.log(q) - logs))
        values = self.value(targets, scores)
        if self.max_link:  # how far, on average under q, a piece lies below the maximum
            t, offsets = self._t_and_offsets(targets)
            pieces = scores + offsets
            return values, self.by_block(
                (slopes + t) * (pieces.max(axis=1, keepdims=True) - pieces)
            )
        if self.kinked and not self.prox:
            heights, found, _ = self._tangent(targets, scores, 1.0, slopes)
            gaps, misses = values - heights[:, None], np.abs(found - slopes).max(axis=1)
        else:
            points, misses = self._points_with(targets, scores, slopes)
            gaps = values - self.value(targets, points) + self.by_block(slopes * (points - scores))
        return values, np.where(misses[:, None] <= SLOPE_NOISE, np.maximum(gaps, 0), np.inf)

    def _points_with(self, targets: Array, scores: Array, slopes: Array) -> tuple[Array, Array]:
        """Scores at which the loss has these slopes, and by how much each row's slopes miss."""
        points = scores.copy()
        if self.prox:  # the proximal point method, with steps so long that a few are enough
            for step in 1e2, 1e4, 1e6:
                before, points = points, self.prox(targets, points + step * slopes, step)
            return points, np.abs(points - before).max(axis=1) / step
        misses, rows = np.zeros(len(scores)), np.arange(len(scores))
        identity = np.eye(self.n_classes)
        for _ in range(20):  # Newton's method, on the rows that still miss
            own = self.value_and_slope(targets[rows], points[rows])[1]
            errors = slopes[rows] - own
            misses[rows] = np.abs(errors).max(axis=1)
            missed = misses[rows] > SLOPE_NOISE / 10
            if not missed.any():
                break
            rows, own, errors = rows[missed], own[missed], errors[missed]
            moved = (self.value_and_slope(targets[rows], points[rows] + 1e-3 * e) for e in identity)
            hessians = np.stack([(found[1] - own) / 1e-3 for found in moved], axis=2)
            steps = np.linalg.solve(hessians + SLOPE_NOISE * identity, errors[:, :, None])[:, :, 0]
            points[rows] += steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / 2, 1)
        return points, misses


def _of_rows(formula: Callable[..., Array], targets: Array) -> Callable[[Array, Array], Array]:
    return lambda rows, scores: formula(targets[rows], scores)
