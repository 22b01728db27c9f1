"""Mutation tests of the certificate checker against a simulator, and tests of it as a standalone script."""

import ast
import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from sample_certificates import build_ntm_certificate, build_ntm_table, get_certificate

from dncm.automata import check_certificate as checker
from dncm.automata.check_certificate import CertificateError, check_certificate
from dncm.automata.rules import INITIAL_STATE
from dncm.machines.ntm.steps import make_end_action
from dncm.machines.ntm.tape import MOVES, REWIND
from dncm.machines.ntm.verification.comparison import compare_with_teacher

KINDS = ["ntm", "free", "outlined"]
WORDS = [word for length in range(5) for word in product(range(2), repeat=length)]
MAX_STEPS = 30
NPI_RUN_COUNT = 40
ERROR = sentinel("ERROR")


def is_accepted(certificate):
    try:
        check_certificate(certificate)
    except CertificateError:
        return False
    return True


# The simulator. It shares no code with the checker, and does not read the relation.


def to_tuples(value):
    return tuple(map(to_tuples, value)) if isinstance(value, list) else value


def read_table(table):
    rows = {
        (state, observation): (action, successor)
        for state, observation, action, successor in to_tuples(table["rows"])
    }
    return rows | {(state, observation): ERROR for state, observation, _ in to_tuples(table["errors"])}


def run_ntm(get_rule, state, word, blank):
    """Return the moves and the outputs on a ring, followed by `ERROR` or None if `decide` returns that."""
    delimiter = end = 2
    tape = [blank] * (len(word) + 2)
    heads = [0, 0]
    trace = []
    for token_id in [*word, delimiter, *[delimiter + 1] * MAX_STEPS]:
        if (entry := get_rule((state, (token_id, (tape[heads[0]],))))) in (ERROR, None):
            return [*trace, entry]
        (moves, (stored,), output), state = entry
        if output == end:
            return [*trace, end]
        trace.append((moves, output))
        for head, index in enumerate(moves):
            move = MOVES[index % len(MOVES)]
            heads[head] = 0 if move is REWIND else (heads[head] + move) % len(tape)
        if stored != blank:
            tape[heads[1]] = stored
    return trace


def are_traces_different(teacher_trace, model_trace):
    """A model may do anything from the teacher's error on. A missing entry is a difference."""
    if teacher_trace[-1] is ERROR:
        return teacher_trace[:-1] != model_trace[: len(teacher_trace) - 1]
    return teacher_trace != model_trace or teacher_trace[-1] is None


def are_npi_runs_different(certificate, teacher, model):
    """Run both tables with a call stack, on random observations or on random walks over the outlines."""
    rng = random.Random(0)
    starts = dict(to_tuples(certificate["starts"]))
    if outlines := certificate.get("outlines"):
        observations, successors = (dict(to_tuples(outlines[name])) for name in ("observations", "actions"))
    else:
        reads = [dict(to_tuples(certificate[side]["reads"])) for side in ("teacher", "model")]
    for _ in range(NPI_RUN_COUNT):
        stack = [starts[to_tuples(certificate["first_call"])]]
        outline = rng.choice(outlines["starts"]) if outlines else None
        for _ in range(MAX_STEPS):
            teacher_state, model_state = stack.pop()
            if outlines:
                observation = observations[outline]
            else:
                fields = reads[0][teacher_state] + reads[1][model_state]
                sizes = enumerate(certificate["field_sizes"])
                observation = tuple(rng.randrange(size) if field in fields else 0 for field, size in sizes)
            if teacher[teacher_state, observation] is ERROR:
                break
            (callee, returns), teacher_state = teacher[teacher_state, observation]
            if model[model_state, observation] is ERROR or model[model_state, observation][0] != (
                callee,
                returns,
            ):
                return True
            stack += [] if returns else [(teacher_state, model[model_state, observation][1])]
            if callee and callee[0] != "ACT":
                stack.append(starts[callee])
            elif callee and outlines:
                outline = rng.choice(successors[outline, callee[1]])
            if not stack:
                break
    return False


def are_tables_different(certificate):
    teacher = read_table(certificate["teacher"])
    model = read_table(certificate["model"])
    if certificate["machine"] == "ntm":
        traces = ([run_ntm(table.get, 0, word, blank=0) for table in (teacher, model)] for word in WORDS)
        return any(are_traces_different(*pair) for pair in traces)
    try:
        return are_npi_runs_different(certificate, teacher, model)
    except KeyError:  # a run reaches a missing entry
        return True


# Mutation


def mutate_scalars(value, rng):
    """Yield a copy of the nested list `value` for each scalar in it, with that scalar changed."""
    match value:
        case list():
            for index, item in enumerate(value):
                yield from ([*value[:index], new, *value[index + 1 :]] for new in mutate_scalars(item, rng))
        case bool():
            yield not value
        case int():
            yield rng.choice([number for number in range(max(value + 2, 3)) if number != value])
        case None:
            yield ["ACT", [0, 0, 0]]
        case str():
            yield "ADD" if value == "SCAN" else "SCAN"


def remove_entries(entries):
    return [entries[:index] + entries[index + 1 :] for index in range(len(entries))]


def mutate_entries(entries, rng):
    return [*remove_entries(entries), *mutate_scalars(entries, rng)]


def mutate_certificate(certificate, rng):
    """Yield the name of the mutated part, and a certificate that differs in one entry of that part."""
    for side in ("teacher", "model"):
        table = certificate[side]
        for part in ("rows", "errors"):
            for entries in mutate_entries(table[part], rng):
                yield f"{side} {part}", certificate | {side: table | {part: entries}}
        for row, rows in zip(table["rows"], remove_entries(table["rows"]), strict=True):
            errors = [*table["errors"], [*row[:2], "cause"]]
            yield f"{side} row to error", certificate | {side: table | {"rows": rows, "errors": errors}}
    for part in ("relation", "starts"):
        for entries in mutate_entries(certificate.get(part, []), rng):
            yield part, certificate | {part: entries}


@pytest.mark.parametrize("kind", KINDS)
def test_unmodified_certificate_is_accepted(kind):
    certificate = get_certificate(kind)
    assert check_certificate(certificate) == len(certificate["model"]["rows"])
    assert not are_tables_different(certificate)


@pytest.mark.parametrize("kind", KINDS)
def test_mutant_whose_tables_differ_is_rejected(kind):
    rejected_counts = Counter()
    for part, mutant in mutate_certificate(get_certificate(kind), random.Random(0)):
        if are_tables_different(mutant):
            assert not is_accepted(mutant), f"A mutant of {part} is accepted: {mutant}"
            rejected_counts[part] += 1
    assert min(rejected_counts["teacher rows"], rejected_counts["model rows"]) > 50
    assert rejected_counts["model row to error"]
    assert rejected_counts["starts"] or kind == "ntm"


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_relation_cannot_hide_a_wrong_row(kind):
    """The relation does not affect a run, so each of its mutants is combined with each wrong action."""
    certificate = get_certificate(kind)
    model = certificate["model"]
    rng = random.Random(0)
    relations = mutate_entries(certificate["relation"], rng)
    mutant_count = 0
    for index, (state, observation, (*action, last), successor) in enumerate(model["rows"]):
        row = [state, observation, [*action, next(mutate_scalars(last, rng))], successor]
        rows = [*model["rows"][:index], row, *model["rows"][index + 1 :]]
        if are_tables_different(mutant := certificate | {"model": model | {"rows": rows}}):
            assert not any(is_accepted(mutant | {"relation": relation}) for relation in relations)
            mutant_count += 1
    assert mutant_count >= 10


@pytest.mark.parametrize("kind", KINDS)
def test_relation_without_a_reachable_entry_is_rejected(kind):
    certificate = get_certificate(kind)
    relations = remove_entries(relation := certificate["relation"])
    for index, (node, cells) in enumerate(relation) if kind == "ntm" else ():
        relations += [
            [*relation[:index], [node, rest], *relation[index + 1 :]] for rest in remove_entries(cells)
        ]
    assert [relation for relation in relations if is_accepted(certificate | {"relation": relation})] == []


@pytest.mark.parametrize("kind", KINDS)
def test_error_entry_cannot_shadow_a_row(kind):
    certificate = get_certificate(kind)
    teacher = certificate["teacher"]
    errors = [*teacher["errors"], [*teacher["rows"][-1][:2], "cause"]]
    with pytest.raises(CertificateError, match="two entries"):
        check_certificate(certificate | {"teacher": teacher | {"errors": errors}})


def test_model_must_store_when_the_teacher_does():
    certificate = get_certificate("ntm")
    (state, observation, (moves, stored, output), successor), *others = certificate["model"]["rows"]
    assert stored != [checker.BLANK]
    rows = [[state, observation, [moves, [checker.BLANK], output], successor], *others]
    with pytest.raises(CertificateError, match="stores differ"):
        check_certificate(certificate | {"model": certificate["model"] | {"rows": rows}})


def test_one_invalid_program_invalidates_a_combined_certificate():
    programs = {kind: get_certificate(kind) for kind in ("free", "outlined")}
    assert is_accepted({"format": checker.FORMAT, "programs": programs})
    programs["outlined"] = programs["outlined"] | {"relation": []}
    assert not is_accepted({"format": checker.FORMAT, "programs": programs})


def mutate_rule(table, rule):
    """Yield each rule that differs from `rule` in one move, the store, the output or the next state."""
    action, successor = rule
    read, write = action.moves
    variants = [
        *(action._replace(moves=(move, write)) for move in range(len(MOVES))),
        *(action._replace(moves=(read, move)) for move in range(len(MOVES))),
        *(action._replace(stored=(value,)) for value in (None, 0, 1)),
        *(action._replace(token_id=token_id) for token_id in range(table.layout.timeline.wait + 1)),
    ]
    yield from ((variant, successor) for variant in variants if variant != action)
    yield from ((action, ((), state)) for state in range(len(table.paths)) if ((), state) != successor)


def test_model_with_one_wrong_rule_gets_no_valid_certificate():
    table = build_ntm_table()
    rules = {
        (((), state), observation): table.get_rule((((), state), observation))
        for state, observation in table.rows
    }
    expected = [run_ntm(rules.get, INITIAL_STATE, word, blank=None) for word in WORDS]
    assert all(trace[-1] == table.layout.timeline.end for trace in expected)
    counts = Counter()
    for key, rule in rules.items():
        for mutant in mutate_rule(table, rule):

            def get_rule(requested_key, model=rules | {key: mutant}):
                return model.get(requested_key, (make_end_action(table.layout), INITIAL_STATE))

            has_changed = expected != [run_ntm(get_rule, INITIAL_STATE, word, blank=None) for word in WORDS]
            is_valid = is_accepted(build_ntm_certificate(get_rule))
            assert is_valid == (not compare_with_teacher(table, get_rule).differences)
            assert not (has_changed and is_valid), (key, mutant)
            counts[has_changed, is_valid] += 1
    assert counts[True, False] > 200
    assert counts[False, True]  # such as a move in the step that ends the answer


# The standalone script


def test_checker_is_short_and_imports_only_the_standard_library():
    source = Path(checker.__file__).read_text()
    nodes = list(ast.walk(ast.parse(source)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += ["." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)]
    assert len(source.splitlines()) <= 200
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names


def run_isolated_checker(directory, content):
    """Return the exit status and the first word of the output. If `content` is None, there is no file."""
    shutil.copy(checker.__file__, directory)
    if content is not None:
        (directory / "certificate.json").write_bytes(content)
    command = [sys.executable, "-I", "-S", "check_certificate.py", "certificate.json"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)
    assert result.stderr == ""
    return result.returncode, result.stdout.split()[0]


@pytest.mark.parametrize("kind", KINDS)
def test_script_distinguishes_valid_from_invalid(tmp_path, kind):
    valid = get_certificate(kind)
    invalid = valid | {"model": valid["model"] | {"rows": valid["model"]["rows"][1:]}}
    assert run_isolated_checker(tmp_path, json.dumps(valid).encode()) == (0, "valid:")
    assert run_isolated_checker(tmp_path, json.dumps(invalid).encode()) == (1, "invalid:")


MALFORMED_FILES = {
    "missing": None,
    "empty": b"",
    "truncated": b'{"format": 1, "teacher": {"rows": [',
    "binary": b"\x80\xff\x00",
    "array": b"[]",
    "null": b"null",
    "no-tables": b'{"format": 1, "machine": "ntm"}',
    "no-programs": b'{"format": 1, "programs": {}}',
    "wrong-types": b'{"format": 1, "teacher": {"rows": [[{}, 0, 0, 0]], "errors": 3}}',
    "deeply-nested": b"[" * 200_000,
}


@pytest.mark.parametrize("name", MALFORMED_FILES)
def test_script_rejects_a_malformed_or_missing_file(tmp_path, name):
    assert run_isolated_checker(tmp_path, MALFORMED_FILES[name]) == (1, "invalid:")
