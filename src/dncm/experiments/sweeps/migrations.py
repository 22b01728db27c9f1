"""Upgrades the records of a stored sweep to the current format when they are read. It never writes a file.

A sweep that is extended gets a sweep.json of the current format, but its older result files stay as they are.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from dncm.core.types import Json
from dncm.experiments.sweeps.records import FORMAT, HELD_OUT, Cell, PinnedDefaults, Result
from dncm.runs.migrations import IMPLIED_MACHINE_SETTINGS, add_training_settings, infer_method

# The digest of a part that may be built in or user-defined. It has no scheme, so it cannot be compared.
UNKNOWN_DIGEST = "unknown"

_FORMAT_1_ROLES = ("task", "machine", "controller", "hint_loss", "optimiser")
_FORMAT_1_HELD_OUT_DISTINCT = "held out"
# Settings whose default for new runs differs from the value that was in effect before they existed.
_PINNED_IF_ABSENT = {"repeats": 1, "ring_cells": "2n+2", "last_corner": "halting", "encoding": "binary"}
# In format 1, a subclass that replaced `training_defaults` had the old values of these as its defaults.
_PINNED_FOR_SUBCLASSES = ("last_corner", "encoding")


def migrate_sweep_config(fields: Json, read_cells: Callable[[], Sequence[Cell]]) -> Json:
    """Return the parsed `fields` of a sweep.json in format 2, unless they have a later format.

    Args:
        fields: Malformed ones are returned unchanged, so that validation can name the damage.
        read_cells: Returns the cell of each result after `migrate_result`, with its settings as stored.
    """
    if not isinstance(fields, dict) or fields.get("format", 1) != 1:
        return fields
    if fields.get("test") == _FORMAT_1_HELD_OUT_DISTINCT:
        fields = fields | {"test": HELD_OUT, "deduplicate": True}
    return fields | {"format": FORMAT, "pinned": _infer_pinned_defaults(read_cells())}


def _infer_pinned_defaults(cells: Sequence[Cell]) -> PinnedDefaults:
    """Return the defaults of the code that wrote the `cells` of a sweep of format 1."""
    user_machines = {cell.machine for cell in cells if cell.digests.get("machine")}
    settings = defaultdict[str, dict[str, Json]](dict)
    for machine in sorted({cell.machine for cell in cells}):
        stored = [cell.settings for cell in cells if cell.machine == machine]
        for name, value in _PINNED_IF_ABSENT.items():
            may_be_default = machine in user_machines and name in _PINNED_FOR_SUBCLASSES
            is_absent = any(name not in values for values in stored)
            if is_absent or (may_be_default and all(values[name] == value for values in stored)):
                settings[machine][name] = value
    return PinnedDefaults(
        settings=settings,
        continuous=any("fallback" not in cell.settings for cell in cells),  # added with discrete machines
        continuous_machines=sorted(user_machines),  # a subclass had no discrete form
    )


def migrate_result(fields: Json) -> Json:
    """Add the training method and the digests by role to the parsed `fields` of a result of format 1.

    Fields that are malformed are returned unchanged, so that validation can name the damage.
    """
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        if "format" not in fields:
            cell = fields["cell"]
            stored_digests = cell.get("digests", {})
            # `code` is one digest of all roles. It is empty if they are all built in.
            digests = dict.fromkeys(_FORMAT_1_ROLES, UNKNOWN_DIGEST if cell.get("code") else "")
            has_user_machine = cell["machine"] != "ntm" or bool(stored_digests.get("machine"))
            settings, method = infer_method(cell["settings"], has_user_machine)
            cell = cell | {"method": method, "settings": settings, "digests": digests | stored_digests}
            return fields | {"format": 1, "cell": cell}
    return fields


def complete_results(results: Sequence[Result], planned_cells: Sequence[Cell]) -> list[Result]:
    """Give each result the implied values of the settings that its cell lacks.

    A sweep is read without its machines' classes. So the settings that a machine has are taken from the
    cells with the same task and machine, among `planned_cells` and `results`.
    """
    by_variant = {(cell.task, cell.machine, cell.variant): cell.settings for cell in planned_cells}
    by_machine = defaultdict[tuple[str, str], dict[str, Json]](dict)
    for cell in (*(result.cell for result in results), *planned_cells):
        by_machine[cell.task, cell.machine] |= cell.settings

    def complete_result(result: Result) -> Result:
        cell = result.cell
        settings = add_training_settings(cell.settings)
        if result.format < FORMAT:
            reference = by_variant.get((cell.task, cell.machine, cell.variant))
            reference = reference or by_machine[cell.task, cell.machine]
            for name in sorted(IMPLIED_MACHINE_SETTINGS.keys() & reference.keys() - settings.keys()):
                # A null means that the setting does not apply, as `ring_cells` on a task with `memory_size`.
                settings[name] = None if reference[name] is None else IMPLIED_MACHINE_SETTINGS[name]
        return result.model_copy(update={"cell": cell.model_copy(update={"settings": settings})})

    return list(map(complete_result, results))
