"""Sinusoidal position encodings, which keep the weights independent of the input's length."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def encode_positions(positions: Int[Array, "*shape"], width: int) -> Float[Array, "*shape width"]:
    """Return `width` features for each position: alternating sines and cosines of decreasing frequency."""
    frequencies = 100.0 ** -(np.arange(width) // 2 * 2 / width)
    phases = np.arange(width) % 2 * np.pi / 2
    angles = jnp.outer(positions, jnp.asarray(frequencies)) + phases[None, :]
    return jnp.sin(angles).reshape(*positions.shape, width)
