"""Enumerating every observation sequence of a call, if the environment may produce any observation.

Only the fields that the model receives or that the teacher's decisions depend on are varied. For the other
fields the model receives 0 and the teacher an unknown value. So each makes the same decision on a concrete
sequence as on the corresponding enumerated one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import product
from typing import cast

from dncm.core.errors import brief
from dncm.core.task import Teacher
from dncm.machines.npi.calls import ACT, Call, Decision, Observation
from dncm.machines.npi.continuous.hidden import mask_observation
from dncm.machines.npi.environment import Outlined
from dncm.machines.npi.interpreter import DecisionNode
from dncm.machines.npi.reference import TeacherPolicy
from dncm.machines.npi.task import ProgramTask
from dncm.machines.npi.verification.teacher_policy import CompiledPolicy, History, UnboundedError
from dncm.teachers.values import UnknownValueError

MAX_CALL_STEPS = 64
MAX_SEQUENCE_COUNT = 50_000


class _WidenedError(Exception):
    """The set of varied fields has grown, so the enumeration must restart."""


def is_unconstrained(task: ProgramTask) -> bool:
    """Return whether a proof assumes that the task's environment may produce any observation at any step."""
    return not (issubclass(task.environment, Outlined) or task.environment.picture_side)


class UnconstrainedCalls:
    """All calls of a teacher in an unconstrained environment.

    The constructor raises `UnboundedError` if they cannot be enumerated.

    Args:
        task: The enumeration starts at its first program.
        teacher: The teacher to compile and run.
        program_names: All programs that the teacher may call.
        get_visible_fields: Maps a program and a step to fields to vary besides those that the teacher reads.

    Attributes:
        varied_fields: The indices of the varied fields, by program and step.
        roots: The root node of each call. The paths from the roots are the observation sequences.
        policy: The compiled teacher.
        errors: Each (node, observation, cause) at which the teacher raises an error.
    """

    initial_state: History = ()

    def __init__(
        self,
        task: ProgramTask,
        teacher: Teacher,
        program_names: Collection[str],
        get_visible_fields: Callable[[str, int], Collection[int]] = lambda program, step: (),
    ) -> None:
        self._task = task
        self._get_visible_fields = get_visible_fields
        self.program_names = program_names
        self.policy = CompiledPolicy(teacher, task, program_names)
        self._python_policy = TeacherPolicy(teacher, task.environment, program_names)
        self.varied_fields: dict[str, list[set[int]]] = defaultdict(list)
        while True:
            self._sequence_count = 0
            self.errors: list[tuple[DecisionNode, Observation, str]] = []
            with suppress(_WidenedError):
                self.roots = self._enumerate_calls()
                break

    def _enumerate_calls(self) -> dict[Call, DecisionNode]:
        roots: dict[Call, DecisionNode] = {}
        pending = [Call(self._task.slots[0])]
        while pending:
            if (call := pending.pop()) not in roots and call.program != ACT:
                roots[call] = DecisionNode.create_root(call, self.initial_state)
                pending += sorted(self._expand_node(roots[call]))
        return roots

    def _expand_node(self, node: DecisionNode) -> set[Call]:
        """Add all descendants of `node`, and return the calls that they make."""
        call = node.call
        step = node.step_count
        callees = set()
        if step == MAX_CALL_STEPS:
            raise UnboundedError(
                f"the teacher's {call.program} loops, or takes more than {MAX_CALL_STEPS} steps, if the "
                "environment may show anything. Let it repeat by a tail call"
            )
        if len(varied := self.varied_fields[call.program]) == step:
            varied.append(set(self._get_visible_fields(call.program, step)))
        value_counts = enumerate(self._task.environment.fields.values())
        for observation in product(
            *(range(count if field in varied[step] else 1) for field, count in value_counts)
        ):
            self._sequence_count += 1
            if self._sequence_count > MAX_SEQUENCE_COUNT:
                raise UnboundedError(
                    f"its calls can meet more than {MAX_SEQUENCE_COUNT:,} observation sequences, if the "
                    f"environment may show anything ({call.program} passes that number). Let each program "
                    "read fewer fields, or give the environment an outline: see `dncm.Outlined`"
                )
            history = (*node.policy_state, observation)
            if isinstance(decision := self._compute_decision(call, history), str):
                self.errors.append((node, observation, decision))
                continue
            child = DecisionNode(call, decision, history, step + 1)
            descendant_callees = set() if decision.returns else self._expand_node(child)
            if decision.returns or child.children:  # otherwise every run that gets here ends in an error
                node.children[observation] = child
                callees |= descendant_callees | ({decision.call} if decision.call else set())
            else:
                self.errors.append((node, observation, "every continuation ends in an error"))
        return callees

    def _compute_decision(self, call: Call, history: History) -> Decision | str:
        """Return the teacher's decision or its error message.

        If the decision depends on a field that is not varied, mark it as varied and raise `_WidenedError`.
        """
        varied = self.varied_fields[call.program]
        masked = tuple(
            tuple(value if field in fields else None for field, value in enumerate(observation))
            for observation, fields in zip(history, varied, strict=False)
        )
        try:
            return self.policy.get_decision(call, masked)
        except UnknownValueError as error:
            every_field = product(range(len(history)), range(len(history[0])))
            for step, field in cast(frozenset[tuple[int, int]], error.origins) or every_field:
                varied[step].add(field)
            raise _WidenedError from None

    def __call__(
        self, call: Call, previous_history: History, observation: Observation
    ) -> tuple[Decision, History]:
        """Return the teacher's decision on a concrete sequence, after checking it against the enumeration."""
        decision, history = self._python_policy(call, previous_history, observation)
        node = self.roots.get(call)
        for past_observation, fields in zip(history, self.varied_fields[call.program], strict=False):
            node = node and node.children.get(mask_observation(past_observation, fields))
        if not node or (node.step_count, node.decision) != (len(history), decision):
            raise UnboundedError(
                f"the teacher's {call} decides otherwise than was listed after seeing {brief(history)}"
            )
        return decision, history
