"""f_enc: one encoder for each environment, from an observation and the call's arguments to a vector.

An image passes through fixed edge filters and then a small strided convolutional network.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray, UInt8

from dncm.core.controllers import create_linear_layer
from dncm.machines.npi.calls import ARGUMENT_COUNT, ARGUMENT_VALUE_COUNT
from dncm.machines.npi.environment import Environment

_EDGE_CHANNELS = 6
_HALF_STRENGTH_CONTRAST = 0.02  # the squared contrast at which an edge has half its full strength
_CONVOLUTIONS = ((2, 2, 24), (3, 2, 48), (3, 2, 64), (3, 2, 128))  # size, stride, channels
_HIDDEN_WIDTH = 128


def compute_edge_maps(
    pixels: UInt8[np.ndarray, "side side 3"],
) -> Int8[np.ndarray, "half_side half_side channels"]:
    """Return feature maps of `pixels` at half resolution, which depend little on the object's colour.

    The channels are the edge direction (4), the edge strength (1) and a mask of non-white pixels (1).
    """
    planes = np.pad(pixels.transpose(2, 0, 1), ((0, 0), (1, 1), (1, 1)), "edge").astype(np.float32) / 255
    x_gradient = planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]
    y_gradient = planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1]
    xx, yy, xy = (
        (a * b).sum(axis=0)
        for a, b in ((x_gradient, x_gradient), (y_gradient, y_gradient), (x_gradient, y_gradient))
    )
    scale = xx + yy + _HALF_STRENGTH_CONTRAST
    cos = (xx - yy) / scale
    sin = 2 * xy / scale  # of twice the angle, so an edge's sign does not matter
    is_foreground = planes.min(axis=0)[1:-1, 1:-1] < 0.99
    maps = np.array([cos, sin, cos * cos - sin * sin, 2 * cos * sin, (xx + yy) / scale, is_foreground])
    maps = maps[:, ::2] + maps[:, 1::2]
    return ((maps[:, :, ::2] + maps[:, :, 1::2]) * 31.75).round().astype(np.int8).transpose(1, 2, 0)


def mask_random_patches(
    maps: Int8[np.ndarray, "calls steps side side channels"], rng: np.random.Generator
) -> None:
    """Zero the edge channels in a random rectangle of every second call's `maps`, in place.

    This augmentation prevents the encoder from relying on a single region of the image.
    """
    side = maps.shape[2]
    starts = rng.integers(side // 8, 3 * side // 4, (len(maps) // 2, 2))
    ends = starts + rng.integers(side // 10, 3 * side // 10 + 1, starts.shape)
    for call, (top, left), (bottom, right) in zip(maps[::2], starts.tolist(), ends.tolist(), strict=False):
        call[:, top:bottom, left:right, :-1] = 0


class PoseEstimator(eqx.Module):
    """A convolutional network from edge maps to a pose estimate.

    Each layer is a matrix product over patches, because XLA's convolution is far slower inside a loop.
    """

    kernels: tuple[Float[Array, "_patch _channels"], ...]
    biases: tuple[Float[Array, " _channels"], ...]
    hidden: eqx.nn.Linear
    summary: eqx.nn.Linear

    def __init__(self, picture_side: int, output_size: int, *, key: PRNGKeyArray) -> None:
        hidden_key, summary_key, *keys = jax.random.split(key, len(_CONVOLUTIONS) + 2)
        kernels = []
        side = picture_side // 2
        input_channels = _EDGE_CHANNELS
        for (size, stride, channels), layer_key in zip(_CONVOLUTIONS, keys, strict=True):
            kernels.append(
                jax.nn.initializers.he_normal()(layer_key, (size * size * input_channels, channels))
            )
            side = side // stride
            input_channels = channels
        self.kernels = tuple(kernels)
        self.biases = tuple(jnp.zeros(kernel.shape[-1]) for kernel in kernels)
        self.hidden = create_linear_layer(side * side * input_channels, _HIDDEN_WIDTH, key=hidden_key)
        self.summary = jax.tree.map(
            lambda weights: weights / 10, create_linear_layer(_HIDDEN_WIDTH, output_size, key=summary_key)
        )

    def __call__(self, edge_maps: Int8[Array, "side side channels"]) -> Float[Array, " outputs"]:
        maps = edge_maps.astype(float) / 64
        for kernel, bias, (size, stride, _) in zip(self.kernels, self.biases, _CONVOLUTIONS, strict=True):
            maps = jax.nn.relu(_standardize(extract_patches(maps, size, stride) @ kernel + bias[None, None]))
        hidden = jax.nn.relu(_standardize(self.hidden(_standardize(maps.ravel()))))
        return self.summary(hidden - hidden.mean())


def _standardize(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Standardise `values` over all axes. Otherwise ReLUs die early in training and the image is ignored."""
    return jax.nn.standardize(values, axis=None)


def extract_patches(
    maps: Float[Array, "side side channels"], size: int, stride: int
) -> Float[Array, "out out patch"]:
    """Return each `size` × `size` window of `maps`, at this `stride`, as one vector (im2col)."""
    side = len(maps)
    output_side = len(maps) // stride
    if size == stride:
        return (
            maps.reshape(output_side, size, output_side, -1)
            .swapaxes(1, 2)
            .reshape(output_side, output_side, -1)
        )
    maps = jnp.pad(maps, ((0, size - stride), (0, size - stride), (0, 0)))
    shifts = [maps[i : i + side : stride, j : j + side : stride] for i in range(size) for j in range(size)]
    return jnp.concatenate(shifts, axis=-1)


class EncodedObservation(NamedTuple):
    """An observation as arrays: its integer fields, and the edge maps of its image if it has one."""

    fields: Int[Array | np.ndarray, "*steps fields"]
    edges: Int8[Array | np.ndarray, "*steps side side channels"] | None


class Encoder(eqx.Module):
    """Encodes integers as one-hot vectors, and an image as its estimated pose's offset from the target.

    Attributes:
        layer: The linear layer that is applied to the concatenated features.
        picture: The pose estimator, or None if the environment has no images.
        values: The number of possible values of each field, then of each argument.
    """

    layer: eqx.nn.Linear
    picture: PoseEstimator | None
    values: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, environment: type[Environment], width: int, *, key: PRNGKeyArray) -> None:
        layer_key, picture_key = jax.random.split(key)
        side = environment.picture_side
        value_counts = tuple(environment.fields.values())
        self.picture = PoseEstimator(side, len(value_counts), key=picture_key) if side else None
        self.values = (*value_counts, *[ARGUMENT_VALUE_COUNT] * ARGUMENT_COUNT)
        input_size = len(value_counts) + ARGUMENT_VALUE_COUNT * ARGUMENT_COUNT if side else sum(self.values)
        layer = create_linear_layer(input_size, width, key=layer_key)
        scale = (input_size / len(self.values)) ** 0.5  # each one-hot vector has one non-zero input
        self.layer = eqx.tree_at(lambda module: module.weight, layer, layer.weight * scale * 0.5)

    def __call__(
        self, encoded_observation: EncodedObservation, arguments: Int[Array, " arguments"]
    ) -> tuple[Float[Array, " width"], Float[Array, " fields"] | None]:
        """Return the encoding, and the estimated pose or None if there is no image."""
        value_counts = self.values[:-ARGUMENT_COUNT]
        pose = None
        if self.picture:
            pose = (
                (np.array(value_counts) - 1) / 2 * (1 + self.picture(jnp.asarray(encoded_observation.edges)))
            )
            features = [2 * jnp.tanh(encoded_observation.fields - pose)]
        else:
            features = [
                jax.nn.one_hot(field, count)
                for field, count in zip(encoded_observation.fields, value_counts, strict=True)
            ]
        inputs = jnp.concatenate([*features, jax.nn.one_hot(arguments, ARGUMENT_VALUE_COUNT).ravel()])
        return jax.nn.relu(self.layer(inputs)), pose
