"""The NTM that imitation trains. Its cells and its state are one-hot fields, so it is a finite table."""

import json
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, ClassVar, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from dncm.automata.rules import Rule, Rules, TracedProblem, TransitionKey
from dncm.automata.state_merging import ImitationError
from dncm.core.channels import Channel
from dncm.core.controllers import Controller, FeedForward, create_linear_layer
from dncm.core.fields import (
    ABSENT,
    FieldPredictor,
    Option,
    compute_min_margin,
    decode_value,
    make_logits_function,
    round_up_size,
)
from dncm.core.hints import IMITATION, HintKind
from dncm.core.protocols import Evidence, ProofAttempt
from dncm.core.settings import MachineSettings
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, Teacher
from dncm.core.timeline import Timeline, TimelineInputs
from dncm.core.types import Json, SettingValue
from dncm.machines.imitable import ParsedHints
from dncm.machines.ntm.continuous.machine import NTM, NTMSettings
from dncm.machines.ntm.continuous.processor import Command, RoundedTape, SoftTape
from dncm.machines.ntm.discrete import trace_format
from dncm.machines.ntm.discrete.refinement import CounterexampleRefinement
from dncm.machines.ntm.discrete.table import RuleTable
from dncm.machines.ntm.discrete.traces import trace_in_cpython, trace_table
from dncm.machines.ntm.discrete.vocabulary import (
    CELL_FIELD,
    INFERRED_FIELD,
    Vocabulary,
    iterate_cell_options,
    iterate_state_options,
)
from dncm.machines.ntm.extraction.model_table import ModelTable, extract_discrete_table
from dncm.machines.ntm.hint_format import VARIABLES_CHANNEL
from dncm.machines.ntm.reference import ExactNTM, retry_with_more_heads
from dncm.machines.ntm.steps import Action, format_step_call, to_step_arguments
from dncm.machines.ntm.tape import MOVES, TapeLayout
from dncm.machines.ntm.verification import prover
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.teachers.frames import to_hashable
from dncm.teachers.values import UnsupportedError
from dncm.visualization.picture import Picture
lazy from dncm.machines.ntm.visualization import picture, recording

_SHARPNESS = 1.0


class RegisterController(Controller):
    """Tanh layers whose input includes the state. The machine computes the next state from their output."""

    body: FeedForward
    state_size: int = eqx.field(static=True)

    def __init__(self, body: FeedForward, state_size: int) -> None:
        self.body = body
        self.state_size = state_size

    def __call__(
        self, observation: Float[Array, " inputs"], state: Float[Array, " state"]
    ) -> tuple[Float[Array, " features"], Float[Array, " state"]]:
        inputs = jnp.concatenate([observation, state])
        return self.body(jnp.pad(inputs, (0, round_up_size(len(inputs)) - len(inputs))), state)


class DiscreteNTM(NTM):
    """An NTM that chooses its moves, stored values, output and next state, with a softmax for each field.

    When it is rounded, as it always is in imitation, it takes the argmax of each field. When it is soft, as
    for a baseline without hints, its cells and its state hold the probabilities. `Imitable` documents the
    methods for imitation.

    Args:
        vocabulary: The `vocabulary` of a machine that has been sized for its teacher.
    """

    training_defaults: ClassVar[Mapping[str, SettingValue]] = {
        "hints": IMITATION,
        "discrete": True,
        "controller": "feedforward",
        "width": 64,
        "steps": 25_000,
        "batch_size": 64,
        "learning_rate": 1e-2,
        "trace_choice": "smallest",
    }

    controller: RegisterController
    decoder: None  # type: ignore[assignment]
    code: Vocabulary = eqx.field(static=True)

    def __init__(
        self,
        task: Task,
        settings: NTMSettings,
        controller: type[Controller],
        *,
        key: PRNGKeyArray,
        vocabulary: str = "",
    ) -> None:
        arguments: Json = to_hashable(json.loads(vocabulary)) if vocabulary else (settings.heads,)
        self.code = code = Vocabulary(*arguments)
        self.settings = settings.model_copy(update={"heads": code.pair_count, "waits": True})
        self.timeline = Timeline(task.inputs, task.outputs, waits=True)
        self.tape_alphabet = task.inputs
        self.processor = SoftTape(code.pair_count, len(code.cell))
        self.decoder = None
        input_size = round_up_size(len(code.list_inputs(self.timeline)))
        output_size = round_up_size(len(code.list_outputs(self.timeline)))
        body, self.readout = _initialize_layers(
            input_size, output_size, MachineSettings(width=settings.width, depth=settings.depth), key
        )
        self.controller = RegisterController(body, len(code.state))

    @property
    def pair_count(self) -> int:
        return self.code.pair_count

    @property
    def uses_variables(self) -> bool:
        return self.settings.variables

    @property
    def vocabulary(self) -> str:
        """Its `code` as JSON, for a checkpoint."""
        return json.dumps(self.code)

    @property
    def predictor(self) -> FieldPredictor:
        outputs = self.code.list_outputs(self.timeline)
        field_ids = {field: index for index, (field, _) in enumerate(outputs)}
        fields = np.full(len(self.readout.weight), -1, np.int32)
        fields[: len(outputs)] = [field_ids[field] for field, _ in outputs]
        return FieldPredictor(self.controller.body, self.readout, cast(Array, fields))

    def with_predictor(self, predictor: FieldPredictor) -> Self:
        layers = predictor.controller, predictor.readout
        return eqx.tree_at(lambda machine: (machine.controller.body, machine.readout), self, layers)

    def control(
        self, feedback: Float[Array, " feedback"], state: Float[Array, " state"], shown: TimelineInputs
    ) -> tuple[Command, Float[Array, " state"], Float[Array, " output_size"]]:
        pair_count, cell, _ = self.code
        features, _ = self.controller(jnp.concatenate([self.timeline.embed(shown), feedback]), state)
        logits = self.readout(features)
        predictor = self.predictor
        is_rounded = isinstance(self.processor, RoundedTape)
        probabilities = (
            predictor.select_argmax(logits).astype(float)
            if is_rounded
            else jnp.exp(predictor.compute_log_probs(logits))
        )
        offsets = np.cumsum(
            [2 * pair_count * len(MOVES), self.timeline.output_size, pair_count * len(cell), len(state)]
        )
        moves, _, stored, state, _ = jnp.split(probabilities, offsets)
        stored = jax.vmap(partial(_mask_tuple_items, cell))(stored.reshape(pair_count, len(cell)))
        state = _mask_tuple_items(self.code.state, state)
        store_probabilities = stored @ np.array([field == CELL_FIELD for field, _ in cell], np.float32)
        erase = jnp.broadcast_to(store_probabilities[:, None], stored.shape)
        command = Command(
            moves.reshape(-1, len(MOVES)), jnp.full(2 * pair_count, _SHARPNESS), erase, stored, None
        )
        return command, state, logits[offsets[0] : offsets[1]]

    def channels(self) -> Mapping[str, Channel]:
        return {**super().channels(), "tape": Channel("memory", lambda memory: memory.tape)}

    def hint_kinds(self) -> Mapping[str, HintKind]:
        return {name: kind for name, kind in super().hint_kinds().items() if "tape" not in kind.channels}

    def rounded(self) -> Self:
        if isinstance(self.processor, RoundedTape):
            return self
        processor = RoundedTape(self.code.pair_count, len(self.code.cell))
        return eqx.tree_at(lambda machine: machine.processor, self, processor)

    def solver(self, task: Task) -> RuleTable | None:
        return self.make_model_runner(task) if isinstance(self.processor, RoundedTape) else None

    def draw(self, task: Task, problem: Word, title: str, teacher: Teacher | None = None) -> Picture:
        if teacher is None and isinstance(self.processor, RoundedTape):
            run = recording.record_rules(self.layout, task, self.make_rule_reader(), problem)
            return picture.TapePicture(title, run)
        tape_picture = cast(picture.TapePicture, super().draw(task, problem, title, teacher))
        return tape_picture if teacher else tape_picture.label_cell_options(CELL_FIELD, self.code.cell)

    # Imitation

    def compile_teacher(self, task: Task, teacher: Teacher) -> TeacherTable:
        try:
            return TeacherTable(self.layout, task, teacher)
        except UnsupportedError as error:
            raise ImitationError(f"The teacher cannot be compiled. {error}") from None

    def trace_teacher(
        self, task: Task, teacher: Teacher, problem: Word, pair_count: int, table: TeacherTable | None = None
    ) -> tuple[Word, TracedProblem, int]:
        """Run the compiled `table` if there is one and it succeeds, and otherwise `teacher` in CPython."""
        if table and (result := trace_table(table, task, problem, self.settings.variables)):
            return *result, table.layout.pair_count

        def trace_with_layout(layout: TapeLayout) -> tuple[Word, TracedProblem, int]:
            answer, trace = trace_in_cpython(layout, task, teacher, problem, self.settings.variables)
            return answer, trace, layout.pair_count

        return retry_with_more_heads(self.layout._replace(pair_count=pair_count), trace_with_layout)

    def format_trace_hints(self, task: Task, trace: TracedProblem, pair_count: int) -> list[dict[str, Json]]:
        return trace_format.format_hints(self.layout._replace(pair_count=pair_count), task, trace)

    def read_hint(self, channel: str, value: Json) -> Hashable:
        if channel == VARIABLES_CHANNEL and not self.settings.variables:
            return ()
        return trace_format.read_hint(self.layout, channel, value)

    def count_trace_steps(self, task: Task, case: Case, hints: ParsedHints) -> int:
        return len(trace_format.group_hints_by_step(self.layout, task, case, hints))

    def parse_trace(self, task: Task, case: Case, hints: ParsedHints) -> TracedProblem:
        return trace_format.parse_trace(self.layout, task, case, hints)

    def make_replay_teacher(self, trace: TracedProblem) -> Teacher:
        def replay_trace(machine: ExactNTM) -> None:
            for step in trace.transitions[:-1]:
                machine.step(**to_step_arguments(self.layout, cast(Action, step.action)))

        return replay_trace

    def format_action(self, action: Action) -> str:
        return format_step_call(self.layout._replace(pair_count=len(action.stored)), action)

    def extend_vocabulary(self, rules: Rules, pair_count: int) -> str:
        vocabulary = self.code if pair_count == self.code.pair_count else Vocabulary(pair_count)
        return json.dumps(vocabulary.cover_rules(rules))

    def inherit_weights(self, old: DiscreteNTM) -> Self:
        inputs, old_inputs = _match_options(*(each.code.list_inputs(each.timeline) for each in (self, old)))
        outputs, old_outputs = _match_options(
            *(each.code.list_outputs(each.timeline) for each in (self, old))
        )
        first, readout = jax.tree.map(np.array, (self.controller.body.layers[0], self.readout))
        old_first, old_readout = jax.tree.map(np.asarray, (old.controller.body.layers[0], old.readout))
        first.weight[:, inputs] = old_first.weight[:, old_inputs]
        first.bias[:] = old_first.bias
        readout.weight[outputs] = old_readout.weight[old_outputs]
        readout.bias[outputs] = old_readout.bias[old_outputs]
        layers = jax.device_put(((first, *old.controller.body.layers[1:]), readout))
        return eqx.tree_at(lambda machine: (machine.controller.body.layers, machine.readout), self, layers)

    def encode_rules(
        self, rules: Rules
    ) -> tuple[Bool[np.ndarray, "rules inputs"], Bool[np.ndarray, "rules outputs"]]:
        output_indices = {option: index for index, option in enumerate(self.code.list_outputs(self.timeline))}
        absent = {field: value for field, value in output_indices if value == ABSENT}
        targets = np.zeros((len(rules), len(self.readout.weight)), bool)
        for row, (action, state) in enumerate(rules.values()):
            chosen = (
                absent
                | {f"<move {head}>": move for head, move in enumerate(action.moves)}
                | {"<output>": action.token_id}
            )
            chosen |= dict(chain(iterate_cell_options(action.stored), iterate_state_options(state)))
            targets[row, [output_indices[option] for option in chosen.items()]] = True
        return np.array(list(map(self._make_encoder(), rules))), targets

    def _make_encoder(self) -> Callable[[TransitionKey], Bool[np.ndarray, " inputs"]]:
        """Return a function from a key to the network's inputs. It ignores options outside `code`."""
        input_indices = {option: index for index, option in enumerate(self.code.list_inputs(self.timeline))}

        def encode_key(key: TransitionKey) -> Bool[np.ndarray, " inputs"]:
            state, (token_id, values) = key
            inputs = np.zeros(round_up_size(len(input_indices)), bool)
            options = chain(
                [("<input>", token_id)], iterate_cell_options(values), iterate_state_options(state)
            )
            inputs[[input_indices[option] for option in options if option in input_indices]] = True
            return inputs

        return encode_key

    def make_model_runner(
        self, task: Task, covered_keys: Container[TransitionKey] | None = None
    ) -> RuleTable:
        return RuleTable(task, self.layout, self.make_rule_reader(), covered_keys)

    def make_rule_reader(self) -> Callable[[TransitionKey], Rule]:
        compute_logits = make_logits_function(self.predictor)
        encode_key = self._make_encoder()
        outputs = self.code.list_outputs(self.timeline)
        variable_names = sorted(
            {field for field, _ in self.code.state if "[" not in field} - {INFERRED_FIELD}
        )
        pair_count = self.code.pair_count

        @cache
        def get_rule(key: TransitionKey) -> Rule:
            # The argmax of each field comes last, so it stays in `chosen`. On a tie the first option wins,
            # as in `control`.
            order = np.argsort(-compute_logits(encode_key(key))[: len(outputs)], kind="stable")[::-1]
            chosen: dict[str, Any] = dict(map(outputs.__getitem__, order.tolist()))
            moves = tuple(chosen[f"<move {head}>"] for head in range(2 * pair_count))
            stored = tuple(decode_value(f"{head}{CELL_FIELD}", chosen) for head in range(pair_count))
            variables = tuple(
                (name, decode_value(name, chosen)) for name in variable_names if chosen[name] != ABSENT
            )
            return Action(moves, stored, chosen["<output>"]), (variables, chosen.get(INFERRED_FIELD) or 0)

        return get_rule

    def whole_table(self, task: Task, samples: Iterable[Word]) -> ModelTable:
        return extract_discrete_table(task, self.layout, self.make_rule_reader(), samples)

    def compute_min_margin(self, keys: Iterable[TransitionKey]) -> float:
        """Return the smallest gap between the two largest logits of any field, at any of `keys`."""
        return compute_min_margin(self.predictor, np.array(list(map(self._make_encoder(), keys))))

    def prove(self, task: Task, passed: Evidence) -> ProofAttempt:
        return prover.prove_equivalence(self, task, passed)

    def make_refinement(self, table: TeacherTable) -> CounterexampleRefinement:
        return CounterexampleRefinement(table)

    def make_rules_runner(self, task: Task, rules: Rules, pair_count: int) -> RuleTable:
        return RuleTable(task, self.layout._replace(pair_count=pair_count), rules.get)


def _match_options(new: Sequence[Option], old: Sequence[Option]) -> tuple[list[int], list[int]]:
    """Return the indices in `new` and in `old` of the options that both have."""
    old_indices = {option: index for index, option in enumerate(old)}
    new_indices = [index for index, option in enumerate(new) if option in old_indices]
    return new_indices, [old_indices[new[index]] for index in new_indices]


def _mask_tuple_items(
    options: Sequence[Option], probabilities: Float[Array, " options"]
) -> Float[Array, " options"]:
    """Multiply the probabilities of each tuple item by the probability that its tuple contains it."""
    for depth in range(1, 1 + max((field.count("[") for field, _ in options), default=0)):
        is_item = np.array([field.count("[") == depth for field, _ in options])
        contains = np.array(
            [[_contains_item(outer, field) for outer in options] for field, _ in options], np.float32
        )
        probabilities *= jnp.where(is_item, contains @ probabilities, 1)
    return probabilities


def _contains_item(option: Option, item: str) -> bool:
    """Return whether `option` is a tuple that is long enough to have the field `item`."""
    (field, value) = option
    (outer, _, index) = item.rpartition("[")
    return field == outer and isinstance(value, tuple) and value[0] > int(index[:-1])


@partial(jax.jit, static_argnums=(0, 1, 2))
def _initialize_layers(
    input_size: int, output_size: int, shape: MachineSettings, key: PRNGKeyArray
) -> tuple[FeedForward, eqx.nn.Linear]:
    """Return the hidden layers and the readout, with initial weights.

    Few inputs are 1 at a time, so the first layer is scaled as for 11 inputs. The readout is scaled down, so
    that an option which is never trained gets no large logit.
    """
    body_key, readout_key = jax.random.split(key)
    body = FeedForward(input_size, shape, key=body_key)
    readout = create_linear_layer(shape.width, output_size, key=readout_key)
    body = eqx.tree_at(
        lambda layers: layers.layers[0].weight, body, body.layers[0].weight * (input_size / 11) ** 0.5
    )
    return body, eqx.tree_at(lambda layer: layer.weight, readout, readout.weight / 10)
