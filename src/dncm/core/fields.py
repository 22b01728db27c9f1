"""Discrete values encoded as one-hot fields, and a network that predicts output fields from input fields.

A tuple has one field for its length and one for each item, so that what is learned about an item generalises
to unseen tuples.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
lazy import optax

from dncm.core.channels import Channel
from dncm.core.controllers import FeedForward
from dncm.core.machine import Machine, NoProcessor, OptimiserFactory, Score
from dncm.core.subtrace import Trace

type Option = tuple[str, Hashable]  # a field's name, and one of its values
ABSENT = ()  # the value of a field that a step lacks. The length field of an n-tuple has the value (n,)

_MISSING = "<missing>"  # a tuple item for which the network predicted no value
_WEIGHT_DECAY = 0.2
_WEIGHT_DECAY_UPDATES = 1000  # after which the weight decay has halved


def iterate_options(name: str, value: Hashable) -> Iterator[Option]:
    """Yield the options that encode `value` in the field `name` and, for a tuple, in its item fields."""
    if isinstance(value, tuple):
        yield name, (len(value),)
        for index, item in enumerate(value):
            yield from iterate_options(f"{name}[{index}]", item)
    elif value != _MISSING:
        yield name, value


def decode_value(name: str, chosen: Mapping[str, Hashable], absent: Hashable = None) -> Hashable:
    """Decode the value of the field `name`. This is the inverse of `iterate_options`.

    Args:
        name: The field.
        chosen: The selected option of each field.
        absent: The value to return if the field is absent.
    """
    if not isinstance(value := chosen.get(name, ABSENT), tuple):
        return value
    return (
        tuple(decode_value(f"{name}[{index}]", chosen, _MISSING) for index in range(value[0]))
        if value
        else absent
    )


def round_up_size(size: int) -> int:
    """Round `size` up to a power of two of at least 64, so that similar networks share a compilation."""
    return max(64, 1 << (size - 1).bit_length())


def _create_optimiser(learning_rate: float) -> optax.GradientTransformation:
    """Return AdamW with a decreasing weight decay.

    Weight decay improves predictions on unseen steps. It tends to 0, so that all training steps are fitted
    eventually.
    """
    return optax.inject_hyperparams(optax.adamw)(
        learning_rate, weight_decay=lambda count: _WEIGHT_DECAY / (1 + (count / _WEIGHT_DECAY_UPDATES) ** 2)
    )


class FieldPredictor(Machine):
    """One step of a discrete controller, wrapped as a machine so that it can be trained on its own.

    Attributes:
        fields: For each output, the index of the field that it is an option of. It is negative for padding.
    """

    name: ClassVar[str] = "controller"
    scored_channels: ClassVar[tuple[str, ...]] = ("output",)
    descent: ClassVar[OptimiserFactory] = staticmethod(_create_optimiser)

    controller: FeedForward
    processor: NoProcessor
    readout: eqx.nn.Linear
    fields: Int[Array | np.ndarray, " outputs"]

    def __init__(
        self, controller: FeedForward, readout: eqx.nn.Linear, fields: Int[Array | np.ndarray, " outputs"]
    ) -> None:
        self.controller = controller
        self.readout = readout
        self.fields = fields
        self.processor = NoProcessor()

    def compute_logits(self, inputs: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        return self.readout(self.controller(inputs, jnp.zeros(0))[0])

    def compute_log_probs(self, logits: Float[Array, " outputs"]) -> Float[Array, " outputs"]:
        """Return the log-softmax of `logits` within each field."""
        logits -= jax.lax.stop_gradient(logits.max())
        return logits - jnp.log(jnp.exp(logits) @ self._build_same_field_mask() + 1e-30)

    def select_argmax(self, logits: Float[Array, " outputs"]) -> Bool[Array, " outputs"]:
        """Return a mask of the option with the largest logit in each field."""
        winners = jnp.argmax(jnp.where(self._build_same_field_mask(), logits[None, :], -jnp.inf), axis=1)
        return winners == jnp.arange(len(logits))

    def _build_same_field_mask(self) -> Bool[Array | np.ndarray, "outputs outputs"]:
        return self.fields[:, None] == self.fields[None, :]

    def control(
        self, feedback: Array, state: Array, shown: Shaped[Array, " inputs"]
    ) -> tuple[None, Array, Array]:
        return None, state, self.compute_log_probs(self.compute_logits(shown.astype(float)))

    def channels(self) -> Mapping[str, Channel]:
        return {"output": Channel("output", lambda log_probs: log_probs)}

    def score(self, trace: Trace, target: Bool[Array, " outputs"]) -> Score:
        log_probs = trace["output"][0]
        return Score(-jnp.mean(log_probs, where=target), jnp.all(log_probs > -math.log(2), where=target))


def make_logits_function(
    predictor: FieldPredictor,
) -> Callable[[Bool[np.ndarray, "*rows inputs"]], Float[np.ndarray, "*rows outputs"]]:
    """Return a NumPy implementation of `predictor.compute_logits`, which needs no compilation.

    It computes in float64, so that near ties are resolved in the same way on every CPU.
    """
    *hidden_layers, (readout_weight, readout_bias) = (
        (np.asarray(layer.weight, float).T, np.asarray(layer.bias, float))
        for layer in (*predictor.controller.layers, predictor.readout)
    )

    def compute_logits(activations: np.ndarray) -> np.ndarray:
        for weight, bias in hidden_layers:
            activations = np.tanh(activations @ weight + bias)
        return activations @ readout_weight + readout_bias

    return compute_logits


def compute_target_margins(
    predictor: FieldPredictor,
    inputs: Bool[np.ndarray, "rows inputs"],
    targets: Bool[np.ndarray, "rows outputs"],
) -> Float[np.ndarray, " rows"]:
    """Return, for each row, the minimum over fields of the target's logit minus the largest other logit."""
    logits = make_logits_function(predictor)(inputs)
    fields = np.asarray(predictor.fields)
    margins = np.full(len(inputs), np.inf)
    for field in np.unique(fields[fields >= 0]):
        field_logits = logits[:, fields == field]
        is_target = targets[:, fields == field]
        margins = np.minimum(
            margins, field_logits[is_target] - field_logits.max(axis=1, where=~is_target, initial=-np.inf)
        )
    return margins


def compute_min_margin(predictor: FieldPredictor, inputs: Bool[np.ndarray, "rows inputs"]) -> float:
    """Return the minimum, over rows and fields, of the gap between the two largest logits."""
    logits = make_logits_function(predictor)(inputs)
    fields = np.asarray(predictor.fields)
    sorted_logits = (np.sort(logits[:, fields == field]) for field in np.unique(fields[fields >= 0]))
    return min((field_logits[:, -1] - field_logits[:, -2]).min() for field_logits in sorted_logits)
