"""Enumerating every observation sequence of a call, on problems of any size, from an environment's outlines.

The teacher runs on outlines (abstract states), where an action may have several successors. A call's summary
is the set of outlines in which it can return, given its initial outline. There are finitely many outlines, so
if calls are short the summaries reach a fixed point, which covers every concrete run.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import cast

from dncm.core.errors import DidNotHalt, UserError, brief
from dncm.core.protocols import Evidence
from dncm.core.symbols import as_word
from dncm.core.task import Case
from dncm.machines.npi.calls import ACT, Arguments, Call, Decision, Observation
from dncm.machines.npi.environment import Environment, Outlined
from dncm.machines.npi.interpreter import DecisionNode, Interpreter, Policy
from dncm.machines.npi.task import ProgramTask
from dncm.machines.npi.verification.teacher_policy import CompiledPolicy, History, UnboundedError
from dncm.runtime.user_code import make_user_error

MAX_CALL_STEPS = 16
MAX_STATE_COUNT = 5_000_000
_REPLAY_ACTION_BUDGET = 300_000  # of concrete runs that are checked against the outlines

Entry = tuple[Call, Hashable]  # a call, and the outline in which it starts


class OutlineGraph:
    """The abstract transition system of an environment, computed on demand from its witnesses.

    Attributes:
        starts: The initial outlines of the environment's `small_problems`.
        successors: The outlines that each (outline, action) pair leads to, for the pairs queried so far.
        observations: The observation of each outline queried so far.
    """

    def __init__(self, environment: type[Outlined]) -> None:
        self.environment = environment
        self.starts = {environment(problem).outline() for problem in environment.small_problems()}
        self.successors: dict[tuple[Hashable, Arguments], set[Hashable]] = {}
        self.observations: dict[Hashable, Observation] = {}

    def get_successors(self, outline: Hashable, action: Arguments) -> set[Hashable]:
        """Return the outlines that `action` can lead to, by executing it on the witnesses of `outline`."""
        if (successors := self.successors.get((outline, action))) is None:
            successors = self.successors[outline, action] = set()
            for witness in self.environment.witnesses(outline):
                witness.act(*action)
                successors.add(witness.outline())
        return successors

    def get_observation(self, outline: Hashable) -> Observation:
        """Return the observation of the first witness of `outline`."""
        if outline not in self.observations:
            if (witness := next(iter(self.environment.witnesses(outline)), None)) is None:
                message = f"The outline {brief(outline)} has no witness. Add one."
                raise make_user_error(self.environment.witnesses, message)
            self.observations[outline] = witness.observe()
        return self.observations[outline]


def check_outlines(
    policy: CompiledPolicy, task: ProgramTask, outlines: OutlineGraph, evidence: Evidence
) -> int:
    """Check `outlines` against the teacher's runs on cases of each size, and return the action count.

    A proof on outlines that omit a concrete step would be unsound, so such a step raises `UserError`.
    """
    return replay_cases(
        evidence, partial(_check_case, TeacherRunner(task, policy), outlines), _REPLAY_ACTION_BUDGET
    )


def replay_cases(evidence: Evidence, run_case: Callable[[Case], int], budget: int) -> int:
    """Call `run_case` on cases of each size until its results sum to about `budget`, and return the sum."""
    total = sum(map(run_case, evidence.unusual))
    for cases in evidence.by_size.values():
        target_total = total + budget // len(evidence.by_size)
        for case in [*cases[:1], *cases[:0:-1]]:  # an edge case, then the random ones
            total += run_case(case)
            if total > target_total:
                break
    return total


class TeacherRunner:
    """Runs a teacher on cases that the model has solved. `wrapper_policy`, if given, decides for `policy`."""

    def __init__(
        self, task: ProgramTask, policy: CompiledPolicy, wrapper_policy: Policy[History] | None = None
    ) -> None:
        self.task = task
        self._policy = policy
        self._teacher = Interpreter(task, wrapper_policy or policy)

    def run_case(
        self, case: Case, state: Environment, on_decision: Callable[[Decision], None] | None = None
    ) -> int:
        """Run the teacher from `state`, the initial state of `case`, and return the number of steps."""
        problem_text = brief(self.task.notation.spell(case.problem))
        step_count = 0

        def count_step(decision: Decision) -> None:
            nonlocal step_count
            step_count += 1
            if not step_count & (step_count - 1):  # at powers of 2: the environment could modify a constant
                self._policy.check_constants()
            if on_decision:
                on_decision(decision)

        try:
            answer = as_word(self._teacher.run(state, len(case.problem), count_step).answer())
        except DidNotHalt:
            raise UnboundedError(
                f"on {problem_text} the teacher passes the step limit, and the model does not"
            ) from None
        self._policy.check_constants()
        if answer != case.answer:
            raise UnboundedError(f"on {problem_text} the teacher is wrong, and the model is right")
        return step_count


def _check_case(runner: TeacherRunner, outlines: OutlineGraph, case: Case) -> int:
    """Check `outlines` against the teacher's run on `case`, and return the number of actions."""
    task = runner.task
    state = cast(Outlined, task.start(case.problem))
    environment_type = outlines.environment
    action_count = 0
    outline = state.outline()
    problem_text = brief(task.notation.spell(case.problem))

    def check_state() -> None:
        if outline is None:
            raise UnboundedError(f"on {problem_text} the teacher leaves the states that have an outline")
        if state.observe() != outlines.get_observation(outline):
            raise make_user_error(
                environment_type.outline,
                f"On {problem_text}, a state of the outline {outline} shows {state.observe()}, and its "
                f"witness {outlines.get_observation(outline)}. An outline must fix the observation.",
            )

    def check_decision(decision: Decision) -> None:
        nonlocal outline, action_count
        if (call := decision.call) and call.program == ACT:
            previous_outline = outline
            outline = state.outline()
            action_count += 1
            if outline is not None and outline not in outlines.get_successors(
                previous_outline, call.arguments
            ):
                raise make_user_error(
                    environment_type.witnesses,
                    f"On {problem_text}, the teacher's action {action_count}, {call}, leads from the "
                    f"outline {previous_outline} to {outline}, and no witness of {previous_outline} gets "
                    "there. Add one that does.",
                )
            check_state()

    if outline is not None and outline not in outlines.starts:
        raise make_user_error(
            environment_type.small_problems,
            f"The problem {problem_text} starts in the outline {outline}, and none of the `small_problems` "
            "does. Add one that does.",
        )
    check_state()
    runner.run_case(case, state, check_decision)
    return action_count


def explore_calls(teacher: Interpreter, outlines: OutlineGraph, program: str) -> list[DecisionNode]:
    """Return the root of each call that can occur. The paths from the roots are the observation sequences."""
    summaries: dict[Entry, set[Hashable]] = defaultdict(set)
    callers: dict[Entry, list[tuple[Entry, DecisionNode]]] = defaultdict(list)
    visited: set[tuple[Entry, DecisionNode, Hashable]] = set()
    pending: list[tuple[Entry, DecisionNode, Hashable]] = []

    def enqueue_state(entry: Entry, node: DecisionNode, outline: Hashable) -> None:
        """Enqueue the state in which the decision of `node`, in the call `entry`, has led to `outline`."""
        if outline is None:
            raise UnboundedError(f"the teacher's {entry[0].program} leaves the states that have an outline")
        if (entry, node, outline) not in visited:
            visited.add((entry, node, outline))
            pending.append((entry, node, outline))

    for start in sorted(outlines.starts, key=repr):
        enqueue_state((Call(program), start), teacher.get_root(Call(program)), start)
    while pending:
        entry, node, outline = pending.pop()
        if node.step_count and node.decision.returns:
            if outline not in summaries[entry]:
                summaries[entry].add(outline)
                for caller in callers[entry]:
                    enqueue_state(*caller, outline)
            continue
        observation = outlines.get_observation(outline)
        try:
            node = teacher.get_child(node, observation)
        except UserError as error:  # perhaps in a state that no problem leads to
            raise UnboundedError(
                f"the outlines let {node.call} see {observation}, and then: {error}"
            ) from None
        if node.step_count > MAX_CALL_STEPS or len(visited) > MAX_STATE_COUNT:
            raise UnboundedError(
                f"the teacher's {entry[0].program} loops, so it can meet sequences without end"
            )
        call = node.decision.call
        if call is None:
            outcomes = {outline}
        elif call.program == ACT:
            outcomes = outlines.get_successors(outline, call.arguments)
        else:
            callers[call, outline].append((entry, node))
            enqueue_state((call, outline), teacher.get_root(call), outline)
            outcomes = summaries[call, outline]
        for outcome in outcomes:
            enqueue_state(entry, node, outcome)
    return [teacher.get_root(call) for call in sorted({Call(program), *(call for call, _ in callers)})]
