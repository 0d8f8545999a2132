"""`Likelihood`: the distribution of a cell given its signal."""

from abc import abstractmethod
from typing import Any, ClassVar

from probgm.likelihoods.family import NONE, Family
from probgm.parts import Part


class Likelihood(Part):
    """The distribution of a view's values given their signal, w'z + b'x.

    Subclass it as a frozen dataclass, and write `distribution`. That gives every method but "gibbs",
    streaming and devices, and a whole `FactorFit`.

    Attributes
    ----------
    takes_offsets : bool, default False
        Whether the logarithms of `offsets` are added to the signal.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> class Durations(pg.Likelihood):
    ...     def distribution(self, signal):
    ...         shape = numpyro.sample("shape", dist.LogNormal().expand(signal.shape[-1:]).to_event())
    ...         return dist.Gamma(shape, shape * jnp.exp(-signal))
    >>> pg.GFA(likelihoods={"times": Durations()}).methods
    ('closed_form', 'svi', 'map', 'nuts')
    """

    rests_on: ClassVar = dict.fromkeys(("expected_derivatives", "family"), ("distribution",))
    takes_offsets: ClassVar[bool] = False

    @abstractmethod
    def distribution(self, signal: Any) -> Any:
        """Declare any variables of the likelihood's own, and return the cells' distribution.

        Parameters
        ----------
        signal : jax.Array of shape (rows, features)
            Of order one, like a logit or a log rate. Values in large units need those units in here.

        Returns
        -------
        numpyro.distributions.Distribution
            Of each cell alone, with the signal's shape. A variable may have a value for each feature, but not
            for each row, and its site gets the view's name in front, as in `rna.size`.
        """

    def expected_derivatives(self, values: Any, mean: Any, variance: Any) -> tuple[Any, Any, Any]:
        """E f, E f' and -E f'' of f(s) = log p(value | s), for a normal signal s. Optional.

        This one is by quadrature. Write it in closed form, for a likelihood with no variables of its own, to
        make the fit faster. On a device it gets JAX arrays, so use `mean.__array_namespace__()`.

        Parameters
        ----------
        values : array of shape (rows, features)
            Zero where missing; the results there are not used.
        mean, variance : array of shape (rows, features)
            Of each cell's signal.

        Returns
        -------
        log_likelihood, gradient, curvature : array of shape (rows, features)
            In nats, with every constant in.
        """
        from probgm.likelihoods.kernels import expected_at

        return expected_at(self, {}, mean, variance, values, NONE)

    def family(self) -> Family:
        """The array operations that solvers need of this likelihood.

        Returns
        -------
        Family
            Derived numerically from the two methods above. A built-in likelihood has its own, in closed form.
        """
        from probgm.likelihoods.numerical import NumericalFamily

        own = type(self).expected_derivatives is not Likelihood.expected_derivatives
        return NumericalFamily(self, has_derivatives=own)
