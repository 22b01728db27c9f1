"""The Neural Programmer-Interpreter: one core that runs every program in its memory."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from pydantic import BeforeValidator, Field

from dncm.core.channels import Channel, Choice, ChoiceAt
from dncm.core.controllers import Controller, create_linear_layer
from dncm.core.hints import FULL
from dncm.core.limits import Limits
from dncm.core.machine import Machine, NoProcessor, Score
from dncm.core.protocols import Evidence, Pool, ProofAttempt, has_override
from dncm.core.settings import MachineSettings
from dncm.core.step_limit import StepLimit
from dncm.core.subtrace import Trace
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, Teacher, as_step_limit
from dncm.core.types import SettingValue
from dncm.machines.npi.calls import ACT, ARGUMENT_COUNT, ARGUMENT_VALUE_COUNT
from dncm.machines.npi.continuous.encoders import Encoder
from dncm.machines.npi.continuous.pools import ProofPath, build_balanced_pools, iterate_proof_paths
from dncm.machines.npi.continuous.step import (
    FLOWS,
    CallInput,
    Logits,
    ModelPolicy,
    Slots,
    compute_logit_margin,
)
from dncm.machines.npi.hint_format import build_teacher_from_traces, make_trace_writer
from dncm.machines.npi.interpreter import Interpreter
from dncm.machines.npi.reference import TeacherPolicy
from dncm.machines.npi.task import list_program_tasks
from dncm.machines.npi.verification.preparation import derive_hidden_setting
from dncm.visualization.picture import Picture
lazy from dncm.machines.npi.continuous.kernel import FusedNPI
lazy from dncm.machines.npi.verification.prover import prove_equivalence
lazy from dncm.machines.npi.visualization.picture import record_run

_MASKED_LOGIT = -1e9
_MAX_CACHED_FLOATS = 50_000_000  # bounds the interpreter's cache of core states


class NPISettings(MachineSettings):
    """The core's shape, and the sizes of a program's key and embedding. `NPI` documents the last three."""

    controller: str = "lstm"
    width: int = Field(default=128, ge=1, le=4096)
    depth: int = Field(default=1, ge=1, le=16)
    key_width: int = Field(default=32, ge=1, le=4096)
    embedding_width: int = Field(default=128, ge=1, le=4096)
    drills: int = Field(default=0, ge=0, le=1000)
    pose_hints: float = Field(default=3.0, ge=0)
    hidden: Annotated[str | None, BeforeValidator(lambda text: None if text == "none" else text)] = None


class NPI(Machine):
    """The Neural Programmer-Interpreter (Reed and de Freitas 2016): one LSTM core that runs many programs.

    From a program's embedding, its arguments and an observation of an `Environment`, the core decides to call
    a program, to return, or both. Each call starts from a zero state. The answer gives no gradient, so it
    learns from a teacher's full traces alone. Its choices are discrete, so rounding changes nothing.

    Use the class as a key of the `teachers` and `settings` of a `ProgramTask`. Its teachers are `Programs`.

    Attributes:
        encoders: For each environment's name, the network from an observation and arguments to a vector.
        fusion: The layer from that vector and the program's embedding to the core's input.
        readout: The layer from the core's output to its three heads: return, program key and arguments.
        memory: Each program's key and embedding.
        drills: The embeddings of synthetic programs that it also learns. The setting `drills` is their count.
            Nothing calls them. They help the frozen core to learn the programs of an `Extension`.
        extension: The keys and embeddings that an `Extension` added, or None. Only those are then trained.
        names: The programs, in the order of their keys, with `ACT` first.
        key_width: The length of a key.
        pose_hints: The weight of hints on the pose that an encoder estimates from an image.
        hidden: The fields that are replaced by 0, by program and step. Training hides those that the teacher
            does not read there, so that `verify` needs no outline.
    """

    name: ClassVar[str] = "npi"
    fills_gpu: ClassVar[bool] = True
    Settings: ClassVar[type[MachineSettings]] = NPISettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {"hints": FULL, "steps": 3000, "batch_size": 64}
    scored_channels: ClassVar[tuple[str, ...]] = ("return", "program", "arguments")
    limits: ClassVar[Limits] = Limits(picture=64)

    controller: Controller
    processor: NoProcessor  # environments run outside compiled code, so training uses recorded observations
    encoders: dict[str, Encoder]
    fusion: eqx.nn.Linear
    readout: eqx.nn.Linear
    memory: Slots
    drills: Float[Array, "drills embedding_width"]
    extension: Slots | None
    names: tuple[str, ...] = eqx.field(static=True)
    key_width: int = eqx.field(static=True)
    pose_hints: float = eqx.field(static=True)
    hidden: str | None = eqx.field(static=True)

    def __init__(
        self, task: Task, settings: NPISettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        members = list_program_tasks(task.base or task)
        keys = iter(jax.random.split(key, 7))
        width = settings.width
        base_programs = dict.fromkeys([ACT, *(name for member in members for name in member.slots)])
        new_programs = dict.fromkeys(
            name for part in list_program_tasks(task) for name in part.slots if name not in base_programs
        )
        self.names = (*base_programs, *new_programs)
        self.key_width = settings.key_width
        self.pose_hints = settings.pose_hints
        self.hidden = settings.hidden

        environments = {member.environment.name: member.environment for member in members}
        encoder_keys = jax.random.split(next(keys), len(environments))
        self.encoders = {
            name: Encoder(environment, width, key=encoder_key)
            for (name, environment), encoder_key in zip(environments.items(), encoder_keys, strict=True)
        }
        self.fusion = create_linear_layer(width + settings.embedding_width, width, key=next(keys))
        self.controller = controller(width, settings, key=next(keys))
        self.processor = NoProcessor()
        output_size = len(FLOWS) + self.key_width + ARGUMENT_COUNT * ARGUMENT_VALUE_COUNT
        self.readout = create_linear_layer(width, output_size, key=next(keys))
        self.memory = Slots(len(base_programs), self.key_width, settings.embedding_width, key=next(keys))
        self.drills = jax.random.normal(next(keys), (settings.drills, settings.embedding_width))
        self.extension = (
            Slots(len(new_programs), self.key_width, settings.embedding_width, key=next(keys))
            if new_programs
            else None
        )

    def control(
        self, feedback: Float[Array, " 0"], state: Float[Array, " state"], shown: CallInput
    ) -> tuple[Logits, Float[Array, " state"], Float[Array, " fields"] | None]:
        ((environment, encoded_observation),) = shown.observations.items()
        extension_embeddings = [self.extension.embeddings] if self.extension else []
        embeddings = jnp.concatenate([self.memory.embeddings, *extension_embeddings, self.drills])
        embedding = jax.nn.one_hot(shown.program, len(embeddings)) @ embeddings
        encoded, pose = self.encoders[environment](encoded_observation, jnp.asarray(shown.arguments))
        fused = jax.nn.relu(self.fusion(jnp.concatenate([encoded, embedding])))
        features, state = self.controller(fused, state)
        flow, key, arguments = jnp.split(self.readout(features), np.cumsum([len(FLOWS), self.key_width]))
        programs = self.memory.keys @ key
        if self.extension:  # new keys would capture the calls of old programs, so mask them for those
            is_new = shown.program >= len(programs)
            programs = jnp.concatenate(
                [programs, jnp.where(is_new, self.extension.keys @ key, _MASKED_LOGIT)]
            )
        return Logits(flow, programs, arguments.reshape(ARGUMENT_COUNT, ARGUMENT_VALUE_COUNT)), state, pose

    def channels(self) -> Mapping[str, Channel]:
        pose_values = np.arange(max(max(encoder.values) for encoder in self.encoders.values()))
        pose_hint_kind = ChoiceAt(
            len(pose_values), lambda pose: jax.nn.log_softmax(-8 * jnp.hypot(pose - pose_values, 0.5))
        )
        return {
            "pose": Channel("output", lambda pose: pose, pose_hint_kind),
            "return": Channel("command", lambda logits: logits.flow, Choice(len(FLOWS))),
            "program": Channel("command", lambda logits: logits.program, Choice(len(self.names))),
            "arguments": Channel("command", lambda logits: logits.arguments, ChoiceAt(ARGUMENT_VALUE_COUNT)),
        }

    def score(self, trace: Trace, target: Int[Array | np.ndarray, "steps decision"]) -> Score:
        # The answer gives no gradient, so the whole loss is the hints'.
        logits = Logits(*(trace[name] for name in self.scored_channels))
        return Score(
            jnp.zeros(()), jnp.all(jax.vmap(compute_logit_margin)(logits, target) > 0, where=trace.live)
        )

    def trainable(self) -> PyTree:
        if self.extension is None:
            return eqx.is_inexact_array
        frozen = jax.tree.map(lambda _: False, self)
        return eqx.tree_at(lambda npi: npi.extension, frozen, True)

    def cpu_fusion(self) -> type | None:
        encoder, *others = self.encoders.values()
        return FusedNPI if type(self) is NPI and not (others or encoder.picture or self.extension) else None

    def pools(
        self, task: Task, teacher: str, cases: Callable[[Task, int], Iterable[Case]], rng: np.random.Generator
    ) -> Sequence[Pool]:
        return build_balanced_pools(self, task, teacher, cases, rng)[0]

    def settings_for_proof(self, task: Task, teacher: str, traces: float) -> dict[str, SettingValue]:
        if has_override(self, NPI, "pools", "solver"):  # the override would not mask the fields
            return {}
        return {"hidden": self.hidden or derive_hidden_setting(type(self), self.names, task, teacher, traces)}

    def proof_paths(self, task: Task, teacher: str) -> Sequence[ProofPath]:
        is_prepared = self.hidden and not has_override(self, NPI, "pools")
        return list(iterate_proof_paths(self, task, teacher)) if is_prepared else []

    def pools_with_paths(
        self,
        task: Task,
        teacher: str,
        cases: Callable[[Task, int], Iterable[Case]],
        rng: np.random.Generator,
        paths: Sequence[ProofPath],
    ) -> tuple[Sequence[Pool], int]:
        return build_balanced_pools(self, task, teacher, cases, rng, paths)

    def trace_writer(self, task: Task, teacher: Teacher) -> Callable[[Word], tuple[Word, list[str]]]:
        return make_trace_writer(list_program_tasks(task)[0], teacher, self.names)

    def teacher_from_traces(
        self, task: Task, given: Iterable[tuple[int, Case, Sequence[str]]], report: Callable[[int, str], None]
    ) -> Teacher:
        return build_teacher_from_traces(list_program_tasks(task.select(None))[0], self.names, given, report)

    def solver(self, task: Task) -> Interpreter:
        (member,) = list_program_tasks(task)
        capacity = _MAX_CACHED_FLOATS // (self.controller.state_size + 128)  # 128: a node's overhead
        return Interpreter(member, ModelPolicy(self, member.environment), capacity)

    def default_step_limit(self, task: Task, lengths: Collection[tuple[int, int]] = ()) -> StepLimit:
        (member,) = list_program_tasks(task)
        return as_step_limit(member.run_limit) | as_step_limit(member.step_limit)

    def rounded(self) -> Self:
        return self  # calls are discrete already

    def draw(self, task: Task, problem: Word, title: str, teacher: Teacher | None = None) -> Picture:
        (member,) = list_program_tasks(task)
        if teacher is None:
            return record_run(self.solver(task), member, problem, title)
        policy = TeacherPolicy(teacher, member.environment, self.names)
        return record_run(Interpreter(member, policy), member, problem, title)

    def prove(self, task: Task, passed: Evidence) -> ProofAttempt:
        if has_override(self, NPI, "rounded", "solver"):
            reason = "this subclass runs in its own way, which the prover does not know"
            return ProofAttempt("checked", reason)
        return prove_equivalence(self, list_program_tasks(task)[0], passed)
