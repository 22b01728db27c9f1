"""Selecting a training method, defining one on public names, and imitating a subclass of the NTM."""

import json
from typing import ClassVar

import pytest

import dncm


class RandomSearchTrainer(dncm.Trainer):
    def run(self):
        while not self.finished:
            candidate = self.spec.initialize_machine(restarts=self.state.step + 1)
            best = max(self.machine, candidate, key=self.validate)
            yield self.record_step(best, loss=1 - self.validate(best))


class RandomSearch(dncm.TrainingMethod):
    name = "random-search"

    def create_trainer(self, spec, context):
        return RandomSearchTrainer(spec, spec.initialize_machine())


class InterruptedRunError(Exception):
    pass


def interrupt_at_step_three(report):
    if report.step == 3:
        raise InterruptedRunError


SEED = 2
# The answer is always empty, which about one random machine in three gives.
SILENT_TASK = dncm.Task(
    alphabet=[0, 1],
    sizes=[1],
    generate=lambda rng, size: rng.integers(2, size=size),
    specification=lambda problem: [],
)


def read_config(directory):
    return json.loads((directory / "config.json").read_text())


def train_by_random_search(directory, **options):
    return dncm.train(SILENT_TASK, out=directory, steps=8, seed=SEED, progress=False, **options)


def test_user_defined_method_trains_a_model_that_saves_loads_and_evaluates(tmp_path):
    model = train_by_random_search(tmp_path, method=RandomSearch)
    assert model.reports[-1].loss == 0
    assert read_config(tmp_path)["method"] == "random-search"
    loaded = dncm.load(tmp_path, task=SILENT_TASK)
    assert (loaded.step, loaded.finished) == (8, True)
    assert dncm.evaluate(loaded, [1]).accuracy.tolist() == [1]
    untrained = dncm.train(SILENT_TASK, method=RandomSearch, steps=0, seed=SEED, progress=False)
    assert dncm.evaluate(untrained, [1]).accuracy.tolist() < [1]


def test_user_defined_method_resumes_only_when_passed_again(tmp_path):
    expected = train_by_random_search(None, method=RandomSearch)
    with pytest.raises(InterruptedRunError):
        train_by_random_search(tmp_path, method=RandomSearch, on_metrics=interrupt_at_step_three)
    with pytest.raises(dncm.UserError, match="your own method"):
        train_by_random_search(tmp_path, resume=True)
    with pytest.raises(dncm.UserError, match="method 'random-search', not 'gradient'"):
        train_by_random_search(tmp_path, method="gradient", resume=True)
    actual = train_by_random_search(tmp_path, method=RandomSearch, resume=True)
    assert actual.metrics.loss.tolist() == expected.metrics.loss.tolist()


@pytest.mark.parametrize(
    ("options", "method", "hints"),
    [
        ("", "imitation", "imitation"),
        ("--method imitation", "imitation", "imitation"),
        ("--method gradient", "gradient", "address"),
        ("--method gradient --set discrete=true", "gradient", "address"),
        ("--hints corner", "gradient", "corner"),
        ("--hint-noise 0.1", "gradient", "address"),
    ],
)
def test_config_records_the_selected_method(command, tmp_path, options, method, hints):
    assert command(f"train ntm/copy --out run --steps 0 {options}")[0] == 0
    config = read_config(tmp_path / "run")
    assert (config["method"], config["settings"]["hints"]) == (method, hints)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("nram/access", {"method": "imitation"}, "nram has no discrete form"),
        (SILENT_TASK, {"method": "imitation"}, "needs a teacher"),
        ("ntm/copy", {"method": "imitation", "hints": "address"}, "hints='address'"),
        ("ntm/copy", {"method": "imitation", "hint_noise": 0.1}, "hint_noise"),
        ("ntm/copy", {"method": "gradient", "hints": "imitation"}, "whole traces"),
        ("ntm/copy", {"method": "gradiant"}, "Did you mean 'gradient'"),
        ("ntm/copy", {"method": dncm.TrainingMethod}, "not a training method"),
    ],
)
def test_inapplicable_method_is_rejected_with_the_cause(task, options, message):
    with pytest.raises(dncm.UserError, match=message):
        dncm.train(task, progress=False, **options)


class SilentTrainer(dncm.Trainer):
    def run(self):
        return None


class DivergingTrainer(dncm.Trainer):
    def run(self):
        yield self.record_step(self.machine, loss=float("nan"))


@pytest.mark.parametrize(
    ("name", "trainer_class", "message"),
    [
        ("gradient", RandomSearchTrainer, "belongs to a built-in method"),
        ("faulty", lambda spec, machine: None, "`create_trainer` returns None"),
        ("faulty", SilentTrainer, "`run` has no `yield`"),
        ("faulty", DivergingTrainer, "stopped being finite"),
    ],
)
def test_faulty_method_is_reported(name, trainer_class, message):
    def create_trainer(self, spec, context):
        return trainer_class(spec, spec.initialize_machine())

    method = type("Faulty", (dncm.TrainingMethod,), {"name": name, "create_trainer": create_trainer})
    with pytest.raises((dncm.UserError, dncm.Diverged), match=message):
        train_by_random_search(None, method=method)


class WideNTM(dncm.NTM):
    name = "wide"
    training_defaults: ClassVar = {**dncm.NTM.training_defaults, "width": 80}


class CornerNTM(dncm.NTM):
    training_defaults: ClassVar = {**dncm.NTM.training_defaults, "hints": "corner"}


class CustomStepNTM(dncm.NTM):
    def control(self, feedback, state, shown):
        return super().control(2 * feedback, state, shown)


def test_subclass_of_ntm_is_imitated_with_its_defaults(tmp_path):
    dncm.train("ntm/copy", machine=WideNTM, out=tmp_path, progress=False)
    model = dncm.load(tmp_path, machine=WideNTM)
    assert isinstance(model.machine, WideNTM)
    assert (read_config(tmp_path)["method"], model.shape.width) == ("imitation", 80)
    assert dncm.verify(model).verdict == "equivalent"


def test_subclass_with_default_hints_trains_on_those():
    assert dncm.train("ntm/copy", machine=CornerNTM, steps=0, progress=False).settings.hints == "corner"


def test_subclass_that_overrides_the_step_reports_why_it_is_not_imitated(capsys):
    model = dncm.train("ntm/copy", machine=CustomStepNTM, steps=0, on_check=lambda result: None)
    assert model.settings.hints == "address"
    assert "CustomStepNTM overrides `control`" in capsys.readouterr().err
