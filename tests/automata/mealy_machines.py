"""Random Mealy machines, and brute-force oracles for them.

A machine is a list with one dict for each state, from an input symbol to (output, next state).
"""

from itertools import product

from hypothesis import strategies as st

SYMBOLS = (0, 1)


@st.composite
def generate_machines(draw, max_states=5, is_complete=True):
    state_count = draw(st.integers(1, max_states))
    transitions = st.tuples(st.sampled_from("ab"), st.integers(0, state_count - 1))
    if is_complete:
        rows = st.fixed_dictionaries(dict.fromkeys(SYMBOLS, transitions))
    else:
        rows = st.dictionaries(st.sampled_from(SYMBOLS), transitions)
    return draw(st.lists(rows, min_size=state_count, max_size=state_count))


def list_words(length):
    return list(product(SYMBOLS, repeat=length))


def run_machine(machine, word, state=0):
    """Return the outputs on `word`, up to the first missing transition."""
    outputs = []
    for symbol in word:
        if symbol not in machine[state]:
            break
        output, state = machine[state][symbol]
        outputs.append(output)
    return tuple(outputs)


def find_reachable_states(machine):
    states = {0}
    for _ in machine:
        states |= {next_state for state in states for _, next_state in machine[state].values()}
    return states


def count_distinct_states(machine):
    """Return the size of the minimal equivalent of a complete `machine`.

    If two of its n states differ, they differ on a word that is shorter than n (Moore 1956).
    """
    words = list_words(len(machine))
    states = find_reachable_states(machine)
    return len({tuple(run_machine(machine, word, state) for word in words) for state in states})
