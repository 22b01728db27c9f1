import numpy as np
from jaxtyping import Float
from shape_checks import iterate_functions

from dncm.core.fields import FieldPredictor


def drop_first_row(matrix: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    return matrix[1:]


def test_result_that_contradicts_an_argument_is_reported(shape_checker):
    shape_checker.watch_function(drop_first_row)
    drop_first_row(np.zeros((3, 2)))
    (violation,) = shape_checker.pop_violations()
    assert "drop_first_row: return is ndarray float64(2, 2)" in violation


def test_methods_of_equinox_modules_are_watched():
    names = {function.__qualname__ for function in iterate_functions()}
    assert f"{FieldPredictor.__name__}.compute_logits" in names
