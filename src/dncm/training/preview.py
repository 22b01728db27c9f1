"""`show` and `show_hints`, which draw a model's run, a teacher's trace or the hints of a file."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

from dncm.core.errors import UserError
from dncm.core.machine import Machine
from dncm.core.protocols import Drawable, Pooled, get_machine_method
from dncm.core.symbols import Symbol
from dncm.core.task import Case, Task, Teacher
from dncm.core.types import Json, SettingValue
from dncm.datasets.batches.generated import SharedCache
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.hints import FileHints, make_file_teacher
from dncm.datasets.files.table import DataSource
from dncm.machines.imitable import CompiledTeacher, Imitable
from dncm.models.model import Model
from dncm.models.visualization import NO_DIAGRAM_MESSAGE, draw_model, draw_run
from dncm.runs.request import Request
from dncm.training.imitation.trace_sources import FileTraces
from dncm.training.selection import create_spec
from dncm.training.survey import fit_training_step_limit, survey_teacher
from dncm.visualization.picture import Picture
from dncm.visualization.rich_text import list_word_tokens
from dncm.visualization.tables import HintPicture, StepTable, SupportsHintTable, build_hint_table


def show(
    subject: Model | Task | str,
    problem: str | Iterable[Symbol] | None = None,
    *,
    soft: bool = False,
    program: str | None = None,
    **settings: SettingValue,
) -> Picture:
    """Draw a model's run on a problem or, for a task, its teacher's run.

    Args:
        subject: A model, a `Task`, or a task's name.
        problem: A list or an array of symbols, or text. With None, the model's state diagram is drawn.
        soft: Draw the differentiable machine instead of the rounded one.
        program: The program to run, if there are several.
        **settings: Only with a task: options of `train`, such as `teacher` or `machine`.

    Returns:
        A `Picture`. It displays itself in a notebook, and `save` writes it as .png, .svg or .html.

    Examples:
        >>> picture = dncm.show("ntm/copy", "0 1 1")
        >>> picture.save("teacher.html").name
        'teacher.html'
    """
    if isinstance(subject, Model) and settings:
        raise UserError(f"A trained model has its own {' and '.join(settings)}. Give that only with a task.")
    if isinstance(subject, Model):
        return draw_model(subject, problem, soft=soft, program=program)
    if problem is None:
        raise UserError(NO_DIAGRAM_MESSAGE)
    spec = create_spec(Request.from_options(subject, settings))
    task = spec.task.select(program)
    teacher_name = spec.settings.teacher
    machine = spec.initialize_machine()
    if teacher_name is None:
        raise UserError(f"The task {task.name} has no teacher to show. Train a model, and show that.")
    teacher = task.teachers_of(spec.machine)[teacher_name]
    word = task.read(problem, machine.limits.picture)
    if isinstance(machine, Drawable):
        return draw_run(machine, task, word, f"{task.name}, teacher", teacher)
    answer, subtrace, *_ = get_machine_method(machine, "demonstrate")(task, teacher, word)
    hint_format = machine.hint_format()
    hints = (
        (hint["t"], hint["channel"], hint["value"], hint.get("weight", 1))
        for hint in hint_format.written(subtrace)
    )
    return _create_hint_picture(
        f"{task.name}, teacher", task, Case(word, answer), build_hint_table(hint_format, hints)
    )


def _create_hint_picture(title: str, task: Task, case: Case, hints: StepTable) -> HintPicture:
    return HintPicture(
        title,
        list_word_tokens(task.notation, case.problem),
        list_word_tokens(task.notation, case.answer),
        hints,
    )


def show_hints(
    subject: str | Task | type[Machine], data: DataSource, line: int | None = None, **options: SettingValue
) -> Picture:
    """Draw the hints of one example in an example file.

    The whole file is validated as in `train`, except that its rows may exceed the length limit for training.

    Args:
        subject: A machine's name or class, or the task of the examples.
        data: The path of the file, or other examples as `train` accepts them.
        line: The line number of the example, counted from 1. By default, the first line that has hints.
        **options: Options of `train`, such as `columns`, `tokens`, `machine` or a setting.

    Returns:
        A `Picture`, as from `show`.
    """
    spec = create_spec(Request.from_options(subject, {"data": data, **options}, for_training=False))
    dataset = cast(Dataset, spec.dataset)
    machine = spec.initialize_machine()
    task = spec.task
    examples = dataset.examples
    is_pooled = isinstance(machine, Pooled)
    file_teacher: Teacher | None = None
    discrete = cast(Imitable[CompiledTeacher], machine)
    if spec.is_discrete:
        FileTraces(dataset, task, discrete)  # validates the traces
    elif is_pooled:
        file_teacher = make_file_teacher(examples, task, machine)
    else:
        file_hints = FileHints(
            examples, fit_training_step_limit(*survey_teacher(spec, SharedCache())), machine
        )
    if line is not None and line not in examples.lines:
        first_line = examples.lines[0]
        raise UserError(f"{examples.name} has no example on line {line}. Its first is on line {first_line}.")
    row = int(dataset.is_hinted.argmax()) if line is None else examples.lines.index(line)
    if not dataset.is_hinted[row]:
        location = "" if line is None else f" on line {line}"
        raise UserError(f"{examples.name} has no hints{location}, so there is nothing to draw.")
    case = examples.cases[row]
    title = f"{Path(examples.name).name}, {examples.errors.unit} {examples.lines[row]}"
    machine.limits.picture.check_length(len(case.problem))
    if is_pooled:
        return get_machine_method(machine, "draw")(task, case.problem, title, file_teacher)
    hints = examples.list_hints(row)
    hint_format = machine.hint_format()
    picture: Picture | None
    if spec.is_discrete:
        picture = _draw_replay(discrete, task, case, hints, title)
    else:
        picture = cast(Picture | None, hint_format.draw(task, case, file_hints.build_subtrace(row), title))
    if isinstance(picture, SupportsHintTable):
        return picture.with_hints(build_hint_table(hint_format, hints))
    return picture or _create_hint_picture(title, task, case, build_hint_table(hint_format, hints))


def _draw_replay(
    machine: Imitable[CompiledTeacher],
    task: Task,
    case: Case,
    hints: Iterable[tuple[int, str, Json, float]],
    title: str,
) -> Picture:
    """Draw the run that a row's full trace describes, ignoring the task's step limit."""
    parsed_hints = [(step, (channel, machine.read_hint(channel, value))) for step, channel, value, _ in hints]
    trace = machine.parse_trace(task, case, parsed_hints)
    extended_task = task.limited(len(trace.transitions) + 1)
    return machine.draw(extended_task, case.problem, f"{title}, replayed", machine.make_replay_teacher(trace))
