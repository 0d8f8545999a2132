"""Each loading's posterior probability of a spike and slab's slab."""

import numpy as np
from scipy.special import expit, logit

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import view_infos
from probgm.inference.draws import Draws
from probgm.priors.base import Prior


def inclusion(prior: Prior, study: Study, estimate: Estimate, draws: Draws | None) -> dict[str, np.ndarray]:
    """By view, (fitted features, K); or nothing. From draws it is the mean of p(slab | the draw)."""
    found = {name: view.inclusion for name, view in estimate.views.items() if view.inclusion is not None}
    if draws is None or not prior.spike_and_slab:
        return found
    for view in view_infos(study, estimate.n_factors):
        if f"{view.name}.slab" not in draws.values:
            return {} if view.n_factors else {name: estimate.loadings(name) for name in estimate.views}
        normals, total = prior.two_normals(view), np.zeros((view.n_features, view.n_factors))
        each = [draws.pooled(f"{view.name}.{site}") for site in ("w", "share", "slab")]
        for loadings, share, slab in zip(*each, strict=True):
            odds = logit(np.where(normals.learned, share, normals.otherwise))
            total += expit(odds + (np.log(slab / normals.spike) + (normals.spike - slab) * loadings**2) / 2)
        found[view.name] = total / len(each[0])
    return found
