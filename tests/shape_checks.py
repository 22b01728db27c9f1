"""Checks the jaxtyping annotations of dncm's functions while the tests run.

It observes calls through `sys.monitoring`. jaxtyping's import hook would wrap every function, which Numba,
the digests and the watchdog would notice, and which slows the loops in Python.
"""

import annotationlib
import importlib
import inspect
import sys
from collections import Counter
from pathlib import Path
from typing import Union, get_args, get_origin

from jaxtyping import AbstractArray, jaxtyped

import dncm

_TOOL_ID = 3
_MAX_CHECKED_CALLS = 5  # of each function in one test


def is_array_annotation(annotation):
    if get_origin(annotation) in (Union, tuple):
        return any(map(is_array_annotation, get_args(annotation)))
    return isinstance(annotation, type) and issubclass(annotation, AbstractArray)


def matches_annotation(value, annotation):
    """Check the arrays in `annotation`, and in a union the other classes too. Accept any other part."""
    parts = get_args(annotation)
    if get_origin(annotation) is Union:
        classes = [*parts, int] if float in parts else parts
        return any(isinstance(value, cls) if isinstance(cls, type) else True for cls in classes)
    if get_origin(annotation) is tuple and ... not in parts:
        return len(value) == len(parts) and all(map(matches_annotation, value, parts, strict=True))
    return (
        not is_array_annotation(annotation)
        or get_origin(annotation) is tuple
        or isinstance(value, annotation)
    )


def iterate_functions():
    """Yield the functions and methods of each module that uses jaxtyping.

    A named tuple's annotations describe one example, but JAX also builds it from batches and placeholders. So
    its constructor is left out.
    """
    root = Path(dncm.__file__).parent
    for path in root.rglob("*.py"):
        if "from jaxtyping import" in path.read_text(encoding="utf-8"):
            module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            for value in list(vars(module).values()):
                if getattr(value, "__module__", None) == module.__name__:
                    for member in vars(value).values() if isinstance(value, type) else [value]:
                        function = inspect.unwrap(getattr(member, "method", member))  # Equinox wraps methods
                        if inspect.isfunction(function) and function.__name__ != "__new__":
                            yield function


class ShapeChecker:
    """Collects `violations`. The arguments and the result of one call share their named dimensions."""

    def __init__(self):
        self.violations = []
        self._annotations = {}
        self._call_counts = Counter()
        self._arguments = {}  # by the id of a frame that is being checked
        sys.monitoring.use_tool_id(_TOOL_ID, "shape checks")
        sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.PY_START, self._record_call)
        sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.PY_RETURN, self._check_call)

    def watch_function(self, function):
        annotations = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
        if arrays := {name: value for name, value in annotations.items() if is_array_annotation(value)}:
            self._annotations[function.__code__] = arrays
            events = sys.monitoring.events.PY_START | sys.monitoring.events.PY_RETURN
            sys.monitoring.set_local_events(_TOOL_ID, function.__code__, events)

    def pop_violations(self):
        violations, self.violations = self.violations, []
        self._call_counts.clear()
        self._arguments.clear()
        return violations

    def _record_call(self, code, offset):
        self._call_counts[code] += 1
        if self._call_counts[code] <= _MAX_CHECKED_CALLS:
            frame = sys._getframe(1)
            self._arguments[id(frame), code] = dict(frame.f_locals)

    def _check_call(self, code, offset, result):
        if (arguments := self._arguments.pop((id(sys._getframe(1)), code), None)) is None:
            return
        values = arguments | {"return": result}
        with jaxtyped("context"):
            for name, annotation in self._annotations[code].items():
                if not matches_annotation(value := values[name], annotation):
                    actual = (
                        f"{type(value).__name__} {getattr(value, 'dtype', '')}{getattr(value, 'shape', '')}"
                    )
                    self.violations.append(f"{code.co_qualname}: {name} is {actual}, not {annotation}")
