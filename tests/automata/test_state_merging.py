import pytest
from hypothesis import given, strategies as st
from mealy_machines import SYMBOLS, count_distinct_states, generate_machines, list_words, run_machine

from dncm.automata.rules import INITIAL_STATE, TracedProblem, Transition
from dncm.automata.state_merging import TraceConflictError, infer_rules

WORD_LISTS = st.lists(st.lists(st.sampled_from(SYMBOLS), min_size=1, max_size=8).map(tuple), max_size=12)


def make_trace(machine, word, get_variables=lambda step, state: ()):
    transitions = []
    state = 0
    for step, symbol in enumerate(word):
        output, state = machine[state][symbol]
        transitions.append(Transition(symbol, output, get_variables(step, state), action_signature=output))
    return TracedProblem(word, transitions)


def run_rules(rules, word):
    outputs = []
    state = INITIAL_STATE
    for symbol in word:
        output, state = rules[state, symbol]
        outputs.append(output)
    return tuple(outputs)


@given(generate_machines(), WORD_LISTS)
def test_rules_reproduce_their_traces(machine, words):
    rules, _ = infer_rules([make_trace(machine, word) for word in words])
    assert [run_rules(rules, word) for word in words] == [run_machine(machine, word) for word in words]


@given(generate_machines(max_states=4))
def test_characteristic_sample_recovers_minimal_machine(machine):
    """Words of length 2n reach each transition within n steps, and then distinguish its target."""
    length = 2 * len(machine)
    rules, _ = infer_rules([make_trace(machine, word) for word in list_words(length)])
    assert len({state for state, _ in rules}) == count_distinct_states(machine)
    assert all(run_rules(rules, word) == run_machine(machine, word) for word in list_words(length + 2))


@given(generate_machines(), WORD_LISTS)
def test_sufficient_variables_need_no_inferred_states(machine, words):
    traces = [make_trace(machine, word, lambda _, state: (("state", state),)) for word in words]
    rules, omitted_names = infer_rules(traces, are_bounded=True)
    assert not omitted_names
    assert all(number == 0 for _, (_, number) in rules.values())
    assert all(run_rules(rules, word) == run_machine(machine, word) for word in words)


def test_growing_variable_is_omitted():
    machine = [{0: ("a", 0)}]
    traces = [make_trace(machine, (0,) * length, lambda step, _: (("step", step),)) for length in (4, 8)]
    assert infer_rules(traces) == ({(INITIAL_STATE, 0): ("a", INITIAL_STATE)}, {"step"})


def test_conflict_names_both_traces_and_the_step():
    first = make_trace([{0: ("a", 0)}], (0, 0))
    second = make_trace([{0: ("a", 1)}, {0: ("b", 1)}], (0, 0))
    with pytest.raises(TraceConflictError) as raised:
        infer_rules([first, second])
    assert raised.value.traces == (first, second)
    assert raised.value.step == 1
