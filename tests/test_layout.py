"""Imports point down the table in docs/architecture.md, and never run in a circle."""

import ast
import graphlib
import re
from importlib.util import resolve_name

from .setups import ROOT

PACKAGE = ROOT / "sklearn_losses"


def imports():
    """For each module of the package, the others that it imports, wherever it does so."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        graph[module] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name(
                    "." * node.level + (node.module or ""), module.rpartition(".")[0]
                )
                for name in node.names:
                    inner = f"{source}.{name.name}"
                    options = inner, f"{inner}.__init__", source, f"{source}.__init__"
                    graph[module].add(next(each for each in options if each in paths))
    return graph


def test_no_import_runs_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) > 100


def test_no_import_runs_upward():
    table = (ROOT / "docs/architecture.md").read_text().split("| --- | --- |\n")[1].split("\n\n")[0]
    level = {"__init__": -1}
    for i, row in enumerate(table.splitlines()):
        level |= dict.fromkeys(re.findall(r"`(\w+)", row.split("|")[1]), i)
    upward = [
        (module, other)
        for module, others in imports().items()
        for other in others
        if level[other.split(".")[1]] < level[module.split(".")[1]]
    ]
    assert not upward
