"""NumPyro distributions of single cells that the built-in likelihoods declare."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions as dist


class OrderedLevels(dist.Distribution):
    """Whole numbers from `lowest`, where P(y <= lowest + k) = logistic(cutpoints[:, k] - signal)."""

    pytree_data_fields = ("signal", "cutpoints")
    pytree_aux_fields = ("lowest",)

    def __init__(self, signal: Any, cutpoints: Any, lowest: int) -> None:
        self.signal, self.cutpoints, self.lowest = signal, cutpoints, lowest
        super().__init__(jnp.shape(signal), validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.integer_interval(self.lowest, self.lowest + self.cutpoints.shape[-1])

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        latent = self.signal + jax.random.logistic(key, (*sample_shape, *self.batch_shape))
        return self.lowest + (latent[..., None] > self.cutpoints).sum(axis=-1)

    def log_prob(self, value: Any) -> Any:
        """As a sum of logs, which stays finite far in the tails."""
        count, columns = self.cutpoints.shape[-1], jnp.arange(len(self.cutpoints))
        level = jnp.clip(value - self.lowest, 0, count).astype(int)
        lower, upper = (
            jnp.asarray(self.cutpoints)[columns, jnp.clip(k, 0, count - 1)] for k in (level - 1, level)
        )
        gap = jnp.where((level > 0) & (level < count), upper - lower, jnp.inf)
        return (
            jnp.where(level < count, jax.nn.log_sigmoid(upper - self.signal), 0)
            + jnp.where(level > 0, jax.nn.log_sigmoid(self.signal - lower), 0)
            + jnp.log(-jnp.expm1(-gap))
        )


class OneHot(dist.Distribution):
    """Rows with a single 1. A row's log probability is in that cell, so that cells can be masked."""

    pytree_data_fields = ("logits",)
    support = dist.constraints.boolean

    def __init__(self, logits: Any) -> None:
        self.logits = logits
        super().__init__(jnp.shape(logits), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        classes = jax.random.categorical(key, self.logits, shape=(*sample_shape, *self.batch_shape[:-1]))
        return jax.nn.one_hot(classes, self.batch_shape[-1])

    def log_prob(self, value: Any) -> Any:
        return value * jax.nn.log_softmax(self.logits)
