"""Drawing a trained model: its run on a problem, or its state diagram."""

from collections.abc import Iterable
from typing import cast

from dncm.core.errors import UserError, brief
from dncm.core.protocols import Diagrammed, Drawable
from dncm.core.symbols import Symbol, Word
from dncm.core.task import Task, Teacher
from dncm.models.model import Model
from dncm.models.verification import get_task_and_samples
from dncm.runtime.user_code import convert_user_errors, make_user_error
from dncm.visualization.channels import build_channel_picture
from dncm.visualization.picture import Picture

NO_DIAGRAM_MESSAGE = "Give a problem to draw, with --input. This has no state diagram."
_MAX_DRAWN_STEPS = 2_000_000  # the quadratic tasks take just over a million on the longest problem


def draw_model(
    model: Model, problem: str | Iterable[Symbol] | None, *, soft: bool, program: str | None
) -> Picture:
    """Draw the run of `model` on `problem`, or its state diagram if `problem` is None."""
    if problem is None:
        if soft or not isinstance(model.machine, Diagrammed):
            raise UserError(NO_DIAGRAM_MESSAGE)
        title = f"What the model of {model.task.name} does"
        return cast(Picture, model.machine.diagram(*get_task_and_samples(model), title))
    runner = model.runner(soft=soft, task=model.task.select(program))
    machine = runner.machine
    task = runner.limited_task
    word = task.read(problem, machine.limits.picture)
    if runner.step_limit(len(word)) > _MAX_DRAWN_STEPS:
        task = task.limited(_MAX_DRAWN_STEPS)
    title = f"{task.name}, hints {model.settings.hints}, {runner.mode}"
    with convert_user_errors(f"Drawing the {machine.name}", type(machine)):
        if isinstance(machine, Drawable):
            return draw_run(machine, task, word, title)
        return build_channel_picture(machine, task, word, title)


def draw_run(machine: Drawable, task: Task, problem: Word, title: str, *teacher: Teacher) -> Picture:
    """Call `machine.draw` with these arguments, and raise `UserError` unless it returns a `Picture`."""
    if not isinstance(picture := machine.draw(task, problem, title, *teacher), Picture):
        raise make_user_error(
            type(machine).draw, f"`draw` returns {brief(picture)}. Return a `dncm.Picture`."
        )
    return picture
