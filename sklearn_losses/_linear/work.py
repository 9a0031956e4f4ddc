"""What an iteration and a Hessian cost, from sizes alone: one input always takes one path.

The unit is a multiply-add inside a large matrix product. The constants are ratios to that, good to
a factor of two on any recent CPU, which is all that the choices need. The `everyday` benchmark
shows what changing one does.
"""

from __future__ import annotations

from dataclasses import dataclass

from .._data.products import STREAMED
from .design import class_pairs_work, gram_work
from .designs import SPARSE_GRAM
from .problem import Problem

SCORED = 250.0  # the loss, its slope and the line search, for one score
CURVED, DRAWN = 150.0, 200.0  # one score's curvature, and its part in drawing a sample
SPARSE_PAIR, SPARSE_GATHERED = 30.0, 150.0  # a sparse Hessian's product, and its copy of an entry
FACTORED = 150.0  # the copies of one entry of a Hessian, on its way to being factored
CALLS = 2e6  # Python's own time in one iteration
# A Hessian is a good preconditioner from a few rows for each weight, and gains little from many.
FEWEST_ROWS, MOST_ROWS = 10, 60
LEAST_SAVING = 1.2  # a sample costs more iterations, so it must make a Hessian this much cheaper
FEW_ROWS = 1024  # up to here, the number of rows does not change a choice, so copies do not either


@dataclass(frozen=True)
class Work:
    n_rows: int
    n_outputs: int
    width: int
    density: float

    @classmethod
    def of(cls, problem: Problem, n_rows: int) -> Work:
        return cls(max(n_rows, FEW_ROWS), *problem.shape, problem.data.density)

    @property
    def iteration(self) -> float:
        """Two passes over X, a line search, and the recursion of L-BFGS."""
        two_passes = 2 * self.width * self.density * (STREAMED + self.n_outputs)  # for each row
        per_output = self.n_rows * SCORED + 40 * STREAMED * self.width
        return CALLS + self.n_rows * two_passes + self.n_outputs * per_output

    def _per_row(self, count: int, side: int) -> float:
        if self.density < 4 * SPARSE_GRAM and side == self.width:
            entries = self.density * side / 4
            return count * entries * (SPARSE_PAIR * entries / 2 + SPARSE_GATHERED)
        if side > self.width and side == self.n_outputs * self.width:  # for coupled outputs
            return min(class_pairs_work(self.n_outputs, self.width), gram_work(side))
        return count * gram_work(side)

    def sample_size(self, count: int, side: int, factor: float = 1) -> int | None:
        """The rows for `count` Hessians of this side, at a quarter of an iteration; None is all."""
        size = self.iteration / 4 / self._per_row(count, side)
        size = factor * max(min(size, MOST_ROWS * side), FEWEST_ROWS * side, FEW_ROWS / 2)
        saving = self.hessians(count, side, None) / self.hessians(count, side, int(size))
        return int(size) if 2 * size < self.n_rows and saving > LEAST_SAVING else None

    def hessians(self, count: int, side: int, sample_size: int | None) -> float:
        """To form and factor them."""
        rows = (sample_size or self.n_rows) * self._per_row(count, side)
        scores = self.n_rows * self.n_outputs * (CURVED if sample_size is None else CURVED + DRAWN)
        return rows + count * side**2 * (side / 6 + FACTORED) + scores
