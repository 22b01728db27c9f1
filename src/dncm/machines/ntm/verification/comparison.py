"""Comparing a model with its teacher's table, and writing the result as a certificate."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import NamedTuple, cast

from dncm.automata.check_certificate import FORMAT
from dncm.automata.product import Difference, Product
from dncm.automata.rules import INITIAL_STATE, ControllerState, Rule, TransitionKey
from dncm.automata.table import Numbering
from dncm.core.types import Json
from dncm.machines.ntm.steps import Action, Observation
from dncm.machines.ntm.tape import TapeLayout
from dncm.machines.ntm.verification.paths import Outcome, TapeContents, explore_paths
from dncm.machines.ntm.verification.teacher_table import MAX_KEYS, TeacherTable
from dncm.teachers.states import StateLimitError

type StatePair = tuple[int, ControllerState]  # the teacher's, then the model's
type ValuePair = tuple[Hashable, Hashable]  # the same for one cell


class Comparison(NamedTuple):
    """The result of `compare_with_teacher`.

    Attributes:
        differences: The paths of the teacher's observations at whose last step the model's action differs.
        agreed: The model's rules whose actions are equivalent to the teacher's.
        excluded: The teacher's keys that were reached, and at which it fails.
        relation: The pairs of states that were reached, with the pairs of values that a cell may hold there.
    """

    differences: list[Difference[Observation, Action]]
    agreed: dict[TransitionKey, Rule]
    excluded: list[tuple[int, Observation]]
    relation: TapeContents[StatePair]


def compare_with_teacher(teacher: TeacherTable, get_rule: Callable[[TransitionKey], Rule]) -> Comparison:
    """Explore the product of `teacher` and a model. A cell holds a `ValuePair`, or None if it is blank.

    Raises:
        StateLimitError: The product is too large, and its explored part has no difference.
    """
    layout = teacher.layout
    product = Product[ControllerState, Observation, Action](
        teacher,
        get_rule,
        INITIAL_STATE,
        are_equivalent=partial(_are_equivalent, layout),
        is_final=lambda action: action.token_id == layout.timeline.end,
    )

    def take_step(states: StatePair, observation: Observation) -> Outcome[StatePair]:
        value_pairs = [(None, None) if pair is None else cast(ValuePair, pair) for pair in observation.values]
        teacher_observation, model_observation = (
            Observation(observation.token_id, values) for values in zip(*value_pairs, strict=True)
        )
        if (step := product.take_step(states, teacher_observation, model_observation)) is None:
            return None
        stored = zip(step.expected.stored, step.actual.stored, strict=True)
        return step.next_states, [pair for pair in stored if pair[0] is not None]

    relation: TapeContents[StatePair] = {}
    try:
        relation = explore_paths(layout, product.initial_states, take_step, 4 * MAX_KEYS)
    except StateLimitError:
        if not product.differences:
            raise
    return Comparison(list(product.differences.values()), product.agreed, list(product.excluded), relation)


def _are_equivalent(layout: TapeLayout, expected: Action, actual: Action) -> bool:
    """Return whether two actions match. Their stored values may differ. At the end only the token counts."""
    store_masks = [[value is None for value in action.stored] for action in (expected, actual)]
    has_same_effect = expected.moves == actual.moves and store_masks[0] == store_masks[1]
    return expected.token_id == actual.token_id and (
        has_same_effect or actual.token_id == layout.timeline.end
    )


def build_certificate(teacher: TeacherTable, comparison: Comparison) -> dict[str, Json]:
    """Return the data that `check_certificate` takes. Each side numbers its values from 1, and 0 is blank."""
    teacher_values = Numbering[Hashable]({None: 0})
    model_values = Numbering[Hashable]({None: 0})
    model_states = Numbering[ControllerState]({INITIAL_STATE: 0})

    def format_observation(observation: Observation, numbers: Numbering[Hashable]) -> list[Json]:
        return [observation.token_id, [numbers[value] for value in observation.values]]

    def format_action(action: Action, numbers: Numbering[Hashable]) -> list[Json]:
        return [list(action.moves), [numbers[value] for value in action.stored], action.token_id]

    teacher_rows = [
        [
            state,
            format_observation(observation, teacher_values),
            format_action(row.action, teacher_values),
            row.next_state,
        ]
        for (state, observation), row in teacher.rows.items()
    ]
    errors = [
        [state, format_observation(observation, teacher_values), cause]
        for (state, observation), cause in teacher.errors.items()
    ]
    model_rows = [
        [
            model_states[state],
            format_observation(observation, model_values),
            format_action(action, model_values),
            model_states[next_state],
        ]
        for (state, observation), (action, next_state) in comparison.agreed.items()
    ]
    relation = [
        [
            [teacher_state, model_states[model_state], is_reading],
            [
                [teacher_values[pair[0]], model_values[pair[1]]] if pair else [0, 0]
                for pair in cast(Iterable[ValuePair | None], cells)
            ],
        ]
        for ((teacher_state, model_state), is_reading), cells in comparison.relation.items()
    ]
    timeline = teacher.layout.timeline
    return {
        "format": FORMAT,
        "machine": "ntm",
        "head_pairs": teacher.layout.pair_count,
        "input_symbols": list(timeline.inputs.symbols),
        "output_symbols": list(timeline.outputs.symbols),
        "teacher": {
            "rows": teacher_rows,
            "errors": errors,
            "values": teacher.export_cell_values(list(teacher_values)),
        },
        "model": {"rows": model_rows, "errors": [], "values": list(model_values)},
        "relation": relation,
    }
