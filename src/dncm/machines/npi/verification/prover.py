"""Proving that a model decides as its teacher does on every observation sequence that a call can reach."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dncm.automata.check_certificate import check_certificate
from dncm.core.errors import DidNotHalt, UserError, format_ranges
from dncm.core.large_problems import Coverage, get_step_budget, iterate_large_problems
from dncm.core.protocols import MIN_RELIABLE_MARGIN, Evidence, ProofAttempt
from dncm.core.task import Teacher
from dncm.machines.npi.calls import Decision, Observation
from dncm.machines.npi.continuous.hidden import HiddenFields
from dncm.machines.npi.continuous.step import (
    NPIModel,
    compute_logit_margin,
    compute_step,
    decode_decision,
    encode_decision,
)
from dncm.machines.npi.environment import Environment, Outlined
from dncm.machines.npi.interpreter import DecisionNode, Interpreter
from dncm.machines.npi.reference import TeacherPolicy
from dncm.machines.npi.task import ProgramTask
from dncm.machines.npi.verification.certificate import build_certificate
from dncm.machines.npi.verification.reachable import (
    OutlineGraph,
    TeacherRunner,
    check_outlines,
    explore_calls,
    replay_cases,
)
from dncm.machines.npi.verification.teacher_policy import CompiledPolicy, UnboundedError
from dncm.machines.npi.verification.unconstrained import (
    MAX_SEQUENCE_COUNT,
    UnconstrainedCalls,
    is_unconstrained,
)
from dncm.runtime.user_code import convert_user_errors

_BATCH_SIZE = 2048
_REPLAY_STEP_BUDGET = 300_000  # of concrete runs that are checked against the enumerated sequences


class _Sequences(NamedTuple):
    """The sequences that a proof compares, and the parts of its claim that depend on their `source`."""

    roots: Sequence[DecisionNode]
    source: UnconstrainedCalls | OutlineGraph
    scope: str
    condition: str
    assumptions: list[str]


class _Comparison(NamedTuple):
    """A node of the teacher, the model's decision there, and its logit margin for the teacher's decision."""

    node: DecisionNode
    decision: Decision
    logit_margin: float


def prove_equivalence(npi: NPIModel, task: ProgramTask, evidence: Evidence) -> ProofAttempt:
    """Compare `npi` with the task's first teacher, whichever teacher it was trained on.

    The verdict is `equivalent`, with a certificate, or `checked`, with the reason that there is no proof.
    """
    if task.environment.picture_side:
        reason = "the environment has no finite outline, so its observations cannot be listed"
        return ProofAttempt("checked", reason)
    if not (teachers := task.teachers_of(type(npi))):
        return ProofAttempt("checked", "the task has no teacher to compare the model with")
    teacher_name, teacher = next(iter(teachers.items()))
    error_source = getattr(task.environment, "witnesses", task.environment)
    with convert_user_errors(f"Following the teacher in {task.environment.__name__}", error_source):
        try:
            sequences = (_enumerate_unconstrained if is_unconstrained(task) else _enumerate_outlined)(
                npi, task, teacher, evidence
            )
        except UnboundedError as error:
            return ProofAttempt("checked", str(error))
    if not (comparisons := list(_compare_decisions(npi, task.environment, sequences.roots))):
        return ProofAttempt("checked", "the teacher ends no call without an error")
    if mismatches := [step for step in comparisons if not step.logit_margin > MIN_RELIABLE_MARGIN]:
        first_mismatch, _, logit_margin = mismatches[0]
        history_text = " then ".join(map(str, first_mismatch.policy_state))
        narrow_note = ", or agrees too narrowly," if logit_margin >= 0 else ""
        advice = ". No problem need show that. Train with more --steps, or give the environment an outline"
        return ProofAttempt(
            "checked",
            f"it differs from the teacher{narrow_note} on {len(mismatches):,} of "
            f"{len(comparisons):,} observation sequences, such as {first_mismatch.call} seeing "
            f"({', '.join(task.environment.fields)}) = {history_text}, where the "
            f"teacher would {first_mismatch.decision}{advice if is_unconstrained(task) else ''}",
        )
    decisions = {node: decision for node, decision, _ in comparisons}
    hidden = HiddenFields(npi.hidden, task.environment)
    certificate = build_certificate(task, sequences.roots, decisions, sequences.source, hidden)
    check_certificate(certificate)
    return ProofAttempt(
        "equivalent",
        f"On all {len(comparisons):,} observation sequences that {sequences.scope}, the model decides as the "
        f"{teacher_name} teacher does. So it makes the teacher's calls on every valid problem, of any size, "
        f"{sequences.condition}. The closest decision is won by "
        f"{min(step.logit_margin for step in comparisons):.3g} in the logits.",
        assumptions=[
            *sequences.assumptions,
            "The teacher is not proved to meet the specification, or to end within the step limit, of which "
            "one call may take 4n + 16 steps unless that is raised.",
        ],
        certificate=certificate,
    )


def _enumerate_outlined(npi: NPIModel, task: ProgramTask, teacher: Teacher, evidence: Evidence) -> _Sequences:
    """Enumerate the sequences by running the teacher on the outlines of an `Outlined` environment."""
    policy = CompiledPolicy(teacher, task, npi.names)
    outlines = OutlineGraph(cast(type[Outlined], task.environment))
    action_count = check_outlines(policy, task, outlines, evidence)
    roots = explore_calls(Interpreter(task, policy), outlines, task.slots[0])
    coverage_note = f"the outlines cover {action_count:,} actions of the teacher's real runs"
    return _Sequences(
        roots,
        outlines,
        f"the outlines let a call meet under {task.slots[0]}",
        "if the outlines cover the teacher's run on it",
        [
            f"Tested, not proved: {coverage_note}, at sizes {format_ranges(evidence.by_size)}.",
            *policy.check_constants(),
        ],
    )


def _enumerate_unconstrained(
    npi: NPIModel, task: ProgramTask, teacher: Teacher, evidence: Evidence
) -> _Sequences:
    """Enumerate the sequences of an environment that may produce any observation at any step."""
    try:
        unconstrained = UnconstrainedCalls(
            task, teacher, npi.names, HiddenFields(npi.hidden, task.environment).get_visible_fields
        )
    except UnboundedError:
        UnconstrainedCalls(
            task, teacher, npi.names
        )  # raises the more specific error if the teacher is the cause
        raise UnboundedError(
            "the model sees fields that the teacher does not read, which make more than "
            f"{MAX_SEQUENCE_COUNT:,} observation sequences. Training hides those, but not from the programs "
            "of an extension, or with `examples`, too few `traces` or a file. An outline would do too: see "
            "`dncm.Outlined`"
        ) from None
    runner = TeacherRunner(task, unconstrained.policy, unconstrained)
    step_count = replay_cases(
        evidence, lambda case: runner.run_case(case, task.start(case.problem)), _REPLAY_STEP_BUDGET
    )
    assumptions = [
        f"Tested, not proved: the teacher decides as listed at {step_count:,} steps of its real runs, "
        f"at sizes {format_ranges(evidence.by_size)}."
    ]
    if unconstrained.errors:
        assumptions.append(
            f"Tested, not proved: no valid problem meets the {len(unconstrained.errors):,} further sequences "
            f"on which the teacher raises an error, {_search_errors(task, unconstrained, evidence)}."
        )
    return _Sequences(
        list(unconstrained.roots.values()),
        unconstrained,
        f"a call under {task.slots[0]} can meet if the environment may show anything, in the fields that the "
        "model sees or the teacher reads",
        "on which the teacher ends without an error and every observation stays within `fields`",
        [*assumptions, *unconstrained.policy.check_constants()],
    )


def _search_errors(task: ProgramTask, unconstrained: UnconstrainedCalls, evidence: Evidence) -> str:
    """Raise `UnboundedError` if the teacher fails on a large problem. Return a summary of the sizes run."""
    interpreter = Interpreter(
        task, TeacherPolicy(unconstrained.policy.teacher, task.environment, unconstrained.program_names)
    )
    coverage = Coverage(evidence)
    for size, problems in iterate_large_problems(task, evidence):
        for problem in problems:
            try:
                interpreter.run(task.start(problem), len(problem), max_steps=get_step_budget(problem))
                coverage.record_run(size, is_complete=True)
            except DidNotHalt:
                coverage.record_run(size, is_complete=False)
            except UserError as error:
                raise UnboundedError(
                    f"the teacher fails on a valid problem of size {size:,}. {error}"
                ) from None
    return str(coverage)


def _compare_decisions(
    npi: NPIModel, environment: type[Environment], roots: Sequence[DecisionNode]
) -> Iterator[_Comparison]:
    """Run the model along the teacher's sequences, breadth first, and yield a result for each node."""
    hidden = HiddenFields(npi.hidden, environment)
    decode = cache(partial(decode_decision, program_names=npi.names))

    def encode_inputs(node: DecisionNode, observation: Observation) -> tuple[int, ...]:
        program, arguments = node.call
        return npi.names.index(program), *arguments, *hidden.apply_mask(program, node.step_count, observation)

    level = list(roots)
    states = np.zeros((len(roots), npi.controller.state_size), np.float32)
    while steps := [
        (parent, encode_inputs(node, observation), child)
        for parent, node in enumerate(level)
        for observation, child in node.children.items()
    ]:
        parents, inputs, level = map(list, zip(*steps, strict=True))
        decisions = np.array([encode_decision(node.decision, npi.names) for node in level])
        columns = np.array(inputs), states[parents], decisions
        results = []
        for batch_start in range(0, len(level), _BATCH_SIZE):
            rows = np.arange(batch_start, batch_start + _BATCH_SIZE).clip(
                max=len(level) - 1
            )  # a fixed shape compiles once
            results.append(_run_batch(npi, environment.name, *(column[rows] for column in columns)))
        logit_margin, choices, states = (
            np.concatenate(parts)[: len(level)] for parts in zip(*results, strict=True)
        )
        yield from map(
            _Comparison, level, map(decode, map(tuple, choices.tolist())), logit_margin.tolist(), strict=True
        )


@eqx.filter_jit
def _run_batch(
    npi: NPIModel,
    environment_name: str,
    inputs: Int[Array | np.ndarray, "batch inputs"],
    states: Float[Array | np.ndarray, "batch state"],
    decisions: Int[Array | np.ndarray, "batch decision"],
) -> tuple[Float[Array, " batch"], Int[Array, "batch decision"], Float[Array, "batch state"]]:
    """Run one step, and return the margins of `decisions`, the argmax decisions and the next states."""
    step = jax.vmap(lambda step_inputs, state: compute_step(npi, environment_name, step_inputs, None, state))
    logits, next_states = step(inputs, states)
    choices = jnp.column_stack([jnp.argmax(head, axis=-1) for head in logits])
    return jax.vmap(compute_logit_margin)(logits, decisions), choices, next_states
