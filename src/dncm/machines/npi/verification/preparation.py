"""Preparing a proof for an environment without an outline: which fields to hide before training."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from dncm.core.task import Task
from dncm.machines.npi.continuous.hidden import format_hidden_setting
from dncm.machines.npi.interpreter import iterate_finished_calls
from dncm.machines.npi.task import list_program_tasks
from dncm.machines.npi.verification.teacher_policy import UnboundedError
from dncm.machines.npi.verification.unconstrained import UnconstrainedCalls, is_unconstrained


def derive_hidden_setting(
    machine: type, program_names: Sequence[str], task: Task, teacher_name: str, trace_budget: float
) -> str | None:
    """Return the value of the setting `hidden` that hides the fields that the teacher does not read.

    An environment is omitted if its calls cannot be enumerated, or if they would use all of `trace_budget`.
    The result is None if all environments are omitted.
    """
    members_by_environment = defaultdict(list)  # equal names in one environment are one program
    for member in list_program_tasks(task.base or task):
        members_by_environment[member.environment.name].append(member)
    entries = []
    for environment_name, members in members_by_environment.items():
        if not all(
            is_unconstrained(member) and teacher_name in member.teachers_of(machine) for member in members
        ):
            continue
        try:
            enumerations = [
                UnconstrainedCalls(member, member.teachers_of(machine)[teacher_name], program_names)
                for member in members
            ]
        except UnboundedError:  # `verify` reports the reason
            continue
        read_fields: dict[str, list[set[int]]] = defaultdict(list)
        for program, varied in (
            entry for enumeration in enumerations for entry in enumeration.varied_fields.items()
        ):
            pairs = zip_longest(read_fields[program], varied, fillvalue=set[int]())
            read_fields[program] = [merged_fields | fields for merged_fields, fields in pairs]
        call_count = sum(
            1 for enumeration in enumerations for _ in iterate_finished_calls(enumeration.roots.values())
        )
        if call_count < trace_budget and ";" not in "".join([environment_name, *program_names]):
            entries.append(format_hidden_setting(members[0].environment, read_fields))
    return ";".join(entries) or None
