"""Extending a frozen model, the base, for a task that adds programs to it."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from dncm.core.errors import UserError, brief
from dncm.models.model import Model, load
from dncm.registry import find_machine
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec, flatten_settings


def load_base(extend: Model | str | PathLike[str] | None, out: str | PathLike[str] | None) -> Model | None:
    """Return the model that `extend` is or locates, or None. It must not be the run in `out`."""
    if extend is None or isinstance(extend, Model):
        return extend
    if out is not None and Path(extend).resolve() == Path(out).resolve():
        raise UserError(f"{extend} is the run to extend. Write the new run to another directory.")
    return load(extend)


def inherit_base_settings(request: Request, base: Model) -> Request:
    """Return `request` with the settings that the weights of `base` determine.

    Raises:
        UserError: `base` is unfinished or of another machine, or `request` contradicts its settings.
    """
    if not base.finished:
        raise UserError(f"The run to extend is unfinished, at step {base.step}. Finish it with --resume.")
    if base.machine.name != (name := find_machine(request.machine, request.unprepared_task).name):
        raise UserError(f"The run to extend is of the machine {base.machine.name}. Give one of {name}.")
    inherited = flatten_settings(base.shape, base.task.own_settings) | {"base": base.task.name}
    requested = dict(request.settings)
    if request.controller:
        requested["controller"] = getattr(request.controller, "__name__", request.controller)
    for name in inherited.keys() & requested.keys():
        if str(requested[name]) != str(inherited[name]):
            raise UserError(f"The run to extend sets {name}, to {brief(inherited[name])}. Drop the option.")
    teacher = {} if request.dataset else {"teacher": base.settings.teacher}
    return replace(request, settings={**teacher, **request.settings, **inherited})


def create_base_request(spec: RunSpec) -> Request:
    """Return the request that trains the base of `spec`, with the seed, teacher and shape of `spec`.

    All other settings have the defaults of the base's task.
    """
    options = spec.settings.model_dump(include={"seed", "teacher", "fused"})
    options |= flatten_settings(spec.shape, spec.task.own_settings)
    options["controller"] = spec.request.controller or spec.shape.controller
    return Request.from_options(spec.task.base or "", {"machine": spec.machine, **options})
