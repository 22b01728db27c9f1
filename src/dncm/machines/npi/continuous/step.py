"""One step of the NPI as arrays, and a policy that runs the trained core one compiled step at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray

from dncm.core.controllers import Controller
from dncm.machines.npi.calls import ARGUMENT_COUNT, RETURN, Call, Decision, Observation
from dncm.machines.npi.continuous.encoders import EncodedObservation, Encoder, compute_edge_maps
from dncm.machines.npi.continuous.hidden import HiddenFields
from dncm.machines.npi.environment import Environment

FLOWS = CALL, TAIL_CALL, ONLY_RETURN = range(3)  # the options of the return head


class CallInput(NamedTuple):
    """The core's input: the program's slot, the arguments, and one observation keyed by environment name."""

    program: Int[Array | np.ndarray, " *steps"]
    arguments: Int[Array | np.ndarray, "*steps arguments"]
    observations: Mapping[str, EncodedObservation]


class Logits(NamedTuple):
    """The outputs of the three heads. `flow` is the return head, whose options are `FLOWS`."""

    flow: Float[Array, "*steps flows"]
    program: Float[Array, "*steps programs"]
    arguments: Float[Array, "*steps arguments values"]


class Slots(eqx.Module):
    """Rows of the key memory and of the program memory."""

    keys: Float[Array, "programs key_width"]
    embeddings: Float[Array, "programs embedding_width"]

    def __init__(self, count: int, key_width: int, embedding_width: int, *, key: PRNGKeyArray) -> None:
        keys_key, embeddings_key = jax.random.split(key)
        self.keys = jax.random.normal(keys_key, (count, key_width)) / key_width**0.5
        self.embeddings = jax.random.normal(embeddings_key, (count, embedding_width))


@runtime_checkable
class NPIModel(Protocol):
    """The members of `NPI`, which documents them, that the modules imported by `machine.py` use."""

    controller: Controller
    encoders: dict[str, Encoder]
    fusion: eqx.nn.Linear
    readout: eqx.nn.Linear
    memory: Slots
    drills: Float[Array, "drills embedding_width"]
    extension: Slots | None
    names: tuple[str, ...]
    key_width: int
    pose_hints: float
    hidden: str | None

    def control(
        self, feedback: Float[Array, " 0"], state: Float[Array, " state"], call_input: CallInput, /
    ) -> tuple[Logits, Float[Array, " state"], Float[Array, " fields"] | None]: ...


def encode_decision(decision: Decision, program_names: Sequence[str]) -> tuple[int, ...]:
    """Return `decision` as (flow, callee's slot, *arguments). A return without a call is zero-padded."""
    call, returns = decision
    if call is None:
        return ONLY_RETURN, 0, *[0] * ARGUMENT_COUNT
    return TAIL_CALL if returns else CALL, program_names.index(call.program), *call.arguments


def decode_decision(encoded_decision: Sequence[int], program_names: Sequence[str]) -> Decision:
    """Invert `encode_decision`."""
    flow, slot, *arguments = encoded_decision
    return (
        RETURN
        if flow == ONLY_RETURN
        else Decision(Call(program_names[slot], tuple(arguments)), flow == TAIL_CALL)
    )


def compute_logit_margin(
    logits: Logits, encoded_decision: Int[Array | np.ndarray, " decision"]
) -> Float[Array, ""]:
    """Return the smallest margin of `encoded_decision` over the other options, across the heads it uses.

    The margin is negative if `logits` select another decision.
    """

    def compute_head_margin(
        head_logits: Float[Array, " options"], choice: Int[Array | np.ndarray, ""]
    ) -> Float[Array, ""]:
        return head_logits[choice] - jnp.max(
            head_logits, where=np.arange(len(head_logits)) != choice, initial=-np.inf
        )

    program_margin = compute_head_margin(logits.program, encoded_decision[1])
    call_margin = jnp.minimum(
        program_margin, jax.vmap(compute_head_margin)(logits.arguments, encoded_decision[2:]).min()
    )
    return jnp.minimum(
        compute_head_margin(logits.flow, encoded_decision[0]),
        jnp.where(encoded_decision[0] == ONLY_RETURN, np.inf, call_margin),
    )


class ModelPolicy:
    """Adapts a model to `Policy`. Its state within a call is the step index and the core's state."""

    def __init__(self, npi: NPIModel, environment: type[Environment]) -> None:
        self._weights, structure = jax.tree.flatten(npi)
        self._step = _compile_step(structure, environment.name)
        self._program_names = npi.names
        self._field_count = len(environment.fields)
        self._has_picture = bool(environment.picture_side)
        self._hidden = HiddenFields(npi.hidden, environment)
        self.initial_state = 0, np.zeros(npi.controller.state_size, np.float32)

    def __call__(
        self, call: Call, policy_state: tuple[int, Float[np.ndarray, " state"]], observation: Observation
    ) -> tuple[Decision, tuple[int, Float[np.ndarray, " state"]]]:
        slot = self._program_names.index(call.program)
        step, state = policy_state
        observation = self._hidden.apply_mask(call.program, step, observation)
        inputs = np.array([slot, *call.arguments, *observation[: self._field_count]], np.int32)
        edge_maps = compute_edge_maps(observation[-1].pixels) if self._has_picture else None
        result = np.array(self._step(self._weights, inputs, edge_maps, state))
        decision = decode_decision(result[: 2 + ARGUMENT_COUNT].astype(int).tolist(), self._program_names)
        return decision, (step + 1, result[2 + ARGUMENT_COUNT :])


def compute_step(
    npi: NPIModel,
    environment_name: str,
    inputs: Int[Array, " inputs"],
    edge_maps: Int8[Array, "side side channels"] | None,
    state: Float[Array, " state"],
) -> tuple[Logits, Float[Array, " state"]]:
    """Run one step of the core, and return its logits and its next state.

    `inputs` concatenates the program's slot, the call's arguments and the observation's fields.
    """
    program = inputs[0]
    arguments = inputs[1 : 1 + ARGUMENT_COUNT]
    fields = inputs[1 + ARGUMENT_COUNT :]
    call_input = CallInput(program, arguments, {environment_name: EncodedObservation(fields, edge_maps)})
    return npi.control(jnp.zeros(0), state, call_input)[:2]


@cache
def _compile_step(structure: PyTreeDef, environment_name: str) -> Callable[..., Array]:
    """Return a jitted step that maps flat weights and inputs to one vector: the decision, then the state.

    A step is so small that dispatch dominates its cost, so it takes and returns no nested pytrees.
    """

    def run_step(
        weights: list[Array], inputs: Array, edge_maps: Array | None, state: Array
    ) -> Float[Array, " decision_and_state"]:
        logits, state = compute_step(
            jax.tree.unflatten(structure, weights), environment_name, inputs, edge_maps, state
        )
        choices = [jnp.atleast_1d(jnp.argmax(head, axis=-1)).astype(float) for head in logits]
        return jnp.concatenate([*choices, state])

    return jax.jit(run_step)
