"""A search scores constant models in silence, without silencing the process."""

import warnings
from concurrent.futures import ThreadPoolExecutor

from sklearn_losses import LinearLossClassifier, LossSearchCV
from tests.setups import SETUPS


def test_only_the_searchs_own_thread_is_silenced():
    def scorer(model, X, y):
        if not isinstance(model, LinearLossClassifier):
            warnings.warn("of a constant model", stacklevel=1)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(warnings.warn, "of another thread").result()
        return model.score(X, y)

    search = LossSearchCV(LinearLossClassifier(), ["logistic"], scoring=scorer, cv=2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        search.fit(*SETUPS[0].data())
    assert {str(each.message) for each in caught} == {"of another thread"}
