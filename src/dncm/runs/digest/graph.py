"""Hashes the graph of all that a value refers to, in time linear in its size."""

import hashlib
from dataclasses import dataclass, field
from types import FunctionType
from typing import TypeGuard

from dncm.runs.digest.initial_state import INITIAL_STATE
from dncm.runs.digest.names import is_user_function
from dncm.runs.digest.node import Node, UndigestibleError
from dncm.runs.digest.values import CodeFormatter, UnpicklableError, make_node
from dncm.runtime.user_code import format_location_prefix

_SORT_KEY_DEPTH = 4
_SORT_KEY_WIDTH = 8


def hash_value(value: object, format_code: CodeFormatter) -> str:
    """Hash `value` identically in every process, with the user's functions as `format_code` formats them."""
    reset_count = INITIAL_STATE.reset_count
    result = _Traversal(format_code).hash_root(value)
    if INITIAL_STATE.reset_count != reset_count:  # the nodes made before the reset are out of date
        result = _Traversal(format_code).hash_root(value)
    return result.hex()[:16]


@dataclass(slots=True)
class _Frame:
    """A value whose children are being hashed."""

    value: object
    node: Node
    child_hashes: list[bytes] = field(default_factory=list)


class _Traversal:
    """A depth-first traversal without recursion, since a user's linked list may be long."""

    def __init__(self, format_code: CodeFormatter) -> None:
        self._format_code = format_code
        self._stack: list[_Frame] = []
        self._depths: dict[int, int] = {}  # of the values on the stack
        self._nodes: dict[
            int, tuple[object, Node]
        ] = {}  # keeps each value alive, so that its id is not reused
        self._hashes: dict[int, bytes] = {}
        self._sort_keys: dict[tuple[int, int], bytes] = {}

    def hash_root(self, root: object) -> bytes:
        stack = self._stack
        self._push_frame(root)
        while True:
            frame = stack[-1]
            if len(frame.child_hashes) < len(frame.node.children):
                child = frame.node.children[len(frame.child_hashes)]
                if id(child) in self._hashes:
                    frame.child_hashes.append(self._hashes[id(child)])
                elif id(child) in self._depths:
                    distance = len(stack) - self._depths[id(child)]
                    frame.child_hashes.append(_hash_node(Node(f"cycle {distance}"), []))
                else:
                    self._push_frame(child)
                continue
            stack.pop()
            del self._depths[id(frame.value)]
            self._hashes[id(frame.value)] = _hash_node(frame.node, frame.child_hashes)
            if not stack:
                return self._hashes[id(root)]

    def _push_frame(self, value: object) -> None:
        try:
            node = self._get_node(value)
            if not node.is_ordered:  # the hashes within a cycle depend on where the traversal enters it
                node = node._replace(children=sorted(node.children, key=self._compute_sort_key))
        except UndigestibleError as error:
            self._locate_error(error, value)
            raise
        self._depths[id(value)] = len(self._stack)
        self._stack.append(_Frame(value, node))

    def _get_node(self, value: object) -> Node:
        if id(value) not in self._nodes:
            self._nodes[id(value)] = value, make_node(value, self._format_code)
        return self._nodes[id(value)][1]

    def _compute_sort_key(self, value: object, depth: int = _SORT_KEY_DEPTH) -> bytes:
        """Hash the first few levels of `value`, which needs no handling of cycles."""
        if (id(value), depth) not in self._sort_keys:
            node = self._get_node(value)
            children = node.children[:_SORT_KEY_WIDTH] if depth and node.is_ordered else ()
            child_keys = [self._compute_sort_key(child, depth - 1) for child in children]
            self._sort_keys[id(value), depth] = _hash_node(node, child_keys)
        return self._sort_keys[id(value), depth]

    def _locate_error(self, error: UndigestibleError, value: object) -> None:
        """Add the innermost of the user's functions to `error`, and the variable through which it failed."""
        subject = "The code"
        for frame in self._stack:
            if frame.node.names and _is_user_definition(frame.value):
                name = frame.node.names[len(frame.child_hashes)]
                subject = f"`{name}` in `{frame.value.__qualname__}`"
                error.location = format_location_prefix(frame.value)
        if _is_user_definition(value):
            error.location = format_location_prefix(value)
        if isinstance(error, UnpicklableError):
            error.reason = (
                f"{subject} holds {error.reason}, which cannot be digested. "
                "Create it inside the function that uses it, or replace it with a value that can be pickled."
            )


def _is_user_definition(value: object) -> TypeGuard[FunctionType | type]:
    return is_user_function(value) if type(value) is FunctionType else isinstance(value, type)


def _hash_node(node: Node, child_hashes: list[bytes]) -> bytes:
    content = node.content
    hasher = hashlib.sha256(b"%d %d " % (isinstance(content, str), len(child_hashes)))
    hasher.update(b"".join(child_hashes if node.is_ordered else sorted(child_hashes)))
    hasher.update(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    return hasher.digest()
