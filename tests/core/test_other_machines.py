"""The core must support machines that differ from the NTM, without modification."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import dncm
from dncm.core.hints import HintKind
from dncm.core.machine import Episode, Example, Score
from dncm.core.subtrace import Demonstration

VALUE_COUNT = 4


class Dial(dncm.Processor):
    """A counter modulo 4, which a command keeps or increments. The feedback is its distribution."""

    def start(self, setup):
        value = jax.nn.one_hot(setup, VALUE_COUNT)
        return value, value

    def __call__(self, command, value):
        stay, turn = jax.nn.softmax(command)
        value = stay * value + turn * jnp.roll(value, 1)
        return value, value


class DialMachine(dncm.Machine):
    """Has no input, decides when to halt, and leaves its answer in memory, as an NRAM does."""

    name = "dial"
    scored_channels = ("halt", "value")
    training_defaults: ClassVar = {"hints": "full", "learning_rate": 0.02, "steps": 200}

    controller: dncm.Controller
    processor: Dial
    readout: eqx.nn.Linear

    def __init__(self, task, settings, controller, *, key):
        self.controller = controller(VALUE_COUNT, settings, key=key)
        self.processor = Dial()
        self.readout = eqx.nn.Linear(settings.width, 4, key=key)

    def control(self, feedback, state, shown):
        features, state = self.controller(feedback, state)
        command, halt = jnp.split(self.readout(features), 2)
        return command, state, halt

    def channels(self):
        distribution = dncm.Choice(VALUE_COUNT, lambda probabilities: jnp.log(probabilities + 1e-8))
        return {
            "turn": dncm.Channel("command", lambda logits: logits, dncm.Choice(2)),
            "halt": dncm.Channel("output", lambda logits: logits, dncm.Choice(2)),
            "seen": dncm.Channel("feedback", lambda value: value, distribution),
            "value": dncm.Channel("memory", lambda value: value, distribution),
        }

    def score(self, trace, target):
        halts = jax.nn.softmax(trace["halt"])[:, 1].at[-1].set(1)
        halt_probabilities = halts * jnp.cumprod(jnp.concatenate([jnp.ones(1), 1 - halts[:-1]]))
        correct_probabilities = trace["value"][:, target]
        return Score(
            -halt_probabilities @ jnp.log(correct_probabilities + 1e-8),
            halt_probabilities @ correct_probabilities > 0.5,
        )

    def conclude(self, output, shown):
        return 0, jnp.argmax(output) == 1

    def episode(self, task, problem):
        return Episode(np.zeros(VALUE_COUNT + 1), np.array(VALUE_COUNT + 1), np.array(problem[0]))

    def example(self, task, case):
        return Example(self.episode(task, case.problem), np.array(case.answer[0]))

    def answer(self, task, problem, emitted, memory):
        return (int(np.argmax(memory)),)

    def hint_kinds(self):
        return {"full": HintKind(("turn", "halt", "seen", "value"))}

    def demonstrate(self, task, teacher, problem):
        values = teacher(problem[0])
        steps = np.arange(len(values))
        is_last = np.arange(len(values)) == len(values) - 1
        columns = {"turn": ~is_last, "halt": is_last, "seen": values, "value": values}
        hints = dncm.Subtrace.of(
            **{name: (steps, value, (steps + 1.0) ** -2) for name, value in columns.items()}
        )
        return Demonstration((values[-1],), hints, is_last)


class ForcedDialMachine(DialMachine):
    """Trains on the teacher's observations and learns its decisions alone, as an NPI does."""

    scored_channels = ("turn", "halt")
    training_defaults: ClassVar = {**DialMachine.training_defaults, "hints": "none"}

    def control(self, feedback, state, shown):
        return super().control(jnp.where(jnp.any(shown), shown, feedback), state, shown)

    def episode(self, task, problem):
        return super().episode(task, problem)._replace(inputs=np.zeros((VALUE_COUNT + 1, VALUE_COUNT)))

    def example(self, task, case):
        observed = [case.problem[0], *task.teachers[DialMachine](case.problem[0])[:-1]]
        episode = Episode(np.eye(VALUE_COUNT)[observed], np.array(len(observed)), np.array(0))
        return Example(episode, np.arange(len(observed)) == len(observed) - 1)

    def score(self, trace, target):
        decisions = {"turn": ~target, "halt": target}
        loss = sum(
            -jax.nn.log_softmax(trace[name]) * jax.nn.one_hot(1 * value, 2)
            for name, value in decisions.items()
        )
        return Score(jnp.mean(loss.sum(axis=1), where=trace.live), jnp.array(False))


TURN_TO_THREE = dncm.Task(
    alphabet=range(VALUE_COUNT),
    sizes=[1],
    generate=lambda rng, size: [rng.integers(VALUE_COUNT)],
    specification=lambda problem: [3],
    teachers={DialMachine: lambda value: [*range(value + 1, VALUE_COUNT), 3]},
)


def count_steps(model):
    episodes = [model.machine.episode(TURN_TO_THREE, (value,)) for value in range(VALUE_COUNT)]
    return [dncm.execute(model.machine, episode).steps for episode in episodes]


def test_machine_with_halting_and_memory_answer_trains_on_all_components(tmp_path):
    dncm.train(TURN_TO_THREE, out=tmp_path, progress=False)
    model = dncm.load(tmp_path, task=TURN_TO_THREE, machine=DialMachine)
    assert dncm.evaluate(model, [1]).loc[0, ["mode", "accuracy"]].tolist() == ["soft", 1]
    assert count_steps(model) == [4, 3, 2, 1]


def test_machine_trains_on_teacher_observations():
    model = dncm.train(TURN_TO_THREE, machine=ForcedDialMachine, progress=False)
    assert [dncm.run(model, [value]) for value in range(VALUE_COUNT)] == [[3]] * VALUE_COUNT
    assert count_steps(model) == [4, 3, 2, 1]
