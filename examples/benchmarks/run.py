"""Time sklearn_losses beside the peers that are installed, and print a table for each suite.

    pip install ".[bench]"
    python examples/benchmarks/run.py [--data FOLDER] [SUITE ...]

FOLDER may hold the files that `problems.py` lists. Without it, data of like shape are generated.
"""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
import warnings
from pathlib import Path

from timing import summary

RACES = ["everyday", "optimum", "defaults", "counts", "search"]  # whose rows have one mean
SUITES = [*RACES, "cliffs", "sgd", "networks", "tables", "costs", "probabilities", "cluster"]
HEADER = "| Work | Ours, ms | Peer | Peer, ms | Ratio | Note |\n" + "| --- " * 6 + "|"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, help="a folder of data files")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suite {min(unknown)!r}; choose from {', '.join(SUITES)}")
    if args.data and not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    if len(args.suites) != 1:
        # A process for each, or one peer's idle threads would slow the next.
        options = ["--data", str(args.data)] if args.data else []
        for name in args.suites or SUITES:
            subprocess.run([sys.executable, __file__, name, *options], check=True)
        return
    warnings.simplefilter("ignore")  # peers stop short at loose tolerances; objectives are compared
    suite = importlib.import_module(args.suites[0])
    print(f"\n{suite.__doc__.splitlines()[0]}\n\n{HEADER}", flush=True)
    rows = []
    for row in suite.run(args.data):
        print(row, flush=True)
        rows.append(row)
    if args.suites[0] in RACES:
        print(f"\n{summary(rows)}")
    elif hasattr(suite, "conclusion"):
        print(f"\n{suite.conclusion(rows)}")


if __name__ == "__main__":
    main()
