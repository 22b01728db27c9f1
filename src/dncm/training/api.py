"""The public functions `train` and `train_seeds`, which turn their arguments into requests."""

from collections.abc import Callable, Iterable
from os import PathLike

import optax

from dncm.core.alphabet import Tokens
from dncm.core.controllers import Controller
from dncm.core.errors import UserError
from dncm.core.hints import Hints
from dncm.core.machine import Machine
from dncm.core.subtrace import HintLoss
from dncm.core.task import Task
from dncm.core.types import SettingValue
from dncm.datasets.files.table import DataSource
from dncm.models.model import Model
from dncm.runs.directory import Metrics, RunDirectory
from dncm.runs.request import Request
from dncm.runtime.devices import has_gpu
from dncm.training.checkpoints import Checkpoints
from dncm.training.driver import train_runs, train_single_run
from dncm.training.extension import inherit_base_settings, load_base
from dncm.training.method import TrainingMethod
from dncm.training.selection import create_spec, should_use_gpu
from dncm.training.validation import CheckResult


def train(
    task: str | Task | type[Machine],
    *,
    data: DataSource | None = None,
    tokens: Tokens | None = None,
    hints: Hints | str | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    extend: Model | str | PathLike[str] | None = None,
    machine: str | type[Machine] | None = None,
    controller: str | type[Controller] | None = None,
    method: str | TrainingMethod | type[TrainingMethod] | None = None,
    hint_loss: HintLoss | None = None,
    optimiser: optax.GradientTransformation | None = None,
    on_metrics: Callable[[Metrics], object] | None = None,
    on_check: Callable[[CheckResult], object] | None = None,
    progress: bool = True,
    **settings: SettingValue,
) -> Model:
    """Train a machine on a task, or on a file of examples.

    Args:
        task: A `Task`, a name from `list_tasks`, or "path/to/file.py:name". With `data`, it may instead be a
            machine's name or class.
        data: Examples with optional hints: the path of a text file ("-" is standard input), a DataFrame, or
            an iterable of (input, output) pairs.
        tokens: Whether the text in `data` is split into "words" or "chars".
        hints: The name of a hint kind, or a `Hints`. "none" trains on the examples alone. By default, the
            machine's best kind.
        out: The run directory, for the config, the metrics and the checkpoint. With None, nothing is written.
        resume: Continue the run in `out`, or start it if there is none.
        overwrite: Replace the run in `out`, once the new run has its first checkpoint.
        extend: For a task that adds programs to a frozen model: that model or its run directory. By default
            one is trained first, with its task's defaults and this run's seed.
        machine: The name of a built-in machine, a subclass of `Machine`, or "path/to/file.py:name". By
            default, the machine of the task's first teacher.
        controller: "gated", "lstm", "feedforward" or a subclass of `Controller`.
        method: "gradient", "imitation", a `TrainingMethod` or "path/to/file.py:name". By default imitation if
            the machine has a discrete form and there are full traces, and otherwise gradient descent.
        hint_loss: A replacement for `dncm.hint_loss`, with the same arguments.
        optimiser: An Optax optimiser that replaces the default one, including its gradient clipping and its
            learning rate decay.
        on_metrics: A callback that receives a `Metrics` every 100 updates, after their checkpoint is saved.
        on_check: A callback that receives the final validation result: the accuracy on problems of up to
            twice the training sizes, any advice, and whether a proof closed. Without it, the result is
            printed if `progress` is true.
        progress: Print progress on standard error.
        **settings: Any setting of config.json, such as `seed`, `steps` or `learning_rate`. With `data`, also
            the options of `Reading`, such as `columns` and `separator`.

    Returns:
        The trained model. If training restarted, it has the weights of the best attempt.

    Raises:
        Diverged: The loss became NaN or infinite. `out` keeps the last finite checkpoint.

    Examples:
        >>> model = dncm.train("ntm/copy", progress=False)
        >>> dncm.run(model, "0 1 1 0")
        '0 1 1 0'
    """
    if resume and overwrite:
        raise UserError("A run cannot be both resumed and overwritten. Choose one.")
    if resume and out is None:
        raise UserError("resume=True requires `out`, but out=None. Set `out` to the run directory.")
    checkpoints = None if out is None else Checkpoints(RunDirectory(out), resume=resume, overwrite=overwrite)
    user_code = {"machine": machine, "controller": controller, "hint_loss": hint_loss, "optimiser": optimiser}
    options = {"data": data, "tokens": tokens, "hints": hints, "method": method, **user_code, **settings}
    request = Request.from_options(task, options, checkpoints.resumed if checkpoints else None)
    if base := load_base(extend, out):
        request = inherit_base_settings(request, base)
    return train_single_run(
        request,
        progress=progress,
        base=base,
        checkpoints=checkpoints,
        on_metrics=on_metrics,
        on_check=on_check,
    )


def train_seeds(
    task: str | Task | type[Machine],
    seeds: Iterable[int],
    *,
    together: bool | None = None,
    progress: bool = True,
    **options: SettingValue,
) -> list[Model]:
    """Train one model per seed, with the results of `train` up to rounding errors. No file is written.

    Args:
        task: The task or, with `data`, the machine, as for `train`.
        seeds: The seeds. Each determines the initial weights, the examples and the noise of one run.
        together: Train all seeds in one compiled program. By default this is done only on a GPU, for a
            machine without a CPU kernel.
        progress: Print progress on standard error.
        **options: `data`, `hints`, `machine`, user-defined code and any setting, as for `train`.

    Returns:
        The models, in the order of `seeds`.

    Examples:
        >>> models = dncm.train_seeds("ntm/copy", [3, 4], steps=100, progress=False)
        >>> [model.settings.seed for model in models]
        [3, 4]
    """
    if "seed" in options:
        raise UserError("`seeds` already sets the seed of each run. Remove `seed`.")
    request = Request.from_options(task, options)
    specs = [create_spec(request.with_settings(seed=seed)) for seed in seeds]
    if together is None:
        together = has_gpu() and any(should_use_gpu(spec, len(specs)) for spec in specs[:1])
    return [trainer.build_model() for trainer in train_runs(specs, batched=together, progress=progress)]
