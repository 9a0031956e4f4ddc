"""`plot.coefficients` draws the numbers of its table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_losses import LinearLossClassifier, coef_table, plot

pyplot = pytest.importorskip("matplotlib.pyplot")
TABLE = pd.DataFrame(
    {"coef": [1, 0, -2], "lower": [0.5, np.nan, -3], "upper": [1.5, np.nan, -1]},
    ["$age$", "debt", "intercept"],
).assign(note=["", "at a bound", ""])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("exponentiate", [False, True])
def test_points_and_intervals(exponentiate):
    ax, shown = plot.coefficients(TABLE, exponentiate=exponentiate), np.exp if exponentiate else abs
    ax.figure.canvas.draw()
    plain, hollow, no_effect = ax.lines
    assert_allclose(plain.get_xydata(), [[shown(1), 0]])
    assert_allclose(hollow.get_xydata(), [[shown(0), 1]])
    assert_allclose(no_effect.get_xdata(), shown(0))
    assert_allclose(ax.collections[0].get_segments()[0], [[shown(0.5), 0], [shown(1.5), 0]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$age$", "debt (at a bound)"]
    assert ax.get_xscale() == ("log" if exponentiate else "linear")


def test_the_intercept_on_request_and_on_given_axes():
    ax = pyplot.subplots()[1]
    assert plot.coefficients(TABLE, intercept=True, ax=ax) is ax
    assert_allclose(ax.lines[0].get_xdata(), [1, -2])


def test_each_output_has_its_marker_and_a_softmax_its_reference():
    X, y = np.random.default_rng(0).normal(size=(90, 2)), list("abc") * 30
    table = coef_table(LinearLossClassifier(alpha=0).fit(X, y), X, y)
    ax = plot.coefficients(table)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["b", "c"]
    assert_allclose(ax.lines[2].get_xdata(), table.coef["c"][:2])
    assert ax.get_xlabel() == "weight, relative to class 'a'"


def test_what_is_no_table_is_refused():
    with pytest.raises(ValueError, match="coef_table"):
        plot.coefficients(LinearLossClassifier())
    with pytest.raises(ValueError, match="intercept=True"):
        plot.coefficients(TABLE.iloc[2:])
