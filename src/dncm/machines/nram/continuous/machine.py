"""The Neural Random-Access Machine as a controller, a processor and a loss (sections 3 and 4.3)."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
from pydantic import Field

from dncm.core.channels import Channel, Choice, ChoiceAt, sample_other_choice
from dncm.core.controllers import Controller, create_linear_layer
from dncm.core.errors import UserError
from dncm.core.hint_format import HintFormat
from dncm.core.hints import Corners, HintKind, OneHint, OneStep, TeacherForcing
from dncm.core.limits import Limits
from dncm.core.machine import Episode, Example, Machine, Score
from dncm.core.protocols import Evidence, ProofAttempt, has_override
from dncm.core.settings import MachineSettings
from dncm.core.step_limit import StepLimit
from dncm.core.subtrace import Demonstration, Trace
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, Teacher, as_step_limit, evaluate_at_length
from dncm.core.types import Json, SettingValue
from dncm.machines.nram.circuit import MIN_CELL_COUNT, CircuitLayout
from dncm.machines.nram.continuous.processor import (
    HALT_BIAS,
    LOG_EPSILON,
    Command,
    ComputerState,
    PaddedMemory,
    RoundedComputer,
    SoftComputer,
)
from dncm.machines.nram.demonstrations import build_demonstration, check_function_of_flags
from dncm.machines.nram.hint_format import WireHintFormat, count_required_registers
from dncm.machines.nram.reference import build_idle_halt_circuit, count_training_steps, run_nram_teacher
from dncm.runtime.user_code import make_user_error
from dncm.visualization.picture import Picture
lazy from dncm.machines.nram.continuous.kernel import FusedNRAM
lazy from dncm.machines.nram.discrete.program import render_program
lazy from dncm.machines.nram.discrete.rules import extract_rules
lazy from dncm.machines.nram.verification.prover import prove_nram
lazy from dncm.machines.nram.visualization.picture import draw_model_run, draw_teacher_run

_STEP_LIMIT_OFFSET = 16  # the default step limit is steps_per_cell * M plus this
_MASKED_LOGIT = -1e9


class NRAMSettings(MachineSettings):
    """The controller's shape and the processor's settings. `NRAM` documents them."""

    controller: str = "feedforward"
    width: int = Field(default=64, ge=1, le=4096)
    registers: int = Field(default=4, ge=1, le=10)
    steps_per_cell: int = Field(default=4, ge=1, le=100)
    backprop_clip: float = Field(default=1.0, gt=0)
    last_corner: Literal["halting", "working"] = "working"


@dataclass(frozen=True)
class WireSource(ChoiceAt):
    """The value type of a hint on a wire: the wire's index and its source's index (equation 13).

    Attributes:
        valid_source_counts: For each wire, the number of valid sources. A corrupted hint is one of them too.
    """

    valid_source_counts: tuple[int, ...] = ()

    def sample_wrong_value(
        self, value: Int[np.ndarray, " 2"] | np.integer, setup: PyTree, rng: np.random.Generator
    ) -> np.ndarray:
        wire, source = np.asarray(value)
        return np.array([wire, sample_other_choice(source, self.valid_source_counts[wire], rng)])


class NRAM(Machine):
    """The Neural Random-Access Machine (Kurach et al. 2016).

    At each step its controller observes which registers are 0, wires fourteen fixed modules into a circuit,
    and decides whether to halt. A problem is a whole memory of M integers below M, and the answer is the
    final memory. When the machine is rounded, each wire takes its most probable source.

    Use the class as a key of a task's `teachers`, `proofs` and `settings`. Its teachers take an `ExactNRAM`.
    Hints can be on a wire's source (the channel `wires`) and on halting (`halt`). If the controller is
    stateless, `extract` writes the model as a program, and `verify` can prove it correct by a task's `Proof`.

    Attributes:
        readout: The layer from the controller's features to the logits of the wires and of halting.
        settings: The settings of every machine, and `registers` (their number), `steps_per_cell` (the step
            limit is at least this many steps per cell, plus 16), `backprop_clip` (the bound on the gradient
            of each probability in the registers and the memory, at each step) and `last_corner` (with
            "working", the step before an idle halt is a corner too).
        board: The circuit layout: the names and the order of the wires and their sources.
    """

    name: ClassVar[str] = "nram"
    Settings: ClassVar[type[MachineSettings]] = NRAMSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {
        "hints": "imitation",
        "hint_weight": 40.0,
        "steps": 4800,
        "restart_after": 600,
        "repeats": 16,
        "learning_rate": 1e-2,
        "curriculum": 0.5,
        "curriculum_mix": True,
        "entropy_bonus": 0.1,
        "gradient_noise": 0.3,
    }
    takes_memories: ClassVar[bool] = True
    scored_channels: ClassVar[tuple[str, ...]] = ("halt", "memory", "wires")
    # A soft step stores M² floats, and a run takes about M steps.
    limits: ClassVar[Limits] = Limits(soft=256, picture=128, training=128)

    controller: Controller
    processor: SoftComputer | RoundedComputer
    readout: eqx.nn.Linear
    settings: NRAMSettings = eqx.field(static=True)
    board: CircuitLayout = eqx.field(static=True)

    def __init__(
        self, task: Task, settings: NRAMSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        if task.alphabet is not None:
            raise UserError(
                f"The NRAM requires memories of integers, but {task.name} has an alphabet. "
                "Choose another machine, or omit the task's `alphabet`."
            )
        controller_key, readout_key = jax.random.split(key)
        self.settings = settings
        self.board = CircuitLayout(settings.registers)
        self.controller = controller(settings.registers, settings, key=controller_key)
        self.processor = SoftComputer(self.board, settings.backprop_clip)
        logit_count = len(self.board.wires) * len(self.board.sources) + 1  # the last is the halt logit
        self.readout = create_linear_layer(settings.width, logit_count, key=readout_key)

    def control(
        self, feedback: Float[Array, " registers"], state: Float[Array, " state"], shown: PyTree
    ) -> tuple[Command, Float[Array, " state"], Float[Array, ""]]:
        features, state = self.controller(2 * feedback - 1, state)
        logits = self.readout(features)
        is_valid = np.arange(len(self.board.sources))[None, :] < np.array(self.board.source_counts)[:, None]
        wire_logits = jnp.where(is_valid, logits[:-1].reshape(is_valid.shape), _MASKED_LOGIT)
        return jax.nn.log_softmax(wire_logits), state, logits[-1] + HALT_BIAS

    def channels(self) -> Mapping[str, Channel]:
        wire_type = WireSource(
            len(self.board.sources), lambda log_probs: log_probs, tuple(self.board.source_counts)
        )
        halt_type = Choice(
            2, lambda logit: jax.nn.log_sigmoid(jnp.array([-logit, logit])), names=(False, True)
        )
        return {
            "wires": Channel("command", lambda wires: wires, wire_type),
            "halt": Channel("output", lambda logit: logit, halt_type),
            "registers": Channel("memory", lambda state: state.registers),
            "memory": Channel("memory", lambda state: state.memory),
        }

    def score(self, trace: Trace, target: PaddedMemory) -> Score:
        """Score `trace` by the negative log-likelihood of the `target` memory (equation 6).

        The loss is an expectation over the step at which the machine halts.
        """
        halt_probabilities = compute_halting_distribution(trace["halt"], trace.live)
        cell_mask = jnp.arange(len(target.values)) < target.cells
        likelihoods = jnp.sum(trace["memory"] * jax.nn.one_hot(target.values, len(cell_mask))[None], axis=-1)
        loss = -halt_probabilities @ jnp.sum(
            jnp.log(likelihoods + LOG_EPSILON), axis=-1, where=cell_mask[None, :]
        )
        entropy = -jnp.sum(jnp.exp(trace["wires"]) * trace["wires"], axis=(1, 2))
        is_exact = jnp.all(likelihoods[jnp.argmax(halt_probabilities)] > 0.5, where=cell_mask)
        return Score(loss, is_exact, jnp.mean(entropy, where=trace.live))

    def conclude(self, output: Float[Array, ""], shown: PyTree) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        return jnp.zeros((), int), output > 0

    def episode(self, task: Task, problem: Word) -> Episode:
        default_limit = self.settings.steps_per_cell * len(problem) + _STEP_LIMIT_OFFSET
        return _build_episode(
            problem, max(default_limit, evaluate_at_length(task.step_limit or 0, len(problem)))
        )

    def default_step_limit(self, task: Task, lengths: Collection[tuple[int, int]] = ()) -> StepLimit:
        return StepLimit((_STEP_LIMIT_OFFSET, self.settings.steps_per_cell)) | as_step_limit(task.step_limit)

    def example(self, task: Task, case: Case) -> Example:
        cell_count = len(case.problem)
        is_in_range = all(isinstance(value, int) and 0 <= value < cell_count for value in case.answer)
        if len(case.answer) != cell_count or not is_in_range:
            raise make_user_error(
                task.specification, f"An answer of {task.name} must be the whole memory: M values below M."
            )
        if not (step_count := count_training_steps(task, cell_count)):
            raise make_user_error(
                task.step_limit,
                f"The `step_limit` of {task.name} is 0 for {cell_count} cells. It must be at least 1.",
            )
        return Example(_build_episode(case.problem, step_count), _encode_memory(case.answer))

    def answer(self, task: Task, problem: Word, emitted: np.ndarray, memory: ComputerState) -> Word:
        values = np.asarray(memory.memory[: len(problem)])
        return tuple((values.argmax(axis=-1) if values.ndim == 2 else values).tolist())

    def rounded(self) -> Self:
        return eqx.tree_at(lambda machine: machine.processor, self, RoundedComputer(self.board))

    def hint_kinds(self) -> Mapping[str, HintKind]:
        kinds = {
            "single-hint": OneHint,
            "corner": Corners,
            "single-step": OneStep,
            "full": HintKind,
            "imitation": TeacherForcing,
        }
        return {name: kind(("wires", "halt")) for name, kind in kinds.items()}

    def demonstrate(self, task: Task, teacher: Teacher, problem: Word) -> Demonstration:
        steps, answer = run_nram_teacher(self.board, task, teacher, problem)
        result = build_demonstration(steps, answer)
        if self.settings.last_corner == "halting":
            return result
        if steps[-1].circuit == build_idle_halt_circuit(self.board):
            return result._replace(corners=result.corners | (np.arange(len(steps)) == len(steps) - 2))
        return result

    def check_learnable(self, demonstrations: Iterable[Demonstration]) -> None:
        if not self.controller.state_size:
            check_function_of_flags(demonstrations)

    @classmethod
    def settings_for(cls, hints: Sequence[tuple[str, Json]]) -> dict[str, SettingValue]:
        # Go below the default only if the hints are complete circuits, since those mention every register.
        register_count = count_required_registers(hints)
        required_channels = {"WRITE.a", "WRITE.b", "halt", "r0", *(f"r{i}" for i in range(register_count))}
        is_complete = required_channels <= {channel for channel, _ in hints}
        return {"registers": register_count if is_complete else max(register_count, NRAMSettings().registers)}

    def hint_format(self) -> HintFormat:
        return WireHintFormat(self.channels(), self.board)

    # The following methods use lazy imports, since Numba, Matplotlib and Z3 are slow to load.

    def cpu_fusion(self) -> type | None:
        return FusedNRAM if type(self) is NRAM else None

    def draw(self, task: Task, problem: Word, title: str, teacher: Teacher | None = None) -> Picture:
        if teacher is None:
            return draw_model_run(self, self.board, task, problem, title)
        return draw_teacher_run(self.board, task, teacher, problem, title)

    def extract(self, task: Task, samples: Iterable[Word]) -> str:
        if self.controller.state_size:
            raise UserError(
                f"The {self.settings.controller} controller has a continuous state, so its circuits cannot "
                "be extracted as a finite table. Train with --set controller=feedforward."
            )
        limit = self.default_step_limit(task)
        return render_program(task.name, self.board, extract_rules(self, self.board), limit, samples)

    def prove(self, task: Task, passed: Evidence) -> ProofAttempt:
        if NRAM not in task.proofs:
            reason = "the task gives no invariant"
        elif self.controller.state_size:
            reason = "the controller has a state, so it has no finite table of circuits"
        elif has_override(self, NRAM, "rounded", "episode", "conclude", "answer", "solver"):
            reason = "this subclass runs in its own way, which the prover does not know"
        else:
            return prove_nram(self, self.board, task, task.proofs[NRAM], passed)
        return ProofAttempt("checked", reason)


def compute_halting_distribution(
    logits: Float[Array, " steps"], step_mask: Bool[Array, " steps"]
) -> Float[Array, " steps"]:
    """Return the probability of halting at each step t: fₜ Π(1 - fᵢ) over i < t, with f = sigmoid(`logits`).

    `step_mask` is false on padding. The last step before the padding takes the remaining probability.
    """
    continue_log_probs = jax.nn.log_sigmoid(-logits)
    survival_probabilities = jnp.exp(jnp.pad(jnp.cumsum(continue_log_probs)[:-1], (1, 0)))
    is_last = jnp.arange(len(step_mask)) == jnp.sum(step_mask) - 1
    return step_mask * survival_probabilities * jnp.where(is_last, 1, jax.nn.sigmoid(logits))


def _build_episode(problem: Word, step_count: int) -> Episode:
    if len(problem) < MIN_CELL_COUNT:
        raise UserError(
            f"A memory needs {MIN_CELL_COUNT} cells to hold the constant 2, but this one has {len(problem)}. "
            "Append zeros."
        )
    return Episode(np.zeros(step_count, bool), np.array(step_count, np.int32), _encode_memory(problem))


def _encode_memory(memory: Word) -> PaddedMemory:
    return PaddedMemory(np.array(memory, np.int32), np.array(len(memory), np.int32))
