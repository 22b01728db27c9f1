from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import create_untrained_run
from hypothesis import given, strategies as st

import dncm
from dncm.machines.ntm.continuous.processor import Command, Lookup, RoundedTape, SoftMemory, SoftTape
from dncm.machines.ntm.reference import ExactNTM, run_teacher
from dncm.machines.ntm.tape import MOVES
from dncm.registry import TASKS, find_task

WIDTH = 32
CELLS = 128


class Vectors(dict):
    """A random vector for each value that a teacher stores, and zeros for a blank."""

    def __missing__(self, value):
        rng = np.random.default_rng(len(self))
        return self.setdefault(value, np.zeros(WIDTH) if value is None else rng.choice([-1.0, 1.0], WIDTH))


def to_command(step, vectors):
    is_lookup = [isinstance(move, dncm.Find) for move in step.moves]
    moves = [MOVES.index(0 if find else move) for move, find in zip(step.moves, is_lookup, strict=True)]
    keys = [vectors[getattr(move, "key", None)] for move in step.moves]
    return Command(
        moves=np.eye(len(MOVES))[moves],
        sharpness=np.full(len(moves), 2.0),
        erase=np.array([np.full(WIDTH, float(value is not None)) for value in step.stored]),
        add=np.array([vectors[value] for value in step.stored]),
        lookup=Lookup(np.array(keys), np.full(len(moves), 100.0), np.array(is_lookup, float)),
    )


execute_command = jax.jit(lambda processor, command, memory: processor(command, memory))


def assert_matches_reference(processor_class, steps, cells):
    """Assert that on a padded ring, the heads, the tape and the reads match `steps` after every step."""
    pairs = len(steps[0].stored)
    vectors = Vectors()
    tape = [None] * CELLS
    processor = processor_class(pairs, WIDTH)
    _, memory = processor.start(jnp.arange(CELLS) < cells)
    for step in steps:
        read, memory = execute_command(processor, to_command(step, vectors), memory)
        for cell, value in zip(step.heads[pairs:], step.stored, strict=True):
            tape[cell] = tape[cell] if value is None else value
        heads = np.eye(CELLS)[list(step.heads)] if processor_class is SoftTape else step.heads
        np.testing.assert_allclose(memory.heads, heads, atol=1e-5)
        np.testing.assert_allclose(memory.tape, [vectors[value] for value in tape], atol=1e-5)
        np.testing.assert_allclose(read, np.ravel([vectors[tape[c]] for c in step.heads[:pairs]]), atol=1e-5)


@pytest.mark.parametrize("processor_class", [SoftTape, RoundedTape])
@pytest.mark.parametrize("name", [name for name in TASKS if name.startswith("ntm/")])
def test_processor_matches_reference_for_each_teacher(processor_class, name):
    task, machine, _ = create_untrained_run(name)
    rng = np.random.default_rng(0)
    for size in (2, 3, 7, 12):
        problem = task.draw(rng, size).problem
        steps, _ = run_teacher(machine.layout, task, task.teachers[dncm.NTM], problem)
        assert_matches_reference(processor_class, steps, machine.layout.count_cells(task, len(problem)))


MOVE_STRATEGY = st.sampled_from(MOVES)


@pytest.mark.parametrize("processor_class", [SoftTape, RoundedTape])
@given(
    cells=st.integers(1, 5),
    script=st.lists(
        st.fixed_dictionaries(
            dict.fromkeys(["read", "read2", "write", "write2"], MOVE_STRATEGY),
            optional={"store2": st.sampled_from("abc")},
        ),
        min_size=1,
        max_size=20,
    ),
)
def test_two_head_pairs_match_reference_on_random_steps(processor_class, cells, script):
    reference = ExactNTM((0,), cells=cells, answer_start=len(script), step_limit=99, pairs=2, content=True)
    for step in script:
        reference.step(**step)
    assert_matches_reference(processor_class, reference.finish()[0], cells)


def test_lookup_precedes_write():
    reference = ExactNTM((0,), cells=4, answer_start=2, step_limit=9, pairs=1, content=True)
    reference.step(write=+1, store="key")
    reference.step(write=+1, store="key", read=dncm.Find("key"))
    steps, _ = reference.finish()
    assert steps[1].heads == (1, 2)
    for processor_class in (SoftTape, RoundedTape):
        assert_matches_reference(processor_class, steps, 4)


def test_soft_heads_are_the_sharpened_convolution():
    rng = np.random.default_rng(0)
    cells = 5
    heads = rng.dirichlet(np.ones(cells), 2)
    moves = rng.dirichlet(np.ones(4), 2)
    command = Command(moves, np.array([1.0, 3.0]), np.zeros((1, 2)), np.zeros((1, 2)), None)
    memory = SoftMemory(jnp.zeros((8, 2)), jnp.pad(heads, ((0, 0), (0, 3))), jnp.arange(8) < cells)
    _, memory = SoftTape(1, 2)(command, memory)
    for head, (left, stay, right, rewind), power, actual in zip(
        heads, moves, [1, 3], memory.heads, strict=True
    ):
        shifted = (
            left * np.roll(head, -1) + stay * head + right * np.roll(head, 1) + rewind * np.eye(cells)[0]
        )
        np.testing.assert_allclose(actual, np.pad(shifted**power / np.sum(shifted**power), (0, 3)), atol=1e-6)


def test_model_learns_task_with_two_read_heads():
    def read_from_both_ends(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, read2=+1, store=ntm.symbol)
        ntm.step(write=dncm.REWIND, read=+1)
        while ntm.value is not None:
            ntm.step(read=+1, read2=-1, write2=0, emit=ntm.values[0] & ntm.values[1])

    task = replace(
        find_task("ntm/copy"),
        name="and-of-mirror",
        specification=lambda bits: [a & b for a, b in zip(bits, bits[::-1], strict=True)],
        teachers={dncm.NTM: read_from_both_ends},
    )
    model = dncm.train(task, heads=2, steps=1000, progress=False)
    assert dncm.evaluate(model, [80], count=20)["accuracy"].item() == 1
