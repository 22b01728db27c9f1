import math
import shlex
import time
from types import SimpleNamespace

import pytest
from rich.console import Console

import dncm
from dncm.experiments.sweeps.advise import Candidate, _describe_failure, _run_successive_halving


def simulate_halving(successes, deadline=math.inf):
    """Return the winner's cost and seed count, and the run count.

    The candidate of cost `i` succeeds on its first `successes[i]` seeds.
    """
    runs = set()

    def run_cells(planned, seeds, deadline):
        runs.update((entry.cell.key, seed) for entry in planned for seed in seeds)
        return [
            SimpleNamespace(cell=entry.cell, success=seed < successes[entry.cell.key])
            for entry in planned
            for seed in seeds
        ]

    candidates = [
        Candidate(SimpleNamespace(cell=SimpleNamespace(key=cost)), cost) for cost in range(len(successes))
    ]
    winner = _run_successive_halving(
        SimpleNamespace(run_cells=run_cells, console=Console(quiet=True)), candidates, range(16), deadline
    )
    return winner and (winner.cost, len(winner.outcomes)), len(runs)


def test_successive_halving_finds_cheapest_reliable_candidate():
    assert simulate_halving([16] * 16) == ((0, 16), 16 + 8 + 4 * 2 + 2 * 4 + 8)
    assert simulate_halving([0, 1, 3, 7, 14, 15, 16, 16])[0] == (5, 16)
    assert simulate_halving([1, 1, 1, 1, 0, 0, 0, 16])[0] == (
        7,
        16,
    )  # dropped for its cost, and then run again
    assert simulate_halving([0, 3, 9])[0] is None
    assert simulate_halving([16], time.monotonic()) == (None, 0)


def test_timeout_is_inconclusive():
    cell = SimpleNamespace(key=0, settings={"hints": "none", "traces": None})
    candidate = Candidate(SimpleNamespace(cell=cell), cost=0, outcomes=[True])
    assert _run_successive_halving(None, [candidate], range(16), time.monotonic()) is None
    finding = _describe_failure([candidate], errors=[])
    assert finding.startswith("Inconclusive")
    assert "no hints, which has run on only 1 of 16 seeds" in finding
    candidate.outcomes.append(False)
    assert _describe_failure([candidate], errors=[]).startswith("Nothing generalised")


def test_advised_command_trains_a_generalising_model(command, monkeypatch):
    monkeypatch.setattr("dncm.experiments.sweeps.advise._TRACE_COUNT_TIERS", ((3,),))
    monkeypatch.setattr("dncm.experiments.sweeps.advise._SEED_COUNT", 2)
    status, output, _ = command("advise ntm/copy --out race --workers 1 --set steps=600 sizes=1-4")
    assert (status, "2 of 2 seeds were exact at size 120 (95% interval 34% to 100%)" in output) == (0, True)
    arguments = shlex.split(output.splitlines()[-1])
    assert arguments[:3] == ["dncm", "train", "ntm/copy"]
    assert command(shlex.join(arguments[1:]))[0] == 0
    assert dncm.evaluate(dncm.load("runs/advised"), [120], count=10)["accuracy"].item() == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("npi/add", "needs every hint"),
        ("ntm/copy --machine transformer", "takes no hints"),
        ("ntm/copy --minutes 0", "minutes=0.0 is not a valid time limit"),
        ("ntm/copy --set traces=3", "is what advise chooses"),
    ],
)
def test_advise_rejects_invalid_request(command, line, message):
    status, _, output = command(f"advise {line} --out race")
    assert (status, message in output) == (2, True)
