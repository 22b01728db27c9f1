"""Pools of calls to train on, built from the teacher's traces and reweighted in favour of rare calls."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from dncm.core.errors import DidNotHalt, brief
from dncm.core.machine import Episode, Example
from dncm.core.protocols import Pool
from dncm.core.subtrace import Subtrace
from dncm.core.task import Case, Task, check_teacher
from dncm.machines.npi.calls import ARGUMENT_COUNT, RETURN, Arguments, Decision, Observation
from dncm.machines.npi.continuous.encoders import EncodedObservation, compute_edge_maps, mask_random_patches
from dncm.machines.npi.continuous.hidden import HiddenFields
from dncm.machines.npi.continuous.step import ONLY_RETURN, CallInput, NPIModel, encode_decision
from dncm.machines.npi.environment import Environment
from dncm.machines.npi.interpreter import FinishedCall, Interpreter, iterate_finished_calls
from dncm.machines.npi.reference import TeacherPolicy, get_program_function
from dncm.machines.npi.task import ProgramTask, list_program_tasks
from dncm.machines.npi.verification.teacher_policy import UnboundedError
from dncm.machines.npi.verification.unconstrained import UnconstrainedCalls, is_unconstrained
from dncm.runtime.user_code import make_user_error


class TracedCall(NamedTuple):
    """One training example: a call of the program in `slot`, with each step's observation and decision."""

    slot: int
    arguments: Arguments
    history: tuple[Observation, ...]
    decisions: tuple[Decision, ...]


type ProofPath = tuple[int, TracedCall]  # the index of a member task, and a call that its proof compares


class ViewTable:
    """The edge maps and pose of each distinct view in `calls`, and the weight of hints on the pose."""

    def __init__(self, calls: Sequence[TracedCall], pose_hints: float) -> None:
        views = sorted(
            {observation[-1] for call in calls for observation in call.history}
        )  # groups views by object
        self.rows = {view: row for row, view in enumerate(views)}
        self.pose_hints = pose_hints
        self.poses = np.array([view.pose for view in views])
        template = compute_edge_maps(views[0].pixels)
        self.edges = np.fromiter(
            (compute_edge_maps(view.pixels) for view in views), (template.dtype, template.shape), len(views)
        )


class CallTable:
    """Calls as padded arrays. An instance is a `Pool.take`: it maps row indices to examples and hints."""

    def __init__(
        self,
        calls: Sequence[TracedCall],
        environment: type[Environment],
        program_names: Sequence[str],
        view_table: ViewTable | None,
    ) -> None:
        self._environment = environment.name
        self._view_table = view_table
        self._calls = np.array([(call.slot, *call.arguments) for call in calls], np.int32)
        self._steps = np.array([len(call.history) for call in calls], np.int32)
        self._live = np.arange(self._steps.max())[None, :] < self._steps[:, None]
        encode_cached = cache(lambda decision: encode_decision(decision, program_names))
        field_count = len(environment.fields)
        self._decisions = self._pad_steps(
            [encode_cached(decision) for call in calls for decision in call.decisions]
        )
        observations = [observation for call in calls for observation in call.history]
        self._fields = self._pad_steps([observation[:field_count] for observation in observations])
        if view_table:
            self._views = self._pad_steps([view_table.rows[observation[-1]] for observation in observations])

    def _pad_steps(self, step_values: Sequence[object]) -> Int[np.ndarray, "calls steps ..."]:
        """Scatter `step_values`, which has an item for each step of each call, into a zero-padded array."""
        values = np.array(step_values, np.int32)
        padded = np.zeros((*self._live.shape, *values.shape[1:]), np.int32)
        padded[self._live] = values
        return padded

    def __call__(self, rows: Int[np.ndarray, " rows"], rng: np.random.Generator) -> tuple[Example, Subtrace]:
        live = self._live[rows]
        decisions = self._decisions[rows]
        calls = np.repeat(self._calls[rows, None], live.shape[1], axis=1)
        edge_maps = None
        if table := self._view_table:
            mask_random_patches(edge_maps := table.edges[self._views[rows]], rng)
        encoded_observation = EncodedObservation(self._fields[rows], edge_maps)
        call_input = CallInput(calls[..., 0], calls[..., 1:], {self._environment: encoded_observation})
        example = Example(Episode(call_input, self._steps[rows], None), decisions)

        steps = np.broadcast_to(np.arange(live.shape[1]), live.shape)
        is_call = live & (decisions[..., 0] != ONLY_RETURN)
        hints = {
            "return": (steps, decisions[..., 0], live),
            "program": (steps, decisions[..., 1], is_call),
            "arguments": _build_positional_hints(steps, decisions[..., 2:], is_call),
        }
        if table:
            hints["pose"] = _build_positional_hints(
                steps, table.poses[self._views[rows]], table.pose_hints * live
            )
        return example, Subtrace.of(**hints)


def _build_positional_hints(
    steps: Int[np.ndarray, "rows steps"],
    values: Int[np.ndarray, "rows steps positions"],
    weights: Shaped[np.ndarray, "rows steps"],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the steps, [position, value] pairs and weights of hints on a `ChoiceAt` channel."""
    row_count, _, position_count = values.shape
    pairs = np.stack(np.broadcast_arrays(np.arange(position_count), values), axis=-1).reshape(
        row_count, -1, 2
    )
    return np.repeat(steps, position_count, axis=1), pairs, np.repeat(weights, position_count, axis=1)


_MAX_SHORT_STEPS = 6  # longer calls get a pool of their own, so that the rest are not padded to their length
_SYNTHETIC_FRACTION = 0.4
_CALLS_PER_SYNTHETIC_PROGRAM = 400
_TRACED_FRACTION = 0.25  # of a batch with proof paths: it is sampled as if there were none


def build_balanced_pools(
    npi: NPIModel,
    task: Task,
    teacher_name: str,
    generate_cases: Callable[[Task, int], Iterable[Case]],
    rng: np.random.Generator,
    paths: Sequence[ProofPath] = (),
) -> tuple[list[Pool], int]:
    """Return the training pools, and the number of `paths` that were added because no trace contains them.

    Every member task gets an equal fraction of a batch. Synthetic programs (`npi.drills`) use the first
    environment that has a two-valued field.

    Args:
        npi: The model to train.
        task: A `ProgramTask`, or a `Multitask` of those.
        teacher_name: The teacher whose runs are traced.
        generate_cases: Maps a task and a default count to the cases to trace.
        rng: The source of the synthetic programs.
        paths: Calls to include in addition to the traced ones.
    """
    program_names = npi.names
    synthetic_count = 0 if npi.extension else len(npi.drills)
    members = list_program_tasks(task)
    pools = []
    added_path_count = 0
    synthetic_member = next(
        (member for member in members if 2 in member.environment.fields.values()), members[0]
    )
    for member_index, member in enumerate(members):
        policy = TeacherPolicy(member.teachers_of(type(npi))[teacher_name], member.environment, program_names)
        training_task = member.practice()
        traced_calls = trace_calls(
            training_task, policy, generate_cases(training_task, member.examples), program_names
        )
        hidden = HiddenFields(npi.hidden, member.environment)
        calls = _mask_calls(traced_calls, hidden, program_names) if npi.hidden else list(traced_calls)
        probabilities = compute_balanced_probabilities(calls)
        traced_set = set(calls) if paths else ()
        if member_paths := [call for path_member_index, call in paths if path_member_index == member_index]:
            extra_calls = [call for call in member_paths if call not in traced_set]
            calls = calls + extra_calls
            added_path_count = added_path_count + len(extra_calls)
            # With fields hidden, most programs have few calls. So sample mostly by outcome.
            probabilities = _TRACED_FRACTION * np.pad(probabilities, (0, len(extra_calls))) + (
                1 - _TRACED_FRACTION
            ) * _compute_outcome_probabilities(calls)
        if (
            synthetic_count
            and member is synthetic_member
            and any(step.call for call in calls for step in call.decisions)
        ):
            extra_calls = list(
                _generate_synthetic_calls(
                    traced_calls,
                    member.environment,
                    range(len(program_names), len(program_names) + synthetic_count),
                    rng,
                )
            )
            calls += extra_calls
            probabilities = np.concatenate(
                [
                    (1 - _SYNTHETIC_FRACTION) * probabilities,
                    _SYNTHETIC_FRACTION * compute_balanced_probabilities(extra_calls),
                ]
            )
        view_table = ViewTable(calls, npi.pose_hints) if member.environment.picture_side else None
        max_short_steps = 1 if view_table else _MAX_SHORT_STEPS  # an image costs as much as many steps
        is_short = np.array([len(call.history) <= max_short_steps for call in calls])
        for rows in map(np.flatnonzero, (is_short, ~is_short)):
            if len(rows):
                take = CallTable([calls[row] for row in rows], member.environment, program_names, view_table)
                pools.append(Pool(probabilities[rows] / len(members), take))
    return pools, added_path_count


def _mask_calls(
    calls: Iterable[TracedCall], hidden: HiddenFields, program_names: Sequence[str]
) -> list[TracedCall]:
    """Return `calls` with 0 in the hidden fields, without the duplicates that this creates."""

    def mask_call(call: TracedCall) -> TracedCall:
        history = (
            hidden.apply_mask(program_names[call.slot], step, observation)
            for step, observation in enumerate(call.history)
        )
        return call._replace(history=tuple(history))

    return list(dict.fromkeys(map(mask_call, calls)))


def iterate_proof_paths(npi: NPIModel, task: Task, teacher_name: str) -> Iterator[ProofPath]:
    """Yield the calls that the prover compares in the member tasks with unconstrained environments."""
    for member_index, member in enumerate(list_program_tasks(task)):
        if not is_unconstrained(member):
            continue
        hidden = HiddenFields(npi.hidden, member.environment)
        try:
            unconstrained = UnconstrainedCalls(
                member, member.teachers_of(type(npi))[teacher_name], npi.names, hidden.get_visible_fields
            )
        except UnboundedError:
            continue
        calls = _select_task_calls(member, iterate_finished_calls(unconstrained.roots.values()), npi.names)
        yield from ((member_index, call) for call in _mask_calls(calls, hidden, npi.names))


def trace_calls(
    task: ProgramTask, policy: TeacherPolicy, cases: Iterable[Case], program_names: Sequence[str]
) -> list[TracedCall]:
    """Run the teacher on `cases`, and return the distinct calls of the programs in `task.slots`.

    Raises `UserError` if the teacher exceeds the step limit or gives a wrong answer.
    """
    interpreter = Interpreter(task, policy)
    teacher = get_program_function(policy.teacher, task.slots[0])
    wrong_answers = []
    for case in cases:
        try:
            if (answer := interpreter(case.problem)) != case.answer:
                wrong_answers.append((case, answer))
        except DidNotHalt as error:
            raise make_user_error(
                teacher,
                f"The teacher of {task.name} passes its step limit on {brief(case.problem)}. {error} "
                "Let it return sooner, or give the task a larger `step_limit`.",
            ) from None
    if wrong_answers:
        check_teacher(task, teacher, *min(wrong_answers, key=lambda pair: len(pair[0].problem)))
    return _select_task_calls(task, interpreter.iterate_finished_calls(), program_names)


def _select_task_calls(
    task: ProgramTask, calls: Iterable[FinishedCall], program_names: Sequence[str]
) -> list[TracedCall]:
    """Return the `calls` of the programs in `task.slots`, as training examples."""
    return [
        TracedCall(program_names.index(call.program), call.arguments, history, decisions)
        for call, history, decisions in calls
        if call.program in task.slots
    ]


def compute_balanced_probabilities(calls: Sequence[TracedCall]) -> Float[np.ndarray, " calls"]:
    """Return sampling probabilities: uniform over programs, then decisions, then first observations."""
    paths = [
        (slot, (arguments, decisions), history[0], row)
        for row, (slot, arguments, history, decisions) in enumerate(calls)
    ]
    probabilities = np.ones(len(calls))
    for level in range(4):
        branches = Counter(branch[:-1] for branch in {path[: level + 1] for path in paths})
        probabilities /= [branches[path[:level]] for path in paths]
    return probabilities


def _compute_outcome_probabilities(calls: Sequence[TracedCall]) -> Float[np.ndarray, " calls"]:
    """Return sampling probabilities that are uniform over (program, arguments, decisions) triples."""
    outcomes = [(call.slot, call.arguments, call.decisions) for call in calls]
    counts = Counter(outcomes)
    probabilities = 1 / np.array([counts[outcome] for outcome in outcomes])
    return probabilities / probabilities.sum()


def _generate_synthetic_calls(
    calls: Sequence[TracedCall], environment: type[Environment], slots: range, rng: np.random.Generator
) -> Iterator[TracedCall]:
    """Yield calls of one random program for each of the `slots`.

    A core that is trained on many programs can learn a new one through its embedding alone. Each program
    makes one to three calls that occur in `calls`, unless a two-valued field makes it return at once.
    """
    callees = sorted({decision.call for call in calls for decision in call.decisions if decision.call})
    observations = list(dict.fromkeys(observation for call in calls for observation in call.history))
    flags = [index for index, values in enumerate(environment.fields.values()) if values == 2]
    for slot in slots:
        length = rng.integers(1, 4)
        ends_in_tail_call = rng.random() < 0.7
        body = [Decision(callees[index], False) for index in rng.integers(len(callees), size=length)]
        body = [*body[:-1], body[-1]._replace(returns=True)] if ends_in_tail_call else [*body, RETURN]
        flag, stop_value = (rng.choice(flags), rng.integers(2)) if flags and rng.random() < 0.5 else (0, None)
        for rows in rng.integers(len(observations), size=(_CALLS_PER_SYNTHETIC_PROGRAM, len(body))).tolist():
            decisions = (RETURN,) if observations[rows[0]][flag] == stop_value else tuple(body)
            history = tuple(observations[row] for row in rows[: len(decisions)])
            yield TracedCall(slot, (0,) * ARGUMENT_COUNT, history, decisions)
