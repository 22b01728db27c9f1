import json
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import are_arrays_identical

import dncm
from dncm.machines.npi.continuous.encoders import extract_patches
from dncm.runs.directory import RunDirectory


def test_addition_generalises_to_5000_digits(train_npi_model):
    model = train_npi_model("npi/add")
    assert dncm.evaluate(model, [5000], count=12)["accuracy"].item() == 1
    assert dncm.run(model, [10**5000 - 1, 1]) == [10**5000]


@pytest.mark.parametrize("name", ["npi/bubblesort", "npi/max"])
def test_sorting_generalises_to_100_elements(name, train_npi_model):
    assert dncm.evaluate(train_npi_model(name), [100], count=12)["accuracy"].item() == 1


def test_model_runs_without_teacher_or_specification(train_npi_model):
    model = train_npi_model("npi/bubblesort")
    stripped_model = replace(model, task=replace(model.task, teachers={}, specification=lambda array: 1 / 0))
    assert dncm.run(stripped_model, [3, 1, 2]) == [1, 2, 3]


def test_cli_commands_on_npi_runs(train_npi_model, npi_runs, command, tmp_path):
    train_npi_model("npi/add")
    train_npi_model("npi/max")
    add_run, max_run = ((npi_runs / name).as_posix() for name in ("npi/add", "npi/max"))
    (tmp_path / "sums.csv").write_bytes(b'\xef\xbb\xbf96;125\r\n\r\n"0","0",\r\n')
    assert command(f"run {add_run} --input-file sums.csv") == (0, "221\n0\n", "")
    assert command(f"run {max_run} --input '3 9 2'")[1] == "9\n"
    assert command(f"run {max_run} --input '3 9 2' --program bubblesort")[1] == "2 3 9\n"
    assert "Choose from: MAX, BUBBLESORT" in command(f"run {max_run} --input '3 9' --program ADD")[2]
    assert json.loads(command(f"eval {add_run} --sizes 30 --count 4 --json")[1])["verdict"]["generalises"]
    for name in ("a.html", "a.svg"):
        assert command(f"show {add_run} --input '96 125' --out {name}")[0] == 0
        assert "96 125 → 221" in (tmp_path / name).read_text(encoding="utf-8")
    assert "cannot extend a run of npi/add" in command(f"train npi/max --from {add_run} --out r")[2]
    assert "cannot extend a run of npi/max" in command(f"train npi/max --from {max_run} --out r")[2]
    assert "extends no other run" in command(f"train npi/add --from {add_run} --out r")[2]

    command("train npi/add --steps 0 --out r")
    status, out, err = command("run r --input '96 125'")
    assert (status, out, "did not return within its limit of" in err) == (1, "\n", True)


def test_extension_preserves_base_weights_and_calls(train_npi_model, npi_runs):
    train_npi_model("npi/max")
    sorter, extended = (dncm.load(npi_runs / name) for name in ("npi/bubblesort", "npi/max"))
    base_weights, extended_weights = (
        dict(jax.tree.leaves_with_path(model.machine)) for model in (sorter, extended)
    )
    assert all(extended_weights[path].tobytes() == weight.tobytes() for path, weight in base_weights.items())
    assert [weight.shape[0] for path, weight in extended_weights.items() if path not in base_weights] == [
        2,
        2,
    ]

    scaled_machine = eqx.tree_at(
        lambda npi: npi.extension.keys, extended.machine, replace_fn=lambda keys: 1e4 * keys
    )
    for model in (extended, replace(extended, machine=scaled_machine)):
        array = "4 9 0 3 3 8 1"
        assert dncm.show(model, array, program="BUBBLESORT").lines == dncm.show(sorter, array).lines


def test_max_answer_is_value_under_pointer(train_npi_model):
    model = train_npi_model("npi/max")
    assert dncm.run(replace(model, task=replace(model.task, slots=("BUBBLESORT",))), "3 9 2") == "2"


def test_extension_resumes_without_base_and_rejects_other_base(train_npi_model, tmp_path):
    def raise_interrupt(report):
        raise KeyboardInterrupt

    sorter = train_npi_model("npi/bubblesort")
    with pytest.raises(KeyboardInterrupt):
        dncm.train("npi/max", extend=sorter, out=tmp_path, on_metrics=raise_interrupt)
    assert RunDirectory(tmp_path).read_checkpoint().step == 100
    other = replace(sorter, machine=jax.tree.map(np.negative, sorter.machine))
    with pytest.raises(dncm.UserError, match="extends other weights"):
        dncm.train("npi/max", extend=other, out=tmp_path, resume=True)
    assert are_arrays_identical(
        dncm.train("npi/max", out=tmp_path, resume=True).machine, train_npi_model("npi/max").machine
    )
    with pytest.raises(dncm.UserError, match="sets width, to 128"):
        dncm.train("npi/max", extend=sorter, width=9)
    with pytest.raises(dncm.UserError, match="sets controller, to 'lstm'"):
        dncm.train("npi/max", extend=sorter, controller="gated")
    with pytest.raises(dncm.UserError, match="is the run to extend"):
        dncm.train("npi/max", extend=tmp_path, out=tmp_path, overwrite=True)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(dncm.UserError, match="held the frozen weights"):
        dncm.train("npi/max", out=tmp_path, resume=True)


def test_extension_trains_default_base_first(train_npi_model, monkeypatch):
    train_npi_model("npi/max")  # shares its compilations
    monkeypatch.setitem(dncm.NPI.training_defaults, "steps", 100)
    sorter = dncm.train("npi/bubblesort", progress=False)
    implicit, explicit = (
        dncm.train("npi/max", steps=1, progress=False, extend=base) for base in (None, sorter)
    )
    assert are_arrays_identical(implicit.machine, explicit.machine)


@pytest.mark.parametrize(("size", "stride"), [(4, 4), (3, 2)])
def test_patch_product_equals_convolution(size, stride):
    rng = np.random.default_rng(0)
    maps, kernel = (rng.normal(size=shape).astype(np.float32) for shape in [(8, 8, 3), (size, size, 3, 5)])
    expected = jax.lax.conv_general_dilated(
        maps[None], kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    np.testing.assert_allclose(
        extract_patches(jax.numpy.asarray(maps), size, stride) @ kernel.reshape(-1, 5), expected[0], atol=1e-4
    )
