"""`infer`: a plain NumPyro function as a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from probgm.core.model import Model
from probgm.errors import InputError
from probgm.inference.methods import Method


@dataclass(frozen=True)
class Function(Model):
    """A NumPyro function that is already bound to its data."""

    program: Callable[[], Any]
    methods = ("map", "svi", "nuts")

    def prepare(self, data: Any, /, training: Any = None) -> xr.Dataset:
        if data is not None:
            raise InputError("This function is bound to its data.", "For new samples, subclass pg.Model.")
        return xr.Dataset()

    def declare(self, data: xr.Dataset, /) -> Any:
        return self.program()


def infer(
    model: Callable[[], Any],
    method: str | Method = "nuts",
    *,
    init: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Any:
    """Fit any NumPyro function, in float64. For labels and new samples, subclass `pg.Model` instead.

    Parameters
    ----------
    model : callable
        A function of no arguments. Bind the data with a closure or `functools.partial`.
    method : str or Method, default "nuts"
        "nuts", "svi" (`AutoNormal`, unless `pg.SVI` names a guide) or "map", or their objects.
    init : dict of ndarray, optional
        Values to start some sites at, such as a fit's `parameters`.
    seed : int, default 0
        The same seed gives the same result.
    progress : bool, default True
        Show a bar if the work takes a while.

    Returns
    -------
    CustomFit
        Draws of each latent and deterministic site.

    Examples
    --------
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> def coin():
    ...     chance = numpyro.sample("chance", dist.Uniform())
    ...     numpyro.sample("heads", dist.Binomial(1000, chance), obs=np.array(700))
    >>> pg.infer(coin, "map").intervals("chance")["mean"].round(2).to_dict()
    {'chance': 0.7}
    """
    return Function(model).fit(None, method=method, init=init, seed=seed, progress=progress)
