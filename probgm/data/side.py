"""Side information, such as labels, groups and covariates, lined up with the samples."""

from collections.abc import Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.files import read_annotations
from probgm.data.names import check_unique, flat_names, is_numbered
from probgm.data.table import positions_in, unwrapped, with_names_as_index
from probgm.errors import InputError, check_count, listed

_MOST_WHOLE_LEVELS = 12


def per_sample(values: Any, samples: pd.Index, name: str, partial: bool = False) -> pd.DataFrame:
    """Side information (labels, groups, covariates) as a frame with one row for each of `samples`.

    A series, frame, mapping or file is matched by sample name where both sides have names, anything else
    by position. With `partial`, samples may be absent or NaN.
    """
    frame = _side_frame(values, name)
    if _goes_by_position(frame.index, samples, values, name):
        if len(frame) != len(samples):
            raise InputError(
                f"There are {len(frame)} rows in {name} for {len(samples)} samples.", "Give one each."
            )
        frame = frame.set_axis(samples)
    else:
        check_unique(frame.index, "Sample", name)
        positions = positions_in(frame.index, samples)
        if (positions < 0).all():
            raise InputError(
                f"The sample names in {name} ({listed(frame.index, 3)}) do not match the data's "
                f"({listed(samples, 3)}).",
                "Use the same names, or none and the data's order.",
            )
        frame = frame.reset_index(drop=True).reindex(positions).set_axis(samples)
    if not partial and (absent := frame.isna()).any(axis=None):
        columns = [column for column in frame.columns[absent.any()] if frame.shape[1] > 1 or column != 0]
        where = f"{name} (column {listed(columns)})" if columns else name
        raise InputError(
            f"There is no value in {where} for samples {listed(samples[absent.any(axis=1)])}.",
            "Fill them in.",
        )
    return frame


def lined_up(values: Any, samples: pd.Index, name: str) -> Any:
    """`per_sample` with NaN for absent samples: a series if it had one axis, and by view if it was."""
    if is_by_view(values):
        return {view: lined_up(each, samples, name) for view, each in values.items()}
    frame = per_sample(values, samples, name, partial=True)
    return frame.iloc[:, 0] if isinstance(values, Mapping) or np.ndim(values) == 1 else frame


def is_quantity(values: pd.Series) -> bool:
    """Whether side information measures something. A few whole numbers are labels, such as batches."""
    if values.dtype.kind not in "iuf":
        return False
    return values.nunique() > _MOST_WHOLE_LEVELS or bool((values.dropna() % 1 != 0).any())


def is_positional(values: Any, samples: pd.Index, name: str) -> bool:
    return _goes_by_position(_side_frame(values, name).index, samples, values, name)


def _side_frame(values: Any, name: str) -> pd.DataFrame:
    if isinstance(values, str) and not (Path(values).suffix or Path(values).exists()):
        raise InputError(
            f"{values!r} is not a file, and there is no `.obs` in which to find {name}.",
            "Give the column itself. `.obs` comes with an AnnData or a MuData, and is not saved with a fit.",
        )
    if isinstance(values, str | PathLike):
        return read_annotations(values)
    values = unwrapped(values, name)
    try:
        frame = pd.DataFrame(pd.Series(dict(values)) if isinstance(values, Mapping) else values)
    except TypeError, ValueError:
        raise InputError(
            f"Cannot match {name} to the samples.",
            "Give a series, a frame, a file or one value for each sample.",
        ) from None
    check_unique(frame.columns, "Column", name)
    frame = with_names_as_index(frame, name)
    return frame.set_axis(flat_names(frame.index))


def _goes_by_position(rows: pd.Index, samples: pd.Index, values: Any, name: str) -> bool:
    """Whether side information lines up by position. Row numbers in another order could mean either."""
    if isinstance(values, Mapping):
        return False
    rows_numbered = is_numbered(rows)
    samples_numbered = is_numbered(samples.rename(None) if samples.name == "sample" else samples)
    if rows_numbered and not isinstance(values, pd.Series | pd.DataFrame):
        return True
    if rows_numbered == samples_numbered and (not rows_numbered or len(rows) == len(samples)):
        return rows_numbered
    if len(rows) != len(samples):
        # Rows were filtered from the data alone, or only some samples have a value.
        return rows_numbered and not (samples.name is None and samples.isin(rows).all())
    if rows.is_unique and not rows.equals(samples) and samples.isin(rows).all():
        if rows.name is not None and rows.name == samples.name:
            return False
        raise InputError(
            f"The rows of {name} and of the data have the same numbers in different orders.",
            "Give an array in the data's order, or give both the samples' names.",
        )
    return True


def is_by_view(values: Any) -> bool:
    """Whether side information maps views to their values, and not samples to theirs."""
    return isinstance(values, Mapping) and not all(map(pd.api.types.is_scalar, values.values()))


def block_codes(blocks: Any, samples: pd.Index) -> np.ndarray:
    """Each sample's block, numbered from zero, from a length of runs or from labels. None is runs of one."""
    if blocks is None or isinstance(blocks, Integral):
        check_count("blocks", 1 if blocks is None else blocks)
        return np.arange(len(samples)) // int(blocks or 1)
    return pd.factorize(per_sample(blocks, samples, "blocks").iloc[:, 0])[0]
