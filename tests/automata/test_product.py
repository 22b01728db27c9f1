import operator

from hypothesis import given, settings, strategies as st
from mealy_machines import SYMBOLS, generate_machines, list_words, run_machine

from dncm.automata.product import Product
from dncm.automata.table import Row, TransitionTable


def explore_product(reference, candidate, final_output=None):
    rows = {
        (state, symbol): Row(*transition)
        for state, transitions in enumerate(reference)
        for symbol, transition in transitions.items()
    }
    product = Product(
        TransitionTable(rows),
        lambda key: candidate[key[0]][key[1]],
        initial_state=0,
        are_equivalent=operator.eq,
        is_final=lambda output: output == final_output,
    )
    queue = [product.initial_states]
    for states in queue:
        for symbol in SYMBOLS:
            if (step := product.take_step(states, symbol, symbol)) and step.next_states not in queue:
                queue.append(step.next_states)
    return product


@st.composite
def generate_machine_pairs(draw):
    """Draw a reference, and a complete candidate that differs from it in up to two transitions."""
    machine = draw(generate_machines(max_states=3))
    states = st.integers(0, len(machine) - 1)
    keys = st.tuples(states, st.sampled_from(SYMBOLS))
    reference = [dict(transitions) for transitions in machine]
    for state, symbol in draw(st.sets(keys, max_size=1)):
        del reference[state][symbol]
    for state, symbol in draw(st.sets(keys, max_size=2)):
        machine[state][symbol] = draw(st.tuples(st.sampled_from("ab"), states))
    return reference, machine


def has_difference(reference, candidate, word, final_output):
    outputs = zip(run_machine(reference, word), run_machine(candidate, word), strict=False)
    for expected, actual in outputs:
        if expected != actual or actual == final_output:
            return expected != actual
    return False


@settings(max_examples=200)
@given(generate_machine_pairs(), st.sampled_from([None, "b"]))
def test_product_finds_difference_exactly_when_brute_force_does(machines, final_output):
    reference, candidate = machines
    words = list_words(len(reference) * len(candidate))  # a shortest path repeats no pair of states
    expected = any(has_difference(reference, candidate, word, final_output) for word in words)
    assert bool(explore_product(reference, candidate, final_output).differences) == expected


@given(generate_machines(), generate_machines())
def test_each_path_ends_in_its_first_difference(reference, candidate):
    for path, expected, actual in explore_product(reference, candidate).differences.values():
        *prefix, last_output = run_machine(reference, path)
        assert last_output == expected.action != actual
        assert run_machine(candidate, path) == (*prefix, actual)


def test_missing_reference_row_is_excluded():
    product = explore_product([{0: ("a", 0)}], [{0: ("a", 0), 1: ("b", 0)}])
    assert not product.differences
    assert list(product.excluded) == [(0, 1)]
    assert product.agreed == {(0, 0): ("a", 0)}
