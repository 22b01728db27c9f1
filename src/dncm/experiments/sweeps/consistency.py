"""Checks that new cells extend the sweep in a directory: its code is unchanged, and its settings agree."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dncm.core.errors import UserError
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.grid import BASELINE_SETTINGS, DEFAULT_VARIANT, PlannedCell, get_user_parts
from dncm.experiments.sweeps.job import Measure
from dncm.experiments.sweeps.migrations import UNKNOWN_DIGEST
from dncm.experiments.sweeps.records import Cell, Result, Scoring
from dncm.runs.digest import (
    Comparison,
    UndigestibleError,
    compare_digest,
    get_undigestible_reason,
    print_incomparable_notice,
    report_modified_state,
)

type CodeKey = tuple[str, str, str, str | None]

_EXTENSIBLE_SETTINGS = {*BASELINE_SETTINGS, "example_noise"}


def check_settings(directory: SweepDirectory, results: Iterable[Result], cells: Sequence[Cell]) -> None:
    """Raise `UserError` if the planned `cells` contradict the stored `results`, and do not just extend them.

    The settings of hints and noise may take any new values. Any other setting that has had a single value
    must include that among its new values.
    """
    stored = _collect_values(result.cell for result in results if not result.error)
    requested = _collect_values(cells)
    for key in sorted(stored.keys() & requested.keys()):
        task, variant, *_, name = key
        if name not in _EXTENSIBLE_SETTINGS and len(stored[key]) == 1 and not stored[key] <= requested[key]:
            change = f"{name} {min(stored[key])}, not {' or '.join(sorted(requested[key]))},"
            raise directory.make_conflict_error(f"{change} for {_format_subject(task, variant)}")


def _collect_values(cells: Iterable[Cell]) -> dict[tuple[str, ...], set[str]]:
    """Return each setting's values, keyed by task, variant, what determines its default, and its name."""
    values = defaultdict[tuple[str, ...], set[str]](set)
    for cell in cells:
        form = "discrete" if cell.settings.get("discrete") else "continuous"
        for name, value in cell.settings.items():
            values[cell.task, cell.variant, cell.machine, form, cell.method, name].add(str(value))
    return values


def _format_subject(task: str, variant: str) -> str:
    return task if variant == DEFAULT_VARIANT else f"the variant {variant} of {task}"


def check_code(
    directory: SweepDirectory, planned: Sequence[PlannedCell], scoring: Scoring, measure: Measure | None
) -> None:
    """Raise `UserError` if the code has changed, and replace the digests that cannot be compared."""
    checker = _CodeChecker(directory, planned)
    stored_measure = directory.read_scoring().measure if directory.is_sweep() else None
    if stored_measure and checker.compare_part(stored_measure, measure, "the measure") is Comparison.CHANGED:
        raise directory.make_conflict_error("another measure")
    for result in directory.read_results():
        if not result.error:
            checker.check_cell(result.cell)

    report_modified_state(directory.path, checker.compared_parts.values())
    if checker.has_incomparable:
        print_incomparable_notice(directory.path)
        directory.update_digests(checker.get_new_digests)
        if scoring.measure and not get_undigestible_reason(scoring.measure):
            directory.write_scoring(scoring)
    digests = [scoring.measure or "", *(text for entry in planned for text in entry.cell.digests.values())]
    if reason := next(filter(None, map(get_undigestible_reason, digests)), None):
        print(f"Runs added to {directory.path} will prevent resuming it. {reason}", file=sys.stderr)


class _CodeChecker:
    """Compares stored digests with the code of the planned cells.

    Attributes:
        has_incomparable: Whether some stored digest could not be compared.
        compared_parts: The code that was compared with a stored digest, by its id.
    """

    def __init__(self, directory: SweepDirectory, planned: Sequence[PlannedCell]) -> None:
        self.has_incomparable = False
        self.compared_parts: dict[int, object] = {}
        self._directory = directory
        self._entries = {_get_code_key(entry.cell): entry for entry in planned}
        self._method_entries = {(entry.cell.variant, entry.cell.method): entry for entry in planned}
        self._comparisons: dict[tuple[str, int], Comparison] = {}

    def compare_part(self, stored_digest: str, part: object, subject: str) -> Comparison:
        """Compare `part` with `stored_digest`, once for each pair. `subject` names it in an error."""
        key = stored_digest, id(part)
        if key not in self._comparisons:
            self.compared_parts[id(part)] = part
            try:
                self._comparisons[key] = compare_digest(stored_digest, part)
            except UndigestibleError as error:
                raise UserError(
                    f"{self._directory.path} cannot be resumed, because {subject} cannot be checked for "
                    f"edits. {error} To start again, use another directory."
                ) from None
        self.has_incomparable |= self._comparisons[key] is Comparison.INCOMPARABLE
        return self._comparisons[key]

    def check_cell(self, cell: Cell) -> None:
        """Raise `UserError` if a planned cell has other code than the stored `cell` under the same name."""
        subject = _format_subject(cell.task, cell.variant)
        conflict = self._directory.make_conflict_error(f"other code for {subject}")
        entry = self._entries.get(_get_code_key(cell))
        if entry and UNKNOWN_DIGEST in cell.digests.values() and not any(entry.cell.digests.values()):
            raise conflict
        for role, entry in self._match_roles(cell).items():
            part = get_user_parts(entry.request)[role]
            stored_digest = cell.digests.get(role, "")
            if part is None:
                if _is_user_defined(cell, role):
                    raise conflict
            elif not stored_digest or self.compare_part(stored_digest, part, subject) is Comparison.CHANGED:
                raise conflict

    def get_new_digests(self, cell: Cell) -> dict[str, str]:
        """Return the digests that the planned cells have for the parts of a stored `cell`."""
        digests = {role: entry.cell.digests[role] for role, entry in self._match_roles(cell).items()}
        return {role: text for role, text in digests.items() if not get_undigestible_reason(text)}

    def _match_roles(self, cell: Cell) -> dict[str, PlannedCell]:
        """Find for each role a planned cell that must have the same code as the stored `cell`."""
        if exact_entry := self._entries.get(_get_code_key(cell)):
            matches = dict.fromkeys(exact_entry.cell.digests.keys() - {"method"}, exact_entry)
        else:
            matches = {
                role: entry
                for entry in self._entries.values()
                for role in entry.cell.digests.keys() - {"method"}
                if _has_same_part_name(role, cell, entry.cell)
            }
        if method_entry := self._method_entries.get((cell.variant, cell.method)):
            matches["method"] = method_entry
        return dict(sorted(matches.items()))


def _is_user_defined(cell: Cell, role: str) -> bool:
    return cell.digests.get(role, "") not in ("", UNKNOWN_DIGEST)


def _get_code_key(cell: Cell) -> CodeKey:
    """Return the names that determine all of a cell's code but its training method."""
    return cell.task, cell.machine, cell.variant, cell.settings.get("controller")


def _has_same_part_name(role: str, stored: Cell, planned: Cell) -> bool:
    """Return whether the table of results gives the part in `role` the same name for both cells."""
    if role == "task":
        return stored.task == planned.task
    if stored.variant != planned.variant:
        return False
    is_same_subject = (stored.task, stored.machine) == (planned.task, planned.machine)
    is_user_defined = _is_user_defined(stored, role) and _is_user_defined(planned, role)
    if role == "machine":
        return is_same_subject or (is_user_defined and stored.machine == planned.machine)
    if role == "controller":
        return is_user_defined and stored.settings.get(role) == planned.settings.get(role)
    return is_same_subject
