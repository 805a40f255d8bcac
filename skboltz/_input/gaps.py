"""The ways in which containers mark a missing value, all turned into NaN."""

from typing import Any

import numpy as np

# By name, since pandas is optional. NumPy itself reads None as NaN.
GAP_TYPES = {"NAType", "NaTType", "MaskedConstant"}


def gaps_as_nan(X: Any) -> Any:
    """X with NaN for masked cells and pandas' NA. A frame stays a frame, and X is not changed."""
    if isinstance(X, list | tuple):
        has_masks = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, X)))
        X = np.asarray([gaps_as_nan(row) for row in X] if has_masks else X)
    if hasattr(X, "iloc"):
        return _frame_with_nan(X) if X.ndim == 2 else _frame_with_nan(X.to_frame()).iloc[:, 0]
    if not isinstance(X, np.ndarray):
        return X
    if np.ma.isMaskedArray(X):
        gaps, X = np.ma.getmask(X), np.ma.getdata(X)
        if gaps.any():
            X = np.where(gaps, np.nan, X if X.dtype.kind in "biufc" else X.astype(object))
    if X.dtype == object:
        kinds = {kind for kind in set(map(type, X.flat)) if kind.__name__ in GAP_TYPES}
        if kinds:
            gaps = np.fromiter((type(cell) in kinds for cell in X.flat), bool, X.size)
            X = np.where(gaps.reshape(X.shape), np.nan, X)
    return X


def _frame_with_nan(frame: Any) -> Any:
    """scikit-learn converts the gaps of pandas' dense numeric columns, but not those of others."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if str(getattr(dtype, "fill_value", 0)) in ("nan", "<NA>"):
            frame.isetitem(position, gaps_as_nan(np.asarray(frame.iloc[:, position])))
        elif dtype.kind not in "biufmM" and (column := frame.iloc[:, position]).hasnans:
            frame.isetitem(position, column.astype(object).mask(column.isna(), np.nan))
    return frame
