"""The SMT-LIB certificate of a proved NRAM."""

from dataclasses import replace

import pytest
import z3

import dncm
from dncm import M
from dncm.machines.nram.discrete.rules import extract_rules
from dncm.machines.nram.verification.certificate import format_certificate
from dncm.machines.nram.verification.conditions import normalize_proof
from dncm.machines.nram.verification.prover import prove_invariant
from dncm.machines.nram.verification.solver import NoProofError


def run_script(script):
    """Return the lines that Z3's own SMT-LIB interpreter prints, in a new context."""
    context = z3.Context()
    return z3.Z3_eval_smtlib2_string(context.ref(), script).splitlines()


def verify_with_proof(model, proof):
    return dncm.verify(replace(model, task=replace(model.task, test_sizes=[20], proofs={dncm.NRAM: proof})))


@pytest.mark.parametrize("name", ["nram/copy", "nram/list-search"])
def test_every_query_is_unsat(name, train_nram_model):
    model = train_nram_model(name)
    proof = model.task.proofs[dncm.NRAM]
    result = verify_with_proof(model, proof)
    query_count = result.certificate.count("\n; Query ")
    assert run_script(result.certificate) == ["unsat"] * query_count
    assert f"Z3 showed {query_count} obligations" in result.claim
    for phase in proof.phases:
        assert f"the flag patterns of phase '{phase.name}' are complete" in result.certificate


def test_query_for_incorrect_rule_is_sat(train_nram_model):
    model = train_nram_model("nram/copy")
    layout = model.machine.board
    proof = normalize_proof(model.task.proofs[dncm.NRAM])
    rules = extract_rules(model.machine, layout)
    queries = []

    def halt_in_loop(flags):
        return rules(flags)._replace(halts=True) if all(flags) else rules(flags)

    with pytest.raises(NoProofError):
        prove_invariant(proof, layout, halt_in_loop, 4 * M + 16, queries)
    assert run_script(format_certificate(proof, queries)) == ["unsat"] * (len(queries) - 1) + ["sat"]


@pytest.mark.parametrize("unknown_name", ["and", "a|b\n(exit)"])
def test_task_text_is_escaped(train_nram_model, unknown_name):
    model = train_nram_model("nram/access")
    text = 'x\n(echo "executed")\r(exit)\u2028é'
    proof = model.task.proofs[dncm.NRAM]
    proof = replace(
        proof,
        claim=text,
        requires=[*proof.requires, z3.Int(unknown_name) == dncm.old(0)],
        phases=[replace(phase, name=text) for phase in proof.phases],
    )
    script = verify_with_proof(model, proof).certificate
    assert run_script(script) == ["unsat"] * script.count("\n; Query ")
    assert script.isascii()
    assert all(line.startswith(";") for line in script.splitlines() if "(exit)" in line)
