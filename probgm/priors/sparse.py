"""Priors that switch single loadings off."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from probgm.data.gene_sets import as_sets, check_overlap, membership
from probgm.errors import InputError, Remedy, check_count, check_positive, counted
from probgm.priors.base import Prior, ScaleMixture, TwoNormals, ViewInfo
from probgm.priors.gamma import Gamma

_MOST_SETS = 500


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


class _SpikeAndSlab(Prior):
    """The declaration of any prior that has `two_normals`, with the indicators summed out."""

    spike_and_slab = True

    def loadings(self, view: ViewInfo) -> Any:
        import jax.numpy as jnp
        import numpyro
        from numpyro import distributions as dist

        normals = self.two_normals(view)
        share = numpyro.sample("share", dist.Uniform().expand((view.n_factors,)).to_event())
        slab = normals.slab.declare("slab", (view.n_factors,))
        chance = jnp.where(normals.learned, share, normals.otherwise)
        precisions = jnp.stack([jnp.full_like(chance, normals.spike), slab * jnp.ones_like(chance)], axis=-1)
        which = dist.Categorical(jnp.stack([1 - chance, chance], axis=-1))
        return dist.MixtureSameFamily(which, dist.Normal(0.0, precisions**-0.5))


@dataclass(frozen=True)
class SpikeAndSlab(_SpikeAndSlab):
    """Each loading is from a narrow normal, the spike, or a wide one, the slab (George and McCulloch 1993).

    Every view and factor has its own `share` of loadings in the slab, uniform beforehand, and its own `slab`
    precision. A fit's `inclusion` is each loading's posterior probability of the slab.

    Parameters
    ----------
    spike_scale : float, default 0.02
        The spike's standard deviation, in those of the view.
    slab_scale : float, default 0.5
        The slab's, before the data: its precision is exponential, with the mean 1 / slab_scale^2.
    """

    spike_scale: float = 0.02
    slab_scale: float = 0.5

    def __post_init__(self) -> None:
        _check_scales(self.spike_scale, self.slab_scale)

    def two_normals(self, view: ViewInfo) -> TwoNormals:
        return _two_normals(self.spike_scale, self.slab_scale, view)


@dataclass(frozen=True)
class FeatureSets(_SpikeAndSlab):
    """A spike and slab with one factor for each set of features, such as a pathway's genes.

    Those factors come first, under their sets' names and in their order, and one that the data do not support
    has loadings of zero. Free factors follow, for what the sets leave unexplained; `max_factors` bounds only
    the search for those. In a view that has no member of any set, every factor may load on any feature.

    Parameters
    ----------
    sets : dict of list of str, or path
        Each set's features by name, or a GMT file of them. Names that the data lack are ignored.
    outside : float, optional
        The prior probability that a feature outside a set loads on its factor. By default about one in each
        view is expected to. The share of the members that do is learned.
    spike_scale, slab_scale : float, default 0.005 and 0.5
        As for `SpikeAndSlab`. The spike is narrower, as every set adds one to each feature.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> genes = pd.DataFrame(rng.normal(size=(100, 60))).add_prefix("g")
    >>> genes.iloc[:, 10:20] += rng.normal(size=(100, 1))
    >>> sets = {"quiet": genes.columns[:10], "moving": genes.columns[10:20]}
    >>> pg.GFA(prior=pg.FeatureSets(sets)).fit(genes).active.iloc[0].to_dict()
    {'quiet': False, 'moving': True}
    """

    sets: Mapping[str, Any] = field(hash=False, repr=False)
    outside: float | None = None
    spike_scale: float = 0.005
    slab_scale: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "sets", as_sets(self.sets))
        check_count("The number of sets", len(self.sets), most=_MOST_SETS)
        if self.outside is not None and not (isinstance(self.outside, Real) and 0 < self.outside < 1):
            raise InputError(f"outside must be a probability between 0 and 1, not {self.outside!r}.")
        _check_scales(self.spike_scale, self.slab_scale)

    @property
    def named_factors(self) -> tuple[str, ...]:
        return tuple(self.sets)

    def check(self, views: Sequence[ViewInfo]) -> None:
        check_overlap(self.sets, (view.features for view in views))

    def keeping(self, factors: Collection[str]) -> Prior:
        sets = {name: members for name, members in self.sets.items() if name in factors}
        return replace(self, sets=sets) if sets else SpikeAndSlab(self.spike_scale, self.slab_scale)

    def two_normals(self, view: ViewInfo) -> TwoNormals:
        if view.n_factors < len(self.sets):
            raise InputError(
                f"There are {len(self.sets)} sets for {counted(view.n_factors, 'factor')}.",
                Remedy("Use at least {max_factors}.", max_factors=len(self.sets)),
            )
        normals = _two_normals(self.spike_scale, self.slab_scale, view)
        if (members := membership(self.sets, view.features)).any():
            normals.learned[:, : len(self.sets)] = members
        return normals._replace(otherwise=self.outside or 1 / (view.n_features + 1))


def _check_scales(spike_scale: float, slab_scale: float) -> None:
    check_positive("spike_scale", spike_scale)
    check_positive("slab_scale", slab_scale)
    if spike_scale >= slab_scale:
        raise InputError(f"spike_scale must be below slab_scale, which is {slab_scale!r}.")


def _two_normals(spike_scale: float, slab_scale: float, view: ViewInfo) -> TwoNormals:
    slab, everywhere = Gamma(1.0, slab_scale**2 * view.variance), (view.n_features, view.n_factors)
    return TwoNormals(1 / (spike_scale**2 * view.variance), slab, np.ones(everywhere, bool), 0.5)
