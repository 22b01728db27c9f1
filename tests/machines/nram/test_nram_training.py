import time

import pytest
from helpers import NRAM_TASKS, are_arrays_identical

import dncm


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_imitation_generalizes_to_1000_elements(name, train_nram_model):
    assert dncm.evaluate(train_nram_model(name), [1000], count=24)["accuracy"].item() == 1


def test_single_step_hints_train_soft_machine_and_resume(tmp_path):
    options = {"hints": "single-step", "steps": 300, "progress": False}
    model = dncm.train("nram/access", **options)
    assert model.metrics.accuracy.iloc[-1] > 0.9
    assert dncm.evaluate(model, [500], count=20)["accuracy"].item() == 1
    assert dncm.evaluate(model, [12], count=20, soft=True)["accuracy"].item() == 1

    def raise_interrupt(report):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dncm.train("nram/access", out=tmp_path, on_metrics=raise_interrupt, **options)
    assert are_arrays_identical(dncm.train("nram/access", out=tmp_path, resume=True).machine, model.machine)


def test_lstm_controller_is_checked_and_not_extractable():
    model = dncm.train("nram/swap", controller="lstm", depth=1, steps=300, progress=False)
    assert model.metrics.task_loss.isna().all()
    verification = dncm.verify(model)
    assert (verification.verdict, "has a state" in verification.claim) == ("checked", True)
    with pytest.raises(dncm.UserError, match="lstm controller has a continuous state"):
        dncm.extract(model)


def test_rounded_step_cost_is_independent_of_memory_size(train_nram_model):
    model = train_nram_model("nram/increment")
    seconds = {}
    for size in (10_000, 10_000, 320_000):  # the first run includes compilation
        start_time = time.process_time()
        assert dncm.run(model, [7] * size + [0, 0]) == [8] * size + [0, 0]
        seconds[size] = time.process_time() - start_time
    assert seconds[320_000] < 8 * 32 * seconds[10_000]  # quadratic time would be 32 * 32


def test_soft_run_rejects_large_memory(train_nram_model):
    with pytest.raises(dncm.UserError, match="limit of 256 for soft running"):
        dncm.run(train_nram_model("nram/increment"), [1] + [0] * 256, soft=True)
