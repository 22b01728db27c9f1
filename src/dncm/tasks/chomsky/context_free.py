"""The benchmark's deterministic context-free tasks. Their teachers use the tape as a stack."""

from collections.abc import Container, Iterator
from itertools import zip_longest

import numpy as np

from dncm import ExactNTM, UserError, brief

from .common import MODULUS, Word, create_chomsky_task, generate_bits

POP, PUSH_0, PUSH_1 = 2, 3, 4
PLUS, MINUS, TIMES, OPEN, CLOSE = 5, 6, 7, 8, 9
LEFT, RIGHT, UNKNOWN, EQUALS = 7, 8, 9, 10  # an equation has no TIMES, so its brackets are other numbers


def push_and_pop(ntm: ExactNTM) -> None:
    while ntm.symbol is not None:
        if ntm.symbol != POP:
            ntm.step(write=+1, read=+1, store=ntm.symbol % PUSH_0)
        elif ntm.value is None:
            ntm.step()
        else:
            ntm.step(write=-1, read=-1)
    ntm.step()
    while ntm.value is not None:
        ntm.step(read=-1, emit=ntm.value)


def read_backwards(ntm: ExactNTM) -> None:
    while ntm.symbol is not None:
        ntm.step(write=+1, read=+1, store=ntm.symbol)
    ntm.step()
    while ntm.value is not None:
        ntm.step(read=-1, emit=ntm.value)


def apply_operator(left: int, operator: int, right: int) -> int:
    return {PLUS: left + right, MINUS: left - right, TIMES: left * right}[operator] % MODULUS


def evaluate_brackets(ntm: ExactNTM) -> None:
    """Push a cell for each open bracket, which stores its left operand and its operator."""
    operand, sign = None, 1
    while ntm.symbol is not None:
        if ntm.symbol == OPEN:
            ntm.step(write=+1, read=+1, store=(0, PLUS))
        elif ntm.symbol == CLOSE:
            left, operator = ntm.value
            operand = apply_operator(left, operator, operand or 0)
            ntm.step(write=-1, read=-1)
        elif ntm.symbol < MODULUS:
            operand, sign = sign * ntm.symbol % MODULUS, 1
            ntm.step()
        elif operand is None:  # a minus before a digit
            sign = -1
            ntm.step()
        else:
            pending, operand = (operand, ntm.symbol), None
            ntm.step(store=pending)
    ntm.step()
    ntm.step(emit=operand)


def solve_for_unknown(ntm: ExactNTM) -> None:
    """Push a cell for each open bracket, which stores the sign of its contents in the whole expression."""
    total, sign, unknowns_sign = 0, 1, 0
    while ntm.symbol != EQUALS:
        whole_sign, sign = sign * (ntm.value or 1), -sign if ntm.symbol == MINUS else 1
        if ntm.symbol == UNKNOWN:
            unknowns_sign = whole_sign
        elif ntm.symbol < MODULUS:
            total = (total + whole_sign * ntm.symbol) % MODULUS
        move = {LEFT: +1, RIGHT: -1}.get(ntm.symbol, 0)
        ntm.step(write=move, read=move, store=whole_sign if ntm.symbol == LEFT else None)
    ntm.step()
    solution = unknowns_sign * (ntm.symbol - total) % MODULUS
    ntm.step()
    ntm.step()
    ntm.step(emit=solution)


def generate_stack_and_actions(rng: np.random.Generator, size: int) -> list[int]:
    if size < 2:
        raise UserError("A stack and its actions take 2 symbols or more.")
    depth = int(rng.integers(1, size))
    return [*generate_bits(rng, depth), *rng.integers(POP, PUSH_1 + 1, size=size - depth).tolist()]


def compute_final_stack(word: Word) -> list[int]:
    stack: list[int] = []
    for symbol in word:
        stack = stack[:-1] if symbol == POP else [*stack, {PUSH_0: 0, PUSH_1: 1}.get(symbol, symbol)]
    return stack[::-1]


def generate_expression(
    rng: np.random.Generator, size: int, operator_count: int = 3, left: int = OPEN
) -> list[int]:
    """Return an expression over the first `operator_count` operators, with brackets `left`, `left + 1`."""
    if size < 5:
        digit = int(rng.integers(MODULUS))
        operand = [MINUS, digit] if size % 2 == 0 else [digit]
        return operand if size < 3 else [left, *operand, left + 1]
    length = int(rng.integers(1, size - 3))
    operator = PLUS + int(rng.integers(operator_count))
    first, second = (
        generate_expression(rng, part, operator_count, left) for part in (length, size - 3 - length)
    )
    return [left, *first, operator, *second, left + 1]


def evaluate_expression(symbols: Iterator[int], left: int = OPEN) -> int:
    """Consume the next expression from `symbols`, and return its value. `left` is the opening bracket."""
    symbol = next(symbols)
    if symbol == MINUS:
        return -next(symbols) % MODULUS
    if symbol != left:
        return symbol
    value = evaluate_expression(symbols, left)
    while (operator := next(symbols)) != left + 1:
        value = apply_operator(value, operator, evaluate_expression(symbols, left))
    return value


def is_expression(word: Word, operators: Container[int], left: int) -> bool:
    """Return whether `word` is a digit, a negated digit, `(expression)` or `(expression op expression)`."""
    has_operator: list[bool] = []  # for each open bracket
    expects_operand = True
    for symbol, next_symbol in zip_longest(word, word[1:], fillvalue=MODULUS):
        if expects_operand and symbol == left:
            has_operator.append(False)
        elif expects_operand and (symbol < MODULUS or (symbol == MINUS and next_symbol < MODULUS)):
            expects_operand = symbol == MINUS
        elif expects_operand or not has_operator:
            return False
        elif symbol == left + 1:
            has_operator.pop()
        elif symbol in operators and not has_operator[-1]:
            has_operator[-1] = expects_operand = True
        else:
            return False
    return not (expects_operand or has_operator)


def validate_brackets(word: Word) -> None:
    if not is_expression(word, (PLUS, MINUS, TIMES), OPEN):
        raise UserError(
            f"{brief(word)} is not an expression. Enclose each operator (5 to 7) and its two operands in the "
            "brackets 8 and 9."
        )


def validate_equation(word: Word) -> None:
    left_side = [0 if symbol == UNKNOWN else symbol for symbol in word[:-2]]
    has_right_side = len(word) > 2 and word[-2] == EQUALS and word[-1] < MODULUS
    if not (has_right_side and word.count(UNKNOWN) == 1 and is_expression(left_side, (PLUS, MINUS), LEFT)):
        raise UserError(
            f"{brief(word)} is not an equation. Write an expression with one unknown (9), then 10 and a "
            "digit. Enclose each operator (5 or 6) and its two operands in the brackets 7 and 8."
        )


def generate_equation(rng: np.random.Generator, size: int) -> list[int]:
    if size < 3:
        raise UserError("An equation takes 3 symbols or more.")
    word = generate_expression(rng, size - 2, operator_count=2, left=LEFT)
    value = evaluate_expression(iter(word), LEFT)
    word[rng.choice([index for index, symbol in enumerate(word) if symbol < MODULUS])] = UNKNOWN
    return [*word, EQUALS, value]


def find_solutions(word: Word) -> list[int]:
    def is_solution(digit: int) -> bool:
        return (
            evaluate_expression((digit if symbol == UNKNOWN else symbol for symbol in word), LEFT) == word[-1]
        )

    return list(filter(is_solution, range(MODULUS)))


stack_manipulation = create_chomsky_task(
    "stack-manipulation",
    push_and_pop,
    min_size=2,
    description="a stack of bits, top first, after the actions 2 (pop), 3 (push 0) and 4 (push 1)",
    alphabet=range(5),
    output_alphabet=range(2),
    generate=generate_stack_and_actions,
    specification=compute_final_stack,
)
reverse = create_chomsky_task(
    "reverse",
    read_backwards,
    description="the bits in reverse",
    alphabet=range(2),
    generate=generate_bits,
    specification=lambda word: word[::-1],
)
brackets = create_chomsky_task(
    "brackets",
    evaluate_brackets,
    description="the value mod 5, with 5 (+), 6 (-), 7 (times) and the brackets 8 and 9",
    alphabet=range(10),
    output_alphabet=range(MODULUS),
    generate=generate_expression,
    specification=lambda word: [evaluate_expression(iter(word))],
    validate=validate_brackets,
)
solve_equation = create_chomsky_task(
    "solve-equation",
    solve_for_unknown,
    min_size=3,
    description="the digit that 9 stands for mod 5, with 5 (+), 6 (-), the brackets 7 and 8, and 10 (=)",
    alphabet=range(11),
    output_alphabet=range(MODULUS),
    generate=generate_equation,
    specification=find_solutions,
    validate=validate_equation,
)
