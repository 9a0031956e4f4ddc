"""The benchmark's rules: who wins a race, and how races add up."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "examples" / "benchmarks"


@pytest.fixture
def module(monkeypatch):
    """Imports the benchmark's modules, and forgets their plain names afterwards."""
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module
    for file in FOLDER.glob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]


def test_every_suite_can_be_imported(module):
    for name in module("run").SUITES:
        assert callable(module(name).run)


def test_a_row_fills_the_header(module):
    row = module("timing").Row("work", 0.002, "peer", 0.5, "note")
    assert str(row) == "| work | 2 | peer | 500 | 250.0x | note |"
    assert module("run").HEADER.splitlines()[0].count("|") == str(row).count("|")


def test_the_summary_caps_wins_and_leaves_out_races_with_no_peer(module):
    times = {"win": 1000, "loss": 0.1, "lead": 8, "alone": np.nan}
    rows = [module("timing").Row(work, 1, "peer", theirs) for work, theirs in times.items()]
    assert module("timing").summary(rows) == (
        "Geometric mean of 3 races, none counted above 10x: 2.00x. "  # (10 * 0.1 * 8) ** (1 / 3)
        "Slower than the peer in 1. Worst: 0.10x, loss."
    )


@pytest.mark.skipif(sys.platform != "linux", reason="races fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_only_a_fit_that_reaches_the_optimum_counts(module):
    def exact():
        return lambda tol: 1 + tol

    def short():
        return lambda tol: 1.001

    race = module("ladder").race
    assert race("", exact, {"short": short, "exact": exact}, float).peer == "exact"
    assert race("", exact, {"short": short}, float).peer == "none"
    assert race("", exact, {"exact": exact}, float, our_tolerances=[0.01]).ratio == 0
