"""Reads the file of `--input-file`, which has one problem per line and no answers."""

from pathlib import Path

from dncm.core.errors import UserError
from dncm.core.limits import Limit
from dncm.core.symbols import Word
from dncm.core.task import Task
from dncm.datasets.files.labels import select_notation
from dncm.datasets.files.text_file import format_source_name, read_lines

_MAX_FILE_BYTES = 100_000_000


def read_problems(path: Path, task: Task, limit: Limit, encoding: str | None = None) -> dict[int, Word]:
    """Return the problems by line number, or raise `UserError` at the first invalid one.

    Blank lines are skipped, unless `task` has problems of size 0.
    """
    problems = {}
    name = format_source_name(path)
    lines = [line.removesuffix("\n") for line in read_lines(path, _MAX_FILE_BYTES, encoding)]
    notation = select_notation(task.notation, lines)
    for line_number, line in enumerate(lines, start=1):
        try:
            if (word := notation.word(line)) or 0 in task.sizes or line.strip() == "[]":
                if word and word != task.notation.word(line):
                    notation.check(word)  # reports the symbol that `task.read` would split
                problems[line_number] = task.read(line, limit)
        except UserError as error:
            raise UserError(f"{name}, line {line_number}: {error}") from None
    if not problems:
        raise UserError(f"{name} contains no problems. Write one problem per line.")
    return problems
