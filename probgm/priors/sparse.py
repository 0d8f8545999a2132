"""Priors that switch single loadings off."""

import math
from dataclasses import dataclass
from typing import Any

from probgm.errors import check_positive
from probgm.priors.base import Prior, ScaleMixture, ViewInfo


@dataclass(frozen=True)
class Horseshoe(ScaleMixture):
    """The regularised horseshoe of Piironen and Vehtari (2017), with a global scale for each view and factor.

    Parameters
    ----------
    global_scale : float, default 0.1
        Of the half-Cauchy prior on each column's scale, in the view's standard deviations.
    slab_scale : float, default 1
        Bounds the largest loadings, in the same units.
    slab_df : float, default 4
        The degrees of freedom of that bound's Student tails.
    """

    global_scale: float = 0.1
    slab_scale: float = 1.0
    slab_df: float = 4.0

    def __post_init__(self) -> None:
        for name in ("global_scale", "slab_scale", "slab_df"):
            check_positive(name, getattr(self, name))

    def precision(self, view: ViewInfo) -> Any:
        import numpyro
        from numpyro import distributions as dist

        entries = (view.n_features, view.n_factors)
        overall = numpyro.sample("global", dist.HalfCauchy(self.global_scale).expand(entries[1:]).to_event())
        local = numpyro.sample("local", dist.HalfCauchy(1.0).expand(entries).to_event())
        slab = numpyro.sample("slab", dist.Gamma(self.slab_df / 2, self.slab_df / 2 * self.slab_scale**2))
        return ((overall * local) ** -2 + slab) / view.variance


@dataclass(frozen=True)
class SpikeAndSlab(Prior):
    """Each loading is from a narrow or a wide normal, with the indicators summed out.

    Every view and factor has its own share of wide loadings, uniform beforehand.

    Parameters
    ----------
    spike_scale, slab_scale : float, default 0.02 and 0.5
        The two normals' standard deviations, in those of the view.
    """

    spike_scale: float = 0.02
    slab_scale: float = 0.5

    def __post_init__(self) -> None:
        for name in ("spike_scale", "slab_scale"):
            check_positive(name, getattr(self, name))

    def loadings(self, view: ViewInfo) -> Any:
        import jax.numpy as jnp
        import numpyro
        from numpyro import distributions as dist

        share = numpyro.sample("share", dist.Uniform().expand((view.n_factors,)).to_event())
        which = dist.Categorical(jnp.stack([1 - share, share], axis=-1))
        scales = math.sqrt(view.variance) * jnp.array([self.spike_scale, self.slab_scale])
        return dist.MixtureSameFamily(which, dist.Normal(0.0, jnp.broadcast_to(scales, (view.n_factors, 2))))
