"""The NPI's environments and teachers, with no trained model."""

import pytest
from helpers import NPI_TASKS, make_teacher_interpreter
from hypothesis import given, strategies as st

from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.registry import find_task


@pytest.mark.parametrize("teacher", ["recursive", "looping"])
@pytest.mark.parametrize("name", NPI_TASKS)
def test_teachers_meet_the_specification_within_the_step_limits(name, teacher):
    task = find_task(name)
    interpreter = make_teacher_interpreter(name, teacher)
    for size in (1, 2, 3, 14, 30):
        for problem, answer in draw_evaluation_cases(task, size, 16, seed=0):
            assert interpreter(problem) == answer


@pytest.mark.parametrize("teacher", ["recursive", "looping"])
@pytest.mark.parametrize("name", NPI_TASKS)
def test_all_programs_are_called_and_recursive_calls_are_bounded(name, teacher):
    task = find_task(name)
    interpreter = make_teacher_interpreter(name, teacher)
    for case in draw_evaluation_cases(task, 14, 40, seed=0):
        interpreter(case.problem)
    calls = list(interpreter.iterate_finished_calls())
    assert {call.program for call, _, _ in calls} >= set(task.slots)
    assert (max(len(history) for _, history, _ in calls) <= 4) == (teacher == "recursive")


@given(st.integers(0, 10**60), st.integers(0, 10**60))
def test_addition_specification_matches_int_addition(first, second):
    task = find_task("npi/add")
    problem = task.read([first, second])
    assert problem == task.read(f"00{first}, {second}")
    assert task.notation.to_list(task.solve(problem).answer) == [first + second]


def test_numerals_exceed_int_string_conversion_limit():
    task = find_task("npi/add")
    assert task.notation.to_list(task.solve(task.read([10**5000 - 1, 1])).answer) == [10**5000]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train npi/add --hints corner", "needs a full, correct trace"),
        ("train npi/add --hints none", "no gradient reaches them"),
        ("train npi/add --density 0.5", "density cannot be 0.5"),
        ("train npi/add --hint-noise 0.1", "hint_noise cannot be 0.1"),
        ("train npi/add --teacher loop", "Did you mean 'looping'"),
        ("train npi/add --meshes cars", "Unknown setting 'meshes'"),
        ("train ntm/copy --machine npi", "needs an environment"),
        ("train npi/max --from nowhere", "no such directory"),
        ("train npi/bubblesort --machine seq2seq --set encoding=easy", "stacks two numbers"),
        ("show npi/add --input '9a 1'", "holds 'a', which is not a digit"),
        ("show npi/add --input '9.5 1'", "holds '.', which is not a digit"),
        ("show npi/add --input '-9 1'", "is negative"),
        ("show npi/add --input '9 1 2'", "takes two numbers, and this has 3"),
        ("show npi/add --input 1,000", "could be one number"),
        ("show npi/add --input 9", "takes two numbers, and this has 1"),
        ("show npi/bubblesort --input '3 -1'", "Unknown symbol -1 at position 2"),
        ("show npi/bubblesort --input '3 12'", "Unknown symbol 12 at position 2"),
        pytest.param(f"show npi/bubblesort --input '{'1 ' * 2001}'", "limit of 2,000", id="long array"),
        ("show npi/multitask --input '3 1'", "Give --program ADD or BUBBLESORT or GOTO"),
        ("show npi/multitask --input '3 1' --program sub", "Unknown program 'sub'"),
        ("show ntm/copy --input 1 --program add", "no programs to choose from"),
        ("show npi/cars --input '0 20 0 0 15'", "azimuth cannot be 20"),
        ("show npi/cars --input '0 15 0'", "has 3 parts"),
        ("show npi/cars --input '-1 15 0 0 15'", "There is no car -1"),
    ],
)
def test_invalid_command_exits_2_without_output_files(command, tmp_path, line, message):
    status, out, err = command(f"{line} --out a.png")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())
