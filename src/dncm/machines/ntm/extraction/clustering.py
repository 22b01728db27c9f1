"""Extracting a table from a continuous NTM, by clustering the cells and the states of its runs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree, Shaped
from scipy.cluster import hierarchy, vq

from dncm.automata.rules import Rules
from dncm.core.errors import UserError
from dncm.core.execution import create_initial_state
from dncm.core.machine import Episode
from dncm.core.padding import pad_to_power_of_two, stack_padded
from dncm.core.sequence import SequenceMachine
from dncm.core.symbols import Word
from dncm.core.task import Task
from dncm.core.timeline import Timeline, TimelineInputs, evaluate_step_limit
from dncm.machines.ntm.discrete.table import RuleTable
from dncm.machines.ntm.extraction.model_table import (
    ModelTable,
    build_model_table,
    describe_problems,
    sample_longer_problems,
)
from dncm.machines.ntm.steps import Action, Observation
from dncm.machines.ntm.tape import TapeLayout

_CLUSTER_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_MAX_SAMPLES = 400
_MAX_POINTS = 2000  # that are clustered
_MAX_STEPS = 2048


class _RecordedSteps(NamedTuple):
    """The steps of the model's runs, concatenated."""

    token_ids: Int[np.ndarray, " steps"]
    state: Float[np.ndarray, "steps 2 state"]  # before and after
    read: Float[np.ndarray, "steps pairs width"]
    written: Float[np.ndarray, "steps 2 pairs width"]  # the cells under the write heads, before and after
    moves: Int[np.ndarray, "steps heads"]
    emitted: Int[np.ndarray, " steps"]


def extract_continuous_table(
    machine: SequenceMachine, layout: TapeLayout, task: Task, samples: Iterable[Word]
) -> ModelTable:
    """Return the table with the fewest clusters among those that agree most often with `machine`.

    `machine` is a rounded NTM. The answers are compared on `samples` and on longer problems.
    """
    if layout.content or task.inputs.bits or task.outputs.bits:
        raise UserError(
            "An NTM that addresses by content, or whose symbols are vectors of bits, is no small table. "
            "Look at its runs with `show`."
        )
    problems = list(dict.fromkeys(samples))
    problems = problems[:: 1 + len(problems) // _MAX_SAMPLES] + sample_longer_problems(task)
    problems = [problem for problem in problems if len(problem) < _MAX_STEPS // 4] or problems[:1]
    steps, answers = _record_steps(machine, layout.pair_count, task, problems)
    states, cells = (list(_iterate_clusterings(points)) for points in (steps.state, _stack_cells(steps)))
    best: tuple[int, Rules] = -1, {}
    for state, cell in sorted(product(states, cells), key=lambda pair: (pair[0].max() + 1) * pair[1].max()):
        rules = _vote_on_rules(layout.timeline, steps, state, cell)
        table = RuleTable(task, layout, rules.get)
        error_count = 0
        for problem, answer in zip(problems, answers, strict=True):
            error_count += table.run_problem(problem, _compute_step_limit(task, problem))[0] != answer
            if len(problems) - error_count <= best[0]:
                break
        else:
            best = len(problems) - error_count, rules
            if not error_count:
                break
    agreed_count, rules = best
    agreed_text = "all" if agreed_count == len(problems) else f"{agreed_count:,}"
    warning = (
        "The model's cells and state are real numbers, which were clustered. The table gives the rounded "
        f"model's answer on {agreed_text} of the {describe_problems(problems)} that "
        "it was fitted to. What holds for the table need not hold for the model."
    )
    model_table = build_model_table(task, layout, rules, rules, warning)
    if agreed_count == len(problems):
        return model_table
    return model_table._replace(
        disagreement=f"agrees with the model on only {agreed_count:,} of {describe_problems(problems)}"
    )


def _compute_step_limit(task: Task, problem: Word) -> int:
    return min(evaluate_step_limit(task, len(problem)), max(_MAX_STEPS, 6 * len(problem)))


def _record_steps(
    machine: SequenceMachine, pair_count: int, task: Task, problems: Sequence[Word]
) -> tuple[_RecordedSteps, list[Word | None]]:
    """Run `machine` on `problems`. Return its steps, and each answer or None if the run did not halt."""
    episodes = stack_padded(
        [machine.episode(task, problem, _compute_step_limit(task, problem)) for problem in problems]
    )
    runs = jax.tree.map(
        np.asarray, _scan_episodes(machine, pair_count, pad_to_power_of_two(episodes, axis=1))
    )
    ends = runs.emitted == machine.timeline.end
    is_taken = (np.cumsum(ends, axis=1) - ends == 0) & (np.arange(ends.shape[1]) < episodes.steps[:, None])
    answers = [
        machine.timeline.answer(task, problem, emitted[taken]) if ended[taken].any() else None
        for problem, emitted, taken, ended in zip(problems, runs.emitted, is_taken, ends, strict=True)
    ]
    return jax.tree.map(lambda array: array[is_taken], runs), answers


@eqx.filter_jit
def _scan_episodes(machine: SequenceMachine, pair_count: int, episodes: Episode) -> PyTree:
    """Return `_RecordedSteps` of JAX arrays, with an additional first axis over `episodes`."""

    def take_step(carry: PyTree, shown: TimelineInputs) -> tuple[PyTree, PyTree]:
        feedback, state, memory = carry
        command, next_state, output = machine.control(feedback, state, shown)
        read, next_memory = machine.processor(command, memory)
        writers = next_memory.heads[pair_count:]
        token_id = machine.timeline.conclude(output, shown)[0]
        record: PyTree = (
            shown.sign,
            jnp.stack([state, next_state]),
            feedback.reshape(pair_count, -1),
            jnp.stack([memory.tape[writers], next_memory.tape[writers]]),
            jnp.argmax(command.moves, axis=-1),
            jnp.where(shown.answering, token_id, machine.timeline.wait),
        )
        return (read, next_state, next_memory), _RecordedSteps(*record)

    return jax.lax.map(
        lambda episode: jax.lax.scan(
            take_step, tuple(create_initial_state(machine, episode)), episode.inputs
        )[1],
        episodes,
    )


def _stack_cells(steps: _RecordedSteps) -> Float[np.ndarray, "steps 3 pairs width"]:
    return np.concatenate([steps.read[:, None], steps.written], axis=1)


def _iterate_clusterings(points: Float[np.ndarray, "*shape width"]) -> Iterator[Int[np.ndarray, "*shape"]]:
    """Yield each point's cluster, for each of `_CLUSTER_COUNTS` (Ward 1963). Zero vectors are cluster 0."""
    is_nonzero = points.any(axis=-1)
    nonzero_points = points[is_nonzero]
    # Deduplicate, so that rare points count equally: the step after the delimiter occurs once per run.
    distinct = (
        np.unique(nonzero_points[:: 1 + len(nonzero_points) // (50 * _MAX_POINTS)].round(1), axis=0)
        if len(nonzero_points)
        else nonzero_points
    )
    distinct = np.random.default_rng(0).permutation(distinct)[:_MAX_POINTS]
    if len(distinct) < 2:
        yield is_nonzero.astype(int)
        return
    tree = hierarchy.ward(distinct)
    for count in (count for count in _CLUSTER_COUNTS if count <= len(distinct)):
        members = hierarchy.fcluster(tree, count, "maxclust")
        centres = np.array([distinct[members == number].mean(axis=0) for number in np.unique(members)])
        labels = np.zeros(is_nonzero.shape, int)
        labels[is_nonzero] = 1 + vq.vq(nonzero_points, centres)[0]
        yield labels


def _vote_on_rules(
    timeline: Timeline,
    steps: _RecordedSteps,
    states: Int[np.ndarray, "steps 2"],
    cells: Int[np.ndarray, "steps 3 pairs"],
) -> Rules:
    """Return rules in which each part is the majority among the steps with that key.

    `states` and `cells` hold the clusters of `steps.state` and of `_stack_cells(steps)`.
    """
    read, before, after = np.moveaxis(cells, 1, 0)
    columns = np.column_stack([states[:, 0], steps.token_ids, read])
    keys = np.ravel_multi_index(tuple(columns.T), tuple(columns.max(axis=0) + 1))
    _, first_steps, rows = np.unique(keys, return_index=True, return_inverse=True)

    def count_votes(
        options: Int[np.ndarray, " steps"], weights: Shaped[np.ndarray, " steps"] | None = None
    ) -> Shaped[np.ndarray, "keys options"]:
        count = options.max() + 1
        return np.bincount(rows * count + options, weights, len(first_steps) * count).reshape(
            len(first_steps), count
        )

    stored = []
    for old, new in zip(before.T, after.T, strict=True):
        vote_counts = count_votes(new)
        vote_counts[:, 0] = count_votes(0 * new, old == new)[
            :, 0
        ]  # each step that changed nothing votes for no store
        stored.append(vote_counts.argmax(axis=1))
    moves = np.column_stack([count_votes(head).argmax(axis=1) for head in steps.moves.T]).tolist()
    # Outputs before the answer is due decide only at keys that have no other votes.
    weights = np.where((steps.emitted == timeline.wait) & (not timeline.waits), 1e-9, 1)
    emitted = count_votes(steps.emitted, weights).argmax(axis=1)
    next_states = count_votes(states[:, 1]).argmax(axis=1)

    def name_clusters(clusters: Iterable[int]) -> tuple[str | None, ...]:
        return tuple(f"c{cluster}" if cluster else None for cluster in clusters)

    return {
        (((), state), Observation(token_id, name_clusters(values))): (
            Action(tuple(moves[row]), name_clusters(head[row] for head in stored), int(emitted[row])),
            ((), int(next_states[row])),
        )
        for row, (state, token_id, *values) in enumerate(columns[first_steps].tolist())
    }
