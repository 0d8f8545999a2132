"""A mixture's results, written into the AnnData or MuData that was fitted."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probgm.data.annotated import is_mudata
from probgm.data.names import as_text
from probgm.data.placement import fitted_columns, fitted_rows, placed
from probgm.errors import InputError
from probgm.ggm.result import MixtureFit

_NETWORK = "partial_correlations_"


def annotate(fit: MixtureFit, data: Any) -> None:
    """Samples and variables that were not fitted get NaN, and no edges."""
    rows = fitted_rows(fit.data.samples, data)
    if is_mudata(data) and not data.var_names.is_unique:
        raise InputError("The modalities repeat some features' names.", "Give the modality that was fitted.")
    given = fit.data.scaling.columns
    columns = np.append(fit.variables.get_indexer(given), -1)[fitted_columns(given, data, None)]
    known = as_text(fit.classes)
    names = [label or str(group) for group, label in enumerate(known)]
    names = names if len(set(names)) == len(names) else [str(group) for group in range(fit.n_groups)]

    data.obs["subgroup"] = pd.Categorical.from_codes(np.append(fit.labels, -1)[rows], names)
    data.obsm["subgroup_probabilities"] = placed(fit.responsibilities.to_numpy(), rows)
    data.varm["subgroup_means"] = placed(fit.means.to_numpy().T, columns)
    for key in [
        key for key in data.varp if key.removeprefix(_NETWORK).isdecimal() and key.startswith(_NETWORK)
    ]:
        del data.varp[key]  # an earlier fit may have had more subgroups
    present = np.flatnonzero(columns >= 0)
    spread = sparse.csr_matrix(
        (np.ones(len(present)), (present, columns[present])), (len(columns), len(fit.variables))
    )
    for group, network in enumerate(fit.partial_correlations.to_numpy()):
        np.fill_diagonal(network, 0)
        data.varp[f"{_NETWORK}{group}"] = spread @ sparse.csr_matrix(network) @ spread.T
