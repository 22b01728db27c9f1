"""Kernels that a user defines, in own_kernel.py."""

from pathlib import Path

import numpy as np
import pytest
from helpers import are_arrays_identical, list_arrays

import dncm

KERNEL_FILE = Path(__file__).with_name("own_kernel.py")


def test_user_kernel_matches_jax():
    options = {"machine": f"{KERNEL_FILE}:KernelLSTM", "width": 8, "steps": 10, "progress": False}
    fused = dncm.train("ntm/copy", fused=True, **options).machine
    reference = dncm.train("ntm/copy", fused=False, **options).machine
    assert not are_arrays_identical(fused, reference)  # otherwise the kernel was not used
    for actual, expected in zip(list_arrays(fused), list_arrays(reference), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_kernel_that_omits_weights_is_rejected():
    with pytest.raises(dncm.UserError, match="omits some of the machine's weights"):
        dncm.train("ntm/copy", machine=f"{KERNEL_FILE}:IncompleteKernelLSTM", steps=10, progress=False)
