"""A differential test: the table of a generated teacher against CPython's run of the same source."""

import random
import traceback
from collections import Counter
from textwrap import indent

import pytest
from teacher_grammar import FEATURES, TeacherGenerator
from teacher_sources import TIMELINE, compile_teacher, execute_source

from dncm.machines.ntm.steps import Observation
from dncm.machines.ntm.tape import MOVES
from dncm.teachers.values import UnsupportedError

SEED_COUNT = 3 * len(FEATURES)
RUN_COUNT = 12  # per teacher
MAX_SITUATIONS = 1500
DELIMITER = len(TIMELINE.inputs)


class RunEnded(BaseException):
    """Stops the teacher in CPython. Its argument is the outcome of the run."""


class CheckingMachine:
    """Shows random observations to a teacher in CPython, and compares each of its steps with `table`."""

    def __init__(self, table, rng, max_steps):
        self.table, self.rng, self.max_steps = table, rng, max_steps
        self.input_length = rng.randrange(max_steps)
        self.state = self.step_count = 0
        self.cells = {None: None}  # from the table's number of each stored value to CPython's value
        self.observe()

    def observe(self):
        if self.step_count < self.input_length:
            sign = self.rng.randrange(DELIMITER)
        else:
            sign = DELIMITER + (self.step_count > self.input_length)
        number = self.rng.choice(list(self.cells))
        self.key = self.state, Observation(sign, (number,))
        self.symbol = sign if sign < DELIMITER else None
        self.at_delimiter, self.is_due = sign == DELIMITER, sign > DELIMITER
        self.value = self.cells[number]

    def get_row(self):
        assert self.key in self.table.rows, self.table.errors.get(self.key, "no entry")
        return self.table.rows[self.key]

    def step(self, *, read=0, write=0, store=None, emit=None):
        if (
            read not in MOVES
            or write not in MOVES
            or emit not in ((None, 0, 1, 2) if self.is_due else [None])
        ):
            assert self.key in self.table.errors.keys() - self.table.raising
            raise RunEnded("invalid step")
        row = self.get_row()
        assert [MOVES[index] for index in row.action.moves] == [read, write]
        assert row.action.token_id == (TIMELINE.wait if emit is None else emit)
        (number,) = row.action.stored
        assert repr(self.table.export_value(number)) == repr(store)
        self.cells[number] = store
        self.state = row.next_state
        self.step_count += 1
        if self.step_count == self.max_steps:
            raise RunEnded("step limit")
        self.observe()


def compare_run(table, twin, filename):
    """Run the teacher in CPython, assert that `table` ends in the same way, and return the outcome."""
    try:
        table.teacher(twin)
    except RunEnded as ended:
        return ended.args[0]
    except Exception as error:
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        if frame.f_code.co_filename != filename:  # an assertion of the twin
            raise
        expected = f"{type(error).__name__} at {filename}, line {line}"
        assert twin.key in table.raising
        assert table.errors[twin.key] == expected
        return "exception"
    if not twin.is_due:
        assert "a return before the answer is due" in table.errors[twin.key]
        return "early return"
    assert twin.get_row().action.token_id == TIMELINE.end
    return "return"


def check_seed(seed):
    """Compare one generated teacher with its table, and return counts of what was compared."""
    generator, filename = TeacherGenerator(seed), f"<generated teacher {seed}>"
    source = generator.generate_source()
    try:
        table = compile_teacher(execute_source(source, filename)["teacher"], MAX_SITUATIONS)
        counts = Counter(
            ["compiled", *generator.features, *["dropped variable"] * bool(table.states.dropped)]
        )
        depth = max(map(len, table.paths))
        for _ in range(RUN_COUNT):
            twin = CheckingMachine(table, generator.rng, max_steps=2 * depth + 40)
            counts[compare_run(table, twin, filename)] += 1
            counts["steps"] += twin.step_count
            counts["steps beyond the shortest paths"] += max(0, twin.step_count - depth)
    except (Exception, UnsupportedError) as error:
        if isinstance(error, UnsupportedError) and "a table beyond the limit" in error.construct:
            return Counter(["too large"])
        error.add_note(f"Seed {seed} generates:\n{source}")
        raise
    return counts


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_tables_agree_with_cpython():
    counts = sum(map(check_seed, range(SEED_COUNT)), Counter())
    assert counts["compiled"] >= 0.8 * SEED_COUNT
    assert counts["steps beyond the shortest paths"] > 100 * SEED_COUNT
    outcomes = ["return", "early return", "exception", "invalid step", "step limit", "dropped variable"]
    assert [name for name in (*FEATURES, *outcomes) if not counts[name]] == []


def test_generator_is_deterministic():
    sources = [TeacherGenerator(seed).generate_source() for seed in (0, 0, 1)]
    assert sources[0] == sources[1] != sources[2]


EDGE_CASES = {
    "range-beyond-ssize_t": "for index in range(10**30):\n    break\nntm.step(store=index)",
    "conversion-before-format-spec": "items = [1, 2]\nntm.step(store=f'{items!r:{items.pop()}}')",
    "equal-values-of-different-types": "values = 1, True, 1.0, 0.0, -0.0\nntm.step()\nntm.step(store=values)",
    "unbound-free-variable": "get_value = lambda: value\nget_value()\nvalue = 1",
    "unbound-cell-variable": "ntm.step(store=value)\nvalue = lambda: value",
    "generator-over-non-iterable": "stream = (item for item in 1)\nntm.step()",
    "generator-over-resized-dict": "keys = {0: 0}\nstream = (key for key in keys)\nkeys[1] = 0\nnext(stream)",
    "star-argument-before-keyword": "items = [1, 2]\nntm.step(store=max(*items, key=items.append(3)))",
}


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_agrees_with_cpython(name):
    filename = f"<{name}>"
    source = f"import itertools\ndef teacher(ntm):\n{indent(EDGE_CASES[name], '    ')}\n"
    table = compile_teacher(execute_source(source, filename)["teacher"])
    compare_run(table, CheckingMachine(table, random.Random(0), max_steps=5), filename)
