"""The kinds of hints that a run can train on, and how many hints each takes from one trace."""

from statistics import fmean

import equinox as eqx
import numpy as np

from dncm.core.errors import UserError
from dncm.core.hints import FULL, GIVEN, IMITATION, NO_HINTS
from dncm.core.protocols import Pooled, get_machine_method
from dncm.datasets.batches.few_traces import draw_traced_cases
from dncm.datasets.batches.generated import GeneratedBatches, SharedCache
from dncm.runs.spec import RunSpec
from dncm.training.imitation.method import Imitation
from dncm.training.imitation.trace_sources import TeacherTraces, initialize_imitable
from dncm.training.selection import create_spec
from dncm.training.survey import fit_training_step_limit, survey_teacher

_SAMPLE_SETTINGS = {"traces": 100}  # the sample on which hints are counted


def list_hint_kinds(spec: RunSpec) -> list[str]:
    """Return the values of `hints` that the machine of `spec` supports on its task or its file."""
    machine = eqx.filter_eval_shape(spec.initialize_machine)
    if isinstance(machine, Pooled):
        return [FULL]
    if spec.dataset:
        channels = {channel for channel, _ in spec.dataset.examples.distinct_hints}
        has_hints = spec.is_discrete or channels & set(machine.hint_format().names)
        return [NO_HINTS, GIVEN] if has_hints else [NO_HINTS]
    if not spec.task.teachers_of(spec.machine):
        return [NO_HINTS]
    return [NO_HINTS, *machine.hint_kinds(), *([IMITATION] if spec.is_discrete else [])]


def create_continuous_spec(spec: RunSpec) -> RunSpec:
    """Return the run with channel hints that corresponds to `spec`, sized for its teacher."""
    if spec.method == Imitation.name:
        spec = create_spec(spec.request.with_settings(discrete=False))
    return survey_teacher(spec, SharedCache())[0]


def count_hints_per_trace(spec: RunSpec) -> dict[str, float]:
    """Return the mean number of hints in a trace, for each hint kind that gives any."""
    counts = _count_channel_hints(create_continuous_spec(spec))
    if spec.method == Imitation.name:
        counts[IMITATION] = _count_whole_trace_hints(spec)
    return counts


def _count_channel_hints(spec: RunSpec) -> dict[str, float]:
    task = spec.task
    settings = spec.settings
    machine = eqx.filter_eval_shape(spec.initialize_machine)
    kinds = machine.hint_kinds()
    if isinstance(machine, Pooled) or not (kinds and settings.teacher):
        cause = "needs every hint" if isinstance(machine, Pooled) else "takes no hints from this task"
        raise UserError(f"The machine {machine.name} {cause}, so there is nothing to choose. Use sweep.")
    hinted_settings = settings.model_copy(update={"hints": next(iter(kinds))})
    # The constructor validates the teacher.
    GeneratedBatches(fit_training_step_limit(*survey_teacher(spec, SharedCache())), machine, hinted_settings)
    teacher = task.teachers_of(spec.machine)[settings.teacher]
    rng = np.random.default_rng(0)
    cases = draw_traced_cases(task, settings.model_copy(update=_SAMPLE_SETTINGS))
    traces = [get_machine_method(machine, "demonstrate")(task, teacher, case.problem) for case in cases]
    means = {
        name: fmean(len(kind.select(trace, rng).places()) for trace in traces) for name, kind in kinds.items()
    }
    # The default kind comes first, so that it wins a tie in cost.
    names = sorted(means, key=lambda name: name != settings.hints)
    return {name: means[name] for name in names if means[name]}


def _count_whole_trace_hints(spec: RunSpec) -> float:
    """Count the hints as an example file would hold them."""
    machine = initialize_imitable(spec)
    source = TeacherTraces(spec, machine)
    cases = draw_traced_cases(spec.task, spec.settings.model_copy(update=_SAMPLE_SETTINGS))
    return fmean(
        len(machine.format_trace_hints(spec.task, source.trace_case(case), source.pair_count))
        for case in cases
    )
