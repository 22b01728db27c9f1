"""Serialising the compared decisions of an NPI and its teacher as a certificate."""

from collections.abc import Hashable, Mapping, Sequence

from dncm.automata.check_certificate import FORMAT
from dncm.automata.table import Numbering, Row, TransitionTable
from dncm.core.types import Json
from dncm.machines.npi.calls import Call, Decision
from dncm.machines.npi.continuous.hidden import HiddenFields
from dncm.machines.npi.interpreter import DecisionNode
from dncm.machines.npi.task import ProgramTask
from dncm.machines.npi.verification.reachable import OutlineGraph
from dncm.machines.npi.verification.unconstrained import UnconstrainedCalls


def build_certificate(
    task: ProgramTask,
    roots: Sequence[DecisionNode],
    model_decisions: Mapping[DecisionNode, Decision],
    source: UnconstrainedCalls | OutlineGraph,
    hidden: HiddenFields,
) -> dict[str, Json]:
    """Return the data that `check_certificate` takes. On both sides, a state is a call with its history."""
    state_ids = Numbering[DecisionNode]({node: state_id for state_id, node in enumerate(roots)})
    teacher = TransitionTable()
    model = TransitionTable()
    nodes = list(roots)
    for node in nodes:
        for observation, child in node.children.items():
            transition_key = state_ids[node], tuple(map(int, observation))
            teacher.rows[transition_key] = Row(child.decision, state_ids[child])
            model.rows[transition_key] = Row(model_decisions[child], state_ids[child])
            if not child.decision.returns:
                nodes.append(child)
    if isinstance(source, UnconstrainedCalls):
        teacher.errors = {
            (state_ids[node], observation): cause
            for node, observation, cause in source.errors
            if node in state_ids
        }
    certificate: dict[str, Json] = {
        "format": FORMAT,
        "machine": "npi",
        "field_sizes": list(task.environment.fields.values()),
        "first_call": Call(task.slots[0]),
        "starts": [(node.call, (state_ids[node],) * 2) for node in roots],
        "teacher": _format_table(teacher),
        "model": _format_table(model),
        "relation": [(state_ids[node],) * 2 for node in nodes],
    }
    if isinstance(source, OutlineGraph):
        return certificate | {"outlines": _format_outlines(source)}
    certificate["teacher"]["reads"] = [
        (state_ids[node], sorted(source.varied_fields[node.call.program][node.step_count])) for node in nodes
    ]
    certificate["model"]["reads"] = [
        (state_ids[node], sorted(hidden.get_visible_fields(node.call.program, node.step_count)))
        for node in nodes
    ]
    return certificate


def _format_table(table: TransitionTable) -> dict[str, Json]:
    return {
        "rows": [(*transition_key, row.action, row.next_state) for transition_key, row in table.rows.items()],
        "errors": [(*transition_key, cause) for transition_key, cause in table.errors.items()],
    }


def _format_outlines(outlines: OutlineGraph) -> dict[str, Json]:
    outline_ids = Numbering[Hashable]()
    return {
        "starts": [outline_ids[outline] for outline in sorted(outlines.starts, key=repr)],
        "observations": [
            (outline_ids[outline], tuple(map(int, observation)))
            for outline, observation in outlines.observations.items()
        ],
        "actions": [
            ((outline_ids[outline], action), [outline_ids[successor] for successor in successors])
            for (outline, action), successors in outlines.successors.items()
        ],
    }
