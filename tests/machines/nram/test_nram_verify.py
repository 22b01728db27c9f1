"""`verify` on trained NRAMs: verdicts, claims, and the soundness of the prover."""

import re
from dataclasses import replace

import equinox as eqx
import numpy as np
import pytest
import z3
from helpers import DOCS, NRAM_TASKS, assert_counterexample_fails

import dncm
from dncm import Every, M, done, old
from dncm.core.protocols import Evidence
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.machines.nram.circuit import UNWIRED, Computer
from dncm.machines.nram.discrete.rules import extract_rules, run_rules
from dncm.machines.nram.verification.case_checks import check_sampled_cases
from dncm.machines.nram.verification.conditions import normalize_proof
from dncm.machines.nram.verification.prover import prove_invariant
from dncm.machines.nram.verification.solver import NoProofError
from dncm.registry import find_task


def list_small_cases(task):
    return [case for size in (task.sizes[0], 3, 6) for case in draw_evaluation_cases(task, size, 24, seed=3)]


def replace_task_fields(model, **changes):
    """Return `model` with `changes` to its task. `test_sizes` defaults to [20], for a short search."""
    return replace(model, task=replace(model.task, **{"test_sizes": [20], **changes}))


def replace_proof_fields(model, **changes):
    return replace_task_fields(model, proofs={dncm.NRAM: replace(model.task.proofs[dncm.NRAM], **changes)})


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_trained_model_is_proved(name, train_nram_model):
    assert dncm.verify(replace_task_fields(train_nram_model(name))).verdict == "proved"


def test_claim_lists_conditions_sizes_and_assumptions(train_nram_model):
    result = dncm.verify(train_nram_model("nram/increment"))
    for fragment in (
        "for every i with 0 <= i < n: old(i) >= 1 and old(i) < M - 1; old(n) = 0",
        "every cell i holds old(i) + 1 if",
        "sizes 1 to 12, 24, 48, 96, 192, 384 and 768",
        "in the logits",
        "float32 arithmetic, and a step limit of 4n + 16",
    ):
        assert fragment in result.claim
    for fragment in (
        "only under the precondition",
        "double to 10,000",
        "specification's answer",
        "nothing checks",
    ):
        assert (
            sum(fragment in assumption for assumption in result.assumptions)
            == result.claim.count(fragment)
            == 1
        )


def test_proof_is_not_inherited_by_changed_specification(train_nram_model):
    model = train_nram_model("nram/increment")

    def build_saturating_model(max_value):
        return replace_task_fields(
            model,
            specification=lambda memory: [cell + (0 < cell != max_value) for cell in memory],
            test_sizes=(),
        )

    assert_counterexample_fails(
        build_saturating_model(255), dncm.verify(build_saturating_model(255).with_step_limit(10**8))
    )
    for derived in (
        replace_task_fields(build_saturating_model(10**6)),
        replace_task_fields(model, validate=lambda memory: model.task.validate(memory)),
    ):
        verdict, claim, _ = dncm.verify(derived)
        assert (verdict, "written for another specification" in claim) == ("checked", True)


@pytest.mark.parametrize(
    ("max_cell_count", "reason"), [(20, "refuses the valid problem"), (10**6, "the number 1,000,000")]
)
def test_precondition_limited_to_small_memories_is_checked(train_nram_model, max_cell_count, reason):
    model = train_nram_model("nram/access")
    requires = [*model.task.proofs[dncm.NRAM].requires, max_cell_count >= M]
    verdict, claim, _ = dncm.verify(
        replace_proof_fields(model, requires=requires, claim="the memory gets sorted")
    )
    assert (verdict, reason in claim, "sorted" in claim) == ("checked", True, False)


def test_search_includes_problems_accepted_only_by_validate(train_nram_model):
    """The generator and the precondition both exclude the empty array, which `validate` accepts here."""
    model = train_nram_model("nram/copy")
    validate_strictly = model.task.validate
    proof = replace(model.task.proofs[dncm.NRAM], written_for=None)
    lenient_model = replace_task_fields(
        model,
        validate=lambda memory: memory == (1, 0, 0, 0) or validate_strictly(memory),
        proofs={dncm.NRAM: proof},
    )
    assert dncm.verify(lenient_model)[::2] == ("refuted", "1 0 0 0")


@pytest.mark.parametrize(
    "fields", [{"requires": M > 3}, {"requires": [M]}, {"result": M}, {"result": lambda cell: "x"}]
)
def test_malformed_proof_raises_user_error(train_nram_model, fields):
    with pytest.raises(dncm.UserError, match="proof"):
        dncm.verify(replace_proof_fields(train_nram_model("nram/copy"), **fields))


def test_postcondition_must_match_specification():
    task = find_task("nram/increment")
    proof = normalize_proof(replace(task.proofs[dncm.NRAM], result=old))
    with pytest.raises(NoProofError, match="does not give the specification's answer"):
        check_sampled_cases(proof, Evidence({3: list_small_cases(task)}))


def test_solver_uses_resource_limit_without_timeout_or_ctrl_c_handler(train_nram_model, monkeypatch):
    options = {}
    original_set = z3.Solver.set

    def record_options(solver, **keywords):
        options.update(keywords)
        original_set(solver, **keywords)

    monkeypatch.setattr(z3.Solver, "set", record_options)
    monkeypatch.setattr("dncm.machines.nram.verification.solver.RESOURCE_LIMIT", 10)
    verdict, claim, _ = dncm.verify(replace_task_fields(train_nram_model("nram/increment")))
    assert (verdict, "within its resource limit" in claim) == ("checked", True)
    assert (options["ctrl_c"], "timeout" in options) == (False, False)


def test_small_logit_margin_is_checked(train_nram_model):
    model = train_nram_model("nram/increment")
    scaled_machine = eqx.tree_at(
        lambda nram: nram.readout.weight, model.machine, replace_fn=lambda array: array.at[:-1].multiply(1e-5)
    )
    scaled_machine = eqx.tree_at(
        lambda nram: nram.readout.bias, scaled_machine, replace_fn=lambda array: array.at[:-1].multiply(1e-5)
    )
    verdict, claim, _ = dncm.verify(replace_task_fields(replace(model, machine=scaled_machine)))
    assert (verdict, "rounding could reverse" in claim) == ("checked", True)


def fails_any_case(rules, machine, cases):
    for problem, answer in cases:
        computer = Computer(machine.board, problem)
        last_flags = list(run_rules(rules, computer, 4 * len(problem) + 16))[-1]
        if not rules(last_flags).halts or tuple(computer.memory) != answer:
            return True
    return False


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_prover_rejects_incorrect_mutants(name, train_nram_model):
    """A mutant changes one live wire, or the halting decision, of a circuit that the model uses."""
    model = train_nram_model(name)
    rng = np.random.default_rng(0)
    machine = model.machine
    cases = list_small_cases(model.task)
    rules = extract_rules(machine, machine.board)
    flags_by_circuit = {
        rules(flags): flags
        for case in cases
        for flags in run_rules(rules, Computer(machine.board, case.problem), 99)
    }
    mutants = [
        (flags, circuit._replace(halts=not circuit.halts)) for circuit, flags in flags_by_circuit.items()
    ]
    for circuit, flags in flags_by_circuit.items():
        for wire in np.flatnonzero(np.array(circuit.sources) != UNWIRED):
            sources = [max(source, 0) for source in circuit.sources]
            source_count = machine.board.source_counts[wire]
            sources[wire] = int(sources[wire] + rng.integers(1, max(source_count, 2))) % source_count
            mutants.append((flags, machine.board.prune_circuit(sources, circuit.halts)))

    if len(mutants) > 40:  # Merge has many, and each takes Z3 about a second
        mutants = [mutants[index] for index in rng.choice(len(mutants), 40, replace=False)]
    proof = normalize_proof(model.task.proofs[dncm.NRAM])
    incorrect_count = 0
    for flags, circuit in mutants:

        def select_mutated_circuit(observed_flags, flags=flags, circuit=circuit):
            return circuit if observed_flags == flags else rules(observed_flags)

        if fails_any_case(select_mutated_circuit, machine, cases):
            incorrect_count += 1
            with pytest.raises(NoProofError):
                prove_invariant(proof, machine.board, select_mutated_circuit, 4 * M + 16)
    assert incorrect_count >= len(mutants) / 3


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_untrained_and_miswired_models_are_refuted(name, train_nram_model):
    model = train_nram_model(name)
    layout = model.machine.board
    logit_index = layout.wires.index("WRITE.b") * len(layout.sources) + layout.sources.index("TWO")
    bias = model.machine.readout.bias.at[logit_index].add(1e3)
    miswired = replace(model, machine=eqx.tree_at(lambda nram: nram.readout.bias, model.machine, bias))
    for incorrect_model in (miswired, dncm.train(name, steps=0, progress=False)):
        assert_counterexample_fails(incorrect_model, dncm.verify(incorrect_model))


def test_proof_requires_termination_within_step_limit(train_nram_model):
    model = train_nram_model("nram/increment")
    proof = normalize_proof(model.task.proofs[dncm.NRAM])
    layout = model.machine.board
    rules = extract_rules(model.machine, layout)
    assert prove_invariant(proof, layout, rules, M + 1)
    with pytest.raises(NoProofError, match="within the step limit"):
        prove_invariant(proof, layout, rules, M - 1)


def test_correct_model_without_usable_invariant_is_checked(train_nram_model):
    model = train_nram_model("nram/copy")
    proof = model.task.proofs[dncm.NRAM]
    for proofs, reason in [
        ({}, "gives no invariant"),
        (
            {dncm.NRAM: replace(proof, phases=proof.phases[:1])},
            "phase 'start' with flags 00 keeps the invariant",
        ),
        ({dncm.NRAM: replace(proof, requires=[Every(1, M, lambda cell: old(cell) < 0)])}, "could not show"),
        ({dncm.NRAM: replace(proof, requires=[*proof.requires, done >= 0])}, "`done` occurs outside"),
    ]:
        verification = dncm.verify(replace_task_fields(model, proofs=proofs))
        assert verification.verdict == "checked"
        assert reason in verification.claim


def test_model_is_refuted_under_other_specification(train_nram_model):
    model = train_nram_model("nram/copy")
    model = replace(model, task=replace(model.task, specification=find_task("nram/reverse").specification))
    assert_counterexample_fails(model, dncm.verify(model))


def test_machine_without_prover_is_checked(copy_model):
    assert dncm.verify(copy_model).verdict == "checked"


def load_documented_task(*replacement):
    """Return the proof guide's task, after an optional `replacement` (old, new) in its source."""
    page = (DOCS / "how-to/nram-proof.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert "dncm.machines" not in code
    assert not replacement or replacement[0] in code
    exec(code.replace(*replacement) if replacement else code, namespace := {})
    return replace(namespace["task"], test_sizes=[20])


@pytest.fixture(scope="module")
def sum_model():
    return dncm.train(load_documented_task(), steps=300, progress=False)


def parse_numbers_after(label, claim):
    return [int(number) for number in re.search(rf"{label} ([\d ]+)", claim)[1].split()]


def test_failed_obligation_reports_counterexample_state(sum_model):
    task = load_documented_task("Every(0, n + 2, lambda i: partial(i) < M),", "")
    verdict, claim, _ = dncm.verify(replace(sum_model, task=task))
    (cell_count,) = parse_numbers_after("M =", claim)
    pointer, _, total, _ = parse_numbers_after("before: registers", claim)
    element = int(re.search(r"before: .* memory (.*)", claim)[1].split()[pointer])
    assert (verdict, total + element >= cell_count) == ("checked", True)
    assert parse_numbers_after("after: registers", claim)[2] == total + element - cell_count
    assert f"it has {total + element} in register 2" in claim


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (("with_cell(0, ", "with_cell(1, "), r"`result` has (\d+) in cell [01], not (?!\1\b)"),
        (
            ("steps_left=n + 3", "steps_left=9 * n"),
            r"at the start: .*\n.*its `steps_left` is \d+, and must be",
        ),
        (("steps_left=n + 2 - done", "steps_left=n + 2"), r"its `steps_left` is \d+, and must be"),
        (("when=done == 0", "when=done == 0, memory=with_cell(0, 1)"), "it has 1 in cell 0, not"),
    ],
)
def test_failed_obligation_reports_mismatch(sum_model, replacement, reason):
    verdict, claim, _ = dncm.verify(replace(sum_model, task=load_documented_task(*replacement)))
    assert verdict == "checked"
    assert re.search(reason, claim), claim


def test_maximum_task_is_proved_with_public_api():
    def find_maximum(nram):
        pointer, element, best = nram.registers(3)
        nram.step({pointer: 1, element: 1})
        while element:
            read = nram.read(pointer)
            nram.step({pointer: pointer + 1, element: read, best: nram.max(best, read)})
        nram.step(write=(0, best), halt=True)

    end = z3.Int("end")
    prefix_max = dncm.sequence("prefix_max")
    is_first = done == 0
    proof = dncm.Proof(
        claim="cell 0 gets the maximum",
        requires=[
            dncm.within(2, end, M - 1),
            Every(1, end, lambda i: dncm.within(1, old(i), M)),
            z3.And(old(end) == 0, prefix_max(0) == 0),
            Every(
                1,
                end + 1,
                lambda i: prefix_max(i) == z3.If(old(i) > prefix_max(i - 1), old(i), prefix_max(i - 1)),
            ),
        ],
        result=dncm.with_cell(0, prefix_max(end)),
        phases=[
            dncm.Phase("start", [], end + 2, is_first),
            dncm.Phase(
                "scan",
                [done + 1, z3.If(is_first, 1, old(done)), prefix_max(done)],
                end + 1 - done,
                z3.And(dncm.within(0, done, end + 1), z3.Or(is_first, prefix_max(done) > 0)),
            ),
        ],
    )
    task = dncm.Task(
        sizes=range(1, 7),
        test_sizes=[20],
        generate=lambda rng, n: [0, *rng.integers(1, n + 3, n), 0, 0],
        specification=lambda memory: [max(memory), *memory[1:]],
        teachers={dncm.NRAM: find_maximum},
        proofs={dncm.NRAM: proof},
    )
    assert dncm.verify(dncm.train(task, steps=300, progress=False)).verdict == "proved"


def test_precondition_failing_only_at_large_sizes_is_checked(sum_model):
    task = load_documented_task(
        "rng.integers(1, 4, n).tolist()", "[int(n < 100), *rng.integers(1, 4, n - 1).tolist()]"
    )
    verdict, claim, _ = dncm.verify(replace(sum_model, task=task))
    assert verdict == "checked"
    assert "at size 192, the precondition refuses the valid problem" in claim
    assert "fail the condition for every i with 1 <= i < n + 1: old(i) >= 1" in claim


def test_bound_beyond_tested_sizes_is_checked(sum_model):
    task = load_documented_task("partial(0) == 0,", "partial(0) == 0, n / 16 / 16 / 16 / 16 == 0,")
    verdict, claim, _ = dncm.verify(replace(sum_model, task=task))
    assert (verdict, "the precondition bounds n," in claim) == ("checked", True)


@pytest.mark.parametrize("fact", [-old(0) == z3.Int("offset"), z3.ToReal(old(0)) >= 0])
def test_verify_falls_back_to_z3_without_witness(train_nram_model, monkeypatch, fact):
    monkeypatch.setattr("dncm.core.large_problems.MAX_SIZE", 48)
    model = train_nram_model("nram/access")
    result = dncm.verify(replace_proof_fields(model, requires=[*model.task.proofs[dncm.NRAM].requires, fact]))
    assert (result.verdict, "double to 48" in result.claim) == ("proved", True)
