import collections
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import jax
import numpy as np
import pytest
from helpers import make_bit_task

import dncm
from dncm.automata.check_certificate import CertificateError, check_certificate
from dncm.core.protocols import Evidence
from dncm.machines.ntm.discrete import traces
from dncm.machines.ntm.discrete.table import RuleTable
from dncm.machines.ntm.extraction.model_table import collect_visited_keys
from dncm.machines.ntm.reference import run_teacher
from dncm.machines.ntm.tape import MOVES
from dncm.machines.ntm.verification.comparison import compare_with_teacher
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.teachers import statements, states
from dncm.teachers.values import UnsupportedError


@cache
def train_model(name):
    return dncm.train(name, progress=False)


make_short_task = partial(make_bit_task, range(1, 9))


def try_proof(model, teacher=None):
    """Run the prover without the search for a counterexample, so that only the proof can fail."""
    task = replace(model.task, teachers={dncm.NTM: teacher}) if teacher else model.task
    return model.machine.prove(task, Evidence({3: [task.draw(np.random.default_rng(0), 3)]}))


@pytest.mark.parametrize("name", ["ntm/flip3rd", "ntm/dyck", "chomsky/bucket-sort"])
def test_default_run_is_equivalent_and_lists_assumptions(name):
    verdict, claim, _ = result = dncm.verify(train_model(name))
    assert verdict == "equivalent"
    assert f"All {check_certificate(result.certificate):,} " in claim
    assert "Tested, not proved" in result.assumptions[0]
    assert all(assumption in claim for assumption in result.assumptions)


def test_synthetic_paths_close_proof_and_count_against_budget():
    unlimited_model = train_model("chomsky/multiplication")
    assert try_proof(unlimited_model).verdict == "equivalent"
    assert 0 < unlimited_model.reports[-1].paths < unlimited_model.traces
    small_budget_model = dncm.train("chomsky/multiplication", traces=20, progress=False)
    assert small_budget_model.traces <= 20
    assert "paths, which may or may not occur" in try_proof(small_budget_model).statement
    assert dncm.evaluate(small_budget_model, [30], count=10)["accuracy"].item() == 1
    large_budget_model = dncm.train("ntm/flip3rd", traces=40, progress=False)
    assert (try_proof(large_budget_model).verdict, large_budget_model.traces <= 40) == ("equivalent", True)


@pytest.mark.parametrize("name", ["ntm/flip3rd", "chomsky/addition"])
def test_comparison_detects_each_mutant_with_wrong_answers(name):
    model = train_model(name)
    task = model.runner(soft=False).limited_task
    layout = model.machine.layout
    get_rule = model.machine.make_rule_reader()
    problems = [task.draw(np.random.default_rng(seed), 3 + seed % 8).problem for seed in range(60)]
    teacher = TeacherTable(layout, task, task.teachers[dncm.NTM])
    rows = collect_visited_keys(task, layout, get_rule, problems)
    assert compare_with_teacher(teacher, get_rule).differences == []
    states = {get_rule(row)[1] for row in rows}
    values = {get_rule(row)[0].stored for row in rows}

    def iterate_answers(rules):
        table = RuleTable(task, layout, rules)
        return (table.run_problem(problem, 200)[0] for problem in problems)

    expected_answers = list(iterate_answers(get_rule))
    wrong_mutant_count = 0
    for row in rows:
        action, state = get_rule(row)
        changes = [(action, other) for other in states]
        changes += [(action._replace(stored=other), state) for other in values]
        changes += [
            (action._replace(token_id=token_id), state) for token_id in range(layout.timeline.output_size)
        ]
        for head, move in itertools.product(range(2), range(len(MOVES))):
            moves = tuple(move if index == head else old_move for index, old_move in enumerate(action.moves))
            changes.append((action._replace(moves=moves), state))
        for rule in changes:
            changed = lambda key: rule if key == row else get_rule(key)  # noqa: B023, E731
            if any(
                actual != expected
                for actual, expected in zip(iterate_answers(changed), expected_answers, strict=True)
            ):
                wrong_mutant_count += 1
                assert compare_with_teacher(teacher, changed).differences
    assert wrong_mutant_count > 5 * len(rows)


def copy_bits(ntm, is_flipped=lambda: False):
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol ^ is_flipped())
    ntm.step(read=+1)
    while ntm.value is not None:
        ntm.step(read=+1, emit=ntm.value)


@pytest.fixture(scope="module")
def discrete_copy_model():
    model = dncm.train(make_short_task(copy_bits), progress=False)
    assert try_proof(model).verdict == "equivalent"
    return model


DIVERGENCE_INDEX = 100
CALLS = 0


def diverge_by_iterator(ntm):
    flips = itertools.chain(itertools.repeat(False, DIVERGENCE_INDEX), itertools.repeat(True))
    copy_bits(ntm, lambda: next(flips))


def diverge_by_counter(ntm):
    indices = itertools.count()
    copy_bits(ntm, lambda: next(indices) == DIVERGENCE_INDEX)


def diverge_by_loop(ntm):
    for _ in range(DIVERGENCE_INDEX):
        if ntm.symbol is None:
            break
        ntm.step(write=+1, store=ntm.symbol)
    copy_bits(ntm, lambda: True)


def diverge_by_closure(ntm):
    index = 0

    def is_flipped():
        nonlocal index
        return (index := min(index + 1, DIVERGENCE_INDEX)) == DIVERGENCE_INDEX

    copy_bits(ntm, is_flipped)


def diverge_by_generator(ntm):
    flips = (index == DIVERGENCE_INDEX for index in itertools.count())
    copy_bits(ntm, lambda: next(flips))


def diverge_by_global(ntm):
    def is_flipped():
        global CALLS
        CALLS += 1
        return CALLS == 10**9

    copy_bits(ntm, is_flipped)


def diverge_by_default_argument(ntm, calls=[]):  # noqa: B006
    copy_bits(ntm, lambda: calls.append(0) or len(calls) == 10**9)


def store_and_count(ntm, remaining_count):
    if ntm.symbol is None or not remaining_count:
        return 0
    ntm.step(write=+1, store=ntm.symbol)
    return 1 + store_and_count(ntm, remaining_count - 1)


def diverge_by_recursion(ntm):
    is_late = store_and_count(ntm, DIVERGENCE_INDEX) == DIVERGENCE_INDEX
    copy_bits(ntm, lambda: is_late)


def diverge_by_private_attribute(ntm):
    copy_bits(ntm, lambda: len(ntm._steps) == DIVERGENCE_INDEX)


def diverge_by_pairwise(ntm):
    pairs = itertools.pairwise(itertools.count())
    copy_bits(ntm, lambda: next(pairs)[0] == DIVERGENCE_INDEX)


def diverge_by_accumulate(ntm):
    sums = itertools.accumulate(itertools.repeat(1), lambda total, one: min(total + one, DIVERGENCE_INDEX))
    copy_bits(ntm, lambda: next(sums) == DIVERGENCE_INDEX)


class History(collections.deque):
    pass


def diverge_by_subclass(ntm):
    history = History(maxlen=DIVERGENCE_INDEX)
    copy_bits(ntm, lambda: history.append(0) or len(history) == DIVERGENCE_INDEX)


SERIALS = itertools.count()


@dataclass
class Ticket:
    serial: int = field(default_factory=lambda: next(SERIALS))


def diverge_by_default_factory(ntm):
    copy_bits(ntm, lambda: Ticket().serial == 10**9)


@dataclass(frozen=True)
class Mark:
    bit: int


TICK = np.frompyfunc(lambda _: next(SERIALS), 1, 1)


def diverge_by_ufunc(ntm):
    copy_bits(ntm, lambda: TICK(0) == 10**9)


VIEW = np.zeros(2, int)[:1]


def diverge_by_array_view(ntm):
    def is_flipped():
        VIEW.base[1] += 1
        return VIEW.base[1] == 10**9

    copy_bits(ntm, is_flipped)


def diverge_by_class_pattern(ntm):
    match Mark(0):
        case object(__dict__=attributes):
            copy_bits(ntm, lambda: bool(attributes))


def diverge_by_identity(ntm):
    first = Mark(0)
    ntm.step(write=-1, store=first)
    copy_bits(ntm, lambda: ntm.value is first)


@pytest.mark.parametrize(
    ("teacher", "reason"),
    [
        (diverge_by_pairwise, "`pairwise` is not supported"),
        (diverge_by_accumulate, "`accumulate` is not supported"),
        (diverge_by_subclass, "class `History`"),
        (diverge_by_default_factory, "`SERIALS`, a `count`"),
        (diverge_by_ufunc, "the callable"),
        (diverge_by_array_view, "a NumPy value"),
        (diverge_by_class_pattern, "the class `object`"),
        (diverge_by_identity, "`is` on anything but"),
        (diverge_by_iterator, "`chain` is not supported"),
        (diverge_by_counter, "steps to a state"),
        (diverge_by_loop, "it differs from its teacher"),
        (diverge_by_closure, "it differs from its teacher"),
        (diverge_by_generator, "steps to a state"),
        (diverge_by_global, "`global` is not supported"),
        (diverge_by_default_argument, "a default argument"),
        (diverge_by_recursion, "it differs from its teacher"),
        (diverge_by_private_attribute, "the reference machine's attribute `_steps`"),
    ],
)
def test_teacher_that_diverges_on_long_inputs_is_not_equivalent(discrete_copy_model, teacher, reason):
    verdict, statement = try_proof(discrete_copy_model, teacher)
    assert verdict == "checked"
    assert reason in statement


def test_difference_after_wraparound_prevents_the_proof():
    def detect_wraparound(ntm):
        while ntm.symbol is not None and ntm.value is None:  # the read head stays on cell 0
            ntm.step(write=+1, store="seen")
        has_wrapped = ntm.value is not None
        while ntm.symbol is not None:
            ntm.step()
        ntm.step()
        ntm.step(emit=int(has_wrapped))

    def ignore_tape(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, store="seen")
        ntm.step()
        ntm.step(emit=0)

    model = dncm.train(make_short_task(ignore_tape, lambda _: [0], memory_size=5000), progress=False)
    assert try_proof(model).verdict == "equivalent"
    assert "it differs from its teacher" in try_proof(model, detect_wraparound).statement


PERIOD = 3
NAMES = {0: "zero", 1: "one"}


@dataclass(frozen=True)
class Cell:
    name: str
    copies: int


def emit_copies(ntm, cell):
    for _ in range(cell.copies):
        ntm.step(emit=next(bit for bit, name in NAMES.items() if name == cell.name))


def repeat_by_position(ntm):
    while not ntm.at_delimiter:
        for copies in range(PERIOD):
            if not ntm.at_delimiter:
                ntm.step(write=+1, write2=-1, store=Cell(NAMES[ntm.symbol], copies))
    ntm.step(read=+1)
    while ntm.value is not None:
        emit_copies(ntm, ntm.value)
        ntm.step(read=+1)


def test_loops_helpers_constants_and_two_head_pairs_are_provable():
    task = make_short_task(
        repeat_by_position,
        lambda bits: [bit for index, bit in enumerate(bits) for _ in range(index % PERIOD)],
    )
    assert dncm.verify(dncm.train(task, progress=False)).verdict == "equivalent"


def test_claim_excludes_keys_where_teacher_raises():
    assert "in which the teacher fails" in try_proof(train_model("chomsky/multiplication")).assumptions[1]
    assert "in which the teacher fails" not in "".join(try_proof(train_model("ntm/dyck")).assumptions)


def copy_with_a_bounded_run_of_ones(ntm):
    run_length = 0
    while ntm.symbol is not None:
        run_length = run_length + 1 if ntm.symbol else 0
        if run_length == 30:
            raise OverflowError
        ntm.step(write=+1, store=ntm.symbol)
    copy_bits(ntm)


@pytest.mark.parametrize(
    "changes",
    [{"generate": lambda rng, size: [int(size > 5000)] * size}, {"validate": lambda word: True}],
    ids=["generated", "suggested"],
)
def test_error_that_a_valid_problem_reaches_prevents_the_proof(discrete_copy_model, changes):
    assert try_proof(discrete_copy_model, copy_with_a_bounded_run_of_ones).verdict == "equivalent"
    model = replace(discrete_copy_model, task=replace(discrete_copy_model.task, **changes))
    verdict, statement = try_proof(model, copy_with_a_bounded_run_of_ones)
    line = copy_with_a_bounded_run_of_ones.__code__.co_firstlineno + 5
    assert verdict == "checked"
    assert f"OverflowError at {__file__}, line {line}" in statement


def detect_pattern_with_counter(ntm):
    match_length = 0
    step_count = 0
    log = []
    while ntm.symbol is not None:
        if match_length < 12:
            match_length = match_length + 1 if ntm.symbol else 0
        log.append(ntm.symbol)
        ntm.step()
        step_count += 1
    ntm.step()
    ntm.step(emit=int(match_length == 12))


def test_unbounded_variables_are_dropped_and_rare_rules_are_traced():
    task = make_short_task(
        detect_pattern_with_counter, lambda bits: [int("1" * 12 in "".join(map(str, bits)))]
    )
    model = dncm.train(task, progress=False)
    assert dncm.run(model, [0, *[1] * 12, 0]) == [1]
    result = dncm.verify(model)
    assert result.verdict == "equivalent"
    assert all(f"`{name}`" in "".join(result.assumptions) for name in ("step_count", "log"))


def test_verdict_requires_a_valid_certificate(discrete_copy_model, monkeypatch):
    monkeypatch.setattr("dncm.machines.ntm.verification.comparison._are_equivalent", lambda *_: True)
    with pytest.raises(CertificateError, match="differ"):
        try_proof(discrete_copy_model, lambda ntm: copy_bits(ntm, lambda: ntm.value == 1))


def test_row_that_cpython_contradicts_prevents_the_proof(discrete_copy_model, monkeypatch):
    monkeypatch.setattr("dncm.teachers.primitives.format_field", lambda *_: "")
    verdict, statement = try_proof(
        discrete_copy_model, lambda ntm: copy_bits(ntm, lambda: f"{ntm.value}" == "1")
    )
    assert (verdict, "its compiled table differ" in statement) == ("checked", True)


@dataclass
class CopyTeacher:
    done: bool = False
    f_moves: list = field(default_factory=lambda: [dncm.REWIND])

    def run(self, ntm):
        self.f_moves.append(math.isqrt(1))
        copy_bits(ntm, lambda: self.done)


def test_only_accessed_module_attributes_are_compiled(discrete_copy_model):
    assert try_proof(discrete_copy_model, lambda ntm: CopyTeacher().run(ntm)).verdict == "equivalent"


def test_continuous_ntm_is_only_checked(copy_model):
    verdict, claim, _ = dncm.verify(copy_model)
    assert verdict != "equivalent"
    assert "real numbers" in try_proof(copy_model).statement
    assert "situations" not in claim


def copy_with_annotations(ntm: dncm.ExactNTM) -> None:
    def is_flipped(default: Callable[[], bool] | None = None) -> bool:
        return default is not None

    state: Cell = Cell("zero", 0)
    copy_bits(ntm, lambda: is_flipped() or state.copies > 0)


def test_annotations_do_not_prevent_a_proof(discrete_copy_model):
    assert try_proof(discrete_copy_model, copy_with_annotations).verdict == "equivalent"


def copy_and_suppress_errors(ntm):
    try:
        copy_bits(ntm)
    except Exception:
        return


def raise_internal_error(*_):
    raise ValueError("an internal error")


@pytest.mark.parametrize(("owner", "name"), [(statements, "analyze_scope"), (states, "list_variables")])
def test_internal_error_is_not_a_verdict(discrete_copy_model, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, raise_internal_error)
    with pytest.raises(ValueError, match="an internal error") as raised:
        try_proof(discrete_copy_model, copy_bits)
    assert type(raised.value) is ValueError


@pytest.mark.parametrize("teacher", [copy_bits, copy_and_suppress_errors])
def test_internal_error_in_tracing_is_not_attributed_to_the_teacher(
    discrete_copy_model, monkeypatch, teacher
):
    monkeypatch.setattr(traces, "read_live_variables", raise_internal_error)
    with pytest.raises(ValueError, match="an internal error") as raised:
        discrete_copy_model.machine.trace_teacher(discrete_copy_model.task, teacher, (0, 1), pair_count=1)
    assert type(raised.value) is ValueError


def test_table_that_is_too_wide_names_the_alphabet(discrete_copy_model):
    layout = discrete_copy_model.machine.layout
    alphabet = dncm.Alphabet(range(20))
    layout = layout._replace(timeline=dncm.Timeline(alphabet, alphabet, waits=True))
    with pytest.raises(UnsupportedError, match="all 20 input symbols, and with 20 stored values"):
        TeacherTable(layout, discrete_copy_model.task, copy_bits, max_keys=100)


@dataclass
class Counter:
    count: int | None = None
    stride: int = 1


def flip_late_by_a_field_that_is_set_late(ntm):
    counter = Counter()
    if ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol)
    counter.count = 0
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol ^ (counter.count == DIVERGENCE_INDEX))
        counter.count = min(counter.count + counter.stride, DIVERGENCE_INDEX)
    copy_bits(ntm)


def flip_late_by_joined_text(ntm):
    text = ""
    while ntm.symbol is not None:
        text = text + "a" if len(text) < DIVERGENCE_INDEX else text
        ntm.step(write=+1, store=ntm.symbol ^ "".join([text]).startswith("a" * DIVERGENCE_INDEX))
    copy_bits(ntm)


def flip_late_by_membership_in_items(ntm):
    entry = 0, 0
    for index in itertools.count(1):
        if ntm.symbol is None:
            break
        is_flipped = entry in {10**9: 0}.items()
        entry = index, 0
        ntm.step(write=+1, store=ntm.symbol ^ is_flipped)
    copy_bits(ntm)


def test_variable_that_is_tested_for_membership_is_not_dropped(discrete_copy_model):
    with pytest.raises(UnsupportedError, match="steps to a state"):
        TeacherTable(
            discrete_copy_model.machine.layout, discrete_copy_model.task, flip_late_by_membership_in_items
        )


@pytest.mark.parametrize("teacher", [flip_late_by_a_field_that_is_set_late, flip_late_by_joined_text])
def test_state_in_a_field_or_behind_a_c_function_is_modelled(discrete_copy_model, teacher):
    assert "it differs from its teacher" in try_proof(discrete_copy_model, teacher).statement


def test_teacher_cannot_distinguish_true_from_one(discrete_copy_model):
    symbols = []
    run_teacher(
        discrete_copy_model.machine.layout,
        discrete_copy_model.task,
        lambda ntm: symbols.append(ntm.symbol) or copy_bits(ntm),
        (True,),
    )
    assert list(map(type, symbols)) == [int]


def test_weights_loaded_in_64_bit_mode_are_verified_in_float32(tmp_path):
    dncm.train("ntm/copy", out=tmp_path, progress=False)
    with jax.enable_x64(True):
        result = dncm.verify(dncm.load(tmp_path))
    assert result.verdict == "equivalent"
    assert "assumes float32 arithmetic" in result.assumptions[-1]
