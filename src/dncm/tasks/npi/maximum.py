"""The largest digit of an array: two new programs for a sorter whose weights are frozen."""

from dncm import NPI, ExactNPI, Extension

from . import multitask, sorting
from .sorting_pad import MaximumPad


def run_max(npi: ExactNPI) -> None:
    npi.call("BUBBLESORT")
    npi.tail_call("RJMP")


def run_rjmp(npi: ExactNPI) -> None:
    if not npi.seen.first_at_end:
        npi.call("RSHIFT")
        npi.tail_call("RJMP")


def run_rjmp_loop(npi: ExactNPI) -> None:
    while not npi.seen.first_at_end:
        npi.call("RSHIFT")


task = Extension(
    name="npi/max",
    description="the largest digit, by two programs added to a frozen sorter",
    alphabet=range(10),
    sizes=sorting.task.sizes,
    test_sizes=sorting.task.test_sizes,
    generate=sorting.generate_digits,
    edge_cases=sorting.list_edge_cases,
    validate=sorting.check_length,
    specification=lambda array: [max(array)],
    environment=MaximumPad,
    slots=("MAX", "RJMP"),
    run_limit=sorting.compute_run_limit,
    bases=[sorting.task, multitask.task],
    teachers={
        NPI: {
            "recursive": sorting.recursive_teacher.but(MAX=run_max, RJMP=run_rjmp),
            "looping": sorting.looping_teacher.but(MAX=run_max, RJMP=run_rjmp_loop),
        }
    },
    settings={NPI: {"drills": 40, "learning_rate": 0.2, "steps": 500}},
)
