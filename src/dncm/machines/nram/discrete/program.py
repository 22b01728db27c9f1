"""Code generation: from a table of rules to a standalone Python program."""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations, pairwise

import jinja2

from dncm.core.step_limit import StepLimit
from dncm.core.symbols import Word
from dncm.machines.nram.circuit import CircuitLayout, Computer, Flags, format_flags
from dncm.machines.nram.discrete.rules import (
    RuleGroup,
    Rules,
    group_rules,
    list_reachable_patterns,
    run_rules,
)
from dncm.machines.nram.expressions import Expression, evaluate_symbolically, iterate_operations

type Conjunction = dict[int, bool]
"""The required flag of each register that is tested, by register index."""

_OPERATION_FORMATS = {
    "READ": "memory[{}]",
    "ADD": "({} + {}) % M",
    "SUB": "({} - {}) % M",
    "LT": "int({} < {})",
    "LE": "int({} <= {})",
    "EQ": "int({} == {})",
    "MIN": "min({}, {})",
    "MAX": "max({}, {})",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dncm.machines.nram.discrete", ""),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_program(
    title: str, layout: CircuitLayout, rules: Rules, limit: StepLimit, samples: Iterable[Word]
) -> str:
    """Return the source of a Python program that is equivalent to `rules` on every memory.

    Args:
        title: The task's name.
        layout: The machine's sources and wires.
        rules: The circuit for each flag pattern.
        limit: The step limit. The program omits it unless it is a polynomial.
        samples: Memories that affect only the presentation. The rules that they reach become the branches of
            the main loop, and the other reachable rules go into a table at the end.
    """
    runs = [list(run_rules(rules, Computer(layout, memory), limit(len(memory)))) for memory in samples]
    groups = group_rules(layout, rules, _sort_patterns(rules, runs))
    phase_numbers = {
        flags: number for number, group in enumerate(groups, start=1) for flags in group.patterns
    }
    transitions = sorted({pair for run in runs for pair in pairwise(phase_numbers[flags] for flags in run)})

    phases = []
    for number, group in enumerate(groups, start=1):
        later_patterns = [flags for flags in phase_numbers if phase_numbers[flags] > number]
        condition = _format_condition(_find_cover(group.patterns, later_patterns)) if later_patterns else None
        successors = [str(target) for source, target in transitions if source == number]
        comment = f"phase {number}, then {' or '.join(successors)}" if successors else f"phase {number}"
        lines = _format_statements(layout, group)
        if group.circuit.halts:
            lines.append("return memory")
        phases.append({"condition": condition, "comment": comment, "lines": lines or ["pass"]})
    unsampled_rules = {
        format_flags(flags): _format_rule(layout, RuleGroup(rules(flags), [flags]))
        for flags in sorted(list_reachable_patterns(layout, rules))
        if flags not in phase_numbers
    }
    return _TEMPLATES.get_template("program.py.jinja").render(
        title=ascii(title),  # a task's name is user input, and must not be interpreted as code
        registers=layout.register_names,
        limit=None if limit.rules else limit.written("M", " * ", "**"),
        phases=phases,
        unsampled_rules=unsampled_rules,
    )


def _sort_patterns(rules: Rules, runs: Iterable[Sequence[Flags]]) -> list[Flags]:
    """Return the distinct patterns in `runs` by their earliest step, with the halting ones last."""
    first_steps: dict[Flags, int] = {}
    for run in runs:
        for step, flags in enumerate(run):
            first_steps[flags] = min(step, first_steps.get(flags, step))
    return sorted(first_steps, key=lambda flags: (rules(flags).halts, first_steps[flags], flags))


def _format_rule(layout: CircuitLayout, group: RuleGroup) -> str:
    """Return the written address and value, the next registers and whether it halts, separated by commas."""
    address, value, registers = evaluate_symbolically(layout, group.circuit, group.zero_registers)
    items = [_format_expression(expression, None) for expression in (address, value, *registers)]
    return ", ".join([*items, str(group.circuit.halts)])


def _find_cover(included: Sequence[Flags], excluded: Collection[Flags]) -> list[Conjunction]:
    """Greedily choose short conjunctions that together match all of `included` and none of `excluded`.

    Any other pattern may match or not.
    """

    def count_matches(conjunction: Conjunction, patterns: Iterable[Flags]) -> int:
        return sum(_matches_flags(conjunction, flags) for flags in patterns)

    cover = []
    uncovered = list(included)
    while uncovered:
        registers = range(len(uncovered[0]))
        subsets = (subset for size in range(len(registers) + 1) for subset in combinations(registers, size))
        candidates = [{register: uncovered[0][register] for register in subset} for subset in subsets]
        valid_candidates = [
            candidate
            for candidate in candidates
            if not any(_matches_flags(candidate, flags) for flags in excluded)
        ]
        cover.append(max(valid_candidates, key=lambda candidate: count_matches(candidate, uncovered)))
        uncovered = [flags for flags in uncovered if not _matches_flags(cover[-1], flags)]
    return cover


def _matches_flags(conjunction: Conjunction, flags: Flags) -> bool:
    return all(flags[register] == flag for register, flag in conjunction.items())


def _format_condition(cover: Sequence[Conjunction]) -> str:
    """Return the disjunction of `cover` as a Python expression."""
    clauses = [
        " and ".join(f"r{index}" if flag else f"not r{index}" for index, flag in conjunction.items())
        for conjunction in cover
    ]
    return " or ".join(f"({text})" if " and " in text and len(clauses) > 1 else text for text in clauses)


def _format_statements(layout: CircuitLayout, group: RuleGroup) -> list[str]:
    """Return the statements of a branch: the write, then the assignments to the registers that change."""
    address, value, next_values = evaluate_symbolically(layout, group.circuit, group.zero_registers)
    updates = {
        name: next_value
        for index, (name, next_value) in enumerate(zip(layout.register_names, next_values, strict=True))
        if not group.circuit.halts and next_value != (0 if index in group.zero_registers else name)
    }
    has_write = value != ("READ", address)

    # The read is hoisted into a variable if it is used twice, or after a write that might change the cell.
    write_reads = _list_reads([address, value]) if has_write else []
    update_reads = _list_reads(set(updates.values()))
    reads = write_reads + update_reads
    hoisted_read = reads[0] if len(reads) > 1 or (has_write and update_reads) else None
    lines = [f"value = {_format_expression(hoisted_read, None)}"] if hoisted_read else []
    if has_write:
        target = f"memory[{_format_expression(address, hoisted_read)}]"
        lines.append(f"{target} = {_format_expression(value, hoisted_read)}")
    return lines + _format_assignments(updates, hoisted_read)


def _list_reads(expressions: Iterable[Expression]) -> list[tuple]:
    return [op for expression in expressions for op in iterate_operations(expression) if op[0] == "READ"]


def _format_assignments(updates: dict[str, Expression], hoisted_read: Expression | None) -> list[str]:
    """Return one assignment per distinct value, ordered so that no register is set before its last use."""
    lines = []
    while updates:
        for expression in updates.values():
            targets = [name for name, value in updates.items() if value == expression]
            others = {name: value for name, value in updates.items() if value != expression}
            if not any(
                _uses_register(value, name, hoisted_read) for value in others.values() for name in targets
            ):
                lines.append(" = ".join([*targets, _format_expression(expression, hoisted_read)]))
                updates = others
                break
        else:  # the remaining updates have a cyclic dependency
            values = ", ".join(_format_expression(value, hoisted_read) for value in updates.values())
            return [*lines, f"{', '.join(updates)} = {values}"]
    return lines


def _uses_register(expression: Expression, register: str, hoisted_read: Expression | None) -> bool:
    """Return whether `register` occurs in `expression`, outside `hoisted_read`."""
    if not isinstance(expression, tuple):
        return expression == register
    return expression != hoisted_read and any(
        _uses_register(argument, register, hoisted_read) for argument in expression[1:]
    )


def _format_expression(expression: Expression, hoisted_read: Expression | None) -> str:
    """Return `expression` as Python source, with the variable `value` in place of `hoisted_read`."""
    if not isinstance(expression, tuple):
        return str(expression)
    if expression == hoisted_read:
        return "value"
    module, *arguments = expression
    operands = (_format_expression(argument, hoisted_read) for argument in arguments)
    return _OPERATION_FORMATS[module].format(*operands)
