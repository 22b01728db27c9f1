"""Iterators whose state is in their attributes, and that behave as CPython's do."""

import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

from dncm.teachers.values import DictView, Opaque, UnsupportedError, Value, require_known

SEQUENCES = (list, tuple, str, range)
_MAX_ITEMS = 1_000_000  # that the unbounded iterators yield between two steps
_ITEM_COUNTER = ContextVar[Iterator[int]]("item_counter")


def reset_item_budget() -> None:
    _ITEM_COUNTER.set(itertools.count())


def _count_item() -> None:
    if next(_ITEM_COUNTER.get()) > _MAX_ITEMS:
        raise UnsupportedError(f"iterating over {_MAX_ITEMS:,} items within a step", "Use a finite iterable.")


class ExplicitIterator(Opaque):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Value:
        raise NotImplementedError


class SequenceIterator(ExplicitIterator):
    """Reads the sequence as it is at each call, from `index` on. Once exhausted, it stays so."""

    def __init__(self, sequence: Value, index: int, step: int) -> None:
        self.sequence = sequence
        self.index = index
        self.step = step

    def __next__(self) -> Value:
        if self.index < 0 or self._is_past_end():
            self.sequence = ()
            raise StopIteration
        self.index += self.step
        return self.sequence[self.index - self.step]

    def _is_past_end(self) -> bool:
        if isinstance(self.sequence, range):  # its `len` may overflow
            return not self.sequence[self.index :]
        return self.index >= len(self.sequence)


class ViewIterator(ExplicitIterator):
    """It is exact because no key is ever removed."""

    def __init__(self, view: DictView) -> None:
        self.view: DictView | tuple[()] = view
        self.size = len(view)
        self.index = 0

    def __next__(self) -> Value:
        if len(self.view) != self.size:
            raise RuntimeError("dictionary changed size during iteration")
        if self.index >= self.size:
            self.view = ()
            self.size = 0
            raise StopIteration
        self.index += 1
        return next(itertools.islice(self.view, self.index - 1, None))


class CallingIterator(ExplicitIterator):
    """An iterator that calls a function of the teacher, which may not advance it in turn."""

    is_running = False

    def compute_next(self) -> Value:
        raise NotImplementedError

    def __next__(self) -> Value:
        if self.is_running:
            raise UnsupportedError("advancing an iterator within its own function", "Use a loop.")
        self.is_running = True
        try:
            return self.compute_next()
        finally:
            del self.is_running


class Map(CallingIterator):
    """`map`, or `zip` if `function` is None."""

    def __init__(self, function: Value, iterators: tuple[Iterator[Value], ...], is_strict: bool) -> None:
        self.function = function
        self.iterators = iterators
        self.is_strict = is_strict

    def compute_next(self) -> Value:
        items = next(zip(*self.iterators, strict=self.is_strict))
        return items if self.function is None else self.function(*items)


class Filter(CallingIterator):
    def __init__(self, predicate: Value, iterator: Iterator[Value]) -> None:
        self.predicate = predicate
        self.iterator = iterator

    def compute_next(self) -> Value:
        return next(filter(self.predicate, self.iterator))


class Enumerate(ExplicitIterator):
    def __init__(self, iterator: Iterator[Value], count: int) -> None:
        self.iterator = iterator
        self.count = count

    def __next__(self) -> tuple[int, Value]:
        item = next(self.iterator)
        self.count += 1
        return self.count - 1, item


class Count(ExplicitIterator):
    def __init__(self, start: int = 0, step: int = 1) -> None:
        require_known(start, step)
        if not (type(start) is type(step) is int):
            raise UnsupportedError("`count` of anything but integers", "Count in integers.")
        self.count = start
        self.step = step

    def __next__(self) -> int:
        _count_item()
        current = self.count
        self.count = current + self.step
        return current


class Repeat(ExplicitIterator):
    """Yields `item` without end if `remaining` is None."""

    def __init__(self, item: Value, remaining: int | None) -> None:
        self.item = item
        self.remaining = remaining

    def __next__(self) -> Value:
        _count_item()
        if self.remaining is not None:
            if self.remaining <= 0:
                raise StopIteration
            self.remaining -= 1
        return self.item


class Cycle(ExplicitIterator):
    """Saves the items of `iterator` in its first pass, and then repeats them from `index` on."""

    def __init__(self, iterator: Iterator[Value]) -> None:
        self.iterator: Iterator[Value] | None = iterator
        self.saved: list[Value] = []
        self.index = 0

    def __next__(self) -> Value:
        _count_item()
        for item in self.iterator or ():
            self.saved.append(item)
            return item
        self.iterator = None
        if not self.saved:
            raise StopIteration
        item = self.saved[self.index]
        self.index = (self.index + 1) % len(self.saved)
        return item
