"""The training driver. `train`, `train_seeds` and the workers of a sweep all call `train_runs`."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial

from dncm.core.errors import brief
from dncm.core.schedules import list_attempts
from dncm.datasets.batches.generated import SharedCache
from dncm.datasets.files.summary import format_dataset_summary
from dncm.models.model import Model
from dncm.runs.directory import EXAMPLES_FILENAME, Metrics
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec
from dncm.runtime.compiled_programs import release_compiled_programs
from dncm.runtime.devices import disable_gpu_backend, has_gpu, select_device
from dncm.runtime.user_code import make_user_error, watch_for_stalls
from dncm.training.checkpoints import Checkpoints, copy_base_weights
from dncm.training.extension import create_base_request
from dncm.training.method import BatchingMethod, Trainer, TrainingContext
from dncm.training.progress import ProgressDisplay
from dncm.training.selection import create_spec, get_method, load_spec, select_method, should_use_gpu
from dncm.training.validation import CheckResult


def train_single_run(
    request: Request,
    *,
    progress: bool,
    base: Model | None = None,
    checkpoints: Checkpoints | None = None,
    on_metrics: Callable[[Metrics], object] | None = None,
    on_check: Callable[[CheckResult], object] | None = None,
) -> Model:
    """Start or resume the run that `request` describes, report its validation result, and return its model.

    `base` and `checkpoints` are as for `train_runs`, and the other arguments as for `train`.
    """
    if checkpoints and checkpoints.resumed:
        spec = load_spec(checkpoints.directory, request)
    else:
        spec = create_spec(request)
    if not spec.machine.fills_gpu:
        disable_gpu_backend()
    if checkpoints:
        checkpoints.check_no_existing_run()
        if spec.dataset and not spec.dataset.origin.is_public:
            checkpoints.directory.restrict_to_owner()
    is_new = not (checkpoints and checkpoints.resumed)
    if progress and is_new and (fallback_reason := select_method(spec.request).default_conflict):
        print(f"{fallback_reason} {_describe_substitute(spec)}", file=sys.stderr)
    # Digest the user's code before it runs, since running it may fill its own caches.
    spec = spec.with_digests(checkpoints.directory if checkpoints and checkpoints.can_restore else None)

    (trainer,) = train_runs(
        [spec], progress=progress, base=base, checkpoints=checkpoints, on_metrics=on_metrics
    )
    stored = trainer.stored_examples
    if (
        checkpoints
        and spec.dataset
        and stored
        and progress
        and checkpoints.directory.has_file(EXAMPLES_FILENAME)
    ):
        row_count = len(stored.held_out) + len(stored.sample)
        print(
            f"{checkpoints.directory.path / EXAMPLES_FILENAME} keeps {row_count:,} "
            f"{'row' if row_count == 1 else 'rows'} of {spec.dataset.examples.name} and hashes of its "
            "inputs, for eval and verify. Delete it to share the run without them.",
            file=sys.stderr,
        )
    model = trainer.build_model()
    if on_check or progress:
        with ProgressDisplay(spec.task.name, "checking the model", enabled=progress).run_heartbeat():
            result = trainer.validate.create_result(model, trainer.describe_proof())
        (on_check or partial(print, file=sys.stderr))(result)
    return model


def train_runs(
    specs: Sequence[RunSpec],
    *,
    progress: bool,
    batched: bool = False,
    cache: SharedCache | None = None,
    base: Model | None = None,
    checkpoints: Checkpoints | None = None,
    on_metrics: Callable[[Metrics], object] | None = None,
) -> Iterator[Trainer]:
    """Train runs that differ only in their seeds, and yield the trainer of each once it has finished.

    Args:
        specs: The runs.
        progress: Print progress on standard error.
        batched: Train their first attempts in one compiled program, instead of sequentially.
        cache: Examples and demonstrations from earlier runs of the same task.
        base: The model to extend, for a task that extends one. By default it is trained first.
        checkpoints: Saves the run, if `specs` has only one.
        on_metrics: As for `train`. It receives no reports of batched attempts.
    """
    cache = cache or SharedCache()
    if not specs:
        return
    method = get_method(specs[0])
    groups = [specs] if batched and isinstance(method, BatchingMethod) else [[spec] for spec in specs]
    for group in groups:
        first_spec = group[0]
        display = ProgressDisplay(first_spec.task.name, "preparing", enabled=progress)
        release_compiled_programs()
        with (
            watch_for_stalls(),
            select_device(has_gpu() and should_use_gpu(first_spec, len(group))),
            ExitStack() as stack,
        ):
            with display.run_heartbeat():
                context = TrainingContext(cache, len(group), display.set_status)
                trainers = [_create_trainer(spec, context) for spec in group]
            if progress and first_spec.dataset and first_spec is specs[0]:
                print(format_dataset_summary(first_spec.dataset), file=sys.stderr)
            for warning in trainers[0].list_warnings() if progress else ():
                print(warning, file=sys.stderr)
            if checkpoints:
                stack.enter_context(checkpoints.open_for_writing(trainers[0], base))
            if first_spec.task.base and not (checkpoints and checkpoints.can_restore):
                for trainer in trainers:
                    base_model = base or train_single_run(
                        create_base_request(trainer.spec), progress=progress
                    )
                    trainer.set_machine(copy_base_weights(trainer.machine, base_model.machine))
            stack.enter_context(display.run_heartbeat())
            if isinstance(method, BatchingMethod) and len(group) > 1:
                title = f"{first_spec.task.name}, {len(group)} seeds"
                with display.track_updates(title, 0, list_attempts(first_spec.settings)[:1]) as show_report:
                    for report in method.run_batch(trainers):
                        show_report(report)
            for trainer in trainers:
                settings = trainer.spec.settings
                label = f"seed {settings.seed}" if len(specs) > 1 else f"hints {first_spec.settings.hints}"
                _run_to_completion(
                    trainer, f"{first_spec.task.name}, {label}", display, checkpoints, on_metrics
                )
            trainers = [_run_fallback(trainer, display, checkpoints, on_metrics) for trainer in trainers]
        yield from trainers


def _create_trainer(spec: RunSpec, context: TrainingContext) -> Trainer:
    method = get_method(spec)
    if not isinstance(trainer := method.create_trainer(spec, context), Trainer):
        raise make_user_error(
            type(method), f"`create_trainer` returns {brief(trainer)}. Return a `dncm.Trainer`."
        )
    if not inspect.isgeneratorfunction(trainer.run):
        raise make_user_error(type(trainer), "`run` has no `yield`. Yield each report of `record_step`.")
    return trainer


def _run_fallback(
    trainer: Trainer,
    display: ProgressDisplay,
    checkpoints: Checkpoints | None,
    on_metrics: Callable[[Metrics], object] | None,
) -> Trainer:
    """If `trainer` has failed and names a fallback, train that too. Return the better of the two."""
    if not (fallback := trainer.get_fallback()):
        return trainer
    spec = replace(
        create_spec(fallback.request), digests=trainer.spec.digests, traced_cases=fallback.traced_cases
    )
    display.print_line(f"{fallback.reason} {_describe_substitute(spec)}")
    successor = _create_trainer(spec, TrainingContext())
    _run_to_completion(successor, f"{spec.task.name}, hints {spec.settings.hints}", display, None, on_metrics)
    score = trainer.validate(trainer.machine)
    trainer.state = trainer.state._replace(checks=(score,))  # this ends its run
    is_better = successor.validate(successor.machine) >= score or not trainer.state.step
    if not is_better:
        display.print_line(f"That did no better, so the {trainer.spec.method} is kept.")
    if checkpoints:
        checkpoints.replace_run(successor if is_better else trainer)
    return successor if is_better else trainer


def _describe_substitute(spec: RunSpec) -> str:
    hints = "the hints that a continuous machine takes" if spec.dataset else f"{spec.settings.hints} hints"
    return f"So this trains with {hints}."


def _run_to_completion(
    trainer: Trainer,
    title: str,
    display: ProgressDisplay,
    checkpoints: Checkpoints | None,
    on_metrics: Callable[[Metrics], object] | None,
) -> None:
    """Train one run to its end. Each chunk is saved before its report is displayed or passed on."""
    tracker = display.track_updates(title, trainer.state.step, list_attempts(trainer.spec.settings))
    with nullcontext(lambda report: None) if trainer.finished else tracker as show_report:
        trainer.prepare_training()
        if checkpoints:
            checkpoints.save_initial_state(trainer)
        for report in trainer.run():
            if checkpoints:
                checkpoints.save_chunk(trainer)
            show_report(report)
            if on_metrics:
                on_metrics(report)
    for note in trainer.list_notes():
        display.print_line(note)
