"""ARD for many views, which borrow strength from views like them."""

from dataclasses import dataclass
from typing import Any

from probgm.errors import check_count, check_positive
from probgm.priors.base import ScaleMixture, ViewInfo


@dataclass(frozen=True)
class LowRankARD(ScaleMixture):
    """log alpha = U V' + an offset for each view and each factor (Klami, Virtanen, Leppaaho and Kaski 2015).

    Parameters
    ----------
    rank : int, default 3
        U is (views, rank) and V is (factors, rank).
    scale : float, default 3
        The standard deviation of the normal prior on every entry and offset.
    """

    rank: int = 3
    scale: float = 3.0
    unidentified = ("V", "u")

    def __post_init__(self) -> None:
        check_count("rank", self.rank)
        check_positive("scale", self.scale)

    def shared(self, n_factors: int) -> Any:
        return self._normal("V", self.rank, n_factors), self._normal("factor_offset", n_factors)

    def precision(self, view: ViewInfo) -> Any:
        import jax.numpy as jnp

        directions, offsets = view.shared
        return (
            jnp.exp(self._normal("u", self.rank) @ directions + offsets + self._normal("offset"))
            / view.variance
        )

    def _normal(self, name: str, *shape: int) -> Any:
        import numpyro
        from numpyro import distributions as dist

        return numpyro.sample(name, dist.Normal(0.0, self.scale).expand(shape).to_event())
