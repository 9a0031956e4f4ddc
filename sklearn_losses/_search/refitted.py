"""What a fitted search hands on to its `best_estimator_`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._typing import Array
from .splits import routing_enabled
from .wrappers import Params, with_offset


def refitted_has(method: str) -> Callable[[Any], bool]:
    def check(search: Any) -> bool:
        if not search.refit:
            raise AttributeError(f"{method} needs refit=True; or fit a model with best_params_.")
        return hasattr(getattr(search, "best_estimator_", search.estimator), method)

    return check


class RefittedMixin:
    best_estimator_: Any

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _call(self, method: str, X: Any, offset: Any, params: Params) -> Array:
        best = with_offset(self._best(), offset)
        if params and routing_enabled():
            params = process_routing(self, method, **params)["estimator"][method]
        return getattr(best, method)(X, **params)

    @property
    def classes_(self) -> Array:
        return self._best().classes_

    @property
    def n_features_in_(self) -> int:
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self._best().feature_names_in_

    @available_if(refitted_has("predict"))
    def predict(self, X: Any, *, offset: Any = None, **params: Any) -> Array:
        """Return the predictions of `best_estimator_`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        offset : array-like of n_samples rows, default=None
            Added to the scores. A search that was fitted with one needs one.
        **params
            Under metadata routing, for the steps of `estimator` that request them.

        Returns
        -------
        y : ndarray of n_samples rows
            Labels or targets.
        """
        return self._call("predict", X, offset, params)

    @available_if(refitted_has("predict_proba"))
    def predict_proba(self, X: Any, *, offset: Any = None, **params: Any) -> Array:
        """Return the probabilities of `best_estimator_`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        offset : array-like of n_samples rows, default=None
            Added to the scores. A search that was fitted with one needs one.
        **params
            Under metadata routing, for the steps of `estimator` that request them.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._call("predict_proba", X, offset, params)

    @available_if(refitted_has("predict_log_proba"))
    def predict_log_proba(self, X: Any, *, offset: Any = None, **params: Any) -> Array:
        """Return the log probabilities of `best_estimator_`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        offset : array-like of n_samples rows, default=None
            Added to the scores. A search that was fitted with one needs one.
        **params
            Under metadata routing, for the steps of `estimator` that request them.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._call("predict_log_proba", X, offset, params)

    @available_if(refitted_has("decision_function"))
    def decision_function(self, X: Any, *, offset: Any = None, **params: Any) -> Array:
        """Return the scores of `best_estimator_`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of n_samples rows
            Whatever `estimator` takes.
        offset : array-like of n_samples rows, default=None
            Added to the scores. A search that was fitted with one needs one.
        **params
            Under metadata routing, for the steps of `estimator` that request them.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Higher for a likelier class.
        """
        return self._call("decision_function", X, offset, params)
