"""Validates and stores the optional fields of records: `hints`, `calls` and `setup`."""

import difflib
from array import array
from collections.abc import Hashable, Mapping
from itertools import repeat
from operator import contains, itemgetter, methodcaller
from typing import Annotated, NotRequired, TypedDict

import numpy as np
from pydantic import ConfigDict, Field, StrictStr, TypeAdapter, with_config
from pydantic_core import ErrorDetails

from dncm.core.errors import UserError, brief
from dncm.core.symbols import SYMBOL_TYPES
from dncm.core.types import Json
from dncm.datasets.files.schema import Setup

EXTRA_FIELD_TYPES = {"hints": list, "calls": list, "setup": dict}
_MAX_WEIGHT = 1e30
_REQUIRED_HINT_FIELDS = ("t", "channel", "value")
_MIN_TYPO_SIMILARITY = 0.85


@with_config(ConfigDict(extra="allow"))
class _Hint(TypedDict):
    t: Annotated[int, Field(ge=0, lt=2**31)]
    channel: StrictStr
    value: Json
    weight: NotRequired[Annotated[float, Field(ge=0, le=_MAX_WEIGHT, allow_inf_nan=False)] | None]


class _ExtraFields(TypedDict, total=False):
    hints: list[_Hint]
    calls: list[StrictStr]
    setup: Setup


_VALIDATOR = TypeAdapter[Json](_ExtraFields)


def _validate_field(name: str, value: Json) -> Json:
    return _VALIDATOR.validate_python({name: value})[name]


class Extras:
    """The contents of a source's records other than inputs and outputs.

    A file has millions of hints but few distinct ones, so hints are stored in dictionary-encoded columns.

    Attributes:
        hinted_lines: The line number of each example that has hints.
        hint_counts: The number of hints of each of those examples.
        steps: Each hint's step.
        codes: Each hint's index in `distinct_hints`.
        weights: Each hint's weight.
        distinct_hints: The distinct (channel, value) pairs, as the source writes them.
        calls: The calls of each example that has any, by line number.
        setup: The first example's setup.
        dropped_fields: The names of the unused fields.
    """

    def __init__(self) -> None:
        self.hinted_lines = array("q")
        self.hint_counts = array("q")
        self.steps = array("i")
        self.codes = array("i")
        self.weights = array("f")
        self.distinct_hints = list[tuple[str, Json]]()
        self.calls = dict[int, tuple[str, ...]]()
        self.setup = Setup()
        self.dropped_fields = list[str]()
        self._codes_by_repr = dict[tuple[str, Hashable], int]()
        self._codes_by_value = dict[tuple[str, Hashable], int]()
        self._interned_calls = dict[str, str]()

    def add_record(self, line: int, record: Mapping[str, Json], is_first: bool) -> None:
        """Store the setup, calls and hints of `record`. A null field counts as absent.

        Raises:
            ValidationError: A field has the wrong type or range.
            UserError: A hint has a misspelled field, or a record other than the first has a setup.
        """
        if (setup := record.get("setup")) is not None:
            if not is_first:
                raise UserError("Only the first example may have a setup.")
            if isinstance(setup, dict):
                setup = {name: value for name, value in setup.items() if value is not None}
            self.setup = _validate_field("setup", setup)
        if (calls := record.get("calls")) is not None and (calls := _validate_field("calls", calls)):
            self.calls[line] = tuple(map(self._interned_calls.setdefault, calls, calls, strict=True))
        if (hints := record.get("hints")) is not None and not self._try_add_hints(line, hints):
            self._try_add_hints(line, _normalize_hints(hints))

    def _try_add_hints(self, line: int, hints: Json) -> bool:
        """Store `hints` without a Python loop over them. Return False if they need `_normalize_hints`."""
        if type(hints) is not list or not hints:
            return type(hints) is list
        try:
            raw_steps, channels, values = zip(*map(itemgetter(*_REQUIRED_HINT_FIELDS), hints), strict=True)
            steps = array("i", raw_steps)
            weights = array("f", [1]) * len(hints)
            if optional_field_count := sum(map(len, hints)) - len(_REQUIRED_HINT_FIELDS) * len(hints):
                raw_weights = list(map(methodcaller("get", "weight", 1), hints))
                # `min` and `max` can miss a NaN, but `sum` propagates it.
                is_valid = min(raw_weights) > 0 and max(raw_weights) <= _MAX_WEIGHT and sum(raw_weights) > 0
                if not is_valid or optional_field_count != sum(map(contains, hints, repeat("weight"))):
                    return False
                weights = array("f", raw_weights)
            # Other values are keyed by `repr`, since lists are unhashable and True equals 1.
            are_symbols = SYMBOL_TYPES.issuperset(map(type, values))
            codes_by_key = self._codes_by_value if are_symbols else self._codes_by_repr
            keys = list(zip(channels, values if are_symbols else map(repr, values), strict=True))
            if min(raw_steps) < 0:
                return False
            if None in (codes := list(map(codes_by_key.get, keys))):
                if set(map(type, channels)) != {str}:
                    return False
                codes = [
                    codes_by_key.setdefault(key, self._intern_hint(key[0], value))
                    for key, value in zip(keys, values, strict=True)
                ]
        except TypeError, KeyError, OverflowError:
            return False
        self.hinted_lines.append(line)
        self.hint_counts.append(len(hints))
        self.steps += steps
        self.weights += weights
        self.codes.extend(codes)  # type: ignore[arg-type]
        return True

    def _intern_hint(self, channel: str, value: Json) -> int:
        """Return the index of (`channel`, `value`) in `distinct_hints`, appending the pair if it is new."""
        value = _normalize_value(value)
        code = self._codes_by_repr.setdefault((channel, repr(value)), len(self.distinct_hints))
        if code == len(self.distinct_hints):
            self.distinct_hints.append((channel, value))
        return code


def _normalize_hints(hints: Json) -> list[dict[str, Json]]:
    """Validate `hints`, and return those whose weight is not 0, each with exactly the four known fields."""
    hints = _validate_field("hints", hints)
    for name in {name for hint in hints for name in hint if name != "weight"}:
        if is_typo(name.lower(), "weight"):
            raise UserError(f"A hint has the field {brief(name)}. Did you mean 'weight'?")
    return [
        {name: hint[name] for name in _REQUIRED_HINT_FIELDS} | {"weight": hint.get("weight") or 1}
        for hint in hints
        if hint.get("weight") != 0
    ]


def _normalize_value(value: Json) -> Json:
    """Convert tuples and NumPy values to JSON types, and integral floats to integers."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple):
        return list(map(_normalize_value, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_typo(actual: str, expected: str) -> bool:
    """Return whether `actual` is an anagram of `expected`, or nearly equal to it."""
    if sorted(actual) == sorted(expected):
        return True
    return difflib.SequenceMatcher(None, actual, expected).ratio() > _MIN_TYPO_SIMILARITY


def format_validation_error(error: ErrorDetails) -> str:
    """Format one of pydantic's errors from `Extras.add_record`, with hints and calls numbered from 1."""
    path = [str(key + 1) if isinstance(key, int) else key for key in error["loc"]]
    prefix = ""
    if len(path) > 1 and (item_name := {"hints": "Hint", "calls": "Call"}.get(path[0])):
        prefix = f"{item_name} {path[1]}: "
        path = path[2:]
    name = ".".join(path)
    if error["type"] == "missing":
        return f"{prefix}The field {name!r} is missing."
    if error["type"] == "extra_forbidden":
        return f"{prefix}Unknown field {brief(name)}."
    subject = f"The {name}" if name else "It"
    cause = error["msg"].replace("Input should", "It should")
    return f"{prefix}{subject} cannot be {brief(error['input'])}. {cause}."
