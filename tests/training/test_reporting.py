"""What `train` prints while it works, and about its proof."""

import time

import pytest
from helpers import make_bit_task

import dncm
from dncm.training import progress

PATTERN = (7, 3, 9, 1, 4, 2)


def detect_pattern(ntm):
    match_length = 0
    while ntm.symbol is not None:
        if match_length < len(PATTERN):
            match_length = match_length + 1 if ntm.symbol == PATTERN[match_length] else int(ntm.symbol == 7)
        ntm.step()
    ntm.step()
    ntm.step(emit=int(match_length == len(PATTERN)))


PATTERN_TASK = dncm.Task(
    alphabet=range(10),
    output_alphabet=[0, 1],
    sizes=range(1, 9),
    generate=lambda rng, size: rng.integers(10, size=size),
    specification=lambda word: [int("739142" in "".join(map(str, word)))],
    teachers={dncm.NTM: detect_pattern},
)


def train_and_check(task, **options):
    results = []
    model = dncm.train(task, on_check=results.append, progress=False, **options)
    return model, results[0]


def test_closed_proof_is_reported_also_after_a_resume(tmp_path):
    for _ in range(2):
        model, result = train_and_check(PATTERN_TASK, out=tmp_path, resume=True)
        assert result.proof.startswith("closed")
        assert dncm.run(model, PATTERN) == [1]


def test_open_proof_is_reported_when_the_sample_misses_an_error():
    model, result = train_and_check(PATTERN_TASK, traces=10)
    assert dncm.run(model, PATTERN) == [0]
    assert "100% right on a sample of" in str(result)
    assert "\nProof: not closed" in str(result)
    assert "differs from its teacher" in result.proof


def copy_with_generator(ntm):
    zeros = (0 for _ in iter(int, 1))
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol + next(zeros))
    ntm.step(read=+1)
    while ntm.value is not None:
        ntm.step(read=+1, emit=ntm.value)


def test_open_proof_names_what_prevents_it():
    _, result = train_and_check(make_bit_task(range(1, 5), copy_with_generator))
    assert result.proof.startswith("not closed")
    assert "`iter` with a sentinel" in result.proof


@pytest.mark.parametrize("is_enabled", [True, False])
def test_status_is_printed_while_the_teacher_is_traced(monkeypatch, capsys, is_enabled):
    def copy_slowly(ntm):
        time.sleep(0.03)
        copy_with_generator(ntm)

    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.01)
    dncm.train(make_bit_task(range(1, 5), copy_slowly), progress=is_enabled)
    assert ("tracing the teacher: " in capsys.readouterr().err) == is_enabled
