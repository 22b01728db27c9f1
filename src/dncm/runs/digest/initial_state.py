"""The state of caches and counters when they were first digested.

Code that fills its own cache has not been edited, so it must keep its digest for the rest of the process.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import NamedTuple

from dncm.runs.digest.node import Node

UNBOUND = object()  # the value of a variable or attribute that does not exist


class _Assignment(NamedTuple):
    owner: object  # kept alive, so that its id is not reused
    initial_value: object
    writer: CodeType


class InitialState:
    """Records variables that code assigns to, and values that it modifies in place.

    Attributes:
        reset_count: How often a recorded variable was recorded again, because its writer was redefined.
    """

    def __init__(self) -> None:
        self.reset_count = 0
        self._assignments: dict[int, dict[str, _Assignment]] = {}
        self._nodes: dict[int, tuple[object, Node]] = {}

    def record_variable(self, owner: object, name: str, value: object, writer: CodeType) -> None:
        """Record a variable that `writer` assigns to. Its `owner` is a namespace, a cell or an object."""
        assignments = self._assignments.setdefault(id(owner), {})
        if recorded := assignments.get(name):
            if recorded.writer is writer or recorded.writer.co_qualname != writer.co_qualname:
                return
            self.reset_count += 1  # its notebook cell was run again, or its module was reloaded
        assignments[name] = _Assignment(owner, value, writer)

    def restore_variables(self, owner: object, variables: Mapping[str, object]) -> Mapping[str, object]:
        """Return the `variables` of `owner`, with the initial values of those that were recorded."""
        if not (assignments := self._assignments.get(id(owner))):
            return variables
        restored = {**variables, **{name: entry.initial_value for name, entry in assignments.items()}}
        return {name: value for name, value in restored.items() if value is not UNBOUND}

    def record_contents(self, root: object, make_node: Callable[[object], Node]) -> None:
        """Record the data in `root`. Functions and classes in it are still digested as they currently are."""
        stack = [root]
        while stack:
            value = stack.pop()
            if id(value) not in self._nodes and not (callable(value) or isinstance(value, ModuleType)):
                node = make_node(value)
                if isinstance(node.content, memoryview):
                    node = node._replace(content=node.content.tobytes())
                self._nodes[id(value)] = value, node
                stack += node.children

    @contextmanager
    def suspend_records(self) -> Iterator[None]:
        """Within this context, values are digested as they currently are."""
        saved = self._assignments, self._nodes
        self._assignments = {}
        self._nodes = {}
        try:
            yield
        finally:
            self._assignments, self._nodes = saved

    def is_empty(self) -> bool:
        return not (self._assignments or self._nodes)

    def get_node(self, value: object) -> Node | None:
        entry = self._nodes.get(id(value))
        return entry[1] if entry else None


INITIAL_STATE = InitialState()
