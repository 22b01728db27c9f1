"""The default settings of gradient descent, and its choice of a device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import equinox as eqx

from dncm.core.controllers import CONTROLLERS
from dncm.core.errors import UserError
from dncm.core.hints import IMITATION
from dncm.core.types import SettingValue
from dncm.registry import find_discrete_form
from dncm.runs.directory import Metrics
from dncm.runs.request import Request
from dncm.runs.settings import is_enabled
from dncm.runs.spec import RunSpec
from dncm.training.gradient.trainer import GradientTrainer, can_fuse, create_batch_source, run_first_attempts
from dncm.training.imitation.trainer import ImitationTrainer
from dncm.training.method import TrainingContext, TrainingMethod


class GradientDescent(TrainingMethod):
    """Descends the loss of the examples and of any hints through a differentiable machine."""

    name = "gradient"

    def create_trainer(self, spec: RunSpec, context: TrainingContext) -> GradientTrainer:
        if spec.is_discrete:
            spec = replace(spec, vocabulary=_compute_vocabulary(spec, context))
        return GradientTrainer(spec, context)

    def get_defaults(self, request: Request) -> Mapping[str, SettingValue]:
        """Return the machine's defaults or, if it is discrete, those of its discrete form.

        The latter make it a fair baseline for imitation.
        """
        machine = request.machine_class
        if is_enabled(request.get_settings().get("discrete")) and (form := find_discrete_form(machine)):
            return {**form.training_defaults, "hints": machine.training_defaults["hints"]}
        return machine.training_defaults

    def find_conflict(self, request: Request) -> str:
        settings = request.get_settings()
        if not (form := find_discrete_form(request.machine_class)):
            return ""
        if settings.get("hints") == IMITATION:
            return f"hints={IMITATION!r} are whole traces, which gradient descent does not use."
        return (
            form.find_conflict(request.unprepared_task, settings)
            if is_enabled(settings.get("discrete"))
            else ""
        )

    def check_dataset(self, spec: RunSpec) -> None:
        if spec.is_discrete:
            self.create_trainer(spec, TrainingContext())
        else:
            create_batch_source(spec, eqx.filter_eval_shape(spec.initialize_machine))

    def should_use_gpu(self, spec: RunSpec, seed_count: int) -> bool:
        """Return False for a machine with a CPU kernel, which is faster than supplying batches to a GPU."""
        if not (spec.machine.fills_gpu or seed_count > 1):
            return False
        machine = eqx.filter_eval_shape(spec.initialize_machine)
        return not (
            can_fuse(spec, machine) and spec.controller in CONTROLLERS.values() and machine.cpu_fusion()
        )

    def run_batch(self, trainers: Sequence[GradientTrainer]) -> Iterator[Metrics]:
        return run_first_attempts(trainers)


def _compute_vocabulary(spec: RunSpec, context: TrainingContext) -> str:
    """Return the vocabulary with which imitation would start, so that both methods train one architecture."""
    if not (spec.dataset or spec.settings.teacher):
        raise UserError("A discrete machine takes its size from a teacher or from traces. Drop discrete.")
    settings = spec.settings.model_copy(update={"hints": IMITATION, "traces": None, "fallback": False})
    return ImitationTrainer(replace(spec, settings=settings, is_rounded=True), context).vocabulary
