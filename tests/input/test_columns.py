"""A key of the bounds or the penalty factors may name every column made from one category."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_losses import LinearLossRegressor
from sklearn_losses._input.columns import read_factors, read_position

NAMES = np.array(
    ["hot__home_own", "hot__home_rent", "hot__homeland_a", "num__age", "num__age_2", "job_a"],
    object,
)


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ({"home": 0}, [0, 0, 1, 1, 1, 1]),
        ({"hot__home": 0}, [0, 0, 1, 1, 1, 1]),
        ({"job": 0}, [1, 1, 1, 1, 1, 0]),
        ({"hot": 0}, [0, 0, 0, 1, 1, 1]),
        ({"age": 0}, [1, 1, 1, 0, 1, 1]),
    ],
)
def test_what_a_key_names(factors, expected):
    assert_array_equal(read_factors(factors, 6, NAMES), expected)


@given(st.permutations([("home", 2), ("home_rent", 3), (5, 4)]))
def test_a_level_overrides_its_category_in_any_order(entries):
    assert_array_equal(read_factors(dict(entries), 6, NAMES), [2, 3, 1, 1, 1, 4])


@pytest.mark.parametrize("key", ["hom", "own", ""])
def test_a_part_of_a_name_names_nothing(key):
    with pytest.raises(ValueError, match="X does not have"):
        read_factors({key: 0}, 6, NAMES)


def test_an_offset_is_one_column():
    assert read_position("age", "offset_column", 6, NAMES) == 3
    with pytest.raises(ValueError, match="X does not have"):
        read_position("job", "offset_column", 6, NAMES)
    with pytest.raises(ValueError, match="could be any of"):
        read_position("a", "offset_column", 2, np.array(["p__a", "q__a"], object))


def test_a_categorys_bound_holds_in_a_pipeline():
    X = pd.DataFrame({"home": list("abcd") * 3})
    encoder = make_column_transformer((OneHotEncoder(drop="first", sparse_output=False), ["home"]))
    model = LinearLossRegressor(alpha=0, lower_bounds={"home": 0})
    make_pipeline(encoder, model).set_output(transform="pandas").fit(X, [0, -1, 2, -2] * 3)
    assert model.coef_ == pytest.approx([0, 3, 0], abs=1e-6)
