from dataclasses import replace

import numpy as np
import pytest
from helpers import create_untrained_run

import dncm
from dncm.registry import find_task


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"teachers": print}, "dict by machine class"),
        ({"settings": {"steps": 5}}, "dict by machine class"),
        ({"alphabet": 2}, "List its symbols"),
        ({"generate": lambda rng, size: np.zeros((size, 2), int)}, "flat sequence"),
        ({"generate": lambda rng, size: rng.choice(2, size, replace=False)}, r"size 3 failed.*test_task"),
        ({"specification": sum}, "flat sequence"),
        ({"specification": lambda bits: [2]}, "output_alphabet"),
        ({"step_limit": 5}, "larger `step_limit`"),
    ],
)
def test_invalid_task_is_rejected_with_its_cause(fields, message):
    with pytest.raises(dncm.UserError, match=message):
        create_untrained_run(replace(find_task("ntm/copy"), **fields))


def test_generator_may_return_iterator():
    assert replace(find_task("ntm/copy"), specification=sorted).solve(iter([1, 0])) == ((1, 0), (0, 1))
