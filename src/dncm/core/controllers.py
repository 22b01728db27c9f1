"""Controllers: the networks that compute a machine's commands. Any controller works with any machine."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dncm.core.settings import MachineSettings

type FeaturesAndState = tuple[Float[Array, " width"], Float[Array, " state"]]


class Controller(eqx.Module):
    """The network that a machine calls at each step: an Equinox module from an input and a state to features.

    The machine computes its commands and outputs from the features. To use a subclass, pass the class to
    `train` as `controller`.

    Args:
        input_size: The length of the input vector of each step.
        settings: The machine's settings. `settings.width` is the number of features to return.
        key: A JAX random key for the initial weights.

    Attributes:
        state_size: The length of the recurrent state vector, which starts as zeros. It may be 0.
    """

    state_size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def __init__(self, input_size: int, settings: MachineSettings, *, key: PRNGKeyArray) -> None: ...

    @abc.abstractmethod
    def __call__(self, seen: Float[Array, " inputs"], state: Float[Array, " state"]) -> FeaturesAndState:
        """Compute one step.

        Args:
            seen: The input vector, of length `input_size`.
            state: The state from the previous step, of length `state_size`.

        Returns:
            The features, of length `settings.width`, and the next state.
        """


class FeedForward(Controller):
    """Tanh layers with no state, so that the processor is the only memory."""

    layers: tuple[eqx.nn.Linear, ...]
    state_size: int = eqx.field(static=True)

    def __init__(self, input_size: int, settings: MachineSettings, *, key: PRNGKeyArray) -> None:
        layers = _plan_layers(input_size, settings, key)
        self.layers = tuple(
            create_linear_layer(layer_input_size, settings.width, key=layer_key)
            for layer_input_size, layer_key in layers
        )
        self.state_size = 0

    def __call__(self, seen: Float[Array, " inputs"], state: Float[Array, " state"]) -> FeaturesAndState:
        features = seen
        for layer in self.layers:
            features = jnp.tanh(layer(features))
        return features, state


class Gated(Controller):
    """Tanh layers with a few gated state units: enough for a small counter, too few to store the input."""

    body: FeedForward
    update: eqx.nn.Linear
    state_size: int = eqx.field(static=True)

    def __init__(self, input_size: int, settings: MachineSettings, *, key: PRNGKeyArray) -> None:
        body_key, update_key = jax.random.split(key)
        self.state_size = settings.state_size
        self.body = FeedForward(input_size + self.state_size, settings, key=body_key)
        self.update = create_linear_layer(settings.width, 2 * self.state_size, key=update_key)

    def __call__(self, seen: Float[Array, " inputs"], state: Float[Array, " state"]) -> FeaturesAndState:
        features, _ = self.body(jnp.concatenate([seen, state]), state)
        gate, candidate = jnp.split(self.update(features), 2)
        return features, state + jax.nn.sigmoid(gate) * (jnp.tanh(candidate) - state)


class StackedLSTM(Controller):
    """`settings.depth` LSTM cells in series. The state concatenates their hidden and memory vectors."""

    cells: tuple[eqx.nn.Linear, ...]
    state_size: int = eqx.field(static=True)

    def __init__(self, input_size: int, settings: MachineSettings, *, key: PRNGKeyArray) -> None:
        layers = _plan_layers(input_size, settings, key)
        self.cells = tuple(
            create_linear_layer(layer_input_size + settings.width, 4 * settings.width, key=layer_key)
            for layer_input_size, layer_key in layers
        )
        self.state_size = 2 * settings.depth * settings.width

    def __call__(self, seen: Float[Array, " inputs"], state: Float[Array, " state"]) -> FeaturesAndState:
        parts = jnp.split(state, 2 * len(self.cells))
        next_state = []
        for cell, hidden, memory in zip(self.cells, parts[::2], parts[1::2], strict=True):
            in_gate, forget_gate, candidate, out_gate = jnp.split(cell(jnp.concatenate([seen, hidden])), 4)
            memory = jax.nn.sigmoid(forget_gate) * memory + jax.nn.sigmoid(in_gate) * jnp.tanh(candidate)
            seen = jax.nn.sigmoid(out_gate) * jnp.tanh(memory)
            next_state += [seen, memory]
        return seen, jnp.concatenate(next_state)


CONTROLLERS: dict[str, type[Controller]] = {"feedforward": FeedForward, "gated": Gated, "lstm": StackedLSTM}


def create_linear_layer(input_size: int, output_size: int, *, key: PRNGKeyArray) -> eqx.nn.Linear:
    """Return a linear layer with zero bias that preserves its input's variance.

    Equinox's default initialisation divides the variance by 3.
    """
    layer = eqx.nn.Linear(input_size, output_size, key=key)
    weight = layer.weight * 3**0.5
    return eqx.tree_at(lambda module: (module.weight, module.bias), layer, (weight, jnp.zeros(output_size)))


def _plan_layers(
    input_size: int, settings: MachineSettings, key: PRNGKeyArray
) -> list[tuple[int, PRNGKeyArray]]:
    """Return the input size and the random key of each layer."""
    sizes = [input_size, *[settings.width] * (settings.depth - 1)]
    return list(zip(sizes, jax.random.split(key, settings.depth), strict=True))
