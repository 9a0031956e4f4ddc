"""SGD on a `Stacked` matrix, whose rows are written out one piece at a time for the kernels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...._data.samples import Samples
from ...._data.stacked import Stacked
from ...._typing import Array
from .rows import OutputBlock, RowLoop


class StackedRowLoop(RowLoop):
    """A piece has no more rows than X itself, unless those are few."""

    def __init__(self, samples: Samples, *about: Any) -> None:
        assert isinstance(samples.matrix, Stacked)
        super().__init__(samples.take(np.arange(1)), *about)
        self.samples, self.about = samples, about
        self.piece = min(self.piece, max(samples.matrix.base.shape[0], 1024))

    def sweep(self, block: OutputBlock, rows: Array, steps: Array) -> Array:
        offset = None if block.offset is None else block.offset[rows]
        own = replace(block, terms=block.terms[rows], offset=offset)  # it shares the parameters
        return RowLoop(self.samples.take(rows), *self.about).sweep(own, np.arange(len(rows)), steps)


def row_loop(samples: Samples, *about: Any) -> RowLoop:
    return (StackedRowLoop if isinstance(samples.matrix, Stacked) else RowLoop)(samples, *about)
