"""The number of steps after which a run is stopped, as a function of the input length."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise, zip_longest
from typing import Any

from dncm.core.errors import UserError, brief

RAISE_LIMIT_ADVICE = "Raise the limit with --step-limit, or `Model.with_step_limit` in Python."

_MAX_DEGREE = 3
_FIT_SPACING = 840  # divisible by 1 to 8, so a rule such as n // 2 is exact at its multiples
_SHORT_LENGTHS = range(1, 65)
_MAX_STEP_COUNT = 2**62
_TERM = re.compile(r"(\d{1,18})?(?:\*?(n)(?:(?:\^|\*\*)([1-3]))?)?")


@dataclass(frozen=True)
class StepLimit:
    """The number of steps after which a run is stopped, as a polynomial in the input length.

    Unlike a function, a polynomial can be stored in a run directory, and stated in a proof or a program.
    `limit(n)` evaluates it, and `a | b` allows at least as many steps as both `a` and `b`.

    Attributes:
        coefficients: Up to four non-negative integers, starting with the constant term.
        rules: Functions of the length, for a task's limits that no polynomial covers. The limit is the
            maximum of these and the polynomial. They are not stored with a run.
        asked: The limits that a user requested with `Model.with_step_limit`, for a machine that has
            additional limits to raise.

    Examples:
        >>> limit = dncm.StepLimit.read("4n + 16") | dncm.StepLimit((0, 0, 3))
        >>> str(limit), limit(10)
        ('3n^2 + 4n + 16', 356)
    """

    coefficients: tuple[int, ...] = ()
    rules: tuple[Callable[[int], int], ...] = ()
    asked: tuple[StepLimit, ...] = ()

    def __call__(self, length: int) -> int:
        """Return the maximum number of steps for an input of this `length`."""
        return max([self.polynomial(length), *(rule(length) for rule in self.rules)])

    def __or__(self, other: StepLimit) -> StepLimit:
        """Return a limit with the larger of each pair of coefficients, and the rules of both."""
        terms = zip_longest(self.coefficients, other.coefficients, fillvalue=0)
        return StepLimit(tuple(map(max, terms)), self.rules + other.rules, self.asked + other.asked)

    def __str__(self) -> str:
        rule_text = "the task's own rule" if self.rules else ""
        return " or ".join(filter(None, [self.written(), rule_text]))

    def polynomial(self, length: Any) -> Any:  # noqa: ANN401, since each solver has its own type of term
        """Evaluate the polynomial at `length`, an integer or a solver's term. `rules` are ignored."""
        terms = enumerate(self.coefficients)
        return sum(
            math.prod([length] * power, start=coefficient) for power, coefficient in terms if coefficient
        )

    def written(self, length: str = "n", times: str = "", power: str = "^") -> str:
        """Format the polynomial as text, such as "3n^2 + 4n + 16".

        Args:
            length: The name of the variable.
            times: The operator between a coefficient and the variable.
            power: The operator before an exponent.
        """
        names = ["", length, *(f"{length}{power}{exponent}" for exponent in range(2, _MAX_DEGREE + 1))]
        terms = [
            name if coefficient == 1 and name else times.join(filter(None, [str(coefficient), name]))
            for coefficient, name in zip(self.coefficients, names, strict=False)
            if coefficient
        ]
        return " + ".join(reversed(terms))

    @staticmethod
    def read(given: int | str) -> StepLimit:
        """Parse a step limit.

        Args:
            given: A number of steps, or a polynomial in n of degree 3 at most, such as "10n^2+100".

        Raises:
            UserError: `given` is neither.
        """
        coefficients = [0] * (_MAX_DEGREE + 1)
        for text in re.sub(r"[\s,_]", "", str(given)).lower().replace("²", "^2").split("+"):
            if not (text and (term := _TERM.fullmatch(text))):
                raise UserError(
                    f"The step limit cannot be {brief(given)}. Give a number of steps, or a polynomial in "
                    f"the input's length n, of degree {_MAX_DEGREE} at most, such as 10n^2+100."
                )
            coefficients[int(term[3] or 1) if term[2] else 0] += int(term[1] or 1)
        return StepLimit(tuple(coefficients))

    @staticmethod
    def covering(rule: Callable[[int], int]) -> StepLimit:
        """Return a limit that is at least `rule`, a function from an input length to a step count.

        If `rule` grows as a polynomial, the result is that polynomial with its coefficients rounded up.
        Otherwise the result keeps `rule` in `rules`.
        """
        with suppress(UserError):  # a rule may be undefined at some lengths
            if polynomial := _fit_upper_bound(rule):
                return polynomial
        return StepLimit(rules=(rule,))

    @staticmethod
    def for_runs(steps: Mapping[int, int], room: float, *, is_line: bool = False) -> StepLimit:
        """Fit a limit to the observed runs of a machine that waits.

        Args:
            steps: The maximum step count that was observed at each input length.
            room: The safety factor. The limit is at least this multiple of a line above all the counts.
            is_line: Return only that line. Otherwise the limit has one degree more than the counts appear to
                have, since short runs do not show how longer ones grow.
        """
        max_length = max(*steps, 1)
        max_steps = max(steps.values())
        slope = math.ceil(room * max_steps / max_length)
        intercept = math.ceil(max(0, *(room * count - slope * length for length, count in steps.items())))
        half_length = max((length for length in steps if 0 < 2 * length <= max_length + 1), default=0)
        is_superlinear = half_length and max_steps > (max_length / half_length) ** 1.4 * max(
            steps[length] for length in steps if length <= half_length
        )
        powers = [] if is_line else [2, 3] if is_superlinear else [2]
        return StepLimit(
            (intercept + 2, slope, *(math.ceil(room * max_steps / max_length**power) for power in powers))
        )

    @staticmethod
    def for_answers(lengths: Iterable[tuple[int, int]]) -> StepLimit:
        """Return a limit that allows reading an input, and writing twice the extrapolated answer length.

        Args:
            lengths: The input length and the answer length of each example.
        """
        max_answer_lengths: dict[int, int] = {}
        for input_length, answer_length in lengths:
            size = max(input_length, 1)
            max_answer_lengths[size] = max(max_answer_lengths.get(size, 0), answer_length)
        max_length = max(max_answer_lengths, default=1)

        def get_max_ratio(low: float, high: float) -> float:
            sizes = (size for size in max_answer_lengths if low < size <= high)
            return max((max_answer_lengths[size] / size for size in sizes), default=0)

        middle_ratio = get_max_ratio(max_length / 4, max_length / 2)
        upper_ratio = get_max_ratio(max_length / 2, max_length)
        # Each input symbol costs more answer symbols on longer inputs.
        is_superlinear = upper_ratio > max(1.2 * middle_ratio, 1.5) and middle_ratio > 0
        slope = math.ceil(2 * upper_ratio)
        intercept = max(
            [0, *(2 * answer_length - slope * size for size, answer_length in max_answer_lengths.items())]
        )
        quadratic = math.ceil(2 * upper_ratio / max_length) if is_superlinear else 0
        return StepLimit((intercept + 17, slope + 1, quadratic))


def _fit_upper_bound(rule: Callable[[int], int]) -> StepLimit | None:
    """Return a polynomial upper bound of `rule`, or None if its growth is not polynomial.

    The growth is fitted at large lengths, and the constant term covers `rule` at many other lengths.
    """
    # A rule that is huge on short inputs may be too slow to evaluate on long ones.
    if any(rule(length) >= _MAX_STEP_COUNT for length in _SHORT_LENGTHS):
        return None
    *fitted, excess_coefficient = _interpolate_polynomial(
        [(_FIT_SPACING * k, rule(_FIT_SPACING * k)) for k in range(1, _MAX_DEGREE + 3)]
    )
    if excess_coefficient:
        return None
    growth = StepLimit((0, *(max(math.ceil(coefficient), 0) for coefficient in fitted[1:])))
    probes = [*_SHORT_LENGTHS, *(2**power + offset for power in range(7, 21) for offset in range(12))]
    constant = max(rule(length) - growth(length) for length in probes)
    # A large constant means that the residual still grows, as it does if the slope changes later.
    is_bounded = constant < _MAX_STEP_COUNT and constant <= max(map(rule, (*_SHORT_LENGTHS, _FIT_SPACING)))
    return growth | StepLimit((max(constant, 0),)) if is_bounded else None


def _interpolate_polynomial(points: Sequence[tuple[int, int]]) -> list[Fraction]:
    """Return the coefficients of the polynomial through evenly spaced `points`, by Newton's differences."""
    spacing = points[1][0] - points[0][0]
    differences = [Fraction(value) for _, value in points]
    coefficients = [Fraction()] * len(points)
    basis = [Fraction(1)]
    for order, (node, _) in enumerate(points, start=1):
        coefficients = [a + differences[0] * b for a, b in zip_longest(coefficients, basis, fillvalue=0)]
        shifted = [Fraction(), *basis]  # the basis polynomial times the length
        basis = [a - node * b for a, b in zip_longest(shifted, basis, fillvalue=Fraction())]
        differences = [(after - before) / (order * spacing) for before, after in pairwise(differences)]
    return coefficients
