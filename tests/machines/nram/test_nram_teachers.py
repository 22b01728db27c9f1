from dataclasses import replace

import numpy as np
import pytest
from helpers import are_arrays_identical, create_untrained_run, list_batch_examples

import dncm
from dncm.machines.nram.reference import run_nram_teacher
from dncm.registry import find_task


def list_hint_steps_and_weights(kind):
    """Return the (step, weight) pairs of the hints of each example in a batch."""
    _, _, batches = create_untrained_run("nram/swap", hints=kind, batch_size=100)
    return [
        [
            (int(hints.channels[name].steps[row]), hints.channels[name].weights[row])
            for name, row in hints.places()
        ]
        for hints in (row.subtrace for row in list_batch_examples(batches, 0))
    ]


def test_hint_kinds_select_and_weight_steps():
    kinds = {
        kind: list_hint_steps_and_weights(kind) for kind in ("full", "corner", "single-step", "single-hint")
    }
    steps = {kind: {frozenset(step for step, _ in hints) for hints in rows} for kind, rows in kinds.items()}
    assert steps["full"] == {frozenset(range(5))}
    assert steps["corner"] == {frozenset([0, 4])}
    assert steps["single-step"] == steps["single-hint"] == {frozenset([step]) for step in range(5)}
    # A step has hints on WRITE's two wires, three registers and halting, and possibly on READ's wire.
    assert {len(hints) for hints in kinds["single-step"]} == {6, 7}
    assert {len(hints) for hints in kinds["single-hint"]} == {1}
    assert all(
        weight == pytest.approx((step + 1) ** -2)
        for rows in kinds.values()
        for hints in rows
        for step, weight in hints
    )


@pytest.mark.parametrize(("settings", "final_corners"), [({}, {3, 4}), ({"last_corner": "halting"}, {4})])
def test_last_corner_setting_selects_corners(settings, final_corners):
    task, machine, _ = create_untrained_run("nram/increment", **settings)
    corners = machine.demonstrate(task, task.teachers[dncm.NRAM], (1, 2, 3, 0, 0)).corners
    assert set(corners.nonzero()[0]) == {0, *final_corners}


def test_only_imitation_warms_up_and_examples_are_shared():
    batches = {
        kind: create_untrained_run("nram/copy", hints=kind)[2] for kind in ("imitation", "full", "none")
    }
    assert [list_batch_examples(source, 0)[0].forced is not None for source in batches.values()] == [
        True,
        False,
        False,
    ]
    assert list_batch_examples(batches["imitation"], 300)[0].forced is None
    assert are_arrays_identical(
        *([row.example for row in list_batch_examples(batches[kind], 7)] for kind in ("imitation", "none"))
    )


def test_noise_keeps_hints_and_answers_valid():
    _, machine, batches = create_untrained_run("nram/copy", hints="full", hint_noise=1, example_noise=1)
    for noisy, clean in zip(
        list_batch_examples(batches, 0),
        list_batch_examples(create_untrained_run("nram/copy", hints="full")[2], 0),
        strict=True,
    ):
        _, noisy_values, weights = noisy.subtrace.channels["wires"]
        clean_hints = clean.subtrace.channels["wires"]
        wires, sources = noisy_values[weights > 0].T
        assert np.all(
            (sources != clean_hints.values[weights > 0, 1])
            & (sources < np.array(machine.board.source_counts)[wires])
        )
        assert np.sum(noisy.example.target.values != clean.example.target.values) == 1


@pytest.mark.parametrize(
    ("run_steps", "message"),
    [
        (lambda nram, a, b: nram.step({a: nram.read(a), b: nram.read(b)}), "needs READ, READ"),
        (lambda nram, a, b: nram.step({a: nram.read(a + 1)}), "not a register"),
        (lambda nram, a, b: nram.step({a: (a < b) + b}), "does not fit one step"),
        (lambda nram, a, b: nram.step({a: 3}), "constants 0, 1 and 2"),
        (lambda nram, a, b: bool(a < b), "can test only a register"),
        (lambda nram, a, b: nram.registers(3), "--set registers=3"),
        (lambda nram, a, b: [nram.step(halt=True), nram.step()], "after halting"),
        (lambda nram, a, b: [nram.step() for _ in range(99)], "reaches the limit"),
        (lambda nram, a, b: nram.step(), "but the specification says"),
    ],
)
def test_invalid_teacher_raises_user_error(run_steps, message):
    task = replace(
        find_task("nram/copy"), teachers={dncm.NRAM: lambda nram: run_steps(nram, *nram.registers(2))}
    )
    with pytest.raises(dncm.UserError, match=message):
        create_untrained_run(task)


def test_stateful_teacher_requires_stateful_controller():
    def copy_after_idle_step(nram):
        nram.step()
        find_task("nram/copy").teachers[dncm.NRAM](nram)

    task = replace(find_task("nram/copy"), teachers={dncm.NRAM: copy_after_idle_step})
    with pytest.raises(dncm.UserError, match=r"steps 0 and 1, .* r0, r1 are 0"):
        create_untrained_run(task)
    create_untrained_run(task, controller="lstm")


def test_operators_map_to_modules():
    def apply_operators(nram):
        a, b, *result_registers = nram.registers(10)
        nram.step({a: 2, b: 1})
        results = [a + b, 0 - b, a - 1, a > b, a >= b, a == b, nram.min(a, b), nram.max(a, b)]
        nram.step(dict(zip(result_registers, results, strict=True)))
        for register in result_registers:
            nram.step({b: b + 1}, write=(b, register))

    task, machine, _ = create_untrained_run(
        replace(find_task("nram/copy"), step_limit=20), registers=10, hints="none"
    )
    assert run_nram_teacher(machine.board, task, apply_operators, (0,) * 9)[1] == (0, 3, 8, 1, 1, 1, 0, 1, 2)


@pytest.mark.parametrize(("task", "machine"), [("nram/copy", "ntm"), ("ntm/copy", "nram")])
def test_incompatible_machine_is_rejected(task, machine):
    with pytest.raises(dncm.UserError, match="Choose another machine"):
        dncm.train(task, machine=machine)
