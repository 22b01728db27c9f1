from copy import deepcopy

from hypothesis import given, settings
from mealy_machines import (
    count_distinct_states,
    find_reachable_states,
    generate_machines,
    list_words,
    run_machine,
)

from dncm.automata.minimization import list_reachable_states, minimize_states

MANY_EXAMPLES = settings(max_examples=150)
ANY_MACHINE = generate_machines() | generate_machines(is_complete=False)


def minimize_machine(machine, labels=None):
    return minimize_states(machine, list_reachable_states(machine), labels or [None] * len(machine)).rows


@MANY_EXAMPLES
@given(ANY_MACHINE)
def test_minimization_preserves_defined_outputs(machine):
    original = deepcopy(machine)
    minimized = minimize_machine(machine)
    assert machine == original
    for word in list_words(2 * len(machine) - 1):
        expected = run_machine(machine, word)
        assert run_machine(minimized, word)[: len(expected)] == expected


@MANY_EXAMPLES
@given(ANY_MACHINE)
def test_minimization_is_idempotent(machine):
    once = minimize_machine(machine)
    twice = minimize_machine(once)
    assert find_reachable_states(twice) == find_reachable_states(once)
    assert all(twice[state] == once[state] for state in find_reachable_states(once))


@MANY_EXAMPLES
@given(generate_machines(max_states=6))
def test_complete_machine_becomes_minimal(machine):
    assert len(find_reachable_states(minimize_machine(machine))) == count_distinct_states(machine)


def test_states_with_different_labels_stay_separate():
    machine = [{0: ("a", 1)}, {0: ("a", 0)}]
    assert find_reachable_states(minimize_machine(machine)) == {0}
    assert find_reachable_states(minimize_machine(machine, labels="xy")) == {0, 1}


def test_states_on_preferred_keys_are_listed_first():
    machine = [{0: ("a", 1), 1: ("a", 2)}, {}, {0: ("a", 3)}, {}, {}]
    assert list_reachable_states(machine) == [0, 1, 2, 3]
    assert list_reachable_states(machine, preferred_keys={(0, 1), (2, 0)}) == [0, 2, 3, 1]
