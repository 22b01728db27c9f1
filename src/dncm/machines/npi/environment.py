"""The environment that an NPI observes and acts on. It is exact and has no weights."""

import abc
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import UInt8

from dncm.core.errors import brief
from dncm.core.symbols import Word
from dncm.machines.npi.calls import ACT, Call, Observation
from dncm.runtime.user_code import make_user_error


class PadRow(NamedTuple):
    """One row of cells in a `Scene`.

    Attributes:
        label: The text beside the row.
        cells: One character for each cell.
        pointers: The zero-based indices of the cells to highlight, from the left.
    """

    label: str
    cells: str
    pointers: Sequence[int] = ()


class Scene(NamedTuple):
    """One state of an `Environment` as `show` draws it: rows of cells, or an image.

    Attributes:
        rows: The `PadRow`s, from the top down.
        pixels: An RGB image to draw instead of `rows`.
        caption: A short description of the state.

    Examples:
        >>> scene = dncm.Scene([dncm.PadRow("array", "312", pointers=[0, 1])])
    """

    rows: Sequence[PadRow] = ()
    pixels: UInt8[np.ndarray, "height width 3"] | None = None
    caption: str = ""


class Environment(abc.ABC):
    """The state that an NPI observes and modifies while it solves one problem, such as a scratch pad.

    A subclass sets `name` and `fields`, and defines the constructor, `observe`, `act` and `answer` in plain
    Python. `ProgramTask` has an example.

    Args:
        problem: The problem's symbols, which determine the initial state.

    Attributes:
        name: Environments with the same name share an encoder.
        fields: Maps the name of each integer in an observation to its number of possible values.
        picture_side: The side of the model's input images in pixels, or 0 if it has none. With images, an
            observation ends in a *view*: a hashable, sortable object whose `pixels` are a square RGB image.
            The fields are then a target pose, and the view's `pose` is in their units. The model receives
            only the pixels: the pose is for teachers and hints.
    """

    name: ClassVar[str]
    fields: ClassVar[Mapping[str, int]]
    picture_side: ClassVar[int] = 0

    @abc.abstractmethod
    def __init__(self, problem: Word) -> None: ...

    @abc.abstractmethod
    def observe(self) -> Observation:
        """Return the current observation: for each of the `fields`, an integer below its value count."""

    @abc.abstractmethod
    def act(self, action: int, first: int, second: int, /) -> None:
        """Execute a call of `ACT`, whose arguments `action`, `first` and `second` are each from 0 to 9.

        A model can produce any arguments, so invalid ones must leave the state unchanged.
        """

    @abc.abstractmethod
    def answer(self) -> Word:
        """Return the answer's symbols, read from the state after the first program has returned."""

    def scene(self) -> Scene:
        """Return the `Scene` that `show` draws for this state. The default has a row for each field."""
        fields = zip(self.fields, self.observe(), strict=False)
        return Scene([PadRow(name, str(int(value))) for name, value in fields])

    def describe(self, call: Call) -> str:
        """Return the text that `show` prints for `call`. Override it to name the arguments."""
        return " ".join([ACT, *map(str, call.arguments)]) if call.program == ACT else str(call)


def check_observation(environment: type[Environment], observation: Observation) -> None:
    """Raise `UserError` unless `observation` matches `environment.fields`.

    The one-hot encoder would silently encode an out-of-range value as zeros.
    """
    value_counts = environment.fields.values()
    has_valid_length = isinstance(observation, tuple) and len(observation) == len(value_counts) + bool(
        environment.picture_side
    )
    if not (
        has_valid_length
        and all(value in range(count) for value, count in zip(observation, value_counts, strict=False))
    ):
        raise make_user_error(
            environment.observe,
            f"`observe` returns {brief(observation)}. Return a tuple with an integer for each of the "
            f"fields {dict(environment.fields)}, from 0 to below its count.",
        )


class Outlined(Environment):
    """An `Environment` with a finite abstraction, with which `verify` can prove a model equal to its teacher.

    An *outline* is an abstract state: the observation and some additional facts, such as the distance between
    two pointers. The set of outlines over problems of all sizes must be finite. `verify` runs the teacher on
    outlines to enumerate every observation sequence of a call, and compares the model on each.

    `verify` computes the successors of an outline by executing the action on that outline's `witnesses`. So
    if an action leads from some state to an outline, it must also lead there from one of the witnesses of
    that state's outline. `verify` tests this on concrete runs. `dncm/tasks/npi/sorting_pad.py` is an example.
    """

    @abc.abstractmethod
    def outline(self) -> Hashable | None:
        """Return this state's outline, which must determine its observation, or None if it has none."""

    @classmethod
    @abc.abstractmethod
    def witnesses(cls, outline: Hashable) -> Iterable[Self]:
        """Return small states that together represent all states with this `outline`.

        Create new instances on each call, because the caller modifies them.
        """

    @classmethod
    @abc.abstractmethod
    def small_problems(cls) -> Iterable[Word]:
        """Return problems whose initial states cover every outline in which any problem can start."""
