import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot as plt

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


# Python hides a library's DeprecationWarning from users, even one that is also a UserWarning.
@pytest.mark.filterwarnings(
    "error::FutureWarning", "error::UserWarning", "default::DeprecationWarning"
)
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_example_runs_and_leaves_no_files(script, tmp_path, monkeypatch, capsys):
    if "import dask" in script.read_text(encoding="utf-8"):
        pytest.importorskip("distributed")  # an extra
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().draw_without_rendering())
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        plt.close("all")
    assert capsys.readouterr().out.strip()
    assert not list(tmp_path.iterdir())
