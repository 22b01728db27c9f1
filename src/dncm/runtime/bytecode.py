"""Inspection of a loaded code object without its source: its instructions, and the variables it uses."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

type VariablePath = tuple[str, ...]  # a variable and its attributes: `a.b.c` is ("a", "b", "c")

_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_GLOBAL_OPERATIONS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL"}
_CLOSURE_OPERATIONS = {"LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF", "STORE_DEREF"}
_MUTATING_OPERATIONS = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR"}
_MUTATING_METHODS = {
    "append", "appendleft", "extend", "extendleft", "insert", "add", "setdefault",
    "sort", "reverse", "rotate", "fill", "pop", "popleft", "popitem", "remove", "discard", "clear",
    "update", "difference_update", "intersection_update", "symmetric_difference_update",
}  # fmt: skip


def format_constant(value: object) -> str:
    """Format a literal identically in every process."""
    if type(value) is int:
        return hex(value)  # `repr` has a limit on the number of digits
    if isinstance(value, tuple):
        return f"({','.join(map(format_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(format_constant, value)))}}}"
    return format_bytecode(value) if isinstance(value, CodeType) else ascii(value)


def format_bytecode(code: CodeType) -> str:
    """Format `code` without line numbers or docstrings. The result depends on the Python version."""
    lines: list[str] = []
    for instruction in _list_instructions(code):
        if instruction.opname == "STORE_NAME" and instruction.argval in ("__firstlineno__", "__doc__"):
            lines.pop()  # the constant that a class body stores
        elif instruction.opcode in dis.hasconst:  # by value, since a docstring shifts the indices
            lines.append(f"{instruction.opname} {format_constant(instruction.argval)}")
        else:
            lines.append(f"{instruction.opname} {instruction.arg}")
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_name, code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    header = ascii((counts, names, code.co_flags & _SIGNATURE_FLAGS, code.co_exceptiontable))
    return f"<{header} {';'.join(lines)}>"


class ImportStatement(NamedTuple):
    """An import inside a function. `module` starts with dots if it is relative."""

    module: str
    names: tuple[str, ...]


@dataclass
class References:
    """The non-local names and the literals that a function and its nested functions use.

    Attributes:
        paths: All the global and closure variables, each with the attributes that are accessed on it.
        assigned: The paths that it assigns to.
        mutated: The paths whose values it modifies in place.
        imports: Its import statements.
        strings: Its string literals.
    """

    paths: set[VariablePath] = field(default_factory=set)
    assigned: set[VariablePath] = field(default_factory=set)
    mutated: set[VariablePath] = field(default_factory=set)
    imports: set[ImportStatement] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)


def find_references(function_code: CodeType) -> References:
    """Return the references of `function_code` and of all the code nested in it."""
    references = References()
    for code in walk_code(function_code):
        instructions = _list_instructions(code)
        # In `memo[key] = value`, the instruction that stores starts at the same column as `memo`.
        mutation_starts = set(map(_get_start_position, filter(_is_mutation, instructions))) - {None}
        for index, instruction in enumerate(instructions):
            is_free = (
                instruction.opname in _CLOSURE_OPERATIONS and instruction.argval in function_code.co_freevars
            )
            if is_free or instruction.opname in _GLOBAL_OPERATIONS:
                path, is_assigned = _read_path(instructions, index)
                references.paths.add(path)
                if is_assigned:
                    references.assigned.add(path)
                elif path[1:] and path[-1] in _MUTATING_METHODS:
                    references.mutated.add(path[:-1])
                elif _get_start_position(instruction) in mutation_starts:
                    references.mutated.add(path)
            elif instruction.opname == "IMPORT_NAME":
                level, names = (operand.argval for operand in instructions[index - 2 : index])
                module = "." * level + instruction.argval
                references.imports.add(ImportStatement(module, names if isinstance(names, tuple) else ()))
            elif instruction.opcode in dis.hasconst and isinstance(instruction.argval, str):
                references.strings.add(instruction.argval)
    return references


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all the code nested in it, except annotations."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__":
            yield from walk_code(constant)


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]


def _read_path(instructions: list[dis.Instruction], index: int) -> tuple[VariablePath, bool]:
    """Return the path that starts at `instructions[index]`, and whether it is assigned to."""
    path = [instructions[index].argval]
    if instructions[index].opname.startswith("STORE_"):
        return tuple(path), True
    while instructions[index + 1].opname == "LOAD_ATTR":
        index += 1
        path.append(instructions[index].argval)
    following = instructions[index + 1 : index + 3]
    if following[0].opname == "STORE_ATTR":
        return (*path, following[0].argval), True
    if [instruction.opname for instruction in following] == ["COPY", "LOAD_ATTR"]:  # as in `a.b += 1`
        return (*path, following[1].argval), True
    return tuple(path), False


def _is_mutation(instruction: dis.Instruction) -> bool:
    if instruction.opname == "LOAD_ATTR":
        return instruction.argval in _MUTATING_METHODS
    return instruction.opname in _MUTATING_OPERATIONS


def _get_start_position(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    """Return the line and the column at which the source of `instruction` starts, if they are known."""
    positions = instruction.positions
    return (
        (positions.lineno, positions.col_offset) if positions and positions.col_offset is not None else None
    )
