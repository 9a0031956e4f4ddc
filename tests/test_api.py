"""The public API is documented, in its docstrings and on its page."""

import ast
import inspect
import re
import sys
import tomllib

import pytest
from numpydoc.validate import validate

import sklearn_losses as sl
from tests.setups import ROOT

# numpydoc's checks that this project's style departs from, as scikit-learn's does but for the last.
UNCHECKED = {
    "GL01",  # the summary starts on the line of the quotes
    "GL02",  # and a docstring of one line ends there
    "ES01",  # an extended summary, See Also and Examples are given only where they help
    "SA01",
    "EX01",
    "RT02",  # a returned value has a name
    "SS02",  # a loss's summary is its formula, which may start in lower case
}
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (sl, sl.losses, sl.plot)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


def methods(kind):
    """Those that this package defines. A loss's formulas are described once, by its base class."""
    if issubclass(kind, sl.losses.Loss):
        own = {name: f for name, f in vars(kind).items() if inspect.isfunction(f) and f.__doc__}
    else:
        own = dict(inspect.getmembers(kind, inspect.isfunction))
    return [
        name
        for name, method in own.items()
        if method.__module__.startswith("sklearn_losses") and not re.match("_(?!_call)", name)
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings_pass_numpydocs_validation(name):
    members = methods(PUBLIC[name]) if inspect.isclass(PUBLIC[name]) else []
    errors = [
        f"{path}: {code} {message}"
        for path in [name, *(f"{name}.{member}" for member in members)]
        for code, message in validate(path)["errors"]
        if code not in UNCHECKED
    ]
    assert not errors


def test_the_api_page_lists_every_name_in_plain_text():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    rows = "\n".join(line for line in text.splitlines() if line.startswith("|"))
    assert not [name for name in PUBLIC if not re.search(rf"`{name.split('.')[-1]}\b", rows)]


def test_the_version_has_an_entry_in_the_changelog():
    assert f"\n## {sl.__version__}\n" in (ROOT / "docs" / "changelog.md").read_text("utf-8")


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["plot"], *extras["dask"], *extras["onnx"]]
    declared = {
        re.match(r"[\w-]+", each)[0].replace("scikit-learn", "sklearn") for each in required
    }
    imported = set()
    for file in (ROOT / "sklearn_losses").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == declared
