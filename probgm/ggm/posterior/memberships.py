"""Each sample's probability of belonging to each subgroup."""

import numpy as np

from probgm.ggm.components import Component
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture


def memberships(rows: Rows, mixture: Mixture) -> np.ndarray:
    """(n, K): the responsibilities, with exact zeros where the E-step has only its floor."""
    shares = rows.responsibilities(mixture).T
    return np.where(shares > 1e-80, shares, 0.0)


def training_memberships(
    data: MixtureData, component: Component, mixture: Mixture, order: np.ndarray
) -> np.ndarray:
    """(n, K), for all this process's samples. `order` is each subgroup's position among the solver's."""
    labels = None if data.labels is None else np.where(data.labels < 0, -1, np.argsort(order)[data.labels])
    shares = np.empty((len(data.samples), len(mixture)))
    for rows, values in data.chunks():
        known = None if labels is None else labels[rows]
        shares[rows] = memberships(
            Rows(values, known, component, margins=data.margins, design=data.terms), mixture
        )
    return shares
