"""Checks that the task, the data and the code of a request are those of the stored run that it opens."""

from collections.abc import Mapping

from dncm.core.errors import UserError, brief
from dncm.registry import is_file_reference
from dncm.runs.digest import (
    Comparison,
    UndigestibleError,
    compare_digest,
    get_undigestible_reason,
    print_incomparable_notice,
    report_modified_state,
)
from dncm.runs.directory import CONFIG_FILENAME, Config, RunDirectory
from dncm.runs.request import Request

_TRAINING_ROLES = ("hint_loss", "optimiser", "method")  # code that a trained model does not need


def check_equal(directory: RunDirectory, name: str, stored: object, requested: object) -> None:
    """Raise `UserError` unless the `requested` value of `name` equals the `stored` one."""
    if stored != requested:
        raise UserError(
            f"{directory.path} holds a run with {name} {brief(stored)}, not {brief(requested)}. "
            "Give what the run was trained with, or use another directory."
        )


def check_required_parts(
    directory: RunDirectory, config: Config, request: Request, for_training: bool
) -> None:
    """Raise `UserError` if `request` lacks the user's code or the example file, which no run stores."""
    for role, name in config.own.items():
        if request.code.get(role) is None and (for_training or role not in _TRAINING_ROLES):
            option = f"--{role} path/to/file.py:name, or " if role in ("task", "machine", "method") else ""
            raise UserError(
                f"{directory.path} was trained with your own {role} ({name}), and opening a run "
                f"executes no code. Name it again with {option}`{role}=` in Python."
            )
    if is_file_reference(config.task) or is_file_reference(config.machine):
        raise directory.make_damage_error(
            CONFIG_FILENAME, "it names a Python file, and opening a run executes no code"
        )
    if for_training and config.data != (request.dataset and request.dataset.record):
        source = "no file" if not config.data else "other examples" if request.dataset else "a file"
        fix = "Give the same file with --data" if config.data else "Drop --data"
        raise UserError(f"{directory.path} was trained on {source}. {fix}, or use another directory.")


def check_digests(
    directory: RunDirectory, parts: Mapping[str, object], digests: Mapping[str, str]
) -> dict[str, str]:
    """Raise `UserError` if `parts` differ from the run's code, and print a notice if that is unknown.

    Returns:
        The incomparable digests to keep, because their parts have no digest in `digests` to replace them.
    """
    stored = directory.read_config().code
    comparisons = {}
    for name in sorted(stored.keys() & parts.keys()):
        try:
            comparisons[name] = compare_digest(stored[name], parts[name])
        except UndigestibleError as error:
            raise UserError(
                f"{directory.path} cannot be resumed, because the {name} cannot be checked for edits. "
                f"{error} To start again, use --overwrite."
            ) from None
    has_comparable_digest = set(comparisons.values()) - {Comparison.INCOMPARABLE}
    for name in stored.keys() ^ parts.keys():
        comparisons[name] = Comparison.CHANGED if has_comparable_digest else Comparison.INCOMPARABLE

    if edited := sorted(name for name in comparisons if comparisons[name] is Comparison.CHANGED):
        raise UserError(
            f"{directory.path} was trained with other code for the {' and the '.join(edited)}. "
            "Undo the edit to resume the run, or start again with --overwrite."
        )
    incomparable = [name for name in parts if comparisons[name] is Comparison.INCOMPARABLE]
    if incomparable:
        print_incomparable_notice(directory.path)
    report_modified_state(directory.path, parts.values())
    return {name: stored.get(name, "") for name in incomparable if get_undigestible_reason(digests[name])}
