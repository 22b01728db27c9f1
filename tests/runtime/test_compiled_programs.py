"""The bound on the memory that JAX's compiled programs hold."""

import subprocess
import sys

import pytest

# It runs in a subprocess, since it clears the caches that other tests share.
TRAINING_SCRIPT = """
import dncm
from dncm.runtime import compiled_programs

compiled_programs._MAX_GROWTH = compiled_programs._Usage(program_count=10**6, mapping_count=50)
for width in range(4, 9):
    dncm.train("ntm/copy", machine="lstm", hints="none", width=width, steps=0, progress=False)
    print(compiled_programs._measure_usage().mapping_count)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists memory mappings")
def test_mappings_do_not_grow_with_the_number_of_model_shapes():
    output = subprocess.run(
        [sys.executable, "-c", TRAINING_SCRIPT], capture_output=True, text=True, check=True
    ).stdout
    mapping_counts = list(map(int, output.split()))
    assert mapping_counts[-1] - mapping_counts[1] < 100
