import sys

from dncm.automata.variables import LINE
from dncm.teachers.frames import read_live_variables


def seen_by(teacher):
    seen = []

    def outermost():
        teacher(lambda: seen.append(dict(read_live_variables(sys._getframe(1), outermost.__code__))))

    outermost()
    return seen


def test_only_variables_that_may_still_be_read_count():
    def teacher(step):
        spent, kept, overwritten = 1, [2, (3,)], 4
        kept.append(spent)
        step()
        overwritten = 5
        step()
        return kept, overwritten

    first, second = seen_by(teacher)
    assert first.pop(LINE) != second.pop(LINE)
    assert (first, second) == ({"kept": (2, (3,), 1)}, {"kept": (2, (3,), 1), "overwritten": 5})


def test_a_helper_is_told_apart_by_its_caller_and_a_loop_keeps_its_variables():
    def helper(step):
        step()

    def teacher(step):
        carry = 0
        while carry < 2:
            helper(step)
            carry += 1
        helper(step)

    seen = seen_by(teacher)
    assert [variables.get("carry") for variables in seen] == [0, 1, None]
    assert seen[0][LINE] == seen[1][LINE] != seen[2][LINE]
