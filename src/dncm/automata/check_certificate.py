"""Check a certificate that a model does what its teacher does: python check_certificate.py FILE

The exit status is 0 if the certificate is valid, and 1 if it is not. This file needs only the standard
library. It checks the two tables in the certificate against each other, and does not check their origin.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

Json = Any  # parsed JSON, as in dncm.core.types, which this file must not import
Index = dict[Json, Json]

FORMAT = 1
BLANK = 0  # the value of a cell that nothing has been stored in
ERROR = None  # the entry of a key at which the teacher fails


class CertificateError(Exception):
    """The certificate does not show what it claims."""


def require_true(condition: object, message: str, *details: object) -> None:
    if not condition:
        raise CertificateError(message.format(*details))


def to_tuples(value: Json) -> Json:
    return tuple(map(to_tuples, value)) if isinstance(value, (list, tuple)) else value


def index_entries(entries: Iterable[Json]) -> Index:
    """Convert pairs of a key and a value to a dict. No key may occur twice."""
    pairs = list(map(to_tuples, entries))
    mapping = dict(pairs)
    require_true(len(mapping) == len(pairs), "A key has two entries.")
    return mapping


def index_table(table: Index) -> Index:
    """Map each (state, observation) to its (action, next state), or to ERROR."""
    rows = [
        ((state, observation), (action, next_state))
        for state, observation, action, next_state in table["rows"]
    ]
    return index_entries(rows + [((state, observation), ERROR) for state, observation, _ in table["errors"]])


def check_ntm(certificate: Index, teacher: Index, model: Index) -> int:
    """Check that the relation holds at the start, and that each step preserves it.

    The relation maps (teacher's state, model's state, whether input remains) to the pairs of values that
    the two tapes may hold in one cell. An observation is (input token, the values under the read heads). An
    action is (the heads' moves, the values to store or BLANK, output token).
    """
    relation = {node: set(cells) for node, cells in index_entries(certificate["relation"]).items()}
    delimiter = len(certificate["input_symbols"])
    end = len(certificate["output_symbols"])
    require_true((BLANK, BLANK) in relation.get((0, 0, True), ()), "The relation does not hold at the start.")
    compared_count = 0
    for node, cells in relation.items():
        teacher_state, model_state, is_reading = node
        stored_by_successor = defaultdict[Json, set[Json]](set)
        tokens = range(delimiter + 1) if is_reading else [delimiter + 1]
        for token, read in product(tokens, product(cells, repeat=certificate["head_pairs"])):
            teacher_values, model_values = zip(*read, strict=True)
            key = teacher_state, (token, teacher_values)
            if teacher[key] is ERROR:
                continue
            (moves, stored, output), teacher_next = teacher[key]
            (model_moves, model_stored, model_output), model_next = model[model_state, (token, model_values)]
            compared_count += 1
            require_true(output == model_output, "The outputs differ in the situation {}.", key)
            if output == end:
                continue
            require_true(moves == model_moves, "The moves differ in the situation {}.", key)
            pairs = set(zip(stored, model_stored, strict=True)) - {(BLANK, BLANK)}
            require_true(all(BLANK not in pair for pair in pairs), "The stores differ in {}.", key)
            stored_by_successor[teacher_next, model_next, token < delimiter].update(pairs)
        for successor, pairs in stored_by_successor.items():
            is_preserved = cells | pairs <= relation.get(successor, set())
            require_true(is_preserved, "The relation is not preserved from {} to {}.", node, successor)
    return compared_count


class CallComparison:
    """Compares the two tables of an NPI, whose relation pairs their states.

    An action is (the callee or None, whether the caller returns). A callee is (program, arguments), and
    `starts` maps it to the pair of states in which its call begins.
    """

    def __init__(self, certificate: Index, teacher: Index, model: Index) -> None:
        self.teacher = teacher
        self.model = model
        self.relation = set(to_tuples(certificate["relation"]))
        self.starts = index_entries(certificate["starts"])
        self.first_call = to_tuples(certificate["first_call"])
        self.compared: set[Json] = set()
        require_true(self.relation.issuperset(self.starts.values()), "A call starts outside the relation.")
        require_true(self.first_call in self.starts, "The first call has no start.")

    def compare_step(self, states: Json, observation: Json) -> Json:
        """Return the common action and the next pair of states."""
        action, teacher_next = self.teacher[states[0], observation]
        model_action, model_next = self.model[states[1], observation]
        callee, returns = action
        require_true(
            action == model_action, "The decisions differ in the states {} on {}.", states, observation
        )
        require_true(
            returns or (teacher_next, model_next) in self.relation, "{} leaves the relation.", states
        )
        require_true(
            callee is None or callee[0] == "ACT" or callee in self.starts, "{} has no start.", callee
        )
        self.compared.add((states, observation))
        return action, (teacher_next, model_next)


def check_free_calls(certificate: Index, calls: CallComparison) -> None:
    """Check each pair of states on every observation. A field that neither table reads there is 0."""
    teacher_reads, model_reads = (index_entries(certificate[side]["reads"]) for side in ("teacher", "model"))
    for states in calls.relation:
        varied = {*teacher_reads[states[0]], *model_reads[states[1]]}
        counts = [count if field in varied else 1 for field, count in enumerate(certificate["field_sizes"])]
        for observation in product(*map(range, counts)):
            if calls.teacher[states[0], observation] is not ERROR:
                calls.compare_step(states, observation)


def check_outlined_calls(certificate: Index, calls: CallComparison) -> None:
    """Check every step that the environment's outlines allow, with a summary of where each call can end."""
    outlines = certificate["outlines"]
    observations, successors = index_entries(outlines["observations"]), index_entries(outlines["actions"])
    summaries = defaultdict[Json, set[Json]](set)
    callers = defaultdict[Json, list[Json]](list)
    # An item is (the call with its first outline, the states or None after a return, the outline).
    first = calls.first_call
    pending = [((first, outline), calls.starts[first], outline) for outline in outlines["starts"]]
    visited = set()
    while pending:
        entry, states, outline = item = pending.pop()
        if item in visited:
            continue
        visited.add(item)
        if states is None:
            summaries[entry].add(outline)
            pending += [(*caller, outline) for caller in callers[entry]]
            continue
        (callee, returns), states = calls.compare_step(states, observations[outline])
        continuation = entry, None if returns else states
        if callee is None or callee[0] == "ACT":
            results = [outline] if callee is None else successors[outline, callee[1]]
        else:
            callers[callee, outline].append(continuation)
            pending.append(((callee, outline), calls.starts[callee], outline))
            results = summaries[callee, outline]
        pending += [(*continuation, result) for result in results]


def check_certificate(certificate: Json) -> int:
    """Return the number of keys that were compared, or raise `CertificateError`."""
    try:
        require_true(certificate["format"] == FORMAT, "Its format is not {}.", FORMAT)
        if "programs" in certificate:
            require_true(certificate["programs"], "It has no program.")
            return sum(map(check_certificate, certificate["programs"].values()))
        teacher, model = index_table(certificate["teacher"]), index_table(certificate["model"])
        if certificate["machine"] == "ntm":
            compared_count = check_ntm(certificate, teacher, model)
        else:
            require_true(certificate["machine"] == "npi", "Its machine is neither ntm nor npi.")
            calls = CallComparison(certificate, teacher, model)
            (check_outlined_calls if "outlines" in certificate else check_free_calls)(certificate, calls)
            compared_count = len(calls.compared)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CertificateError(f"An entry is missing or malformed: {error!r}") from error
    require_true(compared_count, "It compares no situation.")
    return compared_count


def main(arguments: list[str]) -> int:
    try:
        require_true(len(arguments) == 1, "Give one certificate file.")
        compared_count = check_certificate(json.loads(Path(arguments[0]).read_bytes()))
    except (CertificateError, OSError, ValueError, RecursionError) as error:
        print(f"invalid: {error}")
        return 1
    print(f"valid: the tables agree in all {compared_count:,} situations in which the teacher takes a step.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
