"""A user-defined machine has a capability as soon as it defines the protocol's methods."""

import dataclasses

import jax.numpy as jnp
import pytest
from helpers import make_spec

import dncm

PROTOCOLS = ["Scanned", "Interpreted", "Pooled", "CallsInFiles", "Roundable", "Teachable"]
PROTOCOLS += ["Drawable", "Extractable", "Provable", "Fusable"]


class MinimalMachine(dncm.Machine):
    name = "bare"
    scored_channels = ()
    controller: None
    processor: dncm.NoProcessor

    def __init__(self, task, settings, controller, *, key):
        self.controller = None
        self.processor = dncm.NoProcessor()

    def control(self, feedback, state, shown):
        return None, state, None

    def channels(self):
        return {}

    def score(self, trace, target):
        return dncm.Score(jnp.zeros(()), jnp.ones((), bool))


class PrefixedHintFormat(dncm.HintFormat):
    def read(self, name, value):
        return super().read(name, int(value.removeprefix("state ")))

    def write(self, channel, numbers):
        return channel, f"state {numbers}"


class CapableMachine(dncm.LSTM):
    def solver(self, task):
        return lambda problem: problem

    def extract(self, task, samples):
        return f"# {task.name}, {len(list(samples))} samples"

    def prove(self, task, passed):
        return dncm.ProofAttempt("equivalent", f"It echoes, as at {len(passed.by_size)} sizes.")

    def hint_format(self):
        return PrefixedHintFormat(self.channels())


def test_minimal_machine_satisfies_no_protocol_and_reports_missing_method():
    assert [name for name in PROTOCOLS if issubclass(MinimalMachine, getattr(dncm, name))] == []
    with pytest.raises(
        dncm.UserError, match=r"test_protocols.py, line \d+: The machine bare has no `example`"
    ):
        dncm.train("ntm/copy", machine=MinimalMachine)


def test_user_defined_solver_extractor_and_prover_are_used():
    model = dncm.train("ntm/copy", machine=CapableMachine, width=4, steps=0, progress=False)
    assert dncm.run(model, [1, 0, 0]) == [1, 0, 0]
    assert dncm.extract(model) == "# ntm/copy, 800 samples"
    assert str(dncm.verify(model)).startswith("equivalent: It echoes")
    # The counterexample search runs before the prover.
    assert dncm.verify(dataclasses.replace(model, task=make_spec("ntm/flip3rd").task)).verdict == "refuted"


def test_user_defined_hint_format_round_trips(tmp_path):
    file = dncm.export("ntm/dyck", tmp_path / "a.jsonl", machine=CapableMachine, hints="state", count=5)
    assert '"value": "state 1"' in file.read_text()
    assert dncm.train(CapableMachine, data=file, width=4, steps=1, progress=False).reports[0].hint_loss > 1


class RepeatSettings(dncm.Settings):
    symbol: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RepeatTask(dncm.Task):
    symbol: int = 0

    @property
    def own_settings(self):
        return RepeatSettings(symbol=self.symbol)

    def prepared(self, settings):
        symbol = settings["symbol"]
        return dataclasses.replace(self, symbol=symbol, generate=lambda rng, size: [symbol] * size)


REPEAT_TASK = RepeatTask(alphabet=[0, 1], sizes=[1, 2], generate=list, specification=list)


def test_task_settings_are_applied_validated_and_stored(tmp_path):
    dncm.train(REPEAT_TASK, symbol="1", steps=0, out=tmp_path / "run", progress=False)
    assert dncm.load(tmp_path / "run", task=REPEAT_TASK).task.symbol == 1
    assert dncm.load(tmp_path / "run", task=REPEAT_TASK, symbol=0).task.symbol == 0
    with pytest.raises(dncm.UserError, match="symbol 1, not 0"):
        dncm.train(REPEAT_TASK, symbol=0, out=tmp_path / "run", resume=True)
    with pytest.raises(dncm.UserError, match="The setting symbol cannot be 'many'"):
        dncm.train(REPEAT_TASK, symbol="many")


def test_sweep_cells_use_their_task_settings(tmp_path):
    options = {"steps": 300, "seeds": 1, "workers": 1, "soft": True, "test_sizes": [2], "progress": False}
    table = dncm.sweep(REPEAT_TASK, symbol=[0, 1], out=tmp_path, **options)
    assert table[["symbol", "accuracy"]].to_numpy().tolist() == [[0, 1], [1, 1]]


def test_draw_without_picture_raises_user_error():
    class NoPictureMachine(dncm.LSTM):
        def draw(self, task, problem, title, teacher=None):
            pass

    with pytest.raises(dncm.UserError, match=r"line \d+: `draw` returns None"):
        dncm.show("ntm/dyck", "0 1", machine=NoPictureMachine)
