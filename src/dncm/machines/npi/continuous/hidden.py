"""The setting `hidden`: the fields that are replaced by 0 in the model's input, by program and step."""

import re
from collections.abc import Collection, Mapping, Sequence

from dncm.core.errors import UserError, brief
from dncm.machines.npi.calls import Observation
from dncm.machines.npi.environment import Environment

# ENVIRONMENT/PROGRAM=STEP,STEP,... where a step has one digit for each field, and 1 hides the field.
_ENTRY = re.compile(r"([^;]+/[^;]+)=([01]*(?:,[01]*)*)")


def mask_observation(observation: Observation, visible_fields: Collection[int]) -> Observation:
    """Return `observation` with 0 in every field whose index is not in `visible_fields`."""
    return tuple(value if field in visible_fields else 0 for field, value in enumerate(observation))


def format_hidden_setting(
    environment: type[Environment], visible_fields: Mapping[str, Sequence[Collection[int]]]
) -> str:
    """Return the value of `hidden` that hides all fields except `visible_fields[program][step]`."""
    fields = range(len(environment.fields))
    return ";".join(
        f"{environment.name}/{program}="
        + ",".join("".join("01"[field not in visible] for field in fields) for visible in steps)
        for program, steps in visible_fields.items()
    )


class HiddenFields:
    """The parsed `setting` for one environment. At a step that it omits, all fields are visible."""

    def __init__(self, setting: str | None, environment: type[Environment]) -> None:
        self._all_fields = frozenset(range(len(environment.fields)))
        self._visible: dict[tuple[str, int], frozenset[int]] = {}
        for entry in setting.split(";") if setting else ():
            if not (match := _ENTRY.fullmatch(entry)):
                raise UserError(
                    f"The setting hidden has the malformed entry {brief(entry)}. Omit it: training sets it."
                )
            if (program := match[1].removeprefix(f"{environment.name}/")) == match[1]:
                continue
            for step, digits in enumerate(match[2].split(",")):
                if len(digits) != len(self._all_fields) or environment.picture_side:
                    raise UserError(
                        f"The setting hidden has {brief(entry)}, which does not fit the fields of "
                        f"{environment.name}. Omit it: training sets it."
                    )
                self._visible[program, step] = frozenset(
                    field for field in self._all_fields if digits[field] == "0"
                )

    def get_visible_fields(self, program: str, step: int) -> frozenset[int]:
        """Return the indices of the fields that the model receives at the zero-based `step` of a call."""
        return self._visible.get((program, step), self._all_fields)

    def apply_mask(self, program: str, step: int, observation: Observation) -> Observation:
        """Return `observation` with 0 in the fields that are hidden at this `step` of `program`."""
        return (
            mask_observation(observation, self._visible[program, step])
            if (program, step) in self._visible
            else observation
        )
