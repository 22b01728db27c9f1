from hypothesis import given, strategies as st

from dncm.automata.rules import INITIAL_STATE
from dncm.machines.ntm.tape import MOVES, REWIND, DiscreteTape, LinkedState

SHIFTS = st.sampled_from(MOVES) | st.integers(-7, 7)
STEPS = st.lists(st.tuples(SHIFTS, SHIFTS, st.sampled_from([None, 0, "a"])), max_size=20)


def test_step_moves_then_writes_then_reads():
    tape = DiscreteTape(cell_count=3, pair_count=1)
    assert tape.take_step((-1, -1), ("a",)) == ("a",)
    assert tape.take_step((REWIND, +1), (0,)) == (0,)
    assert tape.take_step((0, 0), (None,)) == (0,)
    assert tape.cells == [0, None, "a"]


@given(st.integers(1, 5), STEPS)
def test_single_pair_fast_path_matches_general_path(cell_count, steps):
    fast = DiscreteTape(cell_count, pair_count=1)
    general = DiscreteTape(cell_count, pair_count=2)
    for read, write, value in steps:
        assert (
            fast.take_step((read, write), (value,))
            == general.take_step((read, 0, write, 0), (value, None))[:1]
        )
        assert fast.heads == general.heads[::2]
        assert fast.cells == general.cells


@given(st.integers(1, 5), STEPS)
def test_inlined_step_of_run_table_matches_take_step(cell_count, steps):
    expected = DiscreteTape(cell_count, pair_count=1)
    remaining = iter(steps)

    def get_row(state, token_id, values):
        assert values == expected.read_cells()
        read, write, value = next(remaining)
        expected.take_step((read, write), (value,))
        return (read, write), (value,), None, LinkedState(INITIAL_STATE, {}), None

    actual = DiscreteTape(cell_count, pair_count=1)
    list(actual.run_table(LinkedState(INITIAL_STATE, {}), get_row, [0], 0, 0, [len(steps)], [], set()))
    assert next(remaining, None) is None
    assert (actual.heads, actual.cells) == (expected.heads, expected.cells)
