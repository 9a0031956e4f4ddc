"""Plot objective against time on adult: python examples/benchmarks/curves.py PICTURE [FOLDER]"""

from __future__ import annotations

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from ladder import GAP, climb
from matplotlib import pyplot as plt
from optimum import ours, peers, with_constant
from problems import LOSSES, load, objective

SECONDS, FLOOR = 3, 1e-6
COLOURS = ("#E69F00", "#009E73", "#CC79A7", "#56B4E9")


def main(picture: str, folder: str | None = None) -> None:
    warnings.simplefilter("ignore")  # peers stop short at loose tolerances
    shown = load(Path(folder) if folder else None, "adult").scaled()
    data = with_constant(shown)
    figure, panels = plt.subplots(
        1, 3, figsize=(11, 5), sharex=True, sharey=True, layout="constrained"
    )
    for ax, loss in zip(panels, LOSSES):
        value = partial(objective, loss, data)
        optimum = value(ours(data, loss)()(1e-9))
        curves = {}
        for name, entrant in {"sklearn_losses": ours(data, loss), **peers(data, loss)}.items():
            if points := sorted(climb(optimum * (1 + FLOOR), entrant, value, SECONDS)):
                seconds, values = np.array(points).T
                curves[name] = (
                    seconds,
                    np.maximum(np.minimum.accumulate(values) / optimum - 1, FLOOR),
                )
        mine = curves.pop("sklearn_losses")
        ax.loglog(*mine, "o-", color="#0072B2", lw=2.5, label="sklearn_losses")
        # The four peers that are first within GAP, or else come closest.
        ranks = {n: (t[gap <= GAP].min(initial=np.inf), gap[-1]) for n, (t, gap) in curves.items()}
        for name, colour, marker in zip(sorted(ranks, key=ranks.get), COLOURS, "s^Dv"):
            ax.loglog(*curves[name], f"{marker}--", color=colour, ms=4, label=name)
        ax.axhline(GAP, color="grey", lw=0.8)
        ax.set(title=loss, xlabel="seconds")
        ax.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16))
    panels[0].set_ylabel("objective above the optimum, relative")
    figure.suptitle(str(shown))
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
