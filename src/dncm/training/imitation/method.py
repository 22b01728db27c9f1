"""When imitation applies, and its default settings."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from dncm.core.hints import GIVEN, IMITATION
from dncm.core.types import SettingValue
from dncm.registry import find_discrete_form
from dncm.runs.request import Request
from dncm.runs.settings import is_enabled
from dncm.runs.spec import RunSpec
from dncm.training.imitation.trainer import ImitationTrainer
from dncm.training.method import TrainingContext, TrainingMethod

WHOLE_TRACE_HINTS = (IMITATION, GIVEN)
_SMALL_BUDGETS = ("1", "2", "3")  # imitation seldom succeeds on them, and its fallback needs typical traces
_NEUTRAL_SETTINGS = {  # imitation supports no other value of these
    "density": 1,
    "hint_weight": 1,
    "hint_noise": 0,
    "example_noise": 0,
    "restart_after": 0,
    "state_noise": 0,
    "feedback_noise": 0,
    "gradient_noise": 0,
}
_REPLACED_BY_FALLBACK = {"steps", "width", "batch_size", "learning_rate", "trace_choice", "controller"}


class Imitation(TrainingMethod):
    """Fits the controller of a machine's discrete form to the single steps of whole traces."""

    name = "imitation"
    trains_rounded = True

    def create_trainer(self, spec: RunSpec, context: TrainingContext) -> ImitationTrainer:
        return ImitationTrainer(spec, context)

    def is_required(self, request: Request) -> bool:
        """Return whether the settings of `request` ask for imitation."""
        settings = request.get_settings()
        hints = settings.get("hints")
        has_whole_hints = hints == GIVEN or (hints is None and _has_traces(request))
        is_required = hints == IMITATION or (is_enabled(settings.get("discrete")) and has_whole_hints)
        return is_required and find_discrete_form(request.machine_class) is not None

    def is_candidate(self, request: Request) -> bool:
        """Return whether `request` has whole traces, and asks for no other hints or continuous machine."""
        if not (find_discrete_form(request.machine_class) and _has_traces(request)):
            return False
        settings = _get_settings_with_defaults(request)
        return settings["hints"] in WHOLE_TRACE_HINTS and is_enabled(settings["discrete"])

    def find_conflict(self, request: Request) -> str:
        if not (form := find_discrete_form(request.machine_class)):
            return f"The machine {request.machine_class.name} has no discrete form."
        settings = _get_settings_with_defaults(request)
        if conflict := form.find_conflict(request.unprepared_task, settings):
            return conflict
        if not (request.dataset or _has_traces(request)):
            return f"Imitation needs a teacher, and the task {request.unprepared_task.name} has none."
        if settings["hints"] not in WHOLE_TRACE_HINTS:
            return f"Imitation needs whole traces, but hints={settings['hints']!r}."
        for name, neutral_value in _NEUTRAL_SETTINGS.items():
            with suppress(TypeError, ValueError):  # `resolve_settings` rejects a non-number
                if float(settings.get(name, neutral_value)) != neutral_value:
                    setting = f"{name}={settings[name]}"
                    return f"Imitation needs complete and correct traces, and has no use for {setting}."
        if str(settings.get("traces")) == "0" or not is_enabled(settings["discrete"]):
            return "Imitation needs a discrete machine, and some traces."
        return "Imitation has no use for a `hint_loss`." if request.hint_loss else ""

    def get_defaults(self, request: Request) -> Mapping[str, SettingValue]:
        """Return the discrete form's defaults. Unless imitation was requested, they enable `fallback`.

        That setting lets a failed run continue by gradient descent.
        """
        settings = request.get_settings()
        defaults = _get_form_defaults(request)
        if request.method is not None:
            return defaults
        if request.dataset:
            return defaults | request.get_trace_settings()
        defaults["fallback"] = settings.get("hints") is None and "discrete" not in settings
        if defaults["fallback"] and str(settings.get("traces")) in _SMALL_BUDGETS:
            defaults["trace_choice"] = "random"
        return defaults


def drop_replaced_settings(request: Request, stored_settings: Mapping[str, SettingValue]) -> Request:
    """If the stored run is the fallback of an imitation, drop the settings that applied only to that."""
    if not stored_settings.get("fallback") or stored_settings.get("discrete"):
        return request
    settings = {name: value for name, value in request.settings.items() if name not in _REPLACED_BY_FALLBACK}
    return replace(request, settings=settings)


def _has_traces(request: Request) -> bool:
    if request.dataset:
        return bool(request.get_trace_settings().get("discrete"))
    return bool(request.unprepared_task.teachers_of(request.machine_class))


def _get_form_defaults(request: Request) -> dict[str, SettingValue]:
    form = find_discrete_form(request.machine_class)
    return dict(form.training_defaults) if form else {}


def _get_settings_with_defaults(request: Request) -> dict[str, SettingValue]:
    requested = {name: value for name, value in request.get_settings().items() if value is not None}
    return _get_form_defaults(request) | requested
