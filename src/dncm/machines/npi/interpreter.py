"""The call stack, which runs both models and teachers. Only the step limit bounds its depth."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from dncm.core.errors import DidNotHalt, brief
from dncm.core.symbols import Word, as_word
from dncm.machines.npi.calls import ACT, RETURN, Call, Decision, Observation
from dncm.machines.npi.environment import Environment, check_observation
from dncm.machines.npi.task import ProgramTask
from dncm.runtime.user_code import convert_user_errors


class Policy[State](Protocol):
    """Maps a call, the policy's state within that call and an observation to a decision and a new state."""

    @property
    def initial_state(self) -> State:
        """The policy's state at the start of a call."""

    def __call__(
        self, call: Call, policy_state: State, observation: Observation, /
    ) -> tuple[Decision, State]: ...


@dataclass(slots=True, eq=False, repr=False)
class DecisionNode:
    """A node in the prefix tree of one call's observation sequences.

    Attributes:
        call: The call that the tree belongs to.
        decision: The decision after the observations that lead to this node. At a root it is a placeholder.
        policy_state: The policy's state after those observations.
        step_count: The number of those observations.
        children: The node that follows each next observation, for those encountered so far.
    """

    call: Call
    decision: Decision
    policy_state: Any
    step_count: int
    children: dict[Observation, DecisionNode] = field(default_factory=dict)

    @staticmethod
    def create_root(call: Call, initial_state: object) -> DecisionNode:
        """Return the node of `call` before its first observation."""
        return DecisionNode(call, RETURN, initial_state, 0)


FinishedCall = tuple[Call, tuple[Observation, ...], tuple[Decision, ...]]


def iterate_finished_calls(roots: Iterable[DecisionNode]) -> Iterator[FinishedCall]:
    """Yield each distinct path from one of `roots` to a return, as (call, observations, decisions)."""
    pending: list[tuple[DecisionNode, tuple[Observation, ...], tuple[Decision, ...]]]
    pending = [(node, (), ()) for node in roots]
    while pending:
        node, history, decisions = pending.pop()
        if history and node.decision.returns:
            yield node.call, history, decisions
        for observation, child in node.children.items():
            pending.append((child, (*history, observation), (*decisions, child.decision)))


class Interpreter:
    """Runs a policy on a task's environment, and queries it once for each observation sequence of a call.

    Every call starts from `policy.initial_state`, so equal observations give equal decisions and can be
    cached. The cache is cleared when it holds `capacity` nodes.
    """

    def __init__[State](
        self, task: ProgramTask, policy: Policy[State], capacity: float = float("inf")
    ) -> None:
        self._task = task
        self._policy: Policy[Any] = policy
        self._capacity = capacity
        self._roots: dict[Call, DecisionNode] = {}
        self._node_count = 0

    def __call__(self, problem: Word) -> Word:
        with convert_user_errors(f"Running on {brief(problem[:30])}", self._task.environment):
            return as_word(self.run(self._task.start(problem), len(problem)).answer())

    def run(
        self,
        environment: Environment,
        length: int,
        on_decision: Callable[[Decision], None] | None = None,
        max_steps: int | None = None,
    ) -> Environment:
        """Run the task's first program on `environment`, and return the modified `environment`.

        Args:
            environment: The initial state.
            length: The problem's length, which determines the step limits.
            on_decision: Called with each decision, after its action, if any, has been executed.
            max_steps: An additional limit on the total number of steps.

        Raises:
            DidNotHalt: The run or one call exceeded its step limit.
        """
        max_run_steps, max_call_steps = self._task.step_limits(length)
        max_run_steps = min(max_run_steps, max_steps or max_run_steps)
        observe = environment.observe
        act = environment.act
        roots = self._roots
        callers: list[DecisionNode] = []
        node = self.get_root(Call(self._task.slots[0]))
        observation = observe()
        for _ in range(max_run_steps):
            node = node.children.get(observation) or self.get_child(node, observation)
            call, returns = node.decision
            if node.step_count > max_call_steps:
                raise DidNotHalt(
                    f"One call of {node.call.program} did not return within its limit of "
                    f"{max_call_steps:,} steps."
                )
            if call and call.program == ACT:
                act(*call.arguments)
                observation = observe()
                call = None
            if on_decision:
                on_decision(node.decision)
            if call:
                if not returns:
                    callers.append(node)
                node = roots.get(call) or self.get_root(call)
            elif returns:
                if not callers:
                    return environment
                node = callers.pop()
        raise DidNotHalt(f"The run did not return within its limit of {max_run_steps:,} steps.")

    def get_root(self, call: Call) -> DecisionNode:
        """Return the node of `call` before its first observation."""
        if call not in self._roots:
            self._roots[call] = DecisionNode.create_root(call, self._policy.initial_state)
        return self._roots[call]

    def get_child(self, node: DecisionNode, observation: Observation) -> DecisionNode:
        """Return the child of `node` for `observation`. The policy is queried only on a cache miss."""
        if observation not in node.children:
            check_observation(self._task.environment, observation)
            if self._node_count >= self._capacity:  # calls in progress keep references to their nodes
                self._roots.clear()
                self._node_count = 0
            decision, policy_state = self._policy(node.call, node.policy_state, observation)
            node.children[observation] = DecisionNode(node.call, decision, policy_state, node.step_count + 1)
            self._node_count += 1
        return node.children[observation]

    def iterate_finished_calls(self) -> Iterator[FinishedCall]:
        """Yield each distinct cached call that has returned, as (call, observations, decisions)."""
        return iterate_finished_calls(self._roots.values())
