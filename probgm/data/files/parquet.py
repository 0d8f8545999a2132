"""A Parquet file as cells. Its columns have types, so only those that may hold names become text."""

from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from probgm.data.files.cells import Cells, Request
from probgm.data.files.numbers import Notation
from probgm.data.files.rows import unreadable
from probgm.data.names import UNNAMED, as_text, clean_name, may_hold_names
from probgm.data.table import check_unique
from probgm.errors import InputError


def parquet_cells(path: Path, request: Request) -> Cells:
    try:
        with path.open("rb") as file:
            frame = pd.read_parquet(file)
    except (ArrowException, OSError) as error:
        raise unreadable(path, error) from None
    if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.index.name is not None:
        names = pd.Series(
            ["/".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.index]
        )
        frame = pd.concat(
            [names.rename(frame.index.name or f"{UNNAMED}0"), frame.reset_index(drop=True)], axis=1
        )
    frame = frame.set_axis([clean_name(str(name)) for name in frame.columns], axis=1)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    if frame.empty:
        raise InputError(f"{path} is empty.", "It needs a row for each sample.")
    check_unique(frame.columns, "Column", str(path))
    dropped = frozenset(frame.columns.intersection(list(request.drop)))
    frame = frame.drop(columns=list(dropped))
    columns = list(frame.columns)
    candidates = set(may_hold_names(columns))
    texts = [
        name
        for name, dtype in frame.dtypes.items()
        if name in candidates or request.as_text(name) or dtype.kind not in "biuf"
    ]
    numbers = frame.drop(columns=texts if request.numbers else columns)
    return Cells(
        columns,
        pd.DataFrame({name: as_text(frame[name]) for name in texts}, frame.index),
        pd.DataFrame(numbers.to_numpy(float, na_value=np.nan), frame.index, numbers.columns, copy=False),
        Notation(),
        dropped,
    )
