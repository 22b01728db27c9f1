"""Selecting the training method of a request, which determines the default settings of its run."""

from collections.abc import Mapping
from dataclasses import replace
from inspect import isabstract
from typing import NamedTuple, cast

from dncm.core.errors import UserError, brief, unknown_name
from dncm.registry import is_file_reference, load_definition
from dncm.runs.directory import RunDirectory
from dncm.runs.request import Request
from dncm.runs.spec import MethodDefaults, RunSpec
from dncm.runtime.user_code import call_user_code, make_user_error
from dncm.training.gradient.method import GradientDescent
from dncm.training.imitation.method import Imitation, drop_replaced_settings
from dncm.training.method import BatchingMethod, TrainingMethod

_GRADIENT = GradientDescent()
_IMITATION = Imitation()
METHODS: Mapping[str, TrainingMethod] = {method.name: method for method in (_GRADIENT, _IMITATION)}


class Selection(NamedTuple):
    """The training method of a request, and its default settings.

    Attributes:
        default_conflict: Why imitation cannot train the request, if it would be the default, or "".
    """

    method: TrainingMethod
    defaults: MethodDefaults
    default_conflict: str


def find_method(method: object) -> TrainingMethod:
    """Return the method that is given by name, as `path/to/file.py:name`, as a class or as an instance."""
    if isinstance(method, str) and is_file_reference(method):
        method = load_definition(method, "training method", _is_method)
    if isinstance(method, str):
        if method not in METHODS:
            raise unknown_name("training method", method, [*METHODS, "path/to/file.py:name"])
        return METHODS[method]
    cls = method if isinstance(method, type) else type(method)
    if not _is_method(method) or not hasattr(method, "name") or isabstract(cls):
        raise UserError(
            f"method={brief(method)} is not a training method. Give one of {', '.join(METHODS)}, or a "
            "subclass of dncm.TrainingMethod that defines `name` and `create_trainer`."
        )
    if method is cls:
        method = call_user_code(cls, describe_call=lambda: f"Creating the method {cls.__name__}")
    instance = cast(TrainingMethod, method)
    if METHODS.get(instance.name, instance) is not instance:
        raise make_user_error(cls, f"name={instance.name!r} belongs to a built-in method. Choose another.")
    return instance


def _is_method(value: object) -> bool:
    return TrainingMethod in (value if isinstance(value, type) else type(value)).__mro__


def select_method(request: Request) -> Selection:
    """Return the requested method. By default that is imitation where it applies, and otherwise descent."""
    method: TrainingMethod = _GRADIENT
    default_conflict = ""
    if request.method is not None:
        method = find_method(request.method)
    elif _IMITATION.is_required(request):
        method = _IMITATION
    elif _IMITATION.is_candidate(request):
        default_conflict = _IMITATION.find_conflict(request)
        method = _GRADIENT if default_conflict else _IMITATION
    if conflict := method.find_conflict(request):
        if request.method is not None:
            raise UserError(f"method={method.name!r} does not apply to this run. {conflict}")
        raise UserError(f"{conflict} Change that, or drop hints=imitation and discrete=true.")
    defaults = MethodDefaults(method.name, method.get_defaults(request), method.trains_rounded)
    return Selection(method, defaults, default_conflict)


def load_method(request: Request) -> Request:
    """Return `request` with a user-defined method as an instance, and a built-in one as its name."""
    if request.method is None:
        return request
    method = find_method(request.method)
    return replace(request, method=method.name if method in METHODS.values() else method)


def create_spec(request: Request) -> RunSpec:
    """Select the method of `request`, and fill in every setting."""
    request = load_method(request)
    return RunSpec.from_request(request, select_method(request).defaults)


def load_spec(directory: RunDirectory, request: Request) -> RunSpec:
    """Return the spec of the run in `directory`, which `request` resumes."""
    request = load_method(request)
    config = directory.read_config()
    if request.method is not None and (name := find_method(request.method).name) != config.method:
        raise UserError(
            f"{directory.path} holds a run with method {config.method!r}, not {name!r}. "
            "Give what the run was trained with, or use another directory."
        )
    return RunSpec.from_directory(
        directory, drop_replaced_settings(request, config.settings), for_training=True
    )


def get_method(spec: RunSpec) -> TrainingMethod:
    """Return the training method that was selected for `spec`."""
    return find_method(spec.method if spec.request.method is None else spec.request.method)


def should_use_gpu(spec: RunSpec, seed_count: int) -> bool:
    """Return whether `seed_count` batched runs of `spec` are faster on a GPU."""
    method = get_method(spec)
    return isinstance(method, BatchingMethod) and method.should_use_gpu(spec, seed_count)
