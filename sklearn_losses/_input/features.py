"""X, from arrays, sparse matrices and frames, and the errors that name a bad column."""

from __future__ import annotations

import datetime
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array, validate_data

from .._data.matrix import is_mapped, row_blocks
from .._typing import Array

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_TIMES = (datetime.date, datetime.time, datetime.timedelta)


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def read_features(estimator: Any, X: Any, reset: bool, ordered: bool = False) -> Any:
    """X to train on: as `read_columns` gives it, and with no entry stored twice."""
    return _canonical(read_columns(estimator, X, reset), ordered)


def read_columns(estimator: Any, X: Any, reset: bool) -> Any:
    """X as a 2-D array or CSR matrix whose columns are those of the fit, unless `reset`.

    Values are not checked here: NaN shows in the first sums that are taken, at no extra cost.
    """
    plain = type(X) is np.ndarray or sp.issparse(X)
    if plain and X.ndim == 2 and not hasattr(estimator, "feature_names_in_"):
        array = _numeric(X)
        if reset:
            estimator.n_features_in_, estimator._column_numbers = array.shape[1], None
        if array.shape[1] == estimator.n_features_in_:
            return array
    if is_dask(X):
        raise ValueError(
            "This method does not take a Dask collection, and will not collect one silently. "
            "Pass one block at a time, or call .compute() if it fits in memory."
        )
    frame = hasattr(X, "columns")
    if frame and not reset:  # a wrong column is the likelier cause of any error
        validate_data(estimator, X, reset=False, skip_check_array=True)
        _require_order(estimator, X)
        return _numeric(X)
    array = _numeric(X)
    validate_data(estimator, X if frame else array, reset=reset, skip_check_array=True)
    if reset:
        estimator._column_numbers = _column_numbers(X) if frame else None
    return array


def _column_numbers(frame: Any) -> list[int] | None:
    """The labels of columns that have numbers for names, which scikit-learn does not check."""
    dtype = getattr(frame.columns, "dtype", None)
    return frame.columns.tolist() if dtype is not None and dtype.kind in "iu" else None


def _require_order(estimator: Any, frame: Any) -> None:
    fitted = getattr(estimator, "_column_numbers", None)
    if fitted and (found := _column_numbers(frame)) and found != fitted and {*found} == {*fitted}:
        raise ValueError(
            f"The columns of X must be in the same order as they were in fit, which began with "
            f"{fitted[:10]}; got {found[:10]}."
        )


def as_numbers(X: Any, ordered: bool = False, least_rows: int = 1) -> Any:
    """`read_features` for a block whose columns have been checked."""
    return _canonical(_numeric(X, least_rows), ordered)


def _numeric(X: Any, least_rows: int = 1) -> Any:
    """Floats, except that integers too large to convert at once stay as they are."""
    if type(X) is np.ndarray and X.dtype in _FLOATS and X.ndim == 2 and X.size:
        return X  # the usual case, first
    if hasattr(X, "columns"):
        X = _from_frame(X)
    elif np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    elif isinstance(X, list | tuple):
        array = np.asarray(X)
        # Beside one text, NumPy makes text of every number, which would hide its column.
        X = np.array(X, object) if array.dtype.kind in "US" else array
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size:
        integers = X.dtype.kind in "iu" and X.dtype.isnative
        if X.dtype in _FLOATS or (integers and (X.size > 2**25 or is_mapped(X))):
            return np.asarray(X)
        if X.dtype.kind in "OUSTMm":
            return np.array([_column(values, j) for j, values in enumerate(X.T)]).T
    csr = sp.issparse(X) and X.format == "csr" and X.ndim == 2
    if csr and X.dtype in _FLOATS and min(X.shape):
        return X
    return check_array(
        X,
        "csr",
        dtype=_FLOATS,
        ensure_all_finite=False,
        ensure_min_samples=least_rows,
        input_name="X",
    )


def _canonical(X: Any, ordered: bool) -> Any:
    """A small sparse matrix in its one plain form, and a large one without duplicate entries.

    Sorting a large matrix takes as long as fitting it, and only `ordered` callers need it.
    """
    if isinstance(X, np.ndarray):
        return X
    large = X.nnz > 2**19
    if X.has_canonical_format and (large or X.data.all()):
        return X
    if large and not ordered:
        from .._data import kernels

        if not kernels.has_duplicates(*kernels.csr_parts(X), np.full(X.shape[1], -1)):
            return X
    X = X.copy()
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


def _from_frame(frame: Any) -> Any:
    """A pandas, Polars or Arrow table as an array or, if every column is sparse, a matrix."""
    if hasattr(frame, "iloc"):
        dtypes = set(frame.dtypes.tolist())
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            single = dtypes and np.result_type(*dtypes) == np.float32
            return frame.to_numpy(np.float32 if single else np.float64)
        fills = [getattr(dtype, "fill_value", None) for dtype in dtypes]
        if all(not is_missing(fill) and fill == 0 for fill in fills):
            return frame.sparse.to_coo()
        columns = list(frame.items())
    else:
        columns = [(name, frame[name]) for name in getattr(frame, "column_names", frame.columns)]
    arrays = [_as_array(column) for _, column in columns]
    if not all(array.dtype == np.float32 and array.ndim == 1 for array in arrays):
        arrays = [_column(array, name) for array, (name, _) in zip(arrays, columns)]
    return np.array(arrays).T


def _as_array(column: Any) -> Array:
    wide = str(getattr(column, "dtype", "")) in ("Int128", "UInt128")  # Polars has them, NumPy not
    return np.asarray(column.cast(float) if wide else column)


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is neither equal nor unequal to itself
        return True


def _column(values: Array, name: Any) -> Array:
    kind = values.dtype.kind
    if kind in "biuf" and values.ndim == 1:
        return values.astype(float, copy=False)
    if kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r} of X is complex.")
    items = values.tolist()
    if kind in "Mm" or any(isinstance(item, _TIMES) for item in items):
        raise ValueError(
            f"Column {name!r} of X holds dates or durations. Convert them to numbers, such as "
            "days since a fixed date, or drop the column."
        )
    if texts := [item for item in items if isinstance(item, str | bytes)]:
        # One stray word makes text of a whole column of numbers in a file, so show that word.
        example = next((text for text in texts if not _reads_as_number(text)), texts[0])
        raise ValueError(
            f"Column {name!r} of X holds text, such as {example!r}: could not convert string to "
            "float. Encode categories with OneHotEncoder in a ColumnTransformer, parse "
            "numbers with pandas.to_numeric, or drop the column."
        )
    try:
        return np.array([np.nan if is_missing(item) else float(item) for item in items])
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Column {name!r} of X does not hold one number in each row: {error}. Encode it as "
            "numbers, for example with OneHotEncoder in a ColumnTransformer, or drop it."
        ) from None


def _reads_as_number(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def refuse_values(X: Any, names: Array | None) -> NoReturn:
    """Name the column that made a sum over X infinite or NaN."""
    require_finite(X, names)
    largest = np.abs(X.data if sp.issparse(X) else X).max()
    raise ValueError(
        f"X holds values too large to compute with in {X.dtype}, up to {largest:.3g}. Rescale them."
    )


def require_finite(X: Any, names: Array | None) -> None:
    values = X.data[:, None] if sp.issparse(X) else X
    for rows in row_blocks(*values.shape):
        if (finite := np.isfinite(values[rows])).all():
            continue
        row, column = np.argwhere(~finite)[0] + (rows.start, 0)
        value = values[row, column]
        if sp.issparse(X):
            row, column = np.searchsorted(X.indptr, row, side="right") - 1, X.indices[row]
        where = f"column {int(column) if names is None else names[column]!r}, row {row}"
        if np.isnan(value):
            raise ValueError(
                f"Input X contains NaN (a missing value) in {where}. Fill missing values, for "
                "example with SimpleImputer in a Pipeline, or drop those rows."
            )
        raise ValueError(f"Input X contains infinity in {where}. Replace it, or drop the row.")
